"""Compare every value of two datasets, by the route that would convert one into the other's tiles."""

import os
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gridtool.conversion.budget import make_plan
from gridtool.conversion.engine import Engine
from gridtool.formats.sink import Chunks
from gridtool.model.arrays import Array, same_values
from gridtool.model.boxes import Box, Shape, grow
from gridtool.model.dataset import Dataset
from gridtool.model.layout import Compression, Layout
from gridtool.runtime.threads import Progress
from gridtool.sizes import MiB

# The name of a variable in which two datasets differ, if there is one.
Compare = Callable[[Dataset, Dataset], str | None]


@dataclass(frozen=True)
class Difference:
    name: str
    cells: int
    first: Shape
    expected: object
    found: object


def differences(
    expected: Dataset,
    found: Dataset,
    workers: int | None,
    cap_bytes: int | None,
    spill_folder: Path,
    progress: Progress | None,
) -> Generator[Difference, None, None]:
    """One difference for each part of a variable of `expected` in which `found` is not the same."""

    def compare(name: str, part: Box, chunks: Chunks) -> Difference | None:
        cells, first = 0, None
        for box, values in chunks:
            stored = found.variables[name].data.read(box)
            if np.all(values == stored) or (same := same_values(values, stored)).all():
                continue
            cells += same.size - int(np.count_nonzero(same))
            at = np.unravel_index(same.argmin(), same.shape)
            index = tuple(int(i + span.start) for i, span in zip(at, box, strict=True))
            first = first or (index, values[at], stored[at])
        return Difference(name, cells, *first) if first else None

    layouts = {name: reading_layout(found.variables[name].data) for name in expected.variables}
    plan = make_plan(expected, layouts, workers, cap_bytes)
    folder = spill_folder if os.access(spill_folder, os.W_OK) else None
    with closing(Engine(plan.routes, compare, spill_folder=folder, progress=progress).run()) as results:
        yield from (difference for _, difference in results if difference)


def reading_layout(array: Array) -> Layout:
    """Chunks of whole tiles, in the order in which the array stores them."""
    tile, cell, order = array.tiling.largest, array.cell_bytes, array.order
    chunk = grow(tile, array.shape, 2 * MiB // cell, order)
    return Layout(chunk, grow(chunk, array.shape, 32 * MiB // cell, order), Compression("none", 0), order)
