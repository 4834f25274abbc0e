"""NetCDF, Zarr and raw: each is a source of datasets and a sink for them."""
