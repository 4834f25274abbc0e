"""Views that put arrays end to end, or repeat one along a new axis."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Sequence
from itertools import accumulate

import numpy as np

from gridtool.lazy import cached_property
from gridtool.model.arrays import Array, InMemory, Values, View
from gridtool.model.boxes import Box, Tiling, with_span
from gridtool.model.selected import Selected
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
        starts: Sequence[int] = array(
            "q", (origin + at for origin, piece in pairs for at in along[piece.tiling_key])
        )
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


def joined(pieces: Sequence[Array], axis: int) -> Array:
    if len(pieces) == 1:
        return pieces[0]
    values = [piece.values for piece in pieces if isinstance(piece, InMemory)]
    is_small = len(values) == len(pieces) and sum(it.nbytes for it in values) <= 4 * MiB
    return InMemory(np.concatenate(values, axis)) if is_small else Joined(pieces, axis)


class Interleaved(Selected):
    """Scattered steps of `base`. Each would be a tile, and tiny tiles cost far more than they hold."""

    def __init__(self, base: Array, axis: int, steps: Values) -> None:
        super().__init__(base, [steps if n == axis else range(length) for n, length in enumerate(base.shape)])
        self.axis = axis

    @cached_property
    def tiling(self) -> Tiling:
        fine = Selected(self.base, self.positions).tiling
        together = max(1, 32 * KiB // max(1, math.prod(fine.largest) * self.cell_bytes))
        return fine.merged(tuple(together if n == self.axis else 1 for n in range(len(self.shape))))


class Squeezed(View):
    """`base` without an axis of length 1."""

    def __init__(self, base: Array, axis: int) -> None:
        super().__init__(base)
        self.axis, self.shape = axis, (*base.shape[:axis], *base.shape[axis + 1 :])

    @cached_property
    def tiling(self) -> Tiling:
        starts = self.base.tiling.starts
        return Tiling((*starts[: self.axis], *starts[self.axis + 1 :]), self.shape)

    def working_bytes(self, cells: int) -> int:
        return self.base.working_bytes(cells)

    def read_into(self, box: Box, out: Values) -> None:
        self.base.read_into(
            (*box[: self.axis], slice(0, 1), *box[self.axis :]), np.expand_dims(out, self.axis)
        )


class Repeated(View):
    """`base` repeated `length` times along a new axis."""

    def __init__(self, base: Array, axis: int, length: int) -> None:
        super().__init__(base)
        self.axis, self.shape = axis, (*base.shape[:axis], length, *base.shape[axis:])

    @cached_property
    def tiling(self) -> Tiling:
        starts = list(self.base.tiling.starts)
        starts.insert(self.axis, range(0, self.shape[self.axis], 1 if self.base.shape else 4096))
        return Tiling(tuple(starts), self.shape)

    def working_bytes(self, cells: int) -> int:
        return self.base.working_bytes(cells)

    def read_into(self, box: Box, out: Values) -> None:
        copies = np.moveaxis(out, self.axis, 0)
        self.base.read_into((*box[: self.axis], *box[self.axis + 1 :]), copies[0, ...])
        copies[1:] = copies[0, ...]
