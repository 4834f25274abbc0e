"""Views that put arrays end to end, or rearrange the axes of one."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from gridtool.lazy import cached_property
from gridtool.model.arrays import Array, Blank, Index, InMemory, Values, View
from gridtool.model.boxes import Box, Tiling, with_span
from gridtool.model.selected import Positions, Selected
from gridtool.sizes import KiB, MiB


class Joined(Array):
    """Pieces end to end along `axis`, in a type that holds them all."""

    def __init__(self, pieces: Sequence[Array], axis: int) -> None:
        self.pieces, self.axis = pieces, axis
        self.edges = [0, *accumulate(piece.shape[axis] for piece in pieces)]
        self.shape = (*pieces[0].shape[:axis], self.edges[-1], *pieces[0].shape[axis + 1 :])
        self.dtype = np.result_type(*{piece.dtype for piece in pieces})
        self.is_chunked = any(piece.is_chunked for piece in pieces)

    @cached_property
    def _kinds(self) -> dict[Hashable, Array]:
        return {piece.tiling_key: piece for piece in self.pieces}

    @cached_property
    def tiling(self) -> Tiling:
        # Where the pieces are tiled differently, cutting like the coarsest keeps the decoding down.
        by_axis = zip(*(piece.tiling.starts for piece in self._kinds.values()), strict=True)
        coarsest = [min(own, key=len) for own in by_axis]
        along = {kind: piece.tiling.starts[self.axis] for kind, piece in self._kinds.items()}
        pairs = zip(self.edges, self.pieces, strict=False)
        starts = array("q", (origin + at for origin, piece in pairs for at in along[piece.tiling_key]))
        return Tiling(tuple(coarsest), self.shape).with_axis(self.axis, starts, self.edges[-1])

    def working_bytes(self, cells: int) -> int:
        kinds = self._kinds.values()
        cast = any(piece.dtype != self.dtype for piece in kinds)
        return max(piece.working_bytes(cells) for piece in kinds) + cast * cells * self.cell_bytes

    def read_into(self, box: Box, out: Values) -> None:
        span = box[self.axis]
        for number in range(bisect_right(self.edges, span.start) - 1, bisect_left(self.edges, span.stop)):
            piece, origin = self.pieces[number], self.edges[number]
            start, stop = max(span.start, origin), min(span.stop, self.edges[number + 1])
            own = with_span(box, self.axis, start - origin, stop - origin)
            target = out[(*(slice(None),) * self.axis, slice(start - span.start, stop - span.start))]
            if piece.dtype == self.dtype and start < stop:
                piece.read_into(own, target)
            else:
                target[...] = piece.read(own)

    def read_cells(self, box: Box, index: Index) -> Values:
        if not (found := self.piece_under(box)):
            return super().read_cells(box, index)
        return found[0].read_cells(found[1], index).astype(self.dtype, copy=False)

    def read_planes(self, box: Box) -> Values | None:
        found = self.piece_under(box)
        return found[0].read_planes(found[1]) if found and found[0].dtype == self.dtype else None

    def piece_under(self, box: Box) -> tuple[Array, Box] | None:
        """The piece that holds all of `box`, if one does, and where."""
        span = box[self.axis]
        number = bisect_right(self.edges, span.start) - 1
        origin, stop = self.edges[number : number + 2]
        own = with_span(box, self.axis, span.start - origin, span.stop - origin)
        return (self.pieces[number], own) if span.stop <= stop else None


def joined(pieces: Sequence[Array], axis: int) -> Array:
    if len(pieces) == 1:
        return pieces[0]
    values = [piece.values for piece in pieces if isinstance(piece, InMemory)]
    is_small = len(values) == len(pieces) and sum(it.nbytes for it in values) <= 4 * MiB
    return InMemory(np.concatenate(values, axis)) if is_small else Joined(pieces, axis)


def blank_under(array: Array, box: Box) -> Blank | None:
    """The `Blank` that supplies all of `box`, where that shows without reading."""
    if isinstance(array, Joined):
        return blank_under(*found) if (found := array.piece_under(box)) else None
    if isinstance(array, Selected):
        wanted = (_reach(own[span]) for own, span in zip(array.positions, box, strict=True))
        return blank_under(array.base, tuple(wanted))
    return array if isinstance(array, Blank) else None


def _reach(positions: Positions) -> slice:
    ends = [positions[0], positions[-1]] if isinstance(positions, range) else positions
    return slice(int(np.min(ends)), int(np.max(ends)) + 1)


class Interleaved(Selected):
    """Scattered steps of `base`. Each would be a tile, and tiny tiles cost far more than they hold."""

    def __init__(self, base: Array, axis: int, steps: Values) -> None:
        super().__init__(base, [steps if n == axis else range(length) for n, length in enumerate(base.shape)])
        self.axis = axis

    @cached_property
    def tiling(self) -> Tiling:
        fine = Selected(self.base, self.positions).tiling
        together = max(1, 32 * KiB // max(1, math.prod(fine.largest) * self.cell_bytes))
        return fine.merged_along(self.axis, together)


class Rearranged(View):
    """`base`, whose axes are called `own`, along `dims` instead. It may lose an axis only of length 1.

    It is repeated along those that it lacks, which `lengths` has.
    """

    def __init__(
        self, base: Array, own: Sequence[Any], dims: Sequence[Any], lengths: Mapping[Any, int]
    ) -> None:
        super().__init__(base)
        self.axes = [own.index(dim) if dim in own else None for dim in dims]
        self.back = [dims.index(dim) if dim in dims else None for dim in own]
        self.shape = tuple(base.shape[own.index(dim)] if dim in own else lengths[dim] for dim in dims)

    @cached_property
    def tiling(self) -> Tiling:
        own = self.base.tiling.starts
        # One number is cheap to repeat, so it gets long tiles.
        starts = [
            range(0, self.shape[n], 1 if own or n else 4096) if axis is None else own[axis]
            for n, axis in enumerate(self.axes)
        ]
        return Tiling(tuple(starts), self.shape)

    def working_bytes(self, cells: int) -> int:
        return self.base.working_bytes(cells)

    def read_into(self, box: Box, out: Values) -> None:
        new = [n for n, axis in enumerate(self.axes) if axis is None]
        copies = out.transpose([*new, *(n for n in self.back if n is not None)])
        first = copies[(*[0] * len(new), *(None if n is None else slice(None) for n in self.back), ...)]
        self.base.read_into(tuple(slice(0, 1) if n is None else box[n] for n in self.back), first)
        for depth in reversed(range(len(new))):
            rows = copies[(0,) * depth]
            rows[1:] = rows[0, ...]


def repeated(base: Array, length: int) -> Array:
    """Along a new first axis."""
    axes = range(len(base.shape))
    return Rearranged(base, axes, [-1, *axes], {-1: length})
