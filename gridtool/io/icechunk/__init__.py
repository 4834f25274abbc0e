"""Icechunk repositories, whose snapshots are places that hold a Zarr store."""
