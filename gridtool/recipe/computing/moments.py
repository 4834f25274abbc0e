"""What is measured of a stack's channels, in a form that adds up over bands of steps and can be stored."""

import base64
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from gridtool.model.arrays import Values
from gridtool.model.boxes import Box, blocks_of
from gridtool.store.content import StoredMoments

# As float64, a block stays in the processor's cache through all its passes.
_BLOCK_CELLS = 1 << 16
_STORED = np.dtype("<f8")
# Of the finite values, and of their finite changes. Squares are summed squared distances from the mean.
NAMES = ("count", "mean", "squares", "diff_count", "diff_mean", "diff_squares", "min", "max")
_VALUES, _CHANGES, _MIN, _MAX = slice(0, 3), slice(3, 6), 6, 7
_LARGEST = np.finfo(np.float64).max  # the journal's JSON has no infinity


class Moments(Struct, frozen=True):
    """One number a channel in each of the rows that `NAMES` lists."""

    table: Values

    @classmethod
    def none(cls, channels: int) -> Self:
        table = np.zeros((len(NAMES), channels))
        table[_MIN], table[_MAX] = _LARGEST, -_LARGEST
        return cls(table)

    def __getitem__(self, name: str) -> Values:
        return np.asarray(self.table[NAMES.index(name)])

    def add(self, other: "Moments", channels: slice | Values = slice(None)) -> None:
        """Merge in other values of `channels`."""
        for rows in _VALUES, _CHANGES:
            self._add_spread(rows, channels, *other.table[rows])
        self._add_range(channels, other.table[_MIN], other.table[_MAX])

    def observe(self, box: Box, values: Values, axis: int, counts: Values) -> None:
        """Merge in the cells of `box`, whose channels run along `axis`, at each step that `counts`."""
        for block, kept, channels in _blocks(box, values, axis, counts):
            own = np.moveaxis(values[block][kept], axis, 0)
            own = np.ascontiguousarray(own).reshape(len(own), -1)
            low, high = np.fmin.reduce(own, axis=1), np.fmax.reduce(own, axis=1)
            if np.isinf(low).any() or np.isinf(high).any():
                finite = np.where(np.isinf(own), np.nan, own)
                low, high = np.fmin.reduce(finite, axis=1), np.fmax.reduce(finite, axis=1)
            self._add_range(channels, low, high)
            self._add_spread(_VALUES, channels, *_spread(own.astype(np.float64, order="C")))

    def observe_changes(self, box: Box, values: Values, earlier: Values, axis: int, counts: Values) -> None:
        """As `observe`, for the change from `earlier` to `values`."""
        for block, kept, channels in _blocks(box, values, axis, counts):
            with np.errstate(invalid="ignore", over="ignore"):
                changes = np.subtract(values[block][kept], earlier[block][kept], dtype=np.float64)
            rows = np.ascontiguousarray(np.moveaxis(changes, axis, 0))  # so that only one pass transposes
            self._add_spread(_CHANGES, channels, *_spread(rows.reshape(len(rows), -1)))

    def _add_range(self, channels: slice | Values, low: Values, high: Values) -> None:
        # Adding zero turns -0.0 into 0.0, between which the order of comparing would choose.
        self.table[_MIN, channels] = np.fmin(self.table[_MIN, channels], low) + 0.0
        self.table[_MAX, channels] = np.fmax(self.table[_MAX, channels], high) + 0.0

    def _add_spread(self, rows: slice, channels: slice | Values, *other: Values) -> None:
        """By Chan's formula."""
        (count, mean, squares), (more, their_mean, their_squares) = self.table[rows, channels], other
        change, share = their_mean - mean, more / np.maximum(count + more, 1)
        squares = squares + (their_squares + change**2 * count * share)
        self.table[rows, channels] = count + more, mean + change * share, squares


def _blocks(
    box: Box, values: Values, axis: int, counts: Values
) -> Iterator[tuple[Box, slice | Values, slice]]:
    """Each block of `values`, those of its steps that count, and its channels in the stack."""
    for block in blocks_of(values.shape, _BLOCK_CELLS) if values.size else ():
        if (kept := counts[block[0]]).any():
            channels = slice(box[axis].start + block[axis].start, box[axis].start + block[axis].stop)
            yield block, slice(None) if kept.all() else kept, channels


def _spread(rows: Values) -> tuple[Values, Values, Values]:
    """The count, mean and squares of each row of float64, which it overwrites."""
    with np.errstate(invalid="ignore"):
        sums = rows.sum(axis=1)
    if np.isfinite(sums).all():
        count = np.full(len(rows), float(rows.shape[1]))
        rows -= (mean := sums / rows.shape[1])[:, None]
    else:
        is_missing = ~np.isfinite(rows)
        rows[is_missing] = 0
        count = rows.shape[1] - is_missing.sum(axis=1, dtype=np.float64)
        rows -= (mean := rows.sum(axis=1) / np.maximum(count, 1))[:, None]
        rows[is_missing] = 0
    return count, mean, np.einsum("ij,ij->i", rows, rows)


class Band(NamedTuple):
    steps: slice
    moments: Moments


def stored_bands(bands: list[Band]) -> StoredMoments:
    table = np.array([it.moments.table for it in bands], _STORED)
    stops = [it.steps.stop for it in bands]
    return StoredMoments(list(NAMES), stops, base64.b64encode(table.tobytes()).decode())


def bands_in(record: StoredMoments, steps: int, channels: int) -> list[Band] | None:
    """None unless the record has every field, for a stack of this size."""
    edges = [0, *record.stops]
    if edges[-1] != steps or edges != sorted(set(edges)):
        return None
    try:
        table = np.frombuffer(base64.b64decode(record.values), _STORED)
        table = table.reshape(len(record.stops), len(record.of), channels)
        table = table[:, [record.of.index(name) for name in NAMES]]
    except ValueError:
        return None
    return [Band(slice(*edges[n : n + 2]), Moments(own)) for n, own in enumerate(table)]
