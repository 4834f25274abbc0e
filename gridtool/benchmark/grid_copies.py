"""The copies and the index of a grid's timed part, and what each would cost for the whole source."""

from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

from xxhash import xxh3_64_hexdigest

from gridtool.benchmark.grid_part import inspect, some_fields
from gridtool.benchmark.kind import INDEX, Kind, MethodInput, Skip
from gridtool.benchmark.methods import GridFiles
from gridtool.benchmark.record import PreparedCopy
from gridtool.benchmark.scaling import WholeGrid
from gridtool.benchmark.workloads import Subject
from gridtool.conversion.run import Conversion, convert
from gridtool.errors import GridtoolError
from gridtool.formats.format import GridFormat
from gridtool.formats.registry import grid_format
from gridtool.indexing.run import index
from gridtool.io.stamp import stamp_of
from gridtool.lazy import cached_property

# Against noise in the times that are taken off a conversion's.
_LEAST_COPYING = 0.1
# A dry run decodes a few chunks of each variable, and compresses up to a few megabytes of each chunk.
_SAMPLED_CHUNKS, _MOST_SAMPLED_FIELDS = 3, 64


@dataclass(eq=False)
class Copies:
    kind: Kind
    source: GridFiles
    part: Subject
    grid: WholeGrid
    is_cut: bool  # whether `source` has steps beyond `part`
    _setup_s: dict[tuple[str, str], float] = field(default_factory=dict)  # before a copy's first value

    def path(self, stem: str, suffix: str) -> Path:
        key = xxh3_64_hexdigest(ascii(([it.resolve() for it in self.source.paths], self.part)).encode())
        return self.kind.workspace.folder / f"{stem}-{key[:8]}{suffix}"

    def store(self, wanted: GridFormat, access: str, codec: str | None = None) -> MethodInput:
        kind, format = self.kind, wanted.name
        if access == "balanced" and not wanted.is_chunked:  # the same bytes
            access = "maps"
        stem = f"{access}-{codec}" if codec else access
        dest = self.path(stem, wanted.suffixes[0])
        if self._growth > 1:
            _ = self._plan  # keeps imports off the conversion's clock
        label = f"{format}, {codec}" if codec else format

        def make() -> bool:
            def note_setup(done: int, total: int) -> None:
                self._setup_s.setdefault((label, access), perf_counter() - start)

            start = perf_counter()
            return self._convert(dest, access=access, codec=codec, progress=note_setup).status != "up to date"

        name = f"{kind.paths[0].stem if len(kind.paths) == 1 else 'data'}-{stem}.{format}"
        named = {"--access": access, "--codec": codec, "--ref": kind.settings.ref}
        options = [word for option, value in named.items() if value for word in (option, value)]
        command = kind.command("convert", name, options=[*options, *self._overlap_option])
        layout = kind.workspace.layout(dest, label, access, command, make)
        return MethodInput(GridFiles(format, [dest]), [dest], layout)

    def index(self) -> MethodInput | Skip:
        kind, source, dest = self.kind, self.source, self.path(INDEX, ".gidx")
        if grid_format(source.format).is_store:
            return Skip("the source is a store, which needs no index")

        def make() -> bool:
            before = stamp_of(dest)
            index(source.paths, out=dest, workers=kind.settings.workers, overlap=source.overlap)
            return stamp_of(dest) != before

        out = ["--out", "data.gidx"] if len(kind.paths) > 1 else []
        command = kind.command("index", options=[*out, *self._overlap_option])
        has_one = any(it.endswith(".gidx") for it in kind.given)
        layout = kind.workspace.layout(dest, INDEX, "any", None if has_one else command, make)
        return MethodInput(GridFiles(INDEX, [dest], overlap=source.overlap), [dest, *source.paths], layout)

    def whole(self, copy: PreparedCopy) -> tuple[float, float | None]:
        """Its bytes, and the seconds to make it."""
        growth, part_s = self.grid.file_growth if copy.format == INDEX else self._growth, copy.convert_s
        if copy.format == INDEX or growth == 1:
            return growth * copy.stored_bytes, part_s and growth * part_s
        nbytes = growth * copy.stored_bytes
        if copy.format != "raw" and self._stored_shares:
            timed, wider = self._stored_shares
            # A ratio would blow up the metadata of a copy that compresses to nearly nothing.
            nbytes += (wider - timed) * (self.grid.subject.nbytes if wider > timed else nbytes / timed)
        if part_s is None:
            return nbytes, None
        # Opening grows with the files, planning with the variables, and the rest with the values.
        opening_s = self._opening_s
        planning_s = max(0, self._setup_s.get((copy.format, copy.access), 0) - opening_s)
        copying_s = max(part_s - opening_s - planning_s, _LEAST_COPYING * part_s)
        whole = self.grid.subject
        # Where chunks are longer than the timed part, converting it has decoded later steps too.
        growth *= min(1, self.part.steps / min(whole.chunk_steps, whole.steps))
        planning_s *= len(whole.fields) / len(self.part.fields)
        return nbytes, opening_s * self.grid.file_growth + planning_s + copying_s * growth

    @property
    def _growth(self) -> float:
        return self.grid.subject.nbytes / self.part.nbytes

    @cached_property
    def _opening_s(self) -> float:
        start = perf_counter()
        inspect(self.source.paths, self.source.overlap)
        return perf_counter() - start

    @cached_property
    def _stored_shares(self) -> tuple[float, float] | None:
        """How far the timed variables and places compress, and how far all do."""
        whole, limit_bytes = self.grid.subject, self.kind.settings.limit_bytes
        count = min(_MOST_SAMPLED_FIELDS, 2 * limit_bytes // (_SAMPLED_CHUNKS * whole.largest.chunk_bytes))
        if self.part.step_bytes == whole.step_bytes or count < len(self.part.fields):
            return None
        names = [it.name for it in some_fields(whole, count).fields]
        try:
            wider = self._convert(self.path("planned", ".zarr"), vars=names, isel=None, dry_run=True)
        except GridtoolError:  # the timed files lack some
            return None
        return _stored_share(self._plan), _stored_share(wider)

    @cached_property
    def _plan(self) -> Conversion:
        return self._convert(self.path("planned", ".zarr"), dry_run=True)

    def _convert(self, dest: Path, **options: Any) -> Conversion:
        part, source = self.part, self.source
        isel = {dim: slice(length) for dim, length in part.crops}
        if part.time_dim and self.is_cut:
            isel[part.time_dim] = slice(part.steps)
        options = {"vars": [it.name for it in part.fields], "isel": isel or None} | options
        workers = self.kind.settings.workers
        return convert(source.paths, dest, overlap=source.overlap, workers=workers, overwrite=True, **options)

    @property
    def _overlap_option(self) -> list[str]:
        return ["--overlap", "first"] if self.source.overlap == "first" else []


def _stored_share(plan: Conversion) -> float:
    return (plan.stored_bytes or plan.value_bytes) / plan.value_bytes
