"""Grids as a kind of dataset: NetCDF and GRIB in one file or many, Zarr and raw."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from gridtool.benchmark import grid_files, grid_part
from gridtool.benchmark.agreement import count_differences
from gridtool.benchmark.grid_copies import Copies
from gridtool.benchmark.grid_part import inspect
from gridtool.benchmark.kind import BASELINE, INDEX, BenchSettings, Kind, MethodInput, Skip
from gridtool.benchmark.methods import METHODS
from gridtool.benchmark.packs import PackKind
from gridtool.benchmark.record import PreparedCopy
from gridtool.benchmark.scaling import Reading, WholeGrid, users_reads
from gridtool.benchmark.weather import grid_shape, write_grid
from gridtool.benchmark.workloads import WORKLOADS, Reads, Subject, why_impossible
from gridtool.benchmark.workspace import Workspace
from gridtool.errors import GridtoolError
from gridtool.formats.builtin import GRIB
from gridtool.formats.contents import is_plain_folder
from gridtool.formats.detect import format_of, is_table
from gridtool.formats.format import GridFormat
from gridtool.formats.registry import grid_format, writable_formats
from gridtool.lazy import cached_property
from gridtool.model.arrays import Values
from gridtool.sizes import parse_size
from gridtool.store.typed import Json

_GENERATED_BYTES = 200_000_000
# Slow methods decode whole maps to cut a region out, so its fields must fit in this part of the limit.
_REGION_SHARE = 4
# Of `--steps`, how many make these read one step.
_STEPS_FOR_ONE = {"random": 4, "rollout": 2}
# xarray takes about a millisecond to open a variable, and `traditional` opens them all at each step.
_BRIEF_OPENINGS = 500
_MOST_CFGRIB_MESSAGES = 2000  # it lists about a thousand a second, off the clock
_LONGEST_HISTORY = 2000
_USUAL_CACHE_BYTES = 512_000_000  # `open_grid`'s


class GridKind(Kind):
    name = "grid"
    workloads = WORKLOADS
    methods = METHODS
    default_limit = "500MB"
    brief_limit: ClassVar[str] = "100MB"

    def __post_init__(self) -> None:
        everything = grid_files.without_folders(self.paths or [generate(self.settings, self.workspace)])
        leading = grid_files.leading_files(everything, self.settings)
        files, found = leading.files, _format_of(leading.files)
        overlap = "first" if (len(files) > 1 and not leading.is_mosaic) or found is GRIB else "error"
        try:
            opened = inspect(files, overlap)
        except GridtoolError as error:
            if len(files) > 1 and " --" in str(error):
                error.add_note("those options are `gridtool convert`'s; convert first, and bench the result")
            raise
        limit_bytes = self.settings.limit_bytes
        if self.settings.allowed_s:
            limit_bytes = grid_part.affordable_bytes(files, overlap, opened, limit_bytes)
            self.settings = replace(self.settings, limit_bytes=limit_bytes)
        self._subject = subject = (
            grid_part.brief_part(opened, limit_bytes, found.is_store)
            if self.settings.is_brief
            else grid_part.leading_steps(opened, limit_bytes)
        )
        self._source = grid_files.locate(found, files, subject, leading.is_mosaic)
        if (holding := grid_files.holding_files(self._source, subject)) != files:
            with suppress(GridtoolError):
                if {it.name for it in subject.fields} <= {it.name for it in inspect(holding, overlap).fields}:
                    located = grid_files.locate(found, holding, subject, leading.is_mosaic)
                    self._source = replace(located, overlap=self._source.overlap)
        whole = opened.with_steps(round(opened.steps * leading.growth_of(files)))
        file_steps = opened.steps if leading.is_mosaic else -(-opened.steps // len(files))
        self._whole = WholeGrid(whole, leading.growth_of(self._source.paths), file_steps)
        self._copies = Copies(self, self._source, subject, self._whole, is_cut=subject.steps < opened.steps)
        self._part = None
        if subject != opened or files != everything:
            self._part = grid_part.in_words(subject, opened, files == everything)
            if len(everything) > 1:
                self._part += f", in {len(self._source.paths)} of {len(everything)} files"
        self.stored_bytes = leading.all_bytes
        self._tasks: dict[str, Reads] = {}
        if found is GRIB:
            self.notes.append("traditional decodes each message with ecCodes, and is told where they lie")
        elif self._source.overlap == "first":
            self.notes.append("some times repeat, so every method reads the first copy of each")
        if not (found.xarray_engine or found is GRIB):
            self.notes.append(
                "xarray does not read raw stores, so traditional and xarray map them with NumPy"
            )

    @staticmethod
    def accepts(path: Path) -> bool:
        if PackKind.accepts(path):
            first = next(grid_files.files_in(path), None)
            return bool(first and is_plain_folder(path, path) and grid_files.is_grid_file(first))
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
        if settings.is_brief:
            steps = min(steps, self._affordable_steps(workload))
            if workload == "series":
                self._tasks[workload] = users_reads(
                    workload, subject.with_steps(min(steps, subject.steps)), settings
                )
                return self._tasks[workload]
        elif workload == "region":
            subject = subject.largest_within(steps, settings.limit_bytes // _REGION_SHARE)
        self._tasks[workload] = self._plan(workload, subject, steps)
        return self._tasks[workload]

    def _affordable_steps(self, workload: str) -> int:
        """The `--steps` at which `traditional`, with whole chunks for a step, decodes half the limit."""
        subject = self._subject
        decoded_bytes = subject.chunk_steps * subject.step_bytes
        if workload == "series":
            decoded_bytes = sum(it.chunk_bytes for it in subject.fields)
        most = min(
            self.settings.limit_bytes // (2 * decoded_bytes),
            _BRIEF_OPENINGS // len(self._whole.subject.fields),
        )
        return max(2, most) * _STEPS_FOR_ONE.get(workload, 1)

    def _plan(self, workload: str, subject: Subject, steps: int) -> Reads:
        reads = WORKLOADS[workload].plan(subject, steps, np.random.default_rng(self.settings.seed))
        if reads.compute_s is not None:
            compute_ms = self.settings.compute_ms * self._step_share
            description = f"{reads.description}, each then {compute_ms:g} ms of model time"
            reads = replace(reads, description=description, compute_s=compute_ms / 1000)
        return reads.within(subject.crops)

    @property
    def _step_share(self) -> float:
        """With a part of each step, a rollout gets that share of the model's time and of the cache."""
        return self._subject.step_bytes / self._whole.subject.step_bytes

    def enter(self, method: str, workload: str) -> MethodInput | Skip:
        entry = self._entry(self.methods[method].layout, workload)
        if isinstance(entry, Skip) or not (typical := self._typical(workload, method)):
            return entry
        cache_bytes = round(_USUAL_CACHE_BYTES * self._step_share) if workload == "rollout" else 0
        return replace(entry, typical=(replace(entry.source, cache_bytes=cache_bytes), typical))

    def _typical(self, workload: str, method: str) -> Reads | None:
        """What to time for the summary, where the table's read is too unlike a user's to be scaled."""
        reading, subject = self._reading(method), self._subject
        if reading is Reading.REOPENING or not (task := self._tasks.get(workload)):
            return None
        if workload == "series":
            longest = subject.with_steps(min(subject.steps, _LONGEST_HISTORY))
            reads = users_reads(workload, longest, self.settings)
            return (
                reads if len(reads.requests) < len(task.requests) or reads.nbytes > 2 * task.nbytes else None
            )
        reads = self._plan(workload, subject, self.settings.steps)
        if workload == "rollout":  # where `open_grid`'s usual cache and prefetch count
            return None if reading is Reading.ON_DEMAND else reads
        # In a read that was cut short, costs that come once loom large.
        return reads if reading is Reading.COPY and reads.nbytes >= 2 * task.nbytes else None

    def _reading(self, method: str) -> Reading:
        if method == BASELINE:
            return Reading.REOPENING
        if self.methods[method].is_careful:
            return Reading.ON_DEMAND
        in_place = {INDEX: Reading.INDEXED, "files": Reading.JOINED, self._source.format: Reading.JOINED}
        return in_place.get(self.methods[method].layout, Reading.COPY)

    def whole_read_s(self, workload: str, method: str, open_s: float, read_s: float) -> float:
        timed = self._typical(workload, method) or self._tasks[workload]
        opening, reading = self._whole.growths(workload, self.settings, timed, self._reading(method))
        return opening * open_s + reading * read_s

    def whole_copy(self, copy: PreparedCopy) -> tuple[float, float | None]:
        return self._copies.whole(copy)

    def _entry(self, format: str, workload: str) -> MethodInput | Skip:
        access = WORKLOADS[workload].access
        if format == INDEX:
            return self._copies.index()
        if format == GRIB.name and self._source.messages:
            return self._for_cfgrib
        if format == "store":
            if not grid_format(self._source.format).is_store:
                return Skip("the source is not a store")
            format = "source"
        if format == "small":
            if workload not in ("window", "series") and self.settings.is_brief:
                return Skip("a brief run weighs it on window and series; pass --limit for all")
            if self.settings.allowed_s and self._subject.nbytes > parse_size(self.brief_limit):
                return Skip("it takes too long to write chunks this large; pass --limit")
            return self._copies.store(grid_format("zarr"), access, "small")
        if format == "files":
            format = self._source.format if self._source.messages else "netcdf"
        if format in ("source", self._source.format):
            return MethodInput(self._source, self._source.paths)
        if not (wanted := grid_format(format)).is_store:
            return Skip(f"the source is not {wanted.title}")
        return self._copies.store(wanted, access)

    @cached_property
    def _for_cfgrib(self) -> MethodInput | Skip:
        messages = sum(it.table.size for it in self._source.messages.values())
        if self.settings.allowed_s and messages > _MOST_CFGRIB_MESSAGES:
            return Skip(f"it takes too long to list {messages} messages; pass --limit")
        return grid_files.for_cfgrib(self._source, self._subject, self._copies.path("cfgrib", ""))

    def compare(self, task: Reads, values: list[Values], expected: list[Values]) -> str | None:
        for (_, field), delivered, right in zip(task.parts(), values, expected, strict=True):
            if wrong := count_differences(delivered, right, *self._source.encodings[field.name]):
                return f"{wrong} of {right.size} values of {field.name} differ"
        return None


def _format_of(files: list[Path]) -> GridFormat:
    found, *others = dict.fromkeys(format_of(it, GridFormat) for it in files)
    if others:
        raise GridtoolError(
            f"bench takes sources of one format, but was given {found.name} and {others[0].name}"
        )
    if not (found.xarray_engine or found.is_store or found is GRIB):
        raise GridtoolError(f"{files[0]}: bench knows no other reader of {found.title}; convert it first")
    return found


def generate(settings: BenchSettings, workspace: Workspace) -> Path:
    shape = grid_shape(min(_GENERATED_BYTES, settings.limit_bytes))
    path = workspace.folder / f"synthetic-{'x'.join(map(str, shape))}-{settings.seed}.nc"
    if not path.exists():
        write_grid(partial := path.with_suffix(".partial"), shape, settings.seed)
        partial.rename(path)
    return path
