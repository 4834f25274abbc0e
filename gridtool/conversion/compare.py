"""Compare every value of two datasets, by the route that would convert one into the other."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gridtool.conversion.budget import Plan
from gridtool.conversion.engine import Engine
from gridtool.formats.sink import Chunks
from gridtool.model.arrays import same_values
from gridtool.model.boxes import Box, Shape
from gridtool.model.dataset import Dataset
from gridtool.storage.threads import Progress


@dataclass(frozen=True)
class Difference:
    name: str
    cells: int
    first: Shape
    expected: Any
    found: Any


def differences(
    plan: Plan, stored: Dataset, spill_folder: Path | None = None, progress: Progress | None = None
) -> Generator[Difference, None, None]:
    """One difference for each part in which `stored` is not the plan's source."""

    def compare(name: str, part: Box, chunks: Chunks) -> Difference | None:
        cells, first = 0, None
        for box, expected in chunks:
            found = stored.variables[name].data.read(box)
            if np.array_equal(expected, found) or (same := same_values(expected, found)).all():
                continue
            cells += same.size - int(np.count_nonzero(same))
            at = np.unravel_index(same.argmin(), same.shape)
            first = first or (
                tuple(int(i + span.start) for i, span in zip(at, box, strict=True)),
                expected[at],
                found[at],
            )
        return first and Difference(name, cells, *first)

    with closing(Engine(plan.routes, compare, spill_folder=spill_folder, progress=progress).run()) as results:
        yield from (difference for _, difference in results if difference)
