"""Many small files as a few large shards with a mapped index."""
