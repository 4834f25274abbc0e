"""What is measured of a stack's channels, in a form that adds up over bands of steps and can be stored."""

import base64
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from gridtool.model.arrays import Values
from gridtool.model.boxes import Box, blocks_of
from gridtool.store.content import StoredMoments

# As float64, a block stays in the processor's cache through all its passes.
_BLOCK_CELLS = 1 << 16
_STORED = np.dtype("<f8")


@dataclass(frozen=True)
class Moments:
    """One number a channel in each field. A new field needs its lines in `of` and `add`, and no more."""

    count: Values  # of the finite values
    mean: Values
    squares: Values  # their summed squared distances from it

    @classmethod
    def names(cls) -> list[str]:
        return [it.name for it in fields(cls)]

    @classmethod
    def none(cls, channels: int) -> Self:
        return cls.of(np.empty((channels, 0)))

    @classmethod
    def of(cls, rows: Values) -> Self:
        """Of one row of float64 for each channel, which it overwrites."""
        with np.errstate(invalid="ignore"):
            sums = rows.sum(axis=1)
        if np.isfinite(sums).all():
            count = np.full(len(rows), float(rows.shape[1]))
            rows -= (mean := sums / max(rows.shape[1], 1))[:, None]
        else:
            is_missing = ~np.isfinite(rows)
            rows[is_missing] = 0
            count = rows.shape[1] - is_missing.sum(axis=1, dtype=np.float64)
            rows -= (mean := rows.sum(axis=1) / np.maximum(count, 1))[:, None]
            rows[is_missing] = 0
        return cls(count, mean, np.einsum("ij,ij->i", rows, rows))

    def add(self, other: "Moments", channels: slice | Values = slice(None)) -> None:
        """Merge in other values of `channels`, by Chan's formula."""
        count = self.count[channels] + other.count
        change, share = other.mean - self.mean[channels], other.count / np.maximum(count, 1)
        self.squares[channels] += other.squares + change**2 * self.count[channels] * share
        self.mean[channels] += change * share
        self.count[channels] = count

    def observe(self, box: Box, values: Values, axis: int) -> None:
        """Merge in the cells of `box`, whose channels run along `axis`."""
        for block in blocks_of(values.shape, _BLOCK_CELLS):
            rows = np.moveaxis(values[block], axis, 0).astype(np.float64, order="C")
            first = box[axis].start + block[axis].start
            self.add(self.of(rows.reshape(len(rows), -1)), slice(first, first + len(rows)))

    def to_json(self) -> list[list[float]]:
        return [it.tolist() for it in vars(self).values()]


class Band(NamedTuple):
    steps: slice
    moments: Moments


def stored_bands(bands: list[Band]) -> StoredMoments:
    table = np.array([list(vars(it.moments).values()) for it in bands], _STORED)
    stops = [it.steps.stop for it in bands]
    return StoredMoments(Moments.names(), stops, base64.b64encode(table.tobytes()).decode())


def bands_in(record: StoredMoments, steps: int, channels: int) -> list[Band] | None:
    """None unless the record has every field, for a stack of this size."""
    edges = [0, *record.stops]
    if edges[-1] != steps or edges != sorted(set(edges)):
        return None
    try:
        table = np.frombuffer(base64.b64decode(record.values), _STORED)
        table = table.reshape(len(record.stops), len(record.of), channels)
        table = table[:, [record.of.index(name) for name in Moments.names()]]
    except ValueError:
        return None
    return [Band(slice(*edges[n : n + 2]), Moments(*own)) for n, own in enumerate(table)]
