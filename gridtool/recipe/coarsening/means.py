"""The arithmetic of block means. Terms are added in one order, so the bits do not depend on the box read."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from gridtool.lazy import cached_property
from gridtool.model.arrays import Array, DType, Values, View
from gridtool.model.boxes import Box, Tiling, cells_in, with_span, within
from gridtool.model.parallel import pieces_of
from gridtool.sizes import MiB

_LOT_BYTES = 4 * MiB
# Tiles are merged until they end where blocks do, and so are decoded once, as long as they stay this small.
_MERGED_BYTES = 16 * MiB


class BlockMeans(View):
    """The weighted means of the cells that are not NaN, or with `is_sum` their sums.

    `edges` has the blocks of each axis that shrinks. Each of `weights` has length 1 where it does not vary.
    """

    def __init__(
        self,
        base: Array,
        edges: Mapping[int, Values],
        weights: Sequence[Array] = (),
        dtype: DType | None = None,
        is_sum: bool = False,
    ) -> None:
        super().__init__(base, dtype)
        self.edges, self.is_sum = dict(sorted(edges.items())), is_sum
        self.shape = tuple(len(edges[axis]) - 1 if axis in edges else n for axis, n in enumerate(base.shape))
        self.is_chunked = True  # a mean is worth caching
        self.first = min(edges)
        # Each weight is applied as late as it can be, when there are fewest cells.
        self.weights: dict[int, list[Array]] = {axis: [] for axis in edges}
        for weight in weights:
            if varying := [axis for axis in self.edges if weight.shape[axis] > 1]:
                self.weights[varying[0]].append(weight)

    @cached_property
    def tiling(self) -> Tiling:
        tiling, nbytes = self.base.tiling, self.base.tile_bytes
        for axis, edges in reversed(self.edges.items()):
            starts = np.asarray(tiling.starts[axis])
            places = np.searchsorted(edges, starts)
            shared = places[edges[places] == starts]
            merged = nbytes * np.diff(edges[np.append(shared, -1)]).max() // self.base.tiling.largest[axis]
            if merged <= _MERGED_BYTES:
                places, nbytes = shared, merged
            places = np.unique(places[places < self.shape[axis]])
            tiling = tiling.with_axis(axis, places.tolist(), self.shape[axis])
        return tiling

    @cached_property
    def _widths(self) -> dict[int, int]:
        return {axis: int(np.diff(edges).max()) for axis, edges in self.edges.items()}

    @cached_property
    def tile_cost_bytes(self) -> int:
        return max(self.base.tile_cost_bytes, self.tile_bytes * math.prod(self._widths.values()))

    def working_bytes(self, cells: int) -> int:
        spread, cell = math.prod(self._widths.values()), self.base.cell_bytes
        piece = min(cells * spread, max(self.tile_cost_bytes, MiB) // self.cell_bytes)
        layer = piece // (self.tiling.largest[self.first] * self._widths[self.first])
        lot = min(piece, max(_LOT_BYTES // cell, layer * self.base.tiling.largest[self.first]))
        # A lot and its mask; sums, their weights and a term of each; and the weights as they are read.
        weights = sum(
            it.working_bytes(lot) + 8 * min(lot, math.prod(it.shape)) for it in self.weights[self.first]
        )
        return (
            self.base.working_bytes(lot) + lot * (cell + 2) + 32 * piece // self._widths[self.first] + weights
        )

    def read_into(self, box: Box, out: Values) -> None:
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            for piece in pieces_of(self, box):
                sums, weights = self._totals(piece)
                means = np.where(weights > 0, sums, np.nan) if self.is_sum else sums / weights
                # 0 / 0 has its sign bit set on some processors.
                means[np.isnan(means)] = np.nan
                out[within(piece, box)] = means

    def _totals(self, box: Box) -> tuple[Values, Values]:
        """The weights keep length 1 along the axes where neither they nor the missing cells vary."""
        edges = {axis: own[box[axis].start : box[axis].stop + 1] for axis, own in self.edges.items()}
        fine = tuple(
            slice(int(edges[n][0]), int(edges[n][-1])) if n in edges else it for n, it in enumerate(box)
        )
        totals = _Totals(self.first, edges[self.first])
        for lot in self._lots(fine):
            values, is_present = self.base.read(lot), np.ones((1,) * len(box), bool)
            if np.isnan(values.min()):
                is_present = values == values
                np.copyto(values, 0, where=~is_present)
            totals.add(lot[self.first], values, is_present, self._weight(self.first, lot))
        for axis in list(edges)[1:]:
            finer, totals = totals, _Totals(axis, edges[axis])
            totals.add(fine[axis], finer.sums, finer.weights, self._weight(axis, fine))
        return totals.sums, totals.weights

    def _lots(self, box: Box) -> Iterator[Box]:
        """A few tiles at a time, since the steps of one block may not fit in memory."""
        axis, tiling = self.first, self.base.tiling
        layer_bytes = cells_in(with_span(box, axis, 0, tiling.largest[axis])) * self.base.cell_bytes
        starts = tiling.cropped(box).starts[axis][:: max(1, _LOT_BYTES // layer_bytes)]
        return (with_span(box, axis, *span) for span in pairwise([*starts, box[axis].stop]))

    def _weight(self, axis: int, box: Box) -> Values | None:
        product = None
        for weight in self.weights[axis]:
            own = weight.read(
                tuple(it if n > 1 else slice(0, 1) for it, n in zip(box, weight.shape, strict=True))
            )
            np.fmax(own, 0, out=own)  # a cell of unknown size counts for nothing
            product = own if product is None else product * own
        return product


class _Totals:
    """Weighted sums, and sums of weights, over the blocks of one axis."""

    def __init__(self, axis: int, edges: Values) -> None:
        self.axis, self.edges = axis, edges
        self.sums = self.weights = np.zeros(())

    def add(self, span: slice, values: Values, counts: Values, weight: Values | None) -> None:
        self.sums = self._added(self.sums, span, values, weight)
        if weight is not None and counts.size == 1:
            counts, weight = counts * weight, None
        self.weights = self._added(self.weights, span, counts, weight)

    def _added(self, total: Values, span: slice, terms: Values, weight: Values | None) -> Values:
        axis = self.axis
        shape = list(np.broadcast_shapes(terms.shape, () if weight is None else weight.shape))
        shape[axis] = span.stop - span.start
        terms = np.broadcast_to(terms, shape)
        shape[axis] = len(self.edges) - 1
        if (wanted := np.broadcast_shapes(total.shape, tuple(shape))) != total.shape:
            total = np.broadcast_to(total, wanted).copy()
        before = (slice(None),) * axis
        for blocks, cells in _passes(self.edges, span):
            term = terms[*before, cells]
            if weight is not None:
                term = term.astype(np.float64)
                term *= weight[*before, cells]
            total[*before, blocks] += term
        return total


def _passes(edges: Values, span: slice) -> Iterator[tuple[slice | Values, slice | Values]]:
    """Blocks, and one cell in `span` for each: their first cells, then their second, and so on."""
    edges = np.clip(edges, span.start, span.stop) - span.start
    widths = np.diff(edges)
    for place in range(widths.max()):
        blocks = np.flatnonzero(widths > place)
        yield _as_slice(blocks), _as_slice(edges[blocks] + place)


def _as_slice(places: Values) -> slice | Values:
    """Where they are evenly spaced, since a slice copies nothing."""
    step = places[1] - places[0] if len(places) > 1 else 1
    return slice(places[0], places[-1] + 1, step) if (np.diff(places) == step).all() else places
