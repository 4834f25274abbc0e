"""Carry out routes on threads: read each part's chunks, straight or by a stage, and write or compare them."""

import math
import os
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from threading import Lock
from typing import BinaryIO, Generic, TypeVar

import numpy as np

from gridtool.conversion.plan import Route
from gridtool.formats.codecs import bytes_of
from gridtool.formats.sink import Chunks, Sink
from gridtool.io.files import read_fully
from gridtool.model.arrays import TEXT, Values
from gridtool.model.boxes import Box, Tiling, ceil_div, cells_in, shape_of, whole, with_span, within
from gridtool.model.dataset import STACK
from gridtool.recipe.computing.moments import Moments
from gridtool.recipe.computing.statistics import tally_of
from gridtool.runtime.threads import Progress, thread_map
from gridtool.store.staging import Finished, TaskOutput

R = TypeVar("R")


class MemoryStage:
    def __init__(self, route: Route, region: Box, memory: Values) -> None:
        self._source, self._region = route.source, route.staged(region)
        self._values = memory[: cells_in(self._region)].reshape(shape_of(self._region))

    def fill(self, block: Box) -> None:
        self._source.read_into(block, self.slab(block))

    def slab(self, box: Box) -> Values:
        return self._values[within(box, self._region)]


class SpillStage:
    """An uncompressed file, cut wherever a block or a slab ends, so each tile is written and read whole."""

    def __init__(self, route: Route, region: Box, file: BinaryIO) -> None:
        self._route, self._region, self._file = route, route.staged(region), file
        slabs = route.slabs(region)
        if self._region != region:
            slabs = Tiling(([self._region[0].start, *slabs.starts[0]], *slabs.starts[1:]), slabs.stops)
        self._tiling = route.blocks(self._region).refined(slabs)

    def fill(self, block: Box) -> None:
        values = self._route.source.read(block)
        for tile in self._tiling.cropped(block).tiles():
            rest, offset = bytes_of(np.ascontiguousarray(values[within(tile, block)])), self._offset(tile)
            while len(rest):
                count = os.pwrite(self._file.fileno(), rest.data, offset)
                rest, offset = rest[count:], offset + count

    def slab(self, box: Box) -> Values:
        out = np.empty(shape_of(box), self._route.source.dtype)
        for tile in self._tiling.touching(box).tiles():
            # A box may have only the last steps of a tile, and those lie together.
            own = with_span(tile, 0, max(tile[0].start, box[0].start), tile[0].stop) if tile else tile
            target = out[within(own, box)]
            values = target if target.flags.c_contiguous else np.empty_like(target, order="C")
            skipped = (cells_in(tile) - cells_in(own)) * out.itemsize
            read_fully(self._file.fileno(), self._offset(tile) + skipped, bytes_of(values))
            if values is not target:
                target[...] = values
        return out

    def _offset(self, tile: Box) -> int:
        """Tiles follow one another in C order, so the cells before one can be counted axis by axis."""
        own, total = shape_of(tile), shape_of(self._region)
        cells = sum(
            (span.start - outer.start) * math.prod(own[:axis]) * math.prod(total[axis + 1 :])
            for axis, (span, outer) in enumerate(zip(tile, self._region, strict=True))
        )
        return int(cells) * self._route.source.dtype.itemsize


Stage = MemoryStage | SpillStage


