"""Grids as a kind of dataset: NetCDF and GRIB in one file or many, Zarr and raw."""

import posixpath
from bisect import bisect_left
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_hexdigest

from gridtool.benchmark.agreement import count_differences
from gridtool.benchmark.file_steps import Holding, dates, in_order, require_same_order
from gridtool.benchmark.grib import locate_fields
from gridtool.benchmark.kind import INDEX, BenchSettings, Kind, MethodInput, Skip, counted
from gridtool.benchmark.methods import METHODS, FileSteps, GridFiles
from gridtool.benchmark.packs import PackKind
from gridtool.benchmark.tiles import locate_tiles
from gridtool.benchmark.weather import grid_shape, write_grid
from gridtool.benchmark.workloads import WORKLOADS, Field, Reads, Subject
from gridtool.benchmark.workspace import Workspace
from gridtool.conversion.run import convert
from gridtool.errors import GridtoolError
from gridtool.formats.builtin import GRIB
from gridtool.formats.detect import format_of, is_table
from gridtool.formats.format import GridFormat
from gridtool.formats.registry import grid_format, writable_formats
from gridtool.grid.reader import open_grid
from gridtool.indexing.run import index
from gridtool.io.places import size_on_disk
from gridtool.io.stamp import stamp_of
from gridtool.model.arrays import DType, Values
from gridtool.model.dataset import Attrs
from gridtool.recipe.join.combine import MOSAIC_NOTE
from gridtool.store.typed import Json

_GENERATED_BYTES = 200_000_000
# Slow methods decode whole maps to cut a region out, so its fields must fit in this part of the limit.
_REGION_SHARE = 4


def _are_split_by_variable(paths: list[Path]) -> bool:
    """Then the first files are no leading part. They may be listed a variable or a period at a time."""
    found = set()
    for path in (*paths[:2], paths[-1]):
        # A file past the limit may be one that is still being downloaded.
        with suppress(GridtoolError), open_grid(path, cache=0) as grid:
            found.add(frozenset(grid.fields))
    return len(found) > 1


def _is_mosaic(everything: list[Path], leading: list[Path]) -> bool:
    """Whether files are split along more than time. The leading ones alone may leave holes."""
    for paths in (leading, everything)[: 1 + (leading != everything)]:
        with suppress(GridtoolError), open_grid(paths, cache=0) as grid:
            if len(paths) > 1:
                return any(it.startswith(MOSAIC_NOTE) for it in grid.notes)
    return False


def _grib_files(files: list[Path]) -> GridFiles:
    try:
        return GridFiles(GRIB.name, files, messages=locate_fields(files, "error"))
    except GridtoolError:  # fields repeat
        return GridFiles(GRIB.name, files, overlap="first", messages=locate_fields(files, "first"))


