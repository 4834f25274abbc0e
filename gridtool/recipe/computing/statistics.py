"""Each channel's mean, deviations, range and missing count, as variables beside a stack.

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
from gridtool.recipe.computing.period import Period
from gridtool.recipe.lineage import channels_of
from gridtool.runtime.threads import thread_map
from gridtool.store.content import StoredMoments
from gridtool.store.manifest import Manifest


class Formula(NamedTuple):
    long_name: str
    dtype: str
    values: Callable[[Moments, int], Values]  # from the moments and the cells of a channel


def _of_values(name: str) -> Callable[[Moments, int], Values]:
    return lambda it, _: np.where(it["count"], it[name], np.nan)


def _deviation(prefix: str) -> Callable[[Moments, int], Values]:
    return lambda it, _: np.sqrt(it[f"{prefix}squares"] / it[f"{prefix}count"])


# Stores of 0.1.0 lack these until they are next edited.
LATER_STATISTICS = {
    "channel_min": Formula("least finite value of each channel", "f8", _of_values("min")),
    "channel_max": Formula("greatest finite value of each channel", "f8", _of_values("max")),
    "channel_diff_std": Formula(
        "population standard deviation of each channel's change from step to step", "f8", _deviation("diff_")
    ),
}
STATISTICS = {
    "channel_mean": Formula("mean of each channel", "f8", _of_values("mean")),
    "channel_std": Formula("population standard deviation of each channel", "f8", _deviation("")),
    "channel_missing": Formula(
        "cells of each channel that are NaN or infinite", "i8", lambda it, cells: cells - it["count"]
    ),
    **LATER_STATISTICS,
}
_PERIOD_ATTR = "stats_period"
# Every reader parses the bands with the manifest, so they stay a small share of the store, and under 3 MB.
_MEASURED_BYTES = 1 << 23  # each read takes the step before it too
_LEAST_BAND_CELLS = 1 << 16  # of one channel
_MOST_BANDS, _MOST_MOMENTS = 1 << 12, 1 << 15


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

    def __init__(self, stack: Variable, period: Period, known: Known | None = None) -> None:
        self.period = period
        self.array, self.axis, self.known = stack.data, stack.dims.index(CHANNEL), known or Known()
        self.channels = stack.shape[self.axis]
        self.cells = math.prod(stack.shape) // max(self.channels, 1)
        self._bands: list[Band] = []
        self._total: Moments | None = None

    def looks_back(self, box: Box) -> bool:
        """Whether `observe` needs the step before `box`."""
        first = with_span(box, 0, box[0].start, box[0].start + 1)
        return bool(self.period.follows[box[0].start]) and any(self.known.rest_of(first, self.axis))

    def observe(self, moments: Moments, box: Box, values: Values, before: Values | None) -> None:
        """Add to `moments` the cells that are not known already. A change belongs to its later step."""
        holds, follows, axis = self.period.holds, self.period.follows, self.axis
        for rest in self.known.rest_of(box, axis):
            own, start, stop = within(rest, box), rest[0].start, rest[0].stop
            moments.observe(rest, values[own], axis, holds[start:stop])
            if follows[start]:
                earlier = values[at - 1 : at] if (at := start - box[0].start) else before
                assert earlier is not None
                moments.observe_changes(rest, values[own][:1], earlier[:, *own[1:]], axis, follows[start:])
            moments.observe_changes(rest, values[own][1:], values[own][:-1], axis, follows[start + 1 : stop])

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
                    it
                    for rest in self.known.rest_of(box, self.axis)
                    for it in pieces_of(self.array, rest, _MEASURED_BYTES)
                    if self.period.holds[it[0]].any()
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
        holds = self.period.holds
        cells = self.cells * int(np.count_nonzero(holds)) // max(len(holds), 1)
        with np.errstate(invalid="ignore"):
            return STATISTICS[name].values(self._total, cells).astype(STATISTICS[name].dtype)

    def stored(self) -> StoredMoments | None:
        return stored_bands(self._bands) if self.axis and self._bands else None

    def _edges(self, length: int) -> list[int]:
        """Bands are whole parts, and cut no known band. They double in length, so old ones merge."""
        steps, most = self.array.shape[0], min(_MOST_BANDS, max(1, _MOST_MOMENTS // max(self.channels, 1)))
        while length < steps and (
            self.cells // steps * length < _LEAST_BAND_CELLS or ceil_div(steps, length) > most
        ):
            length *= 2
        return [*(it for it in range(0, steps, length) if not self.known.touching(slice(it, it))), steps]

    def _measure(self, box: Box) -> Moments:
        back, moments = int(self.looks_back(box)), Moments.none(self.channels)
        values = self.array.read(with_span(box, 0, box[0].start - back, box[0].stop))
        self.observe(moments, box, values[back:], values[:back])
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


def _statistics_in(dataset: Dataset) -> list[str]:
    held = {name: dataset.variables[name] for name in STATISTICS if name in dataset.variables}
    return [name for name, it in held.items() if it.text("long_name") == STATISTICS[name].long_name]


def has_statistics(dataset: Dataset) -> bool:
    found = _statistics_in(dataset)
    return STATISTICS.keys() - LATER_STATISTICS <= set(found) or (bool(found) and STACK in dataset.variables)


def period_of(dataset: Dataset) -> str:
    """The `--stats-period` of a dataset's statistics, if they have one."""
    return next((dataset.variables[it].text(_PERIOD_ATTR) for it in _statistics_in(dataset)), "")


