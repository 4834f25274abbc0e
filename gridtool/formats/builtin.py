"""gridtool's own formats. Each one's libraries load only when it is met."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gridtool.errors import GridtoolError
from gridtool.formats import index
from gridtool.formats.format import Format, GridFormat
from gridtool.formats.icechunk.format import ICECHUNK
from gridtool.formats.references.format import REFERENCES
from gridtool.formats.zarr import MARKERS
from gridtool.io.compression import inner_suffix
from gridtool.io.signatures import CLASSIC_NETCDF, HDF5, PARQUET_START, binary_kind
from gridtool.runtime.forks import check_unforked
from gridtool.store.file_names import FileNames

if TYPE_CHECKING:
    from gridtool.formats.index.source import GridIndex
    from gridtool.formats.probe import Probe
    from gridtool.formats.sink import Sink
    from gridtool.formats.table.options import Choice, Reading, Room
    from gridtool.formats.together import Request
    from gridtool.io.source import Location, Tree
    from gridtool.model.arrays import DType
    from gridtool.model.dataset import Dataset
    from gridtool.model.layout import Layout
    from gridtool.runtime.threads import Progress
    from gridtool.store.integrity import Fault
    from gridtool.store.manifest import Manifest
    from gridtool.store.problems import Problem
    from gridtool.store.typed import Json


class NetcdfFormat(GridFormat):
    name, title, suffixes = "netcdf", "NetCDF", (".nc", ".nc4")
    codecs, xarray_engine = ("zlib", "zstd", "none"), "netcdf4"

    def sniff(self, probe: Probe) -> bool:
        if probe.head.startswith((*CLASSIC_NETCDF, HDF5)):
            return True
        # HDF5 may follow a user block of 512, 1024, 2048... bytes.
        file, offsets = probe.file, (512 << n for n in range(12))
        return file is not None and any(at + 8 <= file.size and file.read(at, 8) == HDF5 for at in offsets)

    def can_hold(self, dtype: DType) -> bool:
        from gridtool.formats.netcdf import can_hold

        return can_hold(dtype)

    def open(self, path: Location, in_full: bool = False, **hints: bool) -> Dataset:
        from gridtool.formats.netcdf.source import open_netcdf

        return open_netcdf(path, **hints)

    def sink(self, dataset: Dataset, layouts: dict[str, Layout], recipe: Json, version: int) -> Sink:
        from gridtool.formats.netcdf.sink import NetcdfSink

        return NetcdfSink(dataset, layouts, recipe)


class GribFormat(GridFormat):
    name, title, suffixes = "grib", "GRIB", (".grib", ".grib1", ".grib2", ".grb", ".grb1", ".grb2")
    opens_together = True

    def sniff(self, probe: Probe) -> bool:
        """A bulletin's text or padding may come first. Other binary files may hold GRIB, as a tar does."""
        found = re.search(rb"GRIB...[\x01\x02]", probe.head, re.DOTALL)
        if not found or not found.start():
            return bool(found)
        is_text = not re.search(rb"[^\x00-\x03\t\n\r -~]", probe.head[: found.start()])
        return (is_text or found.start() <= 16) and not binary_kind(probe.head)

    def open(self, path: Location, in_full: bool = False, **hints: bool) -> Dataset:
        from gridtool.formats.together import Request

        return self.open_parts([self.read_part(path)], Request())

    def read_part(self, path: Location) -> Any:
        from gridtool.formats.grib.fields import read_part

        return read_part(path)

    def open_parts(self, parts: Sequence[Any], request: Request) -> Dataset:
        from gridtool.formats.grib.source import open_grib

        return open_grib(parts, request)


