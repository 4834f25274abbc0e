"""Find the positions that labels select along a dimension (`--sel`)."""

import re
from dataclasses import dataclass

import numpy as np

from gridtool.model.arrays import Values, same_values
from gridtool.model.dataset import Dataset, listing
from gridtool.model.physical import physical
from gridtool.model.roles import is_longitude, time_dims
from gridtool.model.selected import Positions
from gridtool.model.times import clock_of
from gridtool.recipe.cutting.dates import by_date
from gridtool.recipe.times.instants import Decoded
from gridtool.recipe.times.timeline import Timeline, find_timeline

_DASHED_DATE = re.compile(r"\d{4}-\d\d")


@dataclass(frozen=True)
class Cut:
    """What a selection takes along one dimension."""

    positions: Positions
    shifts: Values | None = None  # degrees to add to each longitude, where it crosses the grid's seam
    note: str = ""


def by_label(dataset: Dataset, dim: str, text: str) -> Cut | None:
    """None where the dimension has no labels. Raises ValueError for a selection that cannot be made."""
    # A station has a first day, and a forecast's step a date, yet their own numbers are no years.
    has_own_labels = dim in dataset.variables and dim not in time_dims(dataset)
    if (not has_own_labels or _DASHED_DATE.search(text)) and (timeline := find_timeline([dataset], dim)):
        return Cut(by_date(dataset, timeline, text))
    if (own := dataset.variables.get(dim)) and own.dims == (dim,) and (clock := clock_of(own)):
        # Some times are missing, and those match no date.
        return Cut(by_date(dataset, Timeline(dim, clock, [Decoded(dim, own, clock)]), text))
    labels = labels_of(dataset, dim)
    if labels is None:
        return None
    if labels.dtype.kind not in "iuf":
        found = [np.flatnonzero(labels == item.strip()) for item in text.split(",")]
        return Cut(_in_listed_order(text, found, f"it has {listing(labels.tolist())}"))
    return _by_number(labels, text, wraps=is_longitude(dim, dataset.variables[dim]))


def _by_number(labels: Values, text: str, wraps: bool) -> Cut:
    numbers, slack = labels.astype(np.float64), _slack(labels, wraps)
    extent = f"it has {listing(labels)}" if len(labels) < 13 else f"it runs from {labels[0]} to {labels[-1]}"
    if ".." not in text:
        distances = [numbers - _number(item) for item in text.split(",")]
        found = [np.flatnonzero(abs(it) <= slack) for it in distances]
        if wraps:
            turned = [np.flatnonzero(abs((it + 180) % 360 - 180) <= slack) for it in distances]
            found = [own if len(own) else other for own, other in zip(found, turned, strict=True)]
        return Cut(_in_listed_order(text, found, extent))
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
    if (
        variable is None
        or variable.dims[:1] != (dim,)
        or len(variable.dims) > 1 + (variable.dtype.kind == "S")
    ):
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
    return np.array(list(dict.fromkeys(np.concatenate(found).tolist())))


def _not_empty(mask: Values, extent: str) -> Values:
    if not mask.any():
        raise ValueError(f"this selects nothing; {extent}")
    return np.flatnonzero(mask)
