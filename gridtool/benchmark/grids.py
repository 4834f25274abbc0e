"""Grids as a kind of dataset: NetCDF and GRIB in one file or many, Zarr and raw."""

import math
import posixpath
from bisect import bisect_left
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from gridtool.benchmark.agreement import count_differences
from gridtool.benchmark.file_steps import Holding, dates, in_order, require_same_order
from gridtool.benchmark.grib import locate_fields
from gridtool.benchmark.kind import BASELINE, INDEX, BenchSettings, Kind, MethodInput, Skip, counted
from gridtool.benchmark.methods import METHODS, FileSteps, GridFiles, open_with_xarray
from gridtool.benchmark.packs import PackKind
from gridtool.benchmark.record import PreparedCopy
from gridtool.benchmark.scaling import WholeGrid
from gridtool.benchmark.tiles import locate_tiles
from gridtool.benchmark.weather import grid_shape, write_grid
from gridtool.benchmark.workloads import WORKLOADS, Field, Reads, Subject, why_impossible
from gridtool.benchmark.workspace import Workspace
from gridtool.conversion.run import Conversion, convert
from gridtool.errors import GridtoolError
from gridtool.formats.builtin import GRIB
from gridtool.formats.detect import format_of, is_table
from gridtool.formats.format import GridFormat
from gridtool.formats.registry import grid_format, writable_formats
from gridtool.grid.reader import open_grid
from gridtool.indexing.run import index
from gridtool.io.places import size_on_disk
from gridtool.io.stamp import stamp_of
from gridtool.lazy import cached_property
from gridtool.model.arrays import DType, Values
from gridtool.model.dataset import Attrs
from gridtool.recipe.join.combine import MOSAIC_NOTE
from gridtool.store.typed import Json
from gridtool.upkeep.info import info

