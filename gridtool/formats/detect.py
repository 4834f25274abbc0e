"""Tell which format a path holds, and open it."""

import os
import posixpath
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import call
from pathlib import Path, PurePath
from typing import Any

from gridtool.errors import GridtoolError
from gridtool.formats.schema import stored_dataset
from gridtool.io.hashing import digest
from gridtool.io.places import open_tree, place_of
from gridtool.io.signatures import CLASSIC_NETCDF, HDF5, HEAD_BYTES, likely_kind
from gridtool.io.source import ByteSource, Location, Tree
from gridtool.model.dataset import Dataset, listing
from gridtool.store.content import StoredDataset
from gridtool.store.manifest import MANIFEST, MARKER, Manifest

_ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")
_PACKING_ATTRS = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".psv", ".txt")
_PACKED_SUFFIXES = (".gz", ".zst", ".bz2", ".xz", ".lz4", ".zip")


def is_table(path: Location, any_name: bool = False) -> bool:
    """Text has no signature, so this goes by the name, unless the file turns out to be NetCDF."""
    if (
        not isinstance(path, Path)
        or not path.is_file()
        or not (any_name or path.suffix.lower() in _TABLE_SUFFIXES)
    ):
        return False
    with path.open("rb") as file:
        return not file.read(8).startswith((*CLASSIC_NETCDF, HDF5))


def layout_of(path: Location) -> str:
    """Whether `path` is "netcdf", "zarr" or "raw", by what it holds rather than by its name."""
    place = place_of(path)
    # All at once, where each question is a request.
    looks: list[Callable[[], Any]] = [
        partial(place.open, path),
        *((path / marker).is_file for marker in (MARKER, *_ZARR_MARKERS)),
    ]
    file, unfinished, *markers = place.map(call, looks)
    if file:
        _check_netcdf(file, is_local=isinstance(path, Path))
        return "netcdf"
    if unfinished and not place.can_rename and not (path / MANIFEST).is_file():
        raise GridtoolError(f"{path} is not finished; run its conversion again")
    if any(markers):
        return "zarr"
    if not isinstance(path, Path):
        raise GridtoolError(f"{path} is neither an object nor a Zarr store")
    if manifest := Manifest.read(open_tree(path)):
        return manifest.kind
    raise GridtoolError(
        f"{path} is a folder with no zarr.json, .zgroup or {MANIFEST}; for its files, give '{path}/*.nc'"
    )


def _check_netcdf(file: ByteSource, is_local: bool) -> None:
    head = bytes(file.read(0, min(file.size, HEAD_BYTES)))
    # HDF5 may follow a user block of 512, 1024, 2048... bytes.
    offsets = (offset for offset in (0, *(512 << n for n in range(12))) if offset + 8 <= file.size)
    if head.startswith(CLASSIC_NETCDF) or any(file.read(at, 8) == HDF5 for at in offsets):
        return
    if not head:
        raise GridtoolError(f"{file.name} is empty")
    if any(it.lower() in _TABLE_SUFFIXES for it in PurePath(file.name).suffixes[-2:]):
        if PurePath(file.name).suffix.lower() in _PACKED_SUFFIXES:
            raise GridtoolError(f"{file.name} is a compressed table; unpack it first")
        if not is_local:
            raise GridtoolError(f"{file.name} is a table, which must be a local file; download it first")
    guess = f": it is {kind}" if (kind := likely_kind(head)) else ""
    raise GridtoolError(f"{file.name} is not a NetCDF file{guess}")


def open_path(
    path: Location, attr_types: bool = True, in_full: bool = False, locate: bool = False
) -> Dataset:
    """The stored values of one file or store. Each format's libraries load only when it is met.

    `in_full` says that it will all be read. Then raw files are held to their checksums, as Zarr always is.
    The other options are `open_netcdf`'s.
    """
    if layout_of(path) == "netcdf":
        from gridtool.formats.netcdf.source import open_netcdf

        return open_netcdf(path, attr_types, locate)
    folder = open_tree(path)
    manifest, edited = Manifest.read(folder), []
    while manifest:
        if not (edited := edited_metadata(manifest)):
            return open_own(manifest, checked=in_full)
        # If the manifest has moved on too, it was an append of ours that changed the metadata just now.
        manifest = now if (now := manifest.current()) != manifest else None
    from gridtool.formats.zarr.foreign import open_foreign

    note = f"{listing(edited, 3)} in {path} changed since gridtool wrote it, so it is read as anyone's Zarr"
    return replace(open_foreign(folder), notes=(note,) if edited else ())


def open_own(manifest: Manifest, checked: bool = False) -> Dataset:
    """A store as its manifest describes it, whatever has become of its other metadata."""
    from gridtool.formats.raw import RawArray
    from gridtool.formats.zarr.array import ZarrArray

    if manifest.kind not in ("zarr", "raw"):
        raise GridtoolError(f"{manifest.folder.name} holds a {manifest.kind}, not a grid")
    manifest.folder.opened_as = manifest.grid.dataset
    return stored_dataset(
        manifest, partial(RawArray, checked=checked) if manifest.kind == "raw" else ZarrArray.of_ours
    )


def appended_state(folder: Tree) -> str | None:
    """If a store has changed by our appends alone since it was opened: how far they have come."""
    if (
        not folder.place.can_rename
        or not isinstance(before := folder.opened_as, StoredDataset)
        or not (now := Manifest.read(folder))
    ):
        return None
    after = now.grid.dataset if now.kind != "pack" else None
    if not after or not _grew(before, after) or (before.dims == after.dims and not now.unsettled):
        return None
    # An append may have begun since the manifest was read.
    if edited_metadata(now) and now.current() == now:
        return None
    return "appending" if now.unsettled else now.checksum


def _grew(before: StoredDataset, after: StoredDataset) -> bool:
    """Whether the old description still holds for the old cells. Times are checked when they are read."""

    def meanings(dataset: StoredDataset) -> dict[str, object]:
        return {
            name: (it.dims, it.dtype, list(map(it.attrs.get, _PACKING_ATTRS)))
            for name, it in dataset.variables.items()
            if name in before.variables and " since " not in str(it.attrs.get("units"))
            if len(it.dims) > 1
        }

    is_no_shorter = all(after.dims.get(dim, -1) >= length for dim, length in before.dims.items())
    return is_no_shorter and meanings(before) == meanings(after)


def edited_metadata(manifest: Manifest) -> list[str]:
    """The metadata objects that have changed since gridtool wrote them, so the manifest may be outdated."""
    unsettled = manifest.unsettled
    written = {key: it for key, it in manifest.metadata.items() if key not in unsettled}
    texts = zip(written, manifest.folder.read_all(written), strict=True)
    edited = [key for key, text in texts if text is not None and digest(text) != written[key]]
    return edited + (_added_metadata(manifest) if written and manifest.folder.local_path else [])


def _added_metadata(manifest: Manifest) -> list[str]:
    """zarr-python adds an array or a group without touching the metadata of those that are there."""
    nodes = {posixpath.dirname(key) for key in manifest.metadata}
    root, added = manifest.folder.path, []
    for group in sorted(set(map(posixpath.dirname, nodes))):
        with suppress(FileNotFoundError, NotADirectoryError):
            others = {posixpath.join(group, name) for name in os.listdir(root / group)} - nodes
            keys = (f"{it}/{marker}" for it in sorted(others) for marker in _ZARR_MARKERS)
            added += [key for key in keys if os.path.exists(f"{root}/{key}")]
    return added
