"""Web servers (`http://` and `https://`), which are read by byte range and never listed."""
