"""Carry out routes on threads: read each part's chunks and hand them to a consumer."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from gridtool.conversion.plan import Route
from gridtool.conversion.stages import Stage, StagePool
from gridtool.formats.sink import Chunks
from gridtool.model.boxes import Box, Tiling, cells_in, shape_of, whole, within
from gridtool.runtime.threads import Progress, thread_map

R = TypeVar("R")


@dataclass(frozen=True)
class Task:
    name: str
    part: Box

    def __str__(self) -> str:
        return f"{self.name}{[span.start for span in self.part]}"


Wanted = Callable[[Task], bool]


class Engine(Generic[R]):
    """Calls `consume(name, part, chunks)` once for each part that `wanted` accepts."""

    def __init__(
        self,
        routes: dict[str, Route],
        consume: Callable[[str, Box, Chunks], R],
        wanted: Wanted = lambda task: True,
        spill_folder: Path | None = None,
        progress: Progress | None = None,
    ) -> None:
        self._routes, self._consume, self._wanted = routes, consume, wanted
        self._spill_folder, self._progress = spill_folder, progress
        self._done = 0
        self._total = sum(route.nbytes(route.source.shape) for route in routes.values())

    def run(self, within: Box | None = None) -> Generator[tuple[Task, R], None, None]:
        """Yield each finished task with its result. Close the generator to stop early.

        With `within`, which must be whole regions, the rest of the variable is left out.
        """

        def covered(route: Route) -> Box:
            return whole(route.source.shape) if within is None else within

        direct = {name: route for name, route in self._routes.items() if route.stage == "none"}
        # One stream for all of them, so that many small variables keep the threads busy too.
        for workers, names in groupby(direct, key=lambda name: direct[name].workers):
            tasks = (task for name in names for task in self._tasks(name, covered(direct[name])))
            yield from self._write(tasks, None, workers)
        with closing(StagePool(self._spill_folder)) as stages:
            for name, route in self._routes.items():
                for region in route.regions().cropped(covered(route)).tiles() if name not in direct else ():
                    yield from self._write_region(name, region, stages.lend(route))

    def _write_region(self, name: str, region: Box, stage: Stage) -> Iterator[tuple[Task, R]]:
        route, tasks = self._routes[name], list(self._tasks(name, region))
        if not tasks:
            return
        stage.begin(region)
        blocks = list(route.blocks(region).tiles())
        share = sum(route.nbytes(shape_of(task.part)) for task in tasks) // 2 // len(blocks)
        with closing(thread_map(stage.fill, blocks, route.workers)) as filled:
            for _ in filled:
                self._advance(share)
        yield from self._write(tasks, stage, route.workers)

    def _write(self, tasks: Iterable[Task], stage: Stage | None, workers: int) -> Iterator[tuple[Task, R]]:
        def perform(task: Task) -> tuple[Task, R]:
            chunks = _chunks(self._routes[task.name], task.part, stage)
            return task, self._consume(task.name, task.part, chunks)

        with closing(thread_map(perform, tasks, workers)) as results:
            for task, result in results:
                self._advance(self._routes[task.name].nbytes(shape_of(task.part)) // (2 if stage else 1))
                yield task, result

    def _tasks(self, name: str, region: Box) -> Iterator[Task]:
        route = self._routes[name]
        for part in route.parts(region).tiles(route.layout.order):
            if self._wanted(task := Task(name, part)):
                yield task
            else:
                self._advance(route.nbytes(shape_of(part)))

    def _advance(self, nbytes: int) -> None:
        self._done += nbytes
        if self._progress:
            self._progress(self._done, self._total)


def _chunks(route: Route, part: Box, stage: Stage | None) -> Chunks:
    order, buffer = route.layout.order, None
    for slab in route.slabs(part).tiles(order):
        if stage:
            values = stage.slab(slab)
        else:
            if buffer is None:  # the first slab is the largest
                buffer = np.empty(cells_in(slab), route.source.dtype)
            values = buffer[: cells_in(slab)].reshape(shape_of(slab))
            route.source.read_into(slab, values)
        for chunk in Tiling.regular(slab, route.layout.chunks).tiles(order):
            yield chunk, values[within(chunk, slab)]
