"""Object stores (`s3://`, `gs://` and `az://`), through obstore and its standard configuration."""
