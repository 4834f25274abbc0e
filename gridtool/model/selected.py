"""A view of some positions along each axis of an array, in any order."""

import math
from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from gridtool.lazy import cached_property
from gridtool.model.arrays import Array, InMemory, Values, View
from gridtool.model.boxes import Box, Tiling, cells_in, with_span, within
from gridtool.sizes import MiB

# Positions along one axis, none of them negative.
Positions = range | Values


class _AxisRun(NamedTuple):
    """Positions along one axis that are read together."""

    span: slice  # what to read from the base
    take: slice | Values  # which of those are wanted
    put: slice | Values  # where they go


_EVERYTHING = slice(None)
# Cells are picked out of no more than this at a time, or one tile.
_MOST_READ_BYTES = 4 * MiB


class Selected(View):
    def __init__(self, base: Array, positions: Sequence[Positions]) -> None:
        super().__init__(base)
        self.positions, self.shape = positions, tuple(map(len, positions))

    @cached_property
    def tiling(self) -> Tiling:
        starts = []
        for axis, positions in enumerate(self.positions):
            if isinstance(positions, range) and positions.step == 1:
                span = slice(positions.start, max(positions.start, positions.stop))
                own = Tiling((self.base.tiling.starts[axis],), (0,)).cropped((span,)).starts[0]
                starts.append([start - positions.start for start in own])
            else:
                starts.append(np.flatnonzero(np.diff(self._tiles(axis, positions), prepend=-1)).tolist())
        return Tiling(tuple(starts), self.shape)

    @cached_property
    def _skips_cells(self) -> bool:
        return not all(isinstance(it, range) and abs(it.step) == 1 for it in self.positions)

    @cached_property
    def tile_cost_bytes(self) -> int:
        return max(self.tile_bytes, self.base.tile_cost_bytes if self._skips_cells else 0)

    def working_bytes(self, cells: int) -> int:
        if not self._skips_cells:
            return self.base.working_bytes(cells)
        # Unwanted cells between the wanted ones are read too.
        spread = [(np.ptp(np.asarray(it)) + 1) / len(it) for it in self.positions if len(it)]
        most = max(math.prod(self.base.tiling.largest), _MOST_READ_BYTES // self.cell_bytes)
        read = max(cells, min(most, int(cells * math.prod(spread))))
        return self.base.working_bytes(read) + (read + cells) * self.cell_bytes

    def read_into(self, box: Box, out: Values) -> None:
        if isinstance(self.base, InMemory):
            values = self.base.values
            wanted = [own[span] for own, span in zip(self.positions, box, strict=True)]
            # Ranges first, since they copy nothing.
            for axis in sorted(range(len(box)), key=lambda axis: not isinstance(wanted[axis], range)):
                own = wanted[axis]
                values = _along(values, axis, _range_slice(own) if isinstance(own, range) else own)
            out[...] = values
            return
        axes = [self._runs(axis, self.positions[axis][span]) for axis, span in enumerate(box)]
        for runs in product(*axes):
            spans, put = tuple(run.span for run in runs), tuple(run.put for run in runs)
            scattered = any(isinstance(it, np.ndarray) for it in put)
            if not scattered and all(run.take is _EVERYTHING for run in runs):
                self.base.read_into(spans, out[(*put, ...)])
                continue
            if cells_in(spans) * self.base.cell_bytes > _MOST_READ_BYTES and (pieces := self._halves(box)):
                for piece in pieces:
                    self.read_into(piece, out[within(piece, box)])
                return
            values = self.base.read(spans)
            for axis, run in enumerate(runs):
                values = _along(values, axis, run.take)
            if scattered:
                out[np.ix_(*(np.arange(n)[it] for n, it in zip(out.shape, put, strict=True)))] = values
            else:
                out[put] = values

    def _halves(self, box: Box) -> list[Box]:
        """`box` cut in two between tiles, or nothing if it lies in one."""
        for axis, starts in enumerate(self.tiling.cropped(box).starts):
            if len(starts) > 1:
                span, middle = box[axis], starts[len(starts) // 2]
                return [with_span(box, axis, span.start, middle), with_span(box, axis, middle, span.stop)]
        return []

    def _runs(self, axis: int, positions: Positions) -> list[_AxisRun]:
        """Group positions so that no tile is decoded twice, and none that is not needed."""
        if isinstance(positions, range) and abs(positions.step) == 1:
            low = min(positions[0], positions[-1])
            span = slice(low, low + len(positions))
            return [_AxisRun(span, _EVERYTHING, slice(None, None, positions.step))]
        order = np.argsort(positions, kind="stable")
        ascending = np.asarray(positions)[order]
        apart = (np.diff(self._tiles(axis, ascending)) > 0) & (np.diff(ascending) > 1)
        runs = []
        for start, stop in pairwise([0, *(np.flatnonzero(apart) + 1).tolist(), len(order)]):
            low, high = int(ascending[start]), int(ascending[stop - 1]) + 1
            take = _as_slice(ascending[start:stop] - low)
            take = _EVERYTHING if isinstance(take, slice) and take.step == 1 else take
            runs.append(_AxisRun(slice(low, high), take, _as_slice(order[start:stop])))
        return runs

    def _tiles(self, axis: int, positions: Positions) -> Values:
        return tile_numbers(self.base.tiling, axis, np.asarray(positions, np.int64))


def tile_numbers(tiling: Tiling, axis: int, positions: Values) -> Values:
    """Which tile along an axis each position lies in."""
    starts = tiling.starts[axis]
    if isinstance(starts, range):
        return positions // starts.step
    return np.searchsorted(starts, positions, side="right") - 1


def as_range(values: Values) -> range | None:
    """Some integers as a range, if they are evenly spaced."""
    step = int(values[1]) - int(values[0]) if len(values) > 1 else 1
    is_even = step and (np.diff(values) == step).all()
    return range(int(values[0]), int(values[-1]) + step, step) if is_even else None


def _as_slice(positions: Values) -> slice | Values:
    """Evenly spaced positions as a slice, which NumPy handles without a copy."""
    return _range_slice(even) if (even := as_range(positions)) else positions


def _along(values: Values, axis: int, index: slice | Values) -> Values:
    key: Any = (*(_EVERYTHING,) * axis, index)
    return np.asarray(values[key])


def _range_slice(positions: range) -> slice:
    return slice(positions.start, positions.stop if positions.stop >= 0 else None, positions.step)


def selected(base: Array, positions: Sequence[Positions]) -> Array:
    """`Selected`, or the array itself where everything is wanted in order."""
    is_all = all(isinstance(it, range) for it in positions) and [*positions] == [*map(range, base.shape)]
    return base if is_all else Selected(base, positions)


def take_along(base: Array, axis: int, positions: Positions) -> Array:
    if isinstance(positions, np.ndarray) and len(positions):
        positions = as_range(positions) or positions
    view = selected(base, [positions if n == axis else range(length) for n, length in enumerate(base.shape)])
    return InMemory(view.read()) if isinstance(base, InMemory) and view is not base else view
