"""The sample: one block of a few variables, from which chunks of any shape are cut."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gridtool.benchmark.workloads import Field, Subject
from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.arrays import Array, Values, same_values
from gridtool.model.boxes import Box, Shape, Tiling, ceil_div, cells_in, shape_of, whole, with_span
from gridtool.model.dataset import Dataset, Variable
from gridtool.model.parallel import perform, split
from gridtool.model.physical import physical
from gridtool.runtime.machine import usable_cores
from gridtool.runtime.threads import for_each
from gridtool.sizes import MiB

# For each variable that is sampled.
_KEPT_BYTES, _DECODED_BYTES = 32 * MiB, 256 * MiB
_MOST_VARIABLES = 4
# Each of the source's tiles may be a seek, or a file to open.
_MOST_TILES = 512
_FEWEST_LAYERS = 4
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Excerpt:
    name: str
    variable: Variable
    subject: Subject  # the variables that it stands for: those of its dimensions and type
    blocks: dict[str, Values]  # the same block of a few of those

    @property
    def surface(self) -> list[int]:
        return _surface(self.variable, self.subject.time_dim)

    def chunks(self, shape: Shape, count: int) -> list[list[Values]]:
        """About `count` chunks in all, as many from each variable."""
        each = ceil_div(count, len(self.blocks))
        return [list(self._cut(block, shape, each)) for block in self.blocks.values()]

    def _cut(self, values: Values, shape: Shape, count: int) -> Iterator[Values]:
        """About `count` chunks that cover empty and busy parts of the map in their true proportion.

        One that is longer than the sample is pieced together from different places, since a repeat
        would flatter the codecs.
        """
        have = values.shape
        piece = tuple(map(min, shape, have))
        starts = [np.minimum(np.arange(0, total, n), total - n) for total, n in zip(have, piece, strict=True)]
        # The numbers of the places to cut from: a row for each part of the map, emptiest first.
        counts = tuple(map(len, starts))
        places = np.moveaxis(
            np.arange(math.prod(counts)).reshape(counts), self.surface, range(len(self.surface))
        )
        order = np.argsort(self._detail(values, piece), axis=None, kind="stable")
        places = places.reshape(len(order), -1)[order]
        if len(order) <= 2 * count:
            count = ceil_div(count, len(order)) * len(order)
        # Any run of this sequence is spread evenly, and a timed read may take only a short one.
        spread = np.arange(count) * _GOLDEN % 1
        for rank, layer in zip(spread.argsort().argsort(), spread * count * _GOLDEN % 1, strict=True):
            first = int((rank + 0.5) / count * len(order)) * places.shape[1] + int(layer * places.shape[1])
            out = np.empty(shape, values.dtype)
            for at, box in enumerate(Tiling.regular(whole(shape), piece).tiles(), first):
                place = np.unravel_index(places.flat[at % places.size], counts)
                spans = zip(starts, place, shape_of(box), strict=True)
                out[box] = values[tuple(slice(own[i], own[i] + n) for own, i, n in spans)]
            yield out

    def _detail(self, values: Values, piece: Shape) -> Values:
        """For each part of the map, how many cells differ from their neighbour. Missing ones do not."""
        middle = (slice(None) if axis in self.surface else n // 2 for axis, n in enumerate(values.shape))
        cells = values[(*middle, ...)]
        detail: Values = ~same_values(cells, np.roll(cells, 1))
        for at, axis in enumerate(self.surface):
            detail = np.add.reduceat(detail, np.arange(0, detail.shape[at], piece[axis]), at, np.int64)
        return detail


def take_excerpt(dataset: Dataset, workers: int) -> Excerpt:
    found = {name: it for name in roles.fields(dataset) if (it := dataset.variables[name]).nbytes}
    if not found:
        raise GridtoolError(f"{dataset.name}: has no numeric data variable to tune for")
    name, variable = max(found.items(), key=lambda item: item[1].nbytes)
    fields = tuple(
        Field(other, it.dims, it.shape, physical(other, it).dtype)
        for other, it in found.items()
        if (it.dims, it.dtype) == (variable.dims, variable.dtype)
    )
    time = roles.time_axis(variable, roles.time_dims(dataset))
    subject = Subject(fields, *((None, 1) if time is None else (variable.dims[time], variable.shape[time])))
    box = _affordable_box(variable.data, _surface(variable, subject.time_dim))
    spread = fields[:: ceil_div(len(fields), _MOST_VARIABLES)]
    blocks = {field.name: np.empty(shape_of(box), variable.dtype) for field in spread}
    reads = [(found[other].data, box, out) for other, out in blocks.items()]
    for_each(perform, split(reads, usable_cores()), workers)
    return Excerpt(name, variable, subject, blocks)


def _surface(variable: Variable, time_dim: str | None) -> list[int]:
    return [axis for axis, dim in enumerate(variable.dims) if dim != time_dim][-2:]


def _affordable_box(array: Array, surface: list[int]) -> Box:
    """A block from the middle. Maps stay whole while they can, since land and sea compress differently."""
    box, tile = whole(array.shape), array.tiling.largest
    while True:
        lengths, touched = shape_of(box), array.touched_bytes(box)
        is_costly = touched > min(_DECODED_BYTES, _MOST_TILES * array.tile_bytes)
        axes = [axis for axis, n in enumerate(lengths) if is_costly and n > tile[axis]]
        if not axes and cells_in(box) * array.cell_bytes > _KEPT_BYTES:
            axes = [axis for axis, n in enumerate(lengths) if n > 1]
        if not axes:
            return box
        layers = [axis for axis in axes if axis not in surface and lengths[axis] >= 2 * _FEWEST_LAYERS]
        axis = max(layers or axes, key=lengths.__getitem__)
        length = ceil_div(lengths[axis], 2)
        start = (array.shape[axis] - length) // 2 // tile[axis] * tile[axis]
        box = with_span(box, axis, start, start + length)
