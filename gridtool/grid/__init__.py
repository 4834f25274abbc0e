"""`open_grid`: indexing, cache, prefetch, windows and the xarray engine."""
