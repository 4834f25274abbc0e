"""Zarr formats 3 and 2. Common codecs are handled here; zarr-python reads the rest."""

MARKERS = ("zarr.json", ".zgroup", ".zarray")
