"""Open gridded data and read it: views, cache and indexing."""
