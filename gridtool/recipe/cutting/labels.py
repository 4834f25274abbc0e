"""Find the positions that labels or dates select along a dimension (`--sel`).

A step is found by its interval where time has bounds, else by its instant.
"""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from msgspec import Struct

from gridtool.model import roles
from gridtool.model.arrays import Array, Values, same_values
from gridtool.model.boxes import whole, with_span
from gridtool.model.dataset import Dataset, Variable, listing
from gridtool.model.physical import physical
from gridtool.model.roles import is_longitude, referenced_by, time_dims
from gridtool.model.selected import Positions, as_range
from gridtool.model.times import NO_TIME, SECOND, Clock, clock_of, with_counting
from gridtool.recipe.times.instants import Decoded, blocks, gathered, in_blocks
from gridtool.recipe.times.timeline import Timeline, find_timeline

_DASHED_DATE = re.compile(r"\d{4}-\d\d")
# Each block's first position, and when each of its steps starts and stops.
Intervals = Iterator[tuple[int, Values, Values]]
Period = tuple[int, int]

_ROUND_TIMES = (3600 * SECOND, 600 * SECOND, 60 * SECOND, SECOND)


class Cut(Struct, frozen=True):
    """What a selection takes along one dimension."""

    positions: Positions
    shifts: Values | None = None  # degrees to add to each longitude, where it crosses the grid's seam
    note: str = ""


class _NoLabelError(ValueError):
    """A number that was asked for is not among the labels."""


def by_label(dataset: Dataset, dim: str, text: str) -> Cut:
    """Raises ValueError for a selection that cannot be made."""
    # A station has a first day, and a forecast's step a date, yet their own numbers are no years.
    has_own_labels = dim in dataset.variables and dim not in time_dims(dataset)
    if (not has_own_labels or _DASHED_DATE.search(text)) and (timeline := find_timeline([dataset], dim)):
        return Cut(_by_date(dataset, timeline, text))
    if (own := dataset.coordinate(dim)) and (clock := clock_of(own)):
        # Some times are missing, and those match no date.
        return Cut(_by_date(dataset, Timeline(dim, clock, [Decoded(dim, own, clock)]), text))
    labels = labels_of(dataset, dim)
    if labels is None:
        raise ValueError(f"{dim} has no coordinate to look labels up in; use --isel")
    if labels.dtype.kind not in "iuf":
        found = [np.flatnonzero(labels == item.strip()) for item in text.split(",")]
        return Cut(_in_listed_order(text, found, f"it has {listing(labels.tolist())}"))
    try:
        return _by_number(labels, text, wraps=is_longitude(dim, dataset.variables[dim]))
    except _NoLabelError as error:
        is_place = dim in roles.positions(dataset) and dim not in time_dims(dataset)
        raise ValueError(f"{error}{'. --points takes the nearest cell to a place' * is_place}") from None


def _by_number(labels: Values, text: str, wraps: bool) -> Cut:
    numbers, slack = labels.astype(np.float64), _slack(labels, wraps)
    extent = f"it has {listing(labels)}" if len(labels) < 13 else f"it runs from {labels[0]} to {labels[-1]}"
    if ".." not in text:
        distances = [numbers - _number(item) for item in text.split(",")]
        found = [np.flatnonzero(abs(it) <= slack) for it in distances]
        if wraps:
            turned = [np.flatnonzero(abs((it + 180) % 360 - 180) <= slack) for it in distances]
            found = [own if len(own) else other for own, other in zip(found, turned, strict=True)]
        for item, apart, own in zip(text.split(","), distances, found, strict=True):
            if not len(own):
                order = np.argsort(abs((apart + 180) % 360 - 180 if wraps else apart))
                nearest = " and ".join(map(str, np.sort(labels[order[:2]])))
                told = extent if len(labels) < 13 else f"the nearest are {nearest}, and {extent}"
                raise _NoLabelError(f"there is no {item.strip()}; {told}")
        return Cut(_each_once(found))
    low, high = (_number(end) if end.strip() else None for end in text.split("..", 1))
    if wraps and low is not None and high is not None:
        return _eastward(numbers, slack, low, high, extent)
    low, high = sorted((-np.inf if low is None else low, np.inf if high is None else high))
    return Cut(_not_empty((numbers >= low - slack) & (numbers <= high + slack), extent))


def _slack(labels: Values, wraps: bool) -> Values:
    """Labels are typed in decimal and stored in binary, perhaps after a time in single precision."""
    numbers = labels.astype(np.float64)
    if labels.dtype.kind != "f":
        return np.zeros_like(numbers)
    slack = np.abs(numbers) * 1e-14 + np.nanmax(np.abs(numbers), initial=0) * 1e-12
    # Large whole numbers, such as stations' codes, must not match their neighbours.
    steps = np.diff(np.unique(numbers[np.isfinite(numbers)]))
    most = steps.min(initial=np.inf) / 4
    # A label that was computed as start + n * step has the error of that product, even near zero.
    product = len(steps) * steps.min() if len(steps) else 0
    # A longitude that was turned by 360 degrees keeps the error that it had.
    for former in (numbers, numbers % 360, (numbers + 180) % 360 - 180) if wraps else (numbers,):
        with np.errstate(over="ignore"):
            if same_values(former.astype(np.float32), former).all():
                slack = np.maximum(slack, np.minimum((np.abs(former) + product) * 1e-7, most))
    return np.asarray(slack)


