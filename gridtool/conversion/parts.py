"""Write the parts that are not staged yet, gathering a stack's statistics on the way."""

from collections.abc import Callable
from contextlib import closing

import numpy as np

from gridtool.conversion.budget import Plan
from gridtool.conversion.engine import Engine, Task
from gridtool.formats.sink import Chunks, Sink
from gridtool.grid.statistics import Moments, Statistic, Tally, tally_of
from gridtool.model.boxes import Box, whole
from gridtool.model.dataset import STACK
from gridtool.storage.staging import Finished, Staging
from gridtool.storage.threads import Progress


def write_parts(
    sink: Sink, plan: Plan, staging: Staging, needs: Callable[[Task], bool], progress: Progress | None
) -> None:
    tally = tally_of(sink.dataset)

    def write(name: str, part: Box, chunks: Chunks) -> Finished:
        if not tally or name != STACK:
            return Finished(sink.write(staging.root, name, part, chunks))
        moments = Moments.none(tally.channels)
        observed = iter(_observed(chunks, tally, moments))
        extents = sink.write(staging.root, name, part, observed)
        for _ in observed:  # a sink may have copied the stored chunks without asking for their values
            pass
        return Finished(extents, moments.to_json())

    def run(names: list[str], progress: Progress | None) -> None:
        routes = {name: plan.routes[name] for name in names}
        engine = Engine(
            routes, write, lambda task: needs(task) and str(task) not in staging.done, staging.home, progress
        )
        with closing(engine.run()) as results:
            for task, finished in results:
                staging.record(str(task), finished, durable=sink.product == ".")

    statistics = [name for name, route in plan.routes.items() if isinstance(route.source, Statistic)]
    run([name for name in plan.routes if name not in statistics], progress)
    if tally:
        # In the order of the parts, not of finishing, so that the bytes do not depend on the workers.
        tasks = (Task(STACK, part) for part in plan.routes[STACK].parts(whole(tally.array.shape)).tiles())
        tally.supply([Moments(*np.array(staging.done[str(task)].findings)) for task in tasks if needs(task)])
        run(statistics, None)


def _observed(chunks: Chunks, tally: Tally, moments: Moments) -> Chunks:
    for box, values in chunks:
        tally.observe(moments, box, values)
        yield box, values