def without_statistics(dataset: Dataset) -> Dataset:
    return drop(dataset, _statistics_in(dataset)) if has_statistics(dataset) else dataset


def with_statistics(dataset: Dataset, period: str, known: Known | None = None) -> Dataset:
    stack = dataset.variables.get(STACK)
    if stack is None or CHANNEL not in stack.dims:
        return dataset
    if taken := STATISTICS.keys() & dataset.variables.keys():
        raise GridtoolError(f"a stack needs the name {min(taken)}, which {dataset.name} uses; pass --rename")
    tally, attrs = Tally(stack, Period(dataset, period), known), {_PERIOD_ATTR: period} if period else {}
    added = {
        name: Variable((CHANNEL,), Statistic(tally, name), {"long_name": it.long_name} | attrs, physical=True)
        for name, it in STATISTICS.items()
    }
    return dataset.with_variables({STACK: with_coordinates(stack, *STATISTICS)} | added)


def with_first_statistics(
    dataset: Dataset, given: str | None, inherited: Iterable[str], is_part: bool
) -> Dataset:
    """For the period that is `given`, or else the sources'. A part of a store may lie outside it."""
    if len(periods := {given} if given else set(inherited) - {""}) > 1:
        raise GridtoolError(
            f"{dataset.name} has statistics for {' and '.join(sorted(periods))}; choose with --stats-period"
        )
    dataset = with_statistics(dataset, period := min(periods, default=""))
    if period and (tally := tally_of(dataset)) and not tally.period.holds.any() and not is_part:
        if given:
            raise GridtoolError(f"--stats-period {period} holds no step of {dataset.name}")
        return dataset.noting(f"no step is in --stats-period {period}, so the statistics are missing")
    return dataset


def with_continued_statistics(
    edited: Dataset,
    store: Dataset,
    dim: str,
    manifest: Manifest,
    period: str,
    is_changed: Callable[[slice], bool],
) -> Dataset:
    """If `store` has any. `is_changed` says whether some of its steps were replaced, or have moved."""
    if not has_statistics(store):
        return edited
    if edited.variables[STACK].dims[0] != dim:
        raise GridtoolError(f"the stack in {store.name} does not run along {dim}, so it cannot grow along it")
    old, new = (channels_of(it, STACK) for it in (store, edited))
    places = np.arange(store.dims[CHANNEL]) if old == new else np.array([new.index(it) for it in old], int)
    record, (had, has) = manifest.grid.moments, (Period(store, period_of(store)), Period(edited, period))
    bands = (record and bands_in(record, store.variables[STACK].shape[0], store.dims[CHANNEL])) or []
    # A band has the change from the last step of the one before it.
    stale = [False, *(is_changed(it.steps) for it in bands)]
    kept = [
        it
        for it, follows_stale, is_stale in zip(bands, stale, stale[1:], strict=False)
        if not is_stale
        and had.agrees_with(has, it.steps)
        and not (follows_stale and has.follows[it.steps.start])
    ]
    return with_statistics(edited, period, Known(kept, places))


def tally_of(dataset: Dataset) -> Tally | None:
    """The tally behind a dataset's statistics, if they are yet to be computed."""
    variable = dataset.variables.get("channel_mean")
    return variable.data.tally if variable and isinstance(variable.data, Statistic) else None
