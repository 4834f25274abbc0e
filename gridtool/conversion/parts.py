"""Write the parts that are not staged yet, gathering a stack's statistics on the way."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from gridtool.conversion.budget import Plan
from gridtool.conversion.engine import Engine, Task, Wanted
from gridtool.conversion.plan import Route
from gridtool.formats.sink import Chunks, Sink
from gridtool.model.boxes import Box, whole
from gridtool.model.dataset import STACK
from gridtool.recipe.computing.statistics import Moments, Statistic, Tally, tally_of
from gridtool.runtime.threads import Progress
from gridtool.store.staging import Finished, Staging, TaskOutput


@dataclass(frozen=True)
class PartWriter:
    """Picklable, so that a cluster's workers write as local threads do."""

    sink: Sink
    output: TaskOutput

    def __call__(self, name: str, part: Box, chunks: Chunks) -> Finished:
        tally = tally_of(self.sink.dataset) if name == STACK else None
        with self.output.folder() as root:
            if not tally:
                return Finished(self.sink.write(root, name, part, chunks))
            moments = Moments.none(tally.channels)
            observed = iter(_observed(chunks, tally, moments))
            extents = self.sink.write(root, name, part, observed)
        for _ in observed:  # a sink may have copied the stored chunks without asking for their values
            pass
        return Finished(extents, moments.to_json())


Results = Generator[tuple[Task, Finished], None, None]
Runner = Callable[[dict[str, Route], PartWriter, Wanted, Progress | None], Results]


def on_threads(
    routes: dict[str, Route], writer: PartWriter, wanted: Wanted, progress: Progress | None
) -> Results:
    return Engine(routes, writer, wanted, writer.output.spill_folder, progress).run()


def write_parts(
    sink: Sink, plan: Plan, staging: Staging, needs: Wanted, progress: Progress | None, runner: Runner
) -> None:
    def wanted(task: Task) -> bool:
        return needs(task) and str(task) not in staging.done

    def run(runner: Runner, names: list[str], progress: Progress | None) -> None:
        routes = {name: plan.routes[name] for name in names}
        with closing(runner(routes, PartWriter(sink, staging.output), wanted, progress)) as results:
            for task, finished in results:
                staging.record(str(task), finished, durable=sink.product == ".")

    statistics = [name for name, route in plan.routes.items() if isinstance(route.source, Statistic)]
    run(runner, [name for name in plan.routes if name not in statistics], progress)
    if tally := tally_of(sink.dataset):
        # In the order of the parts, not of finishing, so that the bytes do not depend on the workers.
        tasks = (Task(STACK, part) for part in plan.routes[STACK].parts(whole(tally.array.shape)).tiles())
        tally.supply([Moments(*np.array(staging.done[str(task)].findings)) for task in tasks if needs(task)])
        run(on_threads, statistics, None)


def _observed(chunks: Chunks, tally: Tally, moments: Moments) -> Chunks:
    for box, values in chunks:
        tally.observe(moments, box, values)
        yield box, values
