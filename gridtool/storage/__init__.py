"""Files, manifests, publishing, caching and threads."""