class StagePool:
    """Lends the same memory, or the same file, to one variable after another: fresh pages are slow."""

    def __init__(self, spill_folder: Path | None) -> None:
        self._folder, self._memory = spill_folder, np.empty(0, np.uint8)
        self._file: BinaryIO | None = None

    def lend(self, route: Route, region: Box) -> Stage:
        """The stage that was lent before must be out of use."""
        dtype, nbytes = route.source.dtype, route.nbytes(route.stage_shape)
        needed = nbytes if route.stage == "memory" and dtype != TEXT else 0
        if len(self._memory) != needed:
            del self._memory
            self._memory = np.empty(needed, np.uint8)
        if route.stage == "spill":
            # It has no name, so it vanishes however the process ends.
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            return SpillStage(route, region, self._file)
        cells = self._memory.view(dtype) if needed else np.empty(nbytes // route.source.cell_bytes, TEXT)
        return MemoryStage(route, region, cells)

    def close(self) -> None:
        if self._file:
            self._file.close()


class SharedSteps:
    """The last step of a part is the one before the next. Whichever needs it first reads it for both."""

    def __init__(self, route: Route) -> None:
        self._source, self._lock = route.source, Lock()
        self._most = route.shared_steps * math.prod(map(ceil_div, route.source.shape[1:], route.slab[1:]))
        self._waiting: dict[tuple[int, ...], tuple[Lock, list[Values]]] = {}

    def read(self, slab: Box) -> Values:
        key = tuple(it.start for it in slab)
        with self._lock:
            if not (entry := self._waiting.pop(key, None)):
                entry = self._waiting[key] = Lock(), []
            if len(self._waiting) > self._most:  # no one comes for a step beside a gap or a finished part
                del self._waiting[next(iter(self._waiting))]
        reading, found = entry
        with reading:
            if not found:
                found.append(self._source.read(slab))
        return found[0]


@dataclass(frozen=True)
class Task:
    name: str
    part: Box

    def __str__(self) -> str:
        return f"{self.name}{[span.start for span in self.part]}"


Wanted = Callable[[Task], bool]


@dataclass
class Engine(Generic[R]):
    """Calls `consume(name, part, chunks)` once for each part that `wanted` accepts."""

    routes: dict[str, Route]
    consume: Callable[[str, Box, "PartChunks"], R]
    wanted: Wanted = lambda task: True
    spill_folder: Path | None = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        self._done, self._total = 0, sum(it.nbytes(it.source.shape) for it in self.routes.values())

    def run(self, within: Box | None = None) -> Generator[tuple[Task, R], None, None]:
        """Yield each finished task with its result, in all or `within` whole regions. Close it to stop."""
        boxes = {name: within or whole(it.source.shape) for name, it in self.routes.items()}
        direct = {name: route for name, route in self.routes.items() if route.stage == "none"}
        # One stream for all of them, so that many small variables keep the threads busy too.
        for workers, names in groupby(direct, key=lambda name: direct[name].workers):
            tasks = (task for name in names for task in self._tasks(name, boxes[name]))
            yield from self._write(tasks, None, workers)
        with closing(StagePool(self.spill_folder)) as stages:
            for name, route in self.routes.items():
                for region in route.regions().cropped(boxes[name]).tiles() if name not in direct else ():
                    yield from self._write_region(name, region, stages)

    def _write_region(self, name: str, region: Box, stages: StagePool) -> Iterator[tuple[Task, R]]:
        route, tasks = self.routes[name], list(self._tasks(name, region))
        if not tasks:
            return
        # An edit may want few of a region's parts.
        spans = zip(*(task.part for task in tasks), strict=True)
        region = tuple(slice(min(it.start for it in own), max(it.stop for it in own)) for own in spans)
        stage, blocks = stages.lend(route, region), list(route.blocks(route.staged(region)).tiles())
        share = sum(route.nbytes(shape_of(task.part)) for task in tasks) // 2 // len(blocks)
        with closing(thread_map(stage.fill, blocks, route.workers)) as filled:
            for _ in filled:
                self._advance(share)
        yield from self._write(tasks, stage, route.workers)

    def _write(self, tasks: Iterable[Task], stage: Stage | None, workers: int) -> Iterator[tuple[Task, R]]:
        shared = {name: SharedSteps(it) for name, it in self.routes.items() if it.shared_steps}

        def perform(task: Task) -> tuple[Task, R]:
            chunks = PartChunks(self.routes[task.name], task.part, stage, shared.get(task.name))
            return task, self.consume(task.name, task.part, chunks)

        with closing(thread_map(perform, tasks, workers)) as results:
            for task, result in results:
                self._advance(self.routes[task.name].nbytes(shape_of(task.part)) // (2 if stage else 1))
                yield task, result

    def _tasks(self, name: str, region: Box) -> Iterator[Task]:
        route = self.routes[name]
        for part in route.parts(region).tiles(route.layout.order):
            if self.wanted(task := Task(name, part)):
                yield task
            else:
                self._advance(route.nbytes(shape_of(part)))

    def _advance(self, nbytes: int) -> None:
        self._done += nbytes
        if self.progress:
            self.progress(self._done, self._total)


@dataclass(frozen=True)
class PartChunks:
    """The chunks of a part, read a slab at a time."""

    route: Route
    part: Box
    stage: Stage | None
    shared: SharedSteps | None = None

    def __iter__(self) -> Iterator[tuple[Box, Values]]:
        for slab, values in self._slabs():
            yield from ((chunk, values[within(chunk, slab)]) for chunk in self._chunks(slab))

    def rows(self, count: int) -> Chunks:
        *outer, width = self.route.layout.chunks
        for slab, values in self._slabs():
            rows = Tiling.regular(slab, (*outer, count * width)).tiles()
            yield from ((row, values[within(row, slab)]) for row in rows)

    def with_earlier(self, wants: Callable[[Box], bool]) -> Iterator[tuple[Box, Values, Values | None]]:
        """With the step before each chunk, if it `wants` that. No step of the part is read twice."""
        last_steps: dict[tuple[int, ...], Values] = {}
        for slab, values in self._slabs():
            before = last_steps.pop(column := tuple(it.start for it in slab[1:]), None)
            if before is None and wants(slab):
                box = with_span(slab, 0, slab[0].start - 1, slab[0].start)
                before = self.stage.slab(box) if self.stage else (self.shared or self.route.source).read(box)
            for chunk in self._chunks(slab):
                start, own = chunk[0].start - slab[0].start, within(chunk, slab)
                earlier = values[start - 1 : start] if start else before
                yield chunk, values[own], None if earlier is None else earlier[:, *own[1:]]
            if slab[0].stop < self.part[0].stop:
                last_steps[column] = values[-1:].copy()

    def _chunks(self, slab: Box) -> Iterator[Box]:
        return Tiling.regular(slab, self.route.layout.chunks).tiles(self.route.layout.order)

    def _slabs(self) -> Iterator[tuple[Box, Values]]:
        route, buffer = self.route, None
        for slab in route.slabs(self.part).tiles(route.layout.order):
            if self.stage:
                values = self.stage.slab(slab)
            elif self.shared and slab[0].stop == self.part[0].stop:
                values = self.shared.read(slab)
            else:
                if buffer is None:  # the first slab is the largest
                    buffer = np.empty(cells_in(slab), route.source.dtype)
                values = buffer[: cells_in(slab)].reshape(shape_of(slab))
                route.source.read_into(slab, values)
            yield slab, values


@dataclass(frozen=True)
class PartWriter:
    """Gathers a stack's statistics on the way. Picklable, so a cluster's workers write as threads do."""

    sink: Sink
    output: TaskOutput

    def __call__(self, name: str, part: Box, chunks: PartChunks) -> Finished:
        tally = tally_of(self.sink.dataset) if name == STACK else None
        with self.output.folder() as root:
            if not tally:
                return Finished(self.sink.write(root, name, part, chunks))
            moments = Moments.none(tally.channels)

            def observing() -> Chunks:
                for box, values, before in chunks.with_earlier(tally.looks_back):
                    tally.observe(moments, box, values, before)
                    yield box, values

            extents = self.sink.write(root, name, part, observed := iter(observing()))
        for _ in observed:  # a sink may have copied the stored chunks without asking for their values
            pass
        return Finished(extents, moments.table.tolist())