class IndexFormat(GridFormat):
    name, title, suffixes = "index", "a grid index", (index.SUFFIX,)

    def __init__(self, *indexed: GridFormat) -> None:
        self.formats = {it.name: it for it in indexed}

    def sniff(self, probe: Probe) -> bool:
        return probe.head.startswith(index.MAGIC)

    def index_at(self, path: Location) -> GridIndex:
        from gridtool.formats.index.catalog import Catalog
        from gridtool.formats.index.source import GridIndex

        return GridIndex(Catalog.open(path), self.formats)

    def open(self, path: Location, in_full: bool = False, **hints: bool) -> Dataset:
        return self.index_at(path).dataset

    def describe(self, path: Location) -> dict[str, Any]:
        return self.index_at(path).facts()

    def verify(self, path: Location, workers: int | None, progress: Progress | None) -> Iterable[Problem]:
        return self.index_at(path).problems(workers, progress)

    def doubts(self, path: Location) -> list[str]:
        return self.index_at(path).doubts()

    def at_hand(self, dataset: Dataset) -> set[str]:
        from gridtool.formats.index.source import held_variables

        return held_variables(dataset)


class ZarrFormat(GridFormat):
    name, title, suffixes = "zarr", "Zarr", (".zarr",)
    markers = MARKERS
    codecs, versions = ("lz4", "zstd", "zlib", "pcodec", "small", "none"), (3, 2)
    is_store, xarray_engine = True, "zarr"
    file_names = FileNames(
        suffixes[0],
        r"zarr\.json|\.z(array|attrs|group|metadata)|c|[\d.]+",
        last=("zarr.json", ".zgroup", ".zmetadata"),
    )

    def open(self, path: Location, in_full: bool = False, **hints: bool) -> Dataset:
        from gridtool.formats.zarr.source import open_zarr

        return open_zarr(path)

    def sink(self, dataset: Dataset, layouts: dict[str, Layout], recipe: Json, version: int) -> Sink:
        from gridtool.formats.zarr.sink import ZarrSink

        return ZarrSink(dataset, layouts, recipe, version)

    def explain(self, manifest: Manifest, faults: list[Fault]) -> Iterable[Problem]:
        from gridtool.formats.damage import cells_of_chunks, explain
        from gridtool.formats.zarr.source import open_own

        return explain(manifest, faults, open_own(manifest), cells_of_chunks)

    def is_sound_in_itself(self, folder: Tree, key: str, metadata: Mapping[str, bytes]) -> bool:
        from gridtool.formats.zarr.array import is_sound_in_itself

        return is_sound_in_itself(folder, key, metadata)


class RawFormat(GridFormat):
    name, title, suffixes = "raw", "raw", (".raw",)
    file_names = FileNames(".raw", r".*\.npy")
    codecs = ("none",)
    is_store = is_physical = True
    is_chunked = has_own_metadata = False

    def open(self, path: Location, in_full: bool = False, **hints: bool) -> Dataset:
        from gridtool.formats.raw import open_raw
        from gridtool.io.places import open_tree
        from gridtool.store.manifest import MANIFEST, Manifest

        if not (manifest := Manifest.read(open_tree(path))):
            raise GridtoolError(f"{path}/{MANIFEST} is missing")
        return open_raw(manifest, checked=in_full)

    def sink(self, dataset: Dataset, layouts: dict[str, Layout], recipe: Json, version: int) -> Sink:
        from gridtool.formats.raw import RawSink

        return RawSink(dataset, layouts, recipe)

    def explain(self, manifest: Manifest, faults: list[Fault]) -> Iterable[Problem]:
        from gridtool.formats.damage import cells_of_runs, explain
        from gridtool.formats.raw import open_raw

        return explain(manifest, faults, open_raw(manifest), partial(cells_of_runs, manifest))


class PackFormat(Format):
    name, title, suffixes = "pack", "a pack", (".pack",)
    file_names = FileNames(".pack", r"shard-\d+\.bin")

    def describe(self, path: Location) -> dict[str, Any]:
        from gridtool.packs.checks import describe_pack

        return describe_pack(Path(str(path)))

    def explain(self, manifest: Manifest, faults: list[Fault]) -> Iterable[Problem]:
        from gridtool.packs.checks import damage_reports

        return damage_reports(manifest, faults)

    def differences(self, manifest: Manifest, sources: list[Location], workers: int | None) -> Iterable[str]:
        from gridtool.io.paths import expand
        from gridtool.packs.checks import differences_from

        return differences_from(manifest, expand(map(str, sources)), workers)


