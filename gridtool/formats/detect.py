"""Tell which format a path holds, and open it."""

from pathlib import Path

from gridtool.errors import GridtoolError
from gridtool.model.dataset import Dataset
from gridtool.storage.files import Folder, OpenFile
from gridtool.storage.manifest import MANIFEST, Manifest

CLASSIC_SIGNATURES = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")
# What downloads that are named .nc turn out to be.
_IMPOSTORS = {
    b"PK\x03\x04": "a zip archive; unzip it first",
    b"\x1f\x8b": "gzip data; gunzip it first",
    b"GRIB": "GRIB; convert it with grib_to_netcdf or cdo first",
    b"\x0e\x03\x13\x01": "HDF4; convert it with h4tonccf first",
    b"<": "a web page, perhaps from a failed download",
    b"version https://git-lfs": "a Git LFS pointer; run git lfs pull",
}


def layout_of(path: Path) -> str:
    """Whether `path` is "netcdf", "zarr" or "raw", by what it holds rather than by its name."""
    if not path.is_dir():
        _check_netcdf(OpenFile(path, str(path)))
        return "netcdf"
    if any((path / marker).exists() for marker in _ZARR_MARKERS):
        return "zarr"
    if manifest := Manifest.read(Folder(path)):
        return manifest.kind
    raise GridtoolError(
        f"{path} is a folder with no zarr.json, .zgroup or {MANIFEST}; for its files, give '{path}/*.nc'"
    )


def _check_netcdf(file: OpenFile) -> None:
    head = file.read(0, min(file.size, 32))
    # HDF5 may follow a user block of 512, 1024, 2048... bytes.
    offsets = (offset for offset in (0, *(512 << n for n in range(12))) if offset + 8 <= file.size)
    if head.startswith(CLASSIC_SIGNATURES) or any(file.read(at, 8) == _HDF5_SIGNATURE for at in offsets):
        return
    if not head:
        raise GridtoolError(f"{file.name} is empty")
    guess = next((f": it is {kind}" for start, kind in _IMPOSTORS.items() if head.startswith(start)), "")
    raise GridtoolError(f"{file.name} is not a NetCDF file{guess}")


def open_path(path: Path, attr_types: bool = True) -> Dataset:
    """The stored values of one file or store. Each format's libraries load only when it is met."""
    layout = layout_of(path)
    if layout == "netcdf":
        from gridtool.formats.netcdf.source import open_netcdf

        return open_netcdf(path, attr_types)
    if layout == "zarr":
        from gridtool.formats.zarr.source import open_zarr

        return open_zarr(path)
    if layout == "raw":
        from gridtool.formats.raw import open_raw

        return open_raw(path)
    raise GridtoolError(f"{path} holds a {layout}, not a grid")
