"""What is particular to ERA5's downloads."""
