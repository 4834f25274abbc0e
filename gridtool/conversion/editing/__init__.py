"""`--update` and `--append`: edit a store along one dimension."""
