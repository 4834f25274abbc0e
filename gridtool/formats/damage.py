"""Say which cells of a grid are damaged."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import groupby

import numpy as np

from gridtool.errors import DamageError
from gridtool.formats.raw import HEADER_BYTES
from gridtool.formats.schema import stored_layouts
from gridtool.formats.sink import variable_of
from gridtool.formats.zarr.array import ZarrArray
from gridtool.model.arrays import Array, View
from gridtool.model.boxes import Box, Order, Shape, whole
from gridtool.model.dataset import Dataset, Variable, base_name
from gridtool.model.parallel import pieces_of
from gridtool.runtime.threads import Progress, thread_map
from gridtool.store.integrity import Fault
from gridtool.store.manifest import Manifest
from gridtool.store.problems import Problem


def unreadable(dataset: Dataset, workers: int | None, progress: Progress | None) -> Iterator[Problem]:
    def attempt(job: tuple[str, Box]) -> Problem | None:
        name, box = job
        try:
            dataset.variables[name].data.read(box)
        except DamageError as error:
            return Problem(str(error), variable=name)
        return None

    with closing(dataset):
        variables = dataset.variables.items()
        jobs = [(name, box) for name, it in variables for box in pieces_of(it.data, whole(it.shape))]
        for done, problem in enumerate(thread_map(attempt, jobs, workers), start=1):
            if progress:
                progress(done, len(jobs))
            if problem:
                yield problem


def explain(
    manifest: Manifest,
    found: list[Fault],
    dataset: Dataset,
    cells_of: Callable[[str, Array, list[Fault]], list[Box]],
) -> Iterator[Problem]:
    """`cells_of` gives boxes that hold every cell that the faults in one object of a variable affect."""
    with closing(dataset):
        for (key, kind), own in groupby(found, lambda fault: (fault.key, fault.kind)):
            name, boxes = variable_of(key, dataset.variables), []
            if name and key not in manifest.metadata:
                array = dataset.variables[name].data
                boxes = cells_of(name, array.base if isinstance(array, View) else array, list(own))
            if name and boxes:
                where, region = where_in(name, dataset.variables[name], _bounding_box(boxes))
                yield Problem(f"{where}: {key} is {kind}", key, name, region)
            else:
                cause = "has been changed or damaged" if kind != "missing" else "is missing"
                yield Problem(f"{key} {cause}", key, name)


def where_in(name: str, variable: Variable, box: Box) -> tuple[str, dict[str, list[int]]]:
    region = {base_name(dim): [span.start, span.stop] for dim, span in zip(variable.dims, box, strict=True)}
    return f"{name}[{', '.join(f'{dim}={start}:{stop}' for dim, (start, stop) in region.items())}]", region


def cells_of_runs(manifest: Manifest, name: str, array: Array, faults: list[Fault]) -> list[Box]:
    size, cells = manifest.objects[faults[0].key][-1].stop - HEADER_BYTES, math.prod(array.shape)
    if not cells or any(it.span.start < HEADER_BYTES or it.kind == "too long" for it in faults):
        return [whole(array.shape)]
    order = stored_layouts(manifest)[name].order
    ends = ([(at - HEADER_BYTES) * cells // size for at in (it.span[0], it.span[-1])] for it in faults)
    return [_box_of_run(first, last, array.shape, order) for first, last in ends]


def cells_of_chunks(name: str, array: Array, faults: list[Fault]) -> list[Box]:
    """One look at a Zarr object finds all its damaged chunks."""
    assert isinstance(array, ZarrArray)
    index = [int(it) for it in re.findall(r"\d{1,18}", faults[0].key.removeprefix(array.path))]
    if len(index) < len(array.shape):
        return []
    spans = zip(index, array.encoding.shard or array.chunks, array.shape, strict=False)
    stored = tuple(slice(n * length, min((n + 1) * length, total)) for n, length, total in spans)
    failing = []
    for chunk in array.tiling.cropped(stored).tiles():
        try:
            array.read(chunk)
        except DamageError:
            failing.append(chunk)
    return failing or [stored]


def _box_of_run(first: int, last: int, shape: Shape, order: Order) -> Box:
    """Past the first axis on which a run's ends differ, it may cover everything."""
    flip = slice(None, None, 1 if order == "C" else -1)
    low, high = (np.unravel_index(at, shape[flip]) for at in (first, last))
    box = [
        slice(int(low[n]), int(high[n]) + 1) if low[:n] == high[:n] else slice(0, length)
        for n, length in enumerate(shape[flip])
    ]
    return tuple(box[flip])


def _bounding_box(boxes: list[Box]) -> Box:
    axes = zip(*boxes, strict=True)
    return tuple(slice(min(span.start for span in spans), max(span.stop for span in spans)) for spans in axes)
