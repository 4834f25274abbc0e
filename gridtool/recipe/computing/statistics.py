"""Each channel's mean, standard deviation and missing count, as variables beside a stack."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model.arrays import Array, Values
from gridtool.model.boxes import Box, blocks_of, whole
from gridtool.model.dataset import CHANNEL, STACK, Dataset, Variable
from gridtool.model.parallel import pieces_of
from gridtool.recipe.choose import drop, with_coordinates
from gridtool.runtime.threads import thread_map

STATISTICS = {
    "channel_mean": "mean of each channel",
    "channel_std": "population standard deviation of each channel",
    "channel_missing": "cells of each channel that are NaN or infinite",
}
# As float64, a block stays in the processor's cache through all its passes.
_BLOCK_CELLS = 1 << 16


@dataclass(frozen=True)
class Moments:
    """For each channel: how many values, their mean, and their summed squared distances from it."""

    count: Values
    mean: Values
    squares: Values

    @classmethod
    def none(cls, channels: int) -> Self:
        return cls(*np.zeros((3, channels)))

    def add(self, span: slice, other: "Moments") -> None:
        """Merge in other values of the channels in `span`, by Chan's formula."""
        count = self.count[span] + other.count
        change, share = other.mean - self.mean[span], other.count / np.maximum(count, 1)
        self.squares[span] += other.squares + change**2 * self.count[span] * share
        self.mean[span] += change * share
        self.count[span] = count

    def observe(self, box: Box, values: Values, axis: int) -> None:
        """Merge in the cells of `box`, whose channels run along `axis`."""
        for block in blocks_of(values.shape, _BLOCK_CELLS):
            rows = np.moveaxis(values[block], axis, 0).astype(np.float64, order="C")
            first = box[axis].start + block[axis].start
            self.add(slice(first, first + len(rows)), _moments(rows.reshape(len(rows), -1)))

    def to_json(self) -> list[list[float]]:
        return [self.count.tolist(), self.mean.tolist(), self.squares.tolist()]


def _moments(rows: Values) -> Moments:
    with np.errstate(invalid="ignore"):
        sums = rows.sum(axis=1)
    if np.isfinite(sums).all():
        count = np.full(len(rows), float(rows.shape[1]))
        rows -= (mean := sums / count)[:, None]
    else:
        is_missing = ~np.isfinite(rows)
        rows[is_missing] = 0
        count = rows.shape[1] - is_missing.sum(axis=1, dtype=np.float64)
        rows -= (mean := rows.sum(axis=1) / np.maximum(count, 1))[:, None]
        rows[is_missing] = 0
    return Moments(count, mean, np.einsum("ij,ij->i", rows, rows))


class Tally:
    """The moments of a stack. A conversion supplies them as it writes; anyone else pays for a pass."""

    def __init__(self, stack: Variable, earlier: Moments | None = None, earlier_steps: int = 0) -> None:
        self.array, self.axis = stack.data, stack.dims.index(CHANNEL)
        self.channels = stack.shape[self.axis]
        self.earlier, self.earlier_steps = earlier, earlier_steps  # what a store knew before an append
        self._moments: Moments | None = None

    def observe(self, moments: Moments, box: Box, values: Values) -> None:
        """Add to `moments` the cells that are not among the earlier steps."""
        if box[0].stop > self.earlier_steps:
            moments.observe(box, values[max(0, self.earlier_steps - box[0].start) :], self.axis)

    def supply(self, parts: list[Moments]) -> None:
        self._moments = Moments.none(self.channels)
        for part in filter(None, [self.earlier, *parts]):
            self._moments.add(slice(None), part)

    def values(self, name: str) -> Values:
        if self._moments is None:
            self.supply(list(thread_map(self._measure, pieces_of(self.array, whole(self.array.shape)))))
        assert self._moments
        count = self._moments.count
        if name == "channel_missing":
            return math.prod(self.array.shape) // max(self.channels, 1) - count.astype(np.int64)
        if name == "channel_mean":
            return np.where(count, self._moments.mean, np.nan)
        with np.errstate(invalid="ignore"):
            return np.asarray(np.sqrt(self._moments.squares / count))

    def _measure(self, box: Box) -> Moments:
        self.observe(moments := Moments.none(self.channels), box, self.array.read(box))
        return moments


class Statistic(Array):
    def __init__(self, tally: Tally, name: str) -> None:
        self.tally, self.name, self.shape = tally, name, (tally.channels,)
        self.dtype = np.dtype("i8" if name == "channel_missing" else "f8")

    def read_into(self, box: Box, out: Values) -> None:
        out[...] = self.tally.values(self.name)[box]

    def agrees_with(self, stored: Values) -> bool:
        """The last bits depend on the order of summing."""
        wanted = self.read()
        slack = 1e-9 * (abs(wanted) + np.nan_to_num(self.tally.values("channel_std")))
        return bool(np.isclose(stored, wanted, rtol=0, atol=np.nan_to_num(slack), equal_nan=True).all())


def has_statistics(dataset: Dataset) -> bool:
    variables = dataset.variables
    found = [name in variables and variables[name].text("long_name") == it for name, it in STATISTICS.items()]
    return all(found) or (any(found) and STACK in variables)


def without_statistics(dataset: Dataset) -> Dataset:
    return drop(dataset, list(STATISTICS)) if has_statistics(dataset) else dataset


def with_statistics(dataset: Dataset, tally: Tally | None = None) -> Dataset:
    stack = dataset.variables.get(STACK)
    if stack is None or CHANNEL not in stack.dims:
        return dataset
    tally = tally or Tally(stack)
    added = {
        name: Variable((CHANNEL,), Statistic(tally, name), {"long_name": it}, physical=True)
        for name, it in STATISTICS.items()
    }
    return dataset.with_variables({STACK: with_coordinates(stack, *STATISTICS)} | added)


def with_continued_statistics(longer: Dataset, shorter: Dataset, dim: str, trust_stored: bool) -> Dataset:
    """If the store `shorter`, whose steps are the first of `longer`, has any."""
    if not has_statistics(shorter):
        return longer
    if (stack := longer.variables[STACK]).dims[0] != dim:
        raise GridtoolError(f"--append: the stack in {shorter.name} does not run along {dim}")
    old = shorter.variables[STACK]
    source = shorter if trust_stored else with_statistics(without_statistics(shorter))
    mean, std, missing = (source.variables[name].data.read() for name in STATISTICS)
    count = math.prod(old.shape) / len(missing) - missing
    earlier = Moments(count, np.nan_to_num(mean), np.nan_to_num(std) ** 2 * count)
    return with_statistics(longer, Tally(stack, earlier, old.shape[0]))


def tally_of(dataset: Dataset) -> Tally | None:
    """The tally behind a dataset's statistics, if they are yet to be computed."""
    variable = dataset.variables.get("channel_mean")
    return variable.data.tally if variable and isinstance(variable.data, Statistic) else None