class TextFormat(Format):
    name, title, has_checksums = "text", "text", True

    def __init__(self, index_dir: str | Path | None = None) -> None:
        self._index_dir = index_dir

    def sniff(self, probe: Probe) -> bool:
        from gridtool.text.sniffing import is_text

        return probe.file is not None and is_text(probe.path, probe.file, probe.head)

    def describe(self, path: Location) -> dict[str, Any]:
        from gridtool.text.indexing import describe_text

        return describe_text(path, self._index_dir)

    def verify(self, path: Location, workers: int | None, progress: Progress | None) -> Iterable[Problem]:
        from gridtool.store.problems import Problem
        from gridtool.text.indexing import find_fault

        fault = find_fault(path, workers, progress, self._index_dir)
        return [Problem(fault)] if fault else []


class TableFormat(GridFormat):
    name, title, suffixes = "table", "a table", (".csv", ".tsv", ".tab", ".psv", ".rdb", ".txt")
    is_tabular = True

    def sniff(self, probe: Probe) -> bool:
        """Text has no signature, so this goes by the name."""
        return probe.file is not None and self.is_named(probe.path)

    def is_named(self, path: Location) -> bool:
        """A table in an archive is not read."""
        return (isinstance(path, Path) or bool(path.scheme)) and inner_suffix(path) in self.suffixes

    def open(self, path: Location, in_full: bool = False, **hints: bool) -> Dataset:
        from gridtool.formats.table.options import Choice, Reading, Room

        return self.open_all([path], Reading(), Choice, Room(), None)

    def open_all(
        self,
        paths: Sequence[Location],
        reading: Reading,
        choose: Callable[[list[str]], Choice],
        room: Room,
        workers: int | None,
    ) -> Dataset:
        check_unforked(paths[0])
        from gridtool.formats.table.source import open_tables

        return open_tables(paths, reading, choose, room, workers)


class _RowFormat(GridFormat):
    codecs = ("none",)
    is_physical, is_tabular, is_chunked = True, True, False

    def can_hold(self, dtype: DType) -> bool:
        return dtype.kind in "iufbSUO"

    def sink(self, dataset: Dataset, layouts: dict[str, Layout], recipe: Json, version: int) -> Sink:
        check_unforked(dataset.name, "written")
        from gridtool.formats.rows.sink import CsvSink, ParquetSink

        return (CsvSink if self.name == CsvSink.kind else ParquetSink)(dataset, layouts, recipe)


class CsvFormat(_RowFormat):
    """As a DEST. What it writes is read as any table is."""

    name, title, suffixes = "csv", "CSV", (".csv",)


class ParquetFormat(_RowFormat):
    name, title, suffixes = "parquet", "Parquet", (".parquet", ".parq", ".pq")

    def sniff(self, probe: Probe) -> bool:
        return probe.head.startswith(PARQUET_START)

    def verify(self, path: Location, workers: int | None, progress: Progress | None) -> Iterable[Problem]:
        from gridtool.text.sniffing import has_index

        check = TEXT.verify if has_index(path) else super().verify
        return check(path, workers, progress)

    def open(self, path: Location, in_full: bool = False, **hints: bool) -> Dataset:
        from gridtool.formats.table.options import Choice, Reading, Room

        return self.open_all([path], Reading(), Choice, Room())

    def open_all(
        self, paths: Sequence[Location], reading: Reading, choose: Callable[[list[str]], Choice], room: Room
    ) -> Dataset:
        check_unforked(paths[0])
        from gridtool.formats.table.parquet import open_parquet

        return open_parquet(paths, reading, choose, room)


CSV, PARQUET, TEXT = CsvFormat(), ParquetFormat(), TextFormat()
ZARR, NETCDF, GRIB, TABLE = ZarrFormat(), NetcdfFormat(), GribFormat(), TableFormat()
INDEX = IndexFormat(NETCDF, GRIB)
# In the order of sniffing. Content counts before names, and a CSV file is text unless a grid is asked for.
BUILT_IN: tuple[Format, ...] = (
    ZARR,
    RawFormat(),
    ICECHUNK,
    INDEX,
    NETCDF,
    GRIB,
    PARQUET,
    REFERENCES,
    PackFormat(),
    TEXT,
    TABLE,
    CSV,
)
