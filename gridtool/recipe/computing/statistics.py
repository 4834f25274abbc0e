"""Each channel's mean, standard deviation and missing count, as variables beside a stack.

A store keeps the moments of each band of its steps. An edit measures the bands that it changes and adds all
of them up again: nothing is subtracted, so an outlier that was replaced leaves no trace.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model.arrays import Array, Values
from gridtool.model.boxes import Box, ceil_div, whole, with_span, within
from gridtool.model.dataset import CHANNEL, STACK, Dataset, Variable
from gridtool.model.parallel import pieces_of
from gridtool.recipe.choose import drop, with_coordinates
from gridtool.recipe.computing.moments import Band, Moments, bands_in, stored_bands
from gridtool.recipe.lineage import channels_of
from gridtool.runtime.threads import thread_map
from gridtool.store.content import StoredMoments
from gridtool.store.manifest import Manifest


class Formula(NamedTuple):
    long_name: str
    dtype: str
    values: Callable[[Moments, int], Values]  # from the moments and the cells of a channel


STATISTICS = {
    "channel_mean": Formula("mean of each channel", "f8", lambda it, _: np.where(it.count, it.mean, np.nan)),
    "channel_std": Formula(
        "population standard deviation of each channel", "f8", lambda it, _: np.sqrt(it.squares / it.count)
    ),
    "channel_missing": Formula(
        "cells of each channel that are NaN or infinite", "i8", lambda it, cells: cells - it.count
    ),
}
# Every reader parses the bands with the manifest, so they stay a small share of the store, and under 3 MB.
_LEAST_BAND_CELLS = 1 << 16  # of one channel
_MOST_BANDS, _MOST_MOMENTS = 1 << 12, 1 << 16


@dataclass(frozen=True)
class Known:
    """The bands that an edit leaves as they are, in order, and where their channels now lie."""

    bands: Sequence[Band] = ()
    channels: Values = field(default_factory=lambda: np.empty(0, int))

    def touching(self, steps: slice) -> Sequence[Band]:
        first = bisect_right(self.bands, steps.start, key=lambda it: it.steps.stop)
        return self.bands[first : bisect_left(self.bands, steps.stop, key=lambda it: it.steps.start)]

    def rest_of(self, box: Box, axis: int) -> Iterator[Box]:
        """The cells of `box` that are yet to be measured. Its channels run along `axis`."""
        start, stop = box[0].start, box[0].stop
        bands = self.touching(box[0])
        added = np.setdiff1d(np.arange(box[axis].start, box[axis].stop), self.channels) if bands else ()
        for band in bands:
            if start < band.steps.start:
                yield with_span(box, 0, start, band.steps.start)
            known = with_span(box, 0, max(start, band.steps.start), start := min(stop, band.steps.stop))
            yield from (with_span(known, axis, it, it + 1) for it in map(int, added))
        if start < stop:
            yield with_span(box, 0, start, stop)


class Tally:
    """The moments of a stack. A conversion supplies them as it writes; anyone else pays for a pass."""

    def __init__(self, stack: Variable, known: Known | None = None) -> None:
        self.array, self.axis, self.known = stack.data, stack.dims.index(CHANNEL), known or Known()
        self.channels = stack.shape[self.axis]
        self.cells = math.prod(stack.shape) // max(self.channels, 1)
        self._bands: list[Band] = []
        self._total: Moments | None = None

    def observe(self, moments: Moments, box: Box, values: Values) -> None:
        """Add to `moments` the cells that are not known already."""
        for rest in self.known.rest_of(box, self.axis):
            moments.observe(rest, values[within(rest, box)], self.axis)

    def supply(
        self, part_steps: int, parts: Iterable[tuple[Box, Moments | None]], workers: int | None = None
    ) -> None:
        """Take every part, with what was observed of it. Of the others, what is not known is read."""
        edges = self._edges(part_steps)
        bands = [Band(slice(*it), Moments.none(self.channels)) for it in pairwise(edges)]

        def band_of(steps: slice) -> Moments:
            return bands[bisect_right(edges, steps.start) - 1].moments

        for band in self.known.bands:
            band_of(band.steps).add(band.moments, self.known.channels)
        unseen: list[Box] = []
        for box, moments in parts:
            if moments:
                band_of(box[0]).add(moments)
            else:
                unseen += [
                    it for rest in self.known.rest_of(box, self.axis) for it in pieces_of(self.array, rest)
                ]
        for box, moments in zip(unseen, thread_map(self._measure, unseen, workers), strict=True):
            band_of(box[0]).add(moments)
        total = Moments.none(self.channels)
        for band in bands:
            total.add(band.moments)
        self._bands, self._total = bands, total

    def values(self, name: str) -> Values:
        if self._total is None:
            self.supply(max(1, self.array.shape[0]), [(whole(self.array.shape), None)])
        assert self._total
        with np.errstate(invalid="ignore"):
            return STATISTICS[name].values(self._total, self.cells).astype(STATISTICS[name].dtype)

    def stored(self) -> StoredMoments | None:
        """One band says no more than the statistics do."""
        return stored_bands(self._bands) if self.axis and len(self._bands) > 1 else None

    def _edges(self, length: int) -> list[int]:
        """Bands are whole parts, and cut no known band. They double in length, so old ones merge."""
        steps, most = self.array.shape[0], min(_MOST_BANDS, max(1, _MOST_MOMENTS // max(self.channels, 1)))
        while length < steps and (
            self.cells // steps * length < _LEAST_BAND_CELLS or ceil_div(steps, length) > most
        ):
            length *= 2
        return [*(it for it in range(0, steps, length) if not self.known.touching(slice(it, it))), steps]

    def _measure(self, box: Box) -> Moments:
        (moments := Moments.none(self.channels)).observe(box, self.array.read(box), self.axis)
        return moments


class Statistic(Array):
    def __init__(self, tally: Tally, name: str) -> None:
        self.tally, self.name, self.shape = tally, name, (tally.channels,)
        self.dtype = np.dtype(STATISTICS[name].dtype)

    def read_into(self, box: Box, out: Values) -> None:
        out[...] = self.tally.values(self.name)[box]

    def agrees_with(self, stored: Values) -> bool:
        """The last bits depend on the order of summing."""
        wanted = self.read()
        slack = 1e-9 * (abs(wanted) + np.nan_to_num(self.tally.values("channel_std")))
        return bool(np.isclose(stored, wanted, rtol=0, atol=np.nan_to_num(slack), equal_nan=True).all())


def has_statistics(dataset: Dataset) -> bool:
    variables = dataset.variables
    found = [
        name in variables and variables[name].text("long_name") == it.long_name
        for name, it in STATISTICS.items()
    ]
    return all(found) or (any(found) and STACK in variables)


def without_statistics(dataset: Dataset) -> Dataset:
    return drop(dataset, list(STATISTICS)) if has_statistics(dataset) else dataset


def with_statistics(dataset: Dataset, known: Known | None = None) -> Dataset:
    stack = dataset.variables.get(STACK)
    if stack is None or CHANNEL not in stack.dims:
        return dataset
    tally = Tally(stack, known)
    added = {
        name: Variable((CHANNEL,), Statistic(tally, name), {"long_name": it.long_name}, physical=True)
        for name, it in STATISTICS.items()
    }
    return dataset.with_variables({STACK: with_coordinates(stack, *STATISTICS)} | added)


def with_continued_statistics(
    edited: Dataset,
    store: Dataset,
    dim: str,
    manifest: Manifest,
    is_changed: Callable[[slice], bool] = lambda steps: False,
) -> Dataset:
    """If `store` has any. `is_changed` says whether some of its steps were replaced, or have moved."""
    if not has_statistics(store):
        return edited
    if edited.variables[STACK].dims[0] != dim:
        raise GridtoolError(f"the stack in {store.name} does not run along {dim}, so it cannot grow along it")
    old, new = (channels_of(it, STACK) for it in (store, edited))
    places = np.arange(store.dims[CHANNEL]) if old == new else np.array([new.index(it) for it in old], int)
    kept = [it for it in _bands_of(store, manifest) if not is_changed(it.steps)]
    return with_statistics(edited, Known(kept, places))


def _bands_of(store: Dataset, manifest: Manifest) -> list[Band]:
    """Without a record, the statistics themselves are one band."""
    stack, channels = store.variables[STACK], store.dims[CHANNEL]
    if (record := manifest.grid.moments) and (bands := bands_in(record, stack.shape[0], channels)):
        return bands
    # An interrupted append may have replaced them already.
    if manifest.unsettled or not all(stack.shape):
        return []
    mean, std, missing = (store.variables[f"channel_{it}"].data.read() for it in ("mean", "std", "missing"))
    count = math.prod(stack.shape) / channels - missing
    moments = Moments(count, np.nan_to_num(mean), np.nan_to_num(std) ** 2 * count)
    return [Band(slice(0, stack.shape[0]), moments)]


def tally_of(dataset: Dataset) -> Tally | None:
    """The tally behind a dataset's statistics, if they are yet to be computed."""
    variable = dataset.variables.get("channel_mean")
    return variable.data.tally if variable and isinstance(variable.data, Statistic) else None
