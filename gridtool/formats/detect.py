"""Tell which format a path holds, by its content rather than its name, and open it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from gridtool.errors import GridtoolError
from gridtool.formats.builtin import BUILT_IN, GRIB, NETCDF, PARQUET, TABLE, TEXT
from gridtool.formats.format import Format, GridFormat
from gridtool.formats.probe import Probe
from gridtool.formats.registry import format_named, formats
from gridtool.io.compression import compression_of
from gridtool.io.containers.listing import container_kind
from gridtool.io.signatures import likely_kind
from gridtool.io.source import Location
from gridtool.store.manifest import MANIFEST

if TYPE_CHECKING:
    from gridtool.model.dataset import Dataset

F = TypeVar("F", bound=Format)

MARKERS = [marker for it in BUILT_IN for marker in it.markers]


class NotAGridError(GridtoolError):
    """A file that can be read is of no format that was asked for."""


class ContainerError(GridtoolError):
    """A path is no dataset itself, but may hold some. `formats.contents` finds them."""

    def __init__(self, message: str, kind: str | None = None) -> None:
        super().__init__(message)
        self.kind = kind  # None for a folder


def format_of(path: Location, among: type[F]) -> F:
    """The format of `path`, among all (`Format`) or among grids (`GridFormat`)."""
    probe = Probe(path, MARKERS)
    # This comes first, since a grid's signature shows through a tar or a stored zip.
    if (kind := container_kind(probe.head)) and not is_compressed_text(probe):
        raise ContainerError(f"{path} is packed with {kind}, and is not itself a dataset", kind)
    if found := _sniffed(probe, among):
        return found
    if other := _sniffed(probe, Format):
        raise NotAGridError(f"{path} holds {other.title}, not a grid")
    if probe.file:
        raise NotAGridError(f"{path} {_what_file_is(probe)}")
    raise (GridtoolError if probe.manifest else ContainerError)(f"{path} {_what_folder_is(probe)}")


def open_path(path: Location, in_full: bool = False, **hints: bool) -> Dataset:
    """The stored values of one file or store. The options are those of `GridFormat.open`."""
    return format_of(path, GridFormat).open(path, in_full, **hints)


def is_table(path: Location, any_name: bool = False) -> bool:
    """With `any_name`, any file is a table unless it is another grid."""
    could_be = ((any_name and isinstance(path, Path)) or TABLE.is_named(path)) and path.is_file()
    return (could_be and _sniffed(Probe(path), GridFormat) in (TABLE, None)) or is_parquet(path)


def is_parquet(path: Location) -> bool:
    """Names spare a look at each file of an archive of grids, and a request for each that is remote."""
    suffix = path.suffix.lower()
    is_likely = suffix in PARQUET.suffixes or (
        isinstance(path, Path) and suffix not in (*NETCDF.suffixes, *GRIB.suffixes)
    )
    return is_likely and path.is_file() and PARQUET.sniff(Probe(path))


def is_compressed_text(probe: Probe) -> bool:
    return bool(compression_of(probe.head)) and (TABLE.sniff(probe) or TEXT.sniff(probe))


def _sniffed(probe: Probe, among: type[F]) -> F | None:
    return next((it for it in formats() if isinstance(it, among) and it.sniff(probe)), None)


def _what_folder_is(probe: Probe) -> str:
    if not isinstance(probe.path, Path):
        return "is neither an object nor a Zarr store"
    if probe.manifest:
        return f"is not {format_named(probe.manifest.kind).title}, though its {MANIFEST} says so"
    return f"is a folder with no zarr.json, .zgroup or {MANIFEST}, and no grid files in it"


def _what_file_is(probe: Probe) -> str:
    if not probe.head:
        return "is empty"
    kind = likely_kind(probe.head)
    if probe.path.suffix.lower() in TABLE.suffixes:
        return "is a table in an archive; unpack it first"
    if named := next((it for it in formats() if probe.path.suffix.lower() in it.suffixes), None):
        return f"is not a {named.title.removeprefix('a ')} file" + (f": it is {kind}" if kind else "")
    return f"is {kind.removesuffix(', not text')}" if kind else "is in an unknown format"
