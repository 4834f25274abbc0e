"""A view of scattered cells: one axis of points takes the place of several."""

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from gridtool.lazy import cached_property
from gridtool.model.arrays import Array, Values, View
from gridtool.model.boxes import Box, Tiling, whole, with_span, within
from gridtool.model.selected import tile_numbers
from gridtool.sizes import MiB

_MOST_READ_BYTES, _LARGEST_TILE_BYTES = 4 * MiB, 8 * MiB


class Picked(View):
    """`cells` has each point's position along some of the base's axes. The points lie along the first."""

    def __init__(self, base: Array, cells: Mapping[int, Values]) -> None:
        super().__init__(base)
        self.cells, self.axis = dict(sorted(cells.items())), min(cells)
        self._kept = [axis for axis in range(len(base.shape)) if axis == self.axis or axis not in cells]
        self.shape = tuple(len(cells[it]) if it in cells else base.shape[it] for it in self._kept)

    @cached_property
    def _homes(self) -> Values:
        """A number for the base's tile that each point is in."""
        tiling = self.base.tiling
        numbers = [tile_numbers(tiling, axis, it) for axis, it in self.cells.items()]
        return np.asarray(np.ravel_multi_index(numbers, [tiling.counts[axis] for axis in self.cells]))

    @cached_property
    def tiling(self) -> Tiling:
        """A tile has all the points if it can, so that none of the base's is decoded twice."""
        base, count = self.base.tiling, self.shape[self.axis]
        point_bytes = self.cell_bytes * math.prod(base.largest[it] for it in self._kept if it != self.axis)
        tiling = Tiling(tuple(base.starts[it] for it in self._kept), self.shape)
        return tiling.with_axis(self.axis, range(0, count, max(1, _LARGEST_TILE_BYTES // point_bytes)), count)

    @cached_property
    def tile_cost_bytes(self) -> int:
        touched = min(len(np.unique(self._homes)), self.tiling.largest[self.axis])
        return max(self.tile_bytes, touched * self.base.tile_cost_bytes)

    def working_bytes(self, cells: int) -> int:
        read = max(math.prod(self.base.tiling.largest), _MOST_READ_BYTES // self.cell_bytes)
        read = min(read, math.prod(self.base.shape))
        return self.base.working_bytes(read) + (read + cells) * self.cell_bytes

    def read_into(self, box: Box, out: Values) -> None:
        points = box[self.axis]
        order = np.argsort(self._homes[points], kind="stable")
        firsts = np.flatnonzero(np.diff(self._homes[points][order], prepend=-1))
        edges = [*firsts.tolist(), len(order)]
        # For each tile of the base that has points, a box round them and their places in it.
        spans, places = {}, {}
        for axis, cells in self.cells.items():
            own = cells[points][order]
            lows, highs = np.minimum.reduceat(own, firsts), np.maximum.reduceat(own, firsts) + 1
            spans[axis] = list(map(slice, lows.tolist(), highs.tolist()))
            places[axis] = own - lows.repeat(np.diff(edges))
        # NumPy puts the points first, unless their axes are neighbours.
        are_neighbours = max(self.cells) - self.axis < len(self.cells)
        source, index = [slice(None)] * len(self.base.shape), list[slice | Values](whole(self.base.shape))
        box = with_span(box, self.axis, 0, 1)
        tiles = self.tiling.with_axis(self.axis, [0], 1).cropped(box)
        for piece in tiles.grouped(max(1, _MOST_READ_BYTES // self.base.tile_bytes)).tiles():
            for axis, span in zip(self._kept, piece, strict=True):
                source[axis] = span
            put = list(within(piece, box))
            put[self.axis] = slice(None)
            target = np.moveaxis(out[tuple(put)], self.axis, 0)
            for tile, (start, stop) in enumerate(pairwise(edges)):
                for axis in self.cells:
                    source[axis], index[axis] = spans[axis][tile], places[axis][start:stop]
                values = self.base.read_cells(tuple(source), tuple(index))
                if are_neighbours:
                    values = values.transpose(self.axis, *(it for it in range(out.ndim) if it != self.axis))
                target[order[start:stop]] = values
