"""Find the steps that dates select: by each step's interval where time has bounds, else by its instant."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from gridtool.model.arrays import Array, Values
from gridtool.model.dataset import Dataset
from gridtool.model.roles import referenced_by
from gridtool.model.selected import Positions
from gridtool.model.times import NO_TIME, SECOND, Clock, clock_of
from gridtool.recipe.times.instants import Decoded, as_range, blocks, gathered
from gridtool.recipe.times.timeline import Timeline

# Each block's first position, and when each of its steps starts and stops.
Intervals = Iterator[tuple[int, Values, Values]]
Period = tuple[int, int]

_ROUND_TIMES = (3600 * SECOND, 600 * SECOND, 60 * SECOND, SECOND)


def by_date(dataset: Dataset, timeline: Timeline, text: str) -> Positions:
    """A date stands for all of its period, so `2020-01..2020-02` is two whole months."""
    clock, (instants,) = timeline.clock, timeline.parts
    intervals = _intervals(dataset, timeline.name, instants, clock)

    def between(first: Period | None, last: Period | None, complaint: str) -> Positions:
        found = (start + np.flatnonzero(_is_between(a, b, first, last)) for start, a, b in intervals())
        positions = gathered([as_range(it) or it for it in found if len(it)], "choosing among the times")
        if not len(positions):
            raise ValueError(f"{complaint}; {_extent(instants, clock)}")
        return positions

    if ".." in text:
        first, last = (clock.period(end) if end.strip() else None for end in text.split("..", 1))
        return between(first, last, "this selects nothing")
    periods = {item.strip(): clock.period(item) for item in text.split(",")}
    listed = [between(period, period, f"there is no {item}") for item, period in periods.items()]
    return listed[0] if len(listed) == 1 else np.array(list(dict.fromkeys(np.concatenate(listed).tolist())))


def _is_between(starts: Values, stops: Values, first: Period | None, last: Period | None) -> Values:
    """A step belongs to the period that holds its middle, and to any that it holds whole."""
    middles, is_inside = starts + (stops - starts) // 2, starts != NO_TIME
    if first:
        is_inside &= (middles >= first[0]) | ((starts <= first[0]) & (stops >= first[1]))
    if last:
        is_inside &= (middles < last[1]) | ((starts <= last[0]) & (stops >= last[1]))
    return np.asarray(is_inside)


def _intervals(dataset: Dataset, name: str, instants: Array, clock: Clock) -> Callable[[], Intervals]:
    variable = dataset.variables[name]

    def moments() -> Intervals:
        for start, values in blocks(instants):
            if variable.dtype.kind == "f":
                values = _as_meant(values, variable.data.read((slice(start, start + len(values)),)), clock)
            yield start, values, values

    bounds = [dataset.variables[path] for path in referenced_by(dataset, name, ("bounds",))]
    if not bounds or bounds[0].shape != (*instants.shape, 2) or bounds[0].dtype.kind not in "iuf":
        return moments
    counting = {key: variable.attrs[key] for key in ("units", "calendar") if key in variable.attrs}
    own_clock = clock_of(replace(bounds[0], attrs=counting | bounds[0].attrs)) or clock
    ends = Decoded(name, bounds[0], own_clock)

    def spans() -> Intervals:
        for start, values in blocks(ends):
            if bounds[0].dtype.kind == "f":
                numbers = bounds[0].data.read((slice(start, start + len(values)), slice(0, 2)))
                values = _as_meant(values, numbers, own_clock)
            yield start, values.min(axis=1), values.max(axis=1)

    are_usable = all(
        _lie_apart(a, b, own) for (_, a, b), (_, own) in zip(spans(), blocks(instants), strict=True)
    )
    return spans if are_usable else moments


def _lie_apart(starts: Values, stops: Values, instants: Values) -> bool:
    """Bounds that are unset, far from their times, or nested like a forecast's totals place no step."""
    if NO_TIME in starts or NO_TIME in instants:
        return False
    lengths = stops - starts
    if ((instants < starts - lengths) | (instants > stops + lengths)).any():
        return False
    # Means over the last six hours, given every hour, are known by their times. So are totals since a start.
    distinct = np.unique(np.stack([starts, stops], axis=1), axis=0)
    return bool((distinct[1:, 0] >= distinct[:-1].mean(axis=1)).all())


def _as_meant(instants: Values, numbers: Values, clock: Clock) -> Values:
    """Fractions that are or once were float32 miss their round time, by as much as minutes."""
    with np.errstate(over="ignore", invalid="ignore"):
        singles = numbers.astype(np.float32)
        if (singles != numbers).any():
            return instants
        slack = np.where(numbers % 1, np.spacing(abs(singles)) * float(clock.unit) / 2, 0)
    meant = instants
    for unit in reversed(_ROUND_TIMES):
        rounded = (instants + unit // 2) // unit * unit
        meant = np.where((abs(rounded - instants) <= slack) & (instants != NO_TIME), rounded, meant)
    return meant


def _extent(instants: Array, clock: Clock) -> str:
    known = (values[values != NO_TIME] for _, values in blocks(instants))
    ends = [end for values in known if len(values) for end in (values.min(), values.max())]
    return f"it runs from {clock.text(min(ends))} to {clock.text(max(ends))}" if ends else "it is empty"