class GridKind(Kind):
    name = "grid"
    workloads = WORKLOADS
    methods = METHODS
    default_limit = "500MB"

    def __post_init__(self) -> None:
        settings = self.settings
        everything = self.paths or [generate(settings, self.workspace)]
        sizes = accumulate(map(size_on_disk, everything))
        files = everything[: 1 + bisect_left(list(sizes), settings.limit_bytes)]
        is_mosaic = len(everything) > 1 and _is_mosaic(everything, files)
        if files != everything and (is_mosaic or _are_split_by_variable(everything)):
            files = everything
        found, *others = dict.fromkeys(format_of(it, GridFormat) for it in files)
        if others:
            raise GridtoolError(
                f"bench takes sources of one format, but was given {found.name} and {others[0].name}"
            )
        if not (found.xarray_engine or found.is_store or found is GRIB):
            raise GridtoolError(f"{files[0]}: bench knows no other reader of {found.title}; convert it first")
        try:
            whole = inspect(
                files, "first" if (len(files) > 1 and not is_mosaic) or found is GRIB else "error"
            )
        except GridtoolError as error:
            if len(files) > 1 and " --" in str(error):
                error.add_note("those options are `gridtool convert`'s; convert first, and bench the result")
            raise
        step_bytes = sum(it.size * it.dtype.itemsize for it in whole.fields) // whole.steps
        self._subject = _leading(whole, max(1, min(whole.steps, settings.limit_bytes // step_bytes)))
        self._is_cut = self._subject != whole
        self._part = None
        if self._is_cut or files != everything:
            among = f", in {len(files)} of {len(everything)} files" if len(everything) > 1 else ""
            total = f" of {whole.steps}" if files == everything else ""
            self._part = f"the first {counted(self._subject.steps, 'step')}{total}{among}"
        self._encodings: dict[str, tuple[DType, Attrs]] = {}
        if found is GRIB:
            self._source = _grib_files(files)
            self._encodings = {name: (it.dtype, {}) for name, it in self._source.messages.items()}
            self.notes.append("traditional decodes each message with ecCodes, and is told where they lie")
            return
        pieces, repeats = self._locate(files, is_mosaic)
        if is_mosaic:
            self._source = GridFiles(found.name, files, tiles=locate_tiles(files, self._subject))
            return
        self._source = GridFiles(found.name, files, pieces, "first" if repeats else "error")
        if repeats:
            self.notes.append("some times repeat, so every method reads the first copy of each")
        if not found.xarray_engine:
            self.notes.append(
                "xarray does not read raw stores, so traditional maps the file anew for each step"
            )

    @staticmethod
    def accepts(path: Path) -> bool:
        if PackKind.accepts(path):
            return False
        # A file that is only named as a grid is refused as one.
        is_named = any(path.suffix.lower() in it.suffixes for it in writable_formats() if not it.is_tabular)
        return is_named or not is_table(path, any_name=True)

    def describe(self) -> Json:
        variables = {
            field.name: {"dims": list(field.dims), "shape": list(field.shape), "dtype": field.dtype.name}
            for field in self._subject.fields
        }
        return {"format": self._source.format, "part": self._part, "contents": variables}

    def task(self, workload: str) -> Reads:
        random = np.random.default_rng(self.settings.seed)
        subject = self._subject
        if workload == "region":
            subject = _fewer_fields(subject, self.settings.steps, self.settings.limit_bytes // _REGION_SHARE)
        reads = WORKLOADS[workload].plan(subject, self.settings.steps, random)
        if reads.compute_s is None:
            return reads
        description = f"{reads.description}, each then {self.settings.compute_ms:g} ms of model time"
        return replace(reads, description=description, compute_s=self.settings.compute_ms / 1000)

    def enter(self, method: str, workload: str) -> MethodInput | Skip:
        format = self.methods[method].layout
        if format == INDEX:
            return self._indexed()
        if format == "files":
            format = self._source.format if self._source.messages else "netcdf"
        if format in ("source", self._source.format):
            return MethodInput(self._source, self._source.paths)
        if not (wanted := grid_format(format)).is_store:
            return Skip(f"the source is not {wanted.title}")
        access = WORKLOADS[workload].access
        if access == "balanced" and not wanted.is_chunked:  # the same bytes
            access = "maps"
        subject, files = self._subject, self._source.paths
        dest = self._work_path(access, wanted.suffixes[0])

        def make() -> bool:
            done = convert(
                files,
                dest,
                access=access,
                vars=[field.name for field in subject.fields],
                isel={subject.time_dim: slice(subject.steps)} if subject.time_dim and self._is_cut else None,
                overlap=self._source.overlap,
                workers=self.settings.workers,
                overwrite=True,
            )
            return done.status != "up to date"

        name = f"{self.paths[0].stem if len(self.paths) == 1 else 'data'}-{access}.{format}"
        command = self.command("convert", name, options=["--access", access, *self._overlap_option])
        layout = self.workspace.layout(dest, format, access, command, make)
        return MethodInput(GridFiles(format, [dest]), [dest], layout)

    def _indexed(self) -> MethodInput | Skip:
        source, dest = self._source, self._work_path(INDEX, ".gidx")
        if grid_format(source.format).is_store:
            return Skip("the source is a store, which needs no index")

        def make() -> bool:
            before = stamp_of(dest)
            index(source.paths, out=dest, workers=self.settings.workers, overlap=source.overlap)
            return stamp_of(dest) != before

        out = ["--out", "data.gidx"] if len(self.paths) > 1 else []
        command = self.command("index", options=[*out, *self._overlap_option])
        has_one = any(it.endswith(".gidx") for it in self.given)
        layout = self.workspace.layout(dest, INDEX, "any", None if has_one else command, make)
        return MethodInput(GridFiles(INDEX, [dest], overlap=source.overlap), [dest, *source.paths], layout)

    @property
    def _overlap_option(self) -> list[str]:
        return ["--overlap", "first"] if self._source.overlap == "first" else []

    def _work_path(self, stem: str, suffix: str) -> Path:
        key = xxh3_64_hexdigest(ascii(([it.resolve() for it in self._source.paths], self._subject)).encode())
        return self.workspace.folder / f"{stem}-{key[:8]}{suffix}"

    def compare(self, task: Reads, values: list[Values], expected: list[Values]) -> str | None:
        for (_, field), delivered, right in zip(task.parts(), values, expected, strict=True):
            if wrong := count_differences(delivered, right, *self._encodings[field.name]):
                return f"{wrong} of {right.size} values of {field.name} differ"
        return None

    def _locate(self, files: list[Path], is_mosaic: bool) -> tuple[dict[str, list[FileSteps]], bool]:
        """Which file holds which steps, and whether a time repeats."""
        dim = self._subject.time_dim
        holdings: dict[str, list[Holding]] = defaultdict(list)
        sides = sorted({side for field in self._subject.fields for side in field.dims} - {dim or ""})
        orders: dict[str, tuple[Path, bytes]] = {}
        for path in files:
            with open_grid(path, cache=0, decode=False) as grid:
                times = dates(grid, dim) if len(files) > 1 else []
                require_same_order(path, grid, [] if is_mosaic else sides, orders)
                for name in (field.name for field in self._subject.fields if field.name in grid):
                    variable = grid[name]
                    steps = variable.shape[variable.dims.index(dim)] if dim in variable.dims else None
                    holdings[name].append(Holding(path, steps, times))
                    if name not in self._encodings or "scale_factor" in variable.attrs:
                        self._encodings[name] = variable.dtype, variable.attrs
        pieces = {name: in_order(held) for name, held in holdings.items()}
        repeats = any(pieces[name][-1].steps.stop < sum(map(len, held)) for name, held in holdings.items())
        return pieces, repeats


def generate(settings: BenchSettings, workspace: Workspace) -> Path:
    shape = grid_shape(min(_GENERATED_BYTES, settings.limit_bytes))
    path = workspace.folder / f"synthetic-{'x'.join(map(str, shape))}-{settings.seed}.nc"
    if not path.exists():
        write_grid(partial := path.with_suffix(".partial"), shape, settings.seed)
        partial.rename(path)
    return path


def inspect(files: list[Path], overlap: str = "error") -> Subject:
    """The fields in the largest one's group, as xarray opens one. If it has time, only those that do."""
    with open_grid(files, cache=0, overlap=overlap) as grid:
        time_dim = grid.time_dim
        fields = [Field(name, grid[name].dims, grid[name].shape, grid[name].dtype) for name in grid.fields]
    fields = [field for field in fields if field.shape and all(field.shape)]
    if not fields:
        raise GridtoolError(f"{files[0]}: has no numeric data variable to read")
    largest = max(fields, key=lambda field: field.size)
    fields = [field for field in fields if posixpath.dirname(field.name) == posixpath.dirname(largest.name)]
    if time_dim is None or largest.dims.count(time_dim) != 1:
        return Subject(tuple(fields), None, 1)
    timed = tuple(field for field in fields if field.dims.count(time_dim) == 1)
    return Subject(timed, time_dim, largest.shape[largest.dims.index(time_dim)])


def _fewer_fields(subject: Subject, steps: int, limit_bytes: int) -> Subject:
    """The largest field, and as many more as keep a window of `steps` within the limit."""
    fields = sorted(subject.fields, key=lambda field: -field.size)
    share = min(steps, subject.steps) / subject.steps
    sizes = list(accumulate(share * it.size * it.dtype.itemsize for it in fields))
    return replace(subject, fields=tuple(fields[: max(1, bisect_left(sizes, limit_bytes))]))


def _leading(subject: Subject, steps: int) -> Subject:
    def cut(field: Field) -> Field:
        sides = zip(field.dims, field.shape, strict=True)
        return replace(field, shape=tuple(steps if dim == subject.time_dim else size for dim, size in sides))

    return Subject(tuple(map(cut, subject.fields)), subject.time_dim, steps)
