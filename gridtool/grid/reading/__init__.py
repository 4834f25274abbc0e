"""The machinery behind `open_grid`: indexing, threads, cache and prefetch."""
