"""Subset a dataset by position (`--isel`), or by label or date (`--sel`)."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.grid.choose import dims_named
from gridtool.grid.physical import physical
from gridtool.grid.selected import Positions, take_along
from gridtool.grid.timeline import Timeline, find_timeline, read_instants
from gridtool.model.arrays import InMemory, Values
from gridtool.model.dataset import Dataset, base_name, listing
from gridtool.model.packing import EXTENT_ATTRS
from gridtool.model.roles import bounds_of, is_longitude, ragged_dims, time_dims
from gridtool.model.times import clock_of

_DASHED_DATE = re.compile(r"\d{4}-\d\d")


def take(dataset: Dataset, positions: Mapping[str, Positions]) -> Dataset:
    """The given positions along some dimensions."""
    refuse_ragged(dataset, positions)
    variables = {}
    for name, variable in dataset.variables.items():
        data = variable.data
        for axis, dim in enumerate(variable.dims):
            if dim in positions:
                data = take_along(data, axis, positions[dim])
        variables[name] = replace(variable, data=data)
    lengths = {dim: len(own) for dim, own in positions.items()}
    return replace(dataset, variables=variables, dims=dataset.dims | lengths)


def refuse_ragged(dataset: Dataset, dims: Collection[str]) -> None:
    for dim, name in ragged_dims(dataset).items():
        if dim in dims:
            raise GridtoolError(
                f"{dataset.name} is a ragged array: {name} would no longer fit if {dim} were cut, joined or "
                f"reordered; convert each file whole, or pass --drop {name}"
            )


def subset(dataset: Dataset, sel: Mapping[str, str], isel: Mapping[str, str]) -> Dataset:
    for option, selections, apply in (("--sel", sel, _by_label), ("--isel", isel, _by_position)):
        for name, text in selections.items():
            for dim in dims_named(option, name, dataset):
                try:
                    dataset = apply(dataset, dim, text)
                except ValueError as error:
                    raise GridtoolError(f"{dataset.name}: {option} {name}={text}: {error}") from None
    return dataset


def _by_position(dataset: Dataset, dim: str, text: str) -> Dataset:
    everything = range(dataset.dims[dim])
    chosen: list[int] = []
    for item in text.split(","):
        try:
            numbers = [int(part) if part.strip() else None for part in item.split(":")]
            chosen += everything[slice(*numbers)] if ":" in item else [everything[int(item)]]
        except (ValueError, TypeError):
            raise ValueError("write positions like 0:24, 0:96:6 or 3,7") from None
        except IndexError:
            raise ValueError(f"{dim} has {len(everything)} positions, counted from 0") from None
    if not chosen:
        raise ValueError(f"this selects nothing from its {len(everything)} positions")
    return take(dataset, {dim: np.array(chosen)})


def _by_label(dataset: Dataset, dim: str, text: str) -> Dataset:
    # A station has a first day, and a forecast's step a date, yet their own numbers are no years.
    has_own_labels = dim in dataset.variables and dim not in time_dims(dataset)
    if (not has_own_labels or _DASHED_DATE.search(text)) and (timeline := find_timeline([dataset], dim)):
        return take(dataset, {dim: _by_date(timeline, text)})
    if (own := dataset.variables.get(dim)) and own.dims == (dim,) and (clock := clock_of(own)):
        instants, known = read_instants(dim, own, clock)  # some are missing, and those match no date
        return take(
            dataset, {dim: np.flatnonzero(known)[_by_date(Timeline(dim, clock, [instants[known]]), text)]}
        )
    labels = labels_of(dataset, dim)
    if labels is None:
        raise ValueError(f"{dim} has no coordinate to look labels up in; use --isel")
    if labels.dtype.kind not in "iuf":
        found = [np.flatnonzero(labels == item.strip()) for item in text.split(",")]
        return take(dataset, {dim: _in_listed_order(text, found, f"it has {listing(labels.tolist())}")})
    wraps = is_longitude(dim, dataset.variables[dim])
    # Labels are typed in decimal and stored in binary, perhaps in single precision.
    numbers = labels.astype(np.float64)
    slack = np.abs(numbers) * (1e-7 if labels.dtype == np.float32 else 1e-14)
    slack += (1e-12 if labels.dtype.kind == "f" else 0) * np.nanmax(np.abs(numbers), initial=0)
    extent = f"it has {listing(labels)}" if len(labels) < 13 else f"it runs from {labels[0]} to {labels[-1]}"
    if ".." not in text:
        distances = [numbers - _number(item) for item in text.split(",")]
        found = [np.flatnonzero(abs(it) <= slack) for it in distances]
        if wraps:
            turned = [np.flatnonzero(abs((it + 180) % 360 - 180) <= slack) for it in distances]
            found = [own if len(own) else other for own, other in zip(found, turned, strict=True)]
        return take(dataset, {dim: _in_listed_order(text, found, extent)})
    low, high = (_number(end) if end.strip() else None for end in text.split("..", 1))
    if wraps and low is not None and high is not None:
        return _eastward(dataset, dim, numbers, slack, low, high, extent)
    low, high = sorted((-np.inf if low is None else low, np.inf if high is None else high))
    return take(dataset, {dim: _not_empty((numbers >= low - slack) & (numbers <= high + slack), extent)})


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


def _by_date(timeline: Timeline, text: str) -> Values:
    """A date stands for all of its period, so `2020-01..2020-02` is two whole months."""
    (instants,), clock = timeline.instants, timeline.clock
    extent = (
        f"it runs from {clock.text(instants.min())} to {clock.text(instants.max())}"
        if len(instants)
        else "it is empty"
    )
    if ".." not in text:
        periods = map(clock.period, text.split(","))
        return _in_listed_order(
            text, [np.flatnonzero((instants >= a) & (instants < b)) for a, b in periods], extent
        )
    first, last = (end.strip() for end in text.split("..", 1))
    start, stop = clock.period(first)[0] if first else -np.inf, clock.period(last)[1] if last else np.inf
    return _not_empty((instants >= start) & (instants < stop), extent)


def _eastward(
    dataset: Dataset, dim: str, numbers: Values, slack: Values, west: float, east: float, extent: str
) -> Dataset:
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
        return take(dataset, {dim: chosen})
    chosen = chosen[np.argsort((numbers + shifts)[chosen], kind="stable")]
    dataset = take(dataset, {dim: chosen})
    variables = dict(dataset.variables)
    for name in (it for it in (dim, *bounds_of(dataset, dim)) if dim in variables[it].dims):
        variable = physical(name, variables[name])
        values = variable.data.read() + shifts[chosen].reshape(
            [-1 if it == dim else 1 for it in variable.dims]
        )
        attrs = {key: value for key, value in variable.attrs.items() if key not in EXTENT_ATTRS}
        dtype = variable.dtype if variable.dtype.kind in "if" else np.dtype("i4")
        variables[name] = replace(variable, data=InMemory(values.astype(dtype)), attrs=attrs)
    note = f"{base_name(dim)} now runs from {west:g} to {east:g}, as selected"
    return replace(dataset, variables=variables, notes=(*dataset.notes, note))


def _in_listed_order(text: str, found: list[Values], extent: str) -> Values:
    for item, positions in zip(text.split(","), found, strict=True):
        if not len(positions):
            raise ValueError(f"there is no {item.strip()}; {extent}")
    return np.array(list(dict.fromkeys(np.concatenate(found).tolist())))


def _not_empty(mask: Values, extent: str) -> Values:
    if not mask.any():
        raise ValueError(f"this selects nothing; {extent}")
    return np.flatnonzero(mask)