def labels_of(dataset: Dataset, dim: str) -> Values | None:
    """The values of a dimension's coordinate. Characters become text."""
    variable = dataset.variables.get(dim)
    if not variable or variable.dims[:1] != (dim,) or len(variable.dims) > 1 + (variable.dtype.kind == "S"):
        return None
    values = physical(dim, variable).data.read()
    if values.dtype.kind == "S":
        return np.array([row.tobytes().decode(errors="replace").strip("\0 ") for row in values], object)
    return values


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError("write labels like 500,850 or a range like -10..30") from None


def _eastward(numbers: Values, slack: Values, west: float, east: float, extent: str) -> Cut:
    """Longitudes from `west` to `east`, across the grid's seam if need be, labelled as asked for."""
    # Ends in falling order cross the seam, unless they can only mean the stretch between them.
    is_global = np.ptp(numbers) + 1.5 * np.abs(np.diff(numbers)).max(initial=0) >= 360
    is_between = numbers[0] > numbers[-1] or not (is_global or west > numbers.max() or east < numbers.min())
    if west > east and is_between:
        west, east = east, west
    elif west > east:
        west, east = (west - 360, east) if west > 180 else (west, east + 360)
    inside = (numbers >= west - slack) & (numbers <= east + slack)
    shifts = np.where(inside, 0, -360 * np.floor((numbers + slack - west) / 360))
    # A grid that has both 0 and 360 must not give that meridian twice.
    is_copy = ~inside & np.isin(numbers + shifts, numbers[inside])
    chosen = _not_empty((numbers + shifts <= east + slack) & ~is_copy, extent)
    if not shifts[chosen].any():
        return Cut(chosen)
    chosen = chosen[np.argsort((numbers + shifts)[chosen], kind="stable")]
    return Cut(chosen, shifts[chosen], f"now runs from {west:g} to {east:g}, as selected")


def _in_listed_order(text: str, found: list[Values], extent: str) -> Values:
    for item, positions in zip(text.split(","), found, strict=True):
        if not len(positions):
            raise ValueError(f"there is no {item.strip()}; {extent}")
    return _each_once(found)


def _each_once(found: Sequence[Positions]) -> Values:
    return np.array(list(dict.fromkeys(np.concatenate(found).tolist())))


def _not_empty(mask: Values, extent: str) -> Values:
    if not mask.any():
        raise ValueError(f"this selects nothing; {extent}")
    return np.flatnonzero(mask)


def _by_date(dataset: Dataset, timeline: Timeline, text: str) -> Positions:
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
    return listed[0] if len(listed) == 1 else _each_once(listed)


def in_period(dataset: Dataset, dim: str, text: str) -> Values:
    """Whether each step is in one of some dates or ranges, as `--sel` would take it. Perhaps none is."""
    if not (timeline := find_timeline([dataset], dim)):
        raise ValueError(f"{dim} has no dates")
    clock, is_inside = timeline.clock, np.zeros(dataset.dims[dim], bool)
    intervals = _intervals(dataset, timeline.name, timeline.parts[0], clock)
    for item in text.split(","):
        ends = [clock.period(end) if end.strip() or ".." not in item else None for end in item.split("..", 1)]
        for start, a, b in intervals():
            is_inside[start : start + len(a)] |= _is_between(a, b, ends[0], ends[-1])
    return is_inside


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

    def meant(times: Array, stored: Variable, clock: Clock) -> Iterator[tuple[int, Values]]:
        for start, values in blocks(times):
            if stored.dtype.kind == "f":
                numbers = stored.data.read(with_span(whole(stored.shape), 0, start, start + len(values)))
                values = _as_meant(values, numbers, clock)
            yield start, values

    def moments() -> Intervals:
        return ((start, it, it) for start, it in meant(instants, variable, clock))

    bounds = [dataset.variables[path] for path in referenced_by(dataset, name, ("bounds",))]
    if not bounds or bounds[0].shape != (*instants.shape, 2) or bounds[0].dtype.kind not in "iuf":
        return moments
    own_clock = clock_of(with_counting(bounds[0], variable)) or clock
    ends = Decoded(name, bounds[0], own_clock)

    def spans() -> Intervals:
        return ((start, it.min(axis=1), it.max(axis=1)) for start, it in meant(ends, bounds[0], own_clock))

    pairs = zip(spans(), in_blocks(instants), strict=True)
    return spans if all(_lie_apart(a, b, own) for (_, a, b), own in pairs) else moments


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
    known = (values[values != NO_TIME] for values in in_blocks(instants))
    ends = [end for values in known if len(values) for end in (values.min(), values.max())]
    return f"it runs from {clock.text(min(ends))} to {clock.text(max(ends))}" if ends else "it is empty"
