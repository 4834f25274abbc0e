"""Kerchunk references: JSON that describes a Zarr store whose chunks are byte ranges of other files."""