_GENERATED_BYTES = 200_000_000
# Slow methods decode whole maps to cut a region out, so its fields must fit in this part of the limit.
_REGION_SHARE = 4
# A brief run times fewer variables rather than fewer steps, and few enough of both to open them many times.
_BRIEF_STEPS, _BRIEF_FIELDS, _BRIEF_FILES = 12, 8, 24
# How much of `--steps` it plans these with. `traditional` reopens at each step, and a rollout sleeps.
_BRIEF_SHARES = {"series": 1 / 12, "rollout": 2 / 3}
_LONGEST_HISTORY = 2000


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
    brief_limit = "50MB"

    def __post_init__(self) -> None:
        settings = self.settings
        everything = self.paths or [generate(settings, self.workspace)]
        sizes = dict(zip(everything, map(size_on_disk, everything), strict=True))
        files = everything[: 1 + bisect_left(list(accumulate(sizes.values())), settings.limit_bytes)]
        if settings.is_brief:
            files = files[:_BRIEF_FILES]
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
        overlap = "first" if (len(files) > 1 and not is_mosaic) or found is GRIB else "error"
        try:
            opened = inspect(files, overlap)
        except GridtoolError as error:
            if len(files) > 1 and " --" in str(error):
                error.add_note("those options are `gridtool convert`'s; convert first, and bench the result")
            raise
        self._subject = _part_of(opened, settings)
        self._encodings: dict[str, tuple[DType, Attrs]] = {}
        self._source = self._locate_all(found, files, is_mosaic)
        if (holding := self._holding_files()) != files:
            with suppress(GridtoolError):
                fewer = inspect(holding, overlap)
                if {*self._subject.fields} <= {*fewer.with_steps(self._subject.steps).fields}:
                    located = self._locate_all(found, holding, is_mosaic)
                    self._source = replace(located, overlap=self._source.overlap)
        timed_files = self._source.paths

        def growth_of(part: list[Path]) -> float:
            return sum(sizes.values()) / sum(sizes[it] for it in part) if part != everything else 1

        whole = opened.with_steps(round(opened.steps * growth_of(files)))
        file_steps = opened.steps if is_mosaic else -(-opened.steps // len(files))
        self._whole = WholeGrid(whole, growth_of(timed_files), file_steps, self._chunk_steps())
        self._is_cut = self._subject.steps < opened.steps
        self._part = None
        if self._subject != opened or files != everything:
            total = f" of {opened.steps}" if files == everything else ""
            self._part = f"the first {counted(self._subject.steps, 'step')}{total}"
            if len(self._subject.fields) < len(opened.fields):
                self._part += f", {len(self._subject.fields)} of {len(opened.fields)} variables"
            if len(everything) > 1:
                self._part += f", in {len(timed_files)} of {len(everything)} files"
        self._setup_s: dict[str | None, float] = {}  # of a conversion, by its codec
        self._tasks: dict[str, Reads] = {}
        if found is GRIB:
            self.notes.append("traditional decodes each message with ecCodes, and is told where they lie")
        elif self._source.overlap == "first":
            self.notes.append("some times repeat, so every method reads the first copy of each")
        if not (found.xarray_engine or found is GRIB):
            self.notes.append(
                "xarray does not read raw stores, so traditional and xarray map them with NumPy"
            )

    def _locate_all(self, format: GridFormat, files: list[Path], is_mosaic: bool) -> GridFiles:
        if format is GRIB:
            source = _grib_files(files)
            self._encodings = {name: (it.dtype, {}) for name, it in source.messages.items()}
            return source
        pieces, repeats = self._locate(files, is_mosaic)
        if is_mosaic:
            return GridFiles(format.name, files, tiles=locate_tiles(files, self._subject))
        return GridFiles(format.name, files, pieces, "first" if repeats else "error")

    def _holding_files(self) -> list[Path]:
        """Those that hold any of the timed part. Compressed files hold more values than their size says."""
        source, dim, steps = self._source, self._subject.time_dim, self._subject.steps
        if dim is None:
            return source.paths
        held = {it.path for each in source.pieces.values() for it in each if it.steps.start < steps}
        held |= {it.path for each in source.tiles.values() for it in each if it.spans[dim].start < steps}
        for field in self._subject.fields if source.messages else ():
            array = source.messages[field.name]
            entries = np.asarray(array.table[tuple(map(slice, field.shape[: array.table.ndim]))])
            held |= {source.paths[it] for it in np.unique(entries["file"][entries["length"] > 0])}
        return [it for it in source.paths if it in held]

    def _chunk_steps(self) -> int:
        largest = max(self._subject.fields, key=lambda it: it.size)
        if self._source.messages:
            return 1
        found = info(self._source.paths[0])["variables"].get(largest.name, {})
        chunks = dict(zip(found.get("dims", ()), found.get("chunks") or (), strict=False))
        return int(min(chunks.get(self._subject.time_dim, 1), max(found.get("shape") or [1])))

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

    def task(self, workload: str) -> Reads | Skip:
        if lack := why_impossible(workload, self._whole.subject):
            return Skip(f"the data has {lack}")
        if lack := why_impossible(workload, self._subject):
            return Skip(f"the timed part has {lack}; raise --limit")
        settings, subject, steps = self.settings, self._subject, self.settings.steps
        if workload == "region":
            subject = subject.largest_within(steps, settings.limit_bytes // _REGION_SHARE)
        if settings.is_brief:
            steps = math.ceil(steps * _BRIEF_SHARES.get(workload, 1))
            if (chunk_steps := self._whole.chunk_steps) > 1 and workload != "series":
                # For each step, `traditional` decodes all of the steps in its chunk.
                steps = min(steps, max(2, 2 * settings.limit_bytes // (chunk_steps * subject.step_bytes)))
        reads = WORKLOADS[workload].plan(subject, steps, np.random.default_rng(settings.seed))
        if reads.compute_s is not None:
            # With some of the variables, the model gets their share of its time.
            compute_ms = settings.compute_ms * (subject.step_bytes / self._whole.subject.step_bytes)
            description = f"{reads.description}, each then {compute_ms:g} ms of model time"
            reads = replace(reads, description=description, compute_s=compute_ms / 1000)
        self._tasks[workload] = reads
        return reads

    def growth(self) -> float:
        whole, part = self._whole.subject, self._subject
        return whole.steps * whole.step_bytes / (part.steps * part.step_bytes)

    def whole_copy(self, copy: PreparedCopy) -> tuple[float, float | None]:
        growth = self._whole.file_growth if copy.format == INDEX else self.growth()
        seconds = copy.convert_s and growth * copy.convert_s
        if copy.convert_s and growth > 1 and copy.format != INDEX:
            opening_s = self._setup_s[None]
            planning_s = max(0, self._setup_s["small"] - opening_s) if "small" in copy.format else 0
            # Where chunks are longer than the timed part, converting it has decoded later steps too.
            share = min(1, self._subject.steps / min(self._whole.chunk_steps, self._whole.subject.steps))
            seconds = self._whole.convert_s(share * growth, copy.convert_s, opening_s, planning_s)
        return growth * copy.stored_bytes, seconds

    def whole_read_s(self, workload: str, method: str, open_s: float, read_s: float) -> float:
        layout = self.methods[method].layout
        if method == BASELINE or self.methods[method].is_careful:
            how = "reopening" if method == BASELINE else "on demand"
        else:
            how = (
                "indexed"
                if layout == INDEX
                else "joined"
                if layout in ("files", self._source.format)
                else "copy"
            )
        timed = self._longer(workload, method) or self._tasks[workload]
        return self._whole.read_s(workload, self.settings.steps, timed, how, open_s, read_s)

    def _longer(self, workload: str, method: str) -> Reads | None:
        """The same places over more steps. In a read that was cut short, costs that come once loom large."""
        if workload in ("random", "rollout") or method == BASELINE or workload not in self._tasks:
            return None
        short, dim = self._tasks[workload], self._subject.time_dim
        is_copy = self.methods[method].layout in {"zarr", "raw", "small"} - {self._source.format}
        if dim is None or not (workload == "series" or is_copy):
            return None
        steps = min(self._subject.steps, _LONGEST_HISTORY if workload == "series" else self.settings.steps)
        span = short.requests[0].selection[dim]
        if steps < 2 * (span.stop - span.start):
            return None
        requests = tuple(
            replace(it, selection=it.selection | {dim: slice(0, steps)}) for it in short.requests
        )
        return replace(short, requests=requests)

    def enter(self, method: str, workload: str) -> MethodInput | Skip:
        entry = self._entry(self.methods[method].layout, workload)
        return entry if isinstance(entry, Skip) else replace(entry, longer=self._longer(workload, method))

    def _entry(self, format: str, workload: str) -> MethodInput | Skip:
        if format == INDEX:
            return self._indexed()
        if format == GRIB.name and self._source.messages:
            return self._for_cfgrib
        if format == "store":
            if not grid_format(self._source.format).is_store:
                return Skip("the source is not a store")
            format = "source"
        if format == "small":
            if workload not in ("window", "series") and self.settings.is_brief:
                return Skip("a brief run weighs it on window and series; pass --limit for all")
            return self._copy(grid_format("zarr"), workload, "small")
        if format == "files":
            format = self._source.format if self._source.messages else "netcdf"
        if format in ("source", self._source.format):
            return MethodInput(self._source, self._source.paths)
        if not (wanted := grid_format(format)).is_store:
            return Skip(f"the source is not {wanted.title}")
        return self._copy(wanted, workload)

    @cached_property
    def _for_cfgrib(self) -> MethodInput | Skip:
        if not find_spec("cfgrib"):
            return Skip("not installed; pip install cfgrib")
        if self._source.overlap == "first" or any(it.backward_rows for it in self._source.messages.values()):
            return Skip("it has its own rules for repeated fields and alternating rows")
        (folder := self._work_path("cfgrib", "")).mkdir(exist_ok=True)
        source = replace(self._source, cfgrib_folder=folder)
        if not all(_cfgrib_agrees(source, path, self._subject) for path in source.paths):
            return Skip("it cannot open these messages as the same arrays")
        pieces, _ = self._locate(source.paths, is_mosaic=False)
        return MethodInput(replace(source, pieces=pieces), [*source.paths, folder])

    def _copy(self, wanted: GridFormat, workload: str, codec: str | None = None) -> MethodInput:
        format, access = wanted.name, WORKLOADS[workload].access
        if access == "balanced" and not wanted.is_chunked:  # the same bytes
            access = "maps"
        stem = f"{access}-{codec}" if codec else access
        dest = self._work_path(stem, wanted.suffixes[0])
        if codec not in self._setup_s:
            self._time_setup(codec)

        def make() -> bool:
            return self._convert(dest, access=access, codec=codec).status != "up to date"

        name = f"{self.paths[0].stem if len(self.paths) == 1 else 'data'}-{stem}.{format}"
        named = {"--access": access, "--codec": codec, "--ref": self.settings.ref}
        options = [word for option, value in named.items() if value for word in (option, value)]
        command = self.command("convert", name, options=[*options, *self._overlap_option])
        layout = self.workspace.layout(dest, f"{format}, {codec}" if codec else format, access, command, make)
        return MethodInput(GridFiles(format, [dest]), [dest], layout)

    def _convert(self, dest: Path, **options: Any) -> Conversion:
        subject, source = self._subject, self._source
        return convert(
            source.paths,
            dest,
            vars=[field.name for field in subject.fields],
            isel={subject.time_dim: slice(subject.steps)} if subject.time_dim and self._is_cut else None,
            overlap=source.overlap,
            workers=self.settings.workers,
            overwrite=True,
            **options,
        )

    def _time_setup(self, codec: str | None) -> None:
        """What comes once in a conversion must not be scaled up with the values. Nor must imports."""
        dest = self._work_path("planned", ".zarr")
        if self.growth() == 1:
            return
        if not self._setup_s:
            self._setup_s[None] = min(self._convert(dest, dry_run=True).seconds for _ in range(2))
        if codec:
            self._setup_s[codec] = self._convert(dest, codec=codec, dry_run=True).seconds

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
        indexed = GridFiles(INDEX, [dest], overlap=source.overlap)
        return MethodInput(indexed, [dest, *source.paths], layout)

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


def _part_of(whole: Subject, settings: BenchSettings) -> Subject:
    """The leading steps that fit in the limit."""
    if settings.is_brief:
        kept = whole.largest_within(_BRIEF_STEPS, settings.limit_bytes + 1).fields[:_BRIEF_FIELDS]
        whole = replace(whole, fields=tuple(it for it in whole.fields if it in kept))
    return whole.with_steps(max(1, min(whole.steps, settings.limit_bytes // whole.step_bytes)))


def _cfgrib_agrees(source: GridFiles, path: Path, subject: Subject) -> bool:
    """Whether cfgrib gives one file's fields the axes that all files have together, time apart."""

    def agrees(field: Field) -> bool:
        own = dict(zip(ours[field.name].dims, ours[field.name].shape, strict=True))
        sides = [
            (dim, own.get(dim, 1) if dim == subject.time_dim else size)
            for dim, size in zip(field.dims, field.shape, strict=True)
        ]
        found = theirs[field.name].sizes
        return list(found.items()) == [
            (dim, size) for dim, size in sides if size > 1 or dim in found
        ] and all(
            np.allclose(theirs[dim], ours[dim][...])
            for dim in found
            if dim != subject.time_dim and dim in ours and dim in theirs.coords
        )

    try:
        with open_with_xarray(source, path, ()) as theirs, open_grid(path, cache=0, decode=False) as ours:
            return all(map(agrees, subject.fields))
    except Exception:  # cfgrib refuses mixed files with errors of many kinds
        return False
