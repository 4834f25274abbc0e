"""The names of the files in a Zarr store of either version."""

from gridtool.store.file_names import FileNames

ZARR_FILES = FileNames(
    ".zarr",
    r"zarr\.json|\.z(array|attrs|group|metadata)|c|[\d.]+",
    last=("zarr.json", ".zgroup", ".zmetadata"),
)
