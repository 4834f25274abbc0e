"""The index of grid files: what their headers said, and what joining them gave."""

MAGIC = b"\x89GRDX\r\n\x1a"
SUFFIX = ".gidx"
