"""The axes of time that the variables of a grid share, and what becomes of fields that overlap."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.formats.grib.attributes import COORDINATES
from gridtool.formats.grib.fields import Fields, occurrences, ranks, repeats
from gridtool.formats.grib.naming import FINAL, PRELIMINARY, Series
from gridtool.model.arrays import TEXT, InMemory, Values
from gridtool.model.dataset import Variable


@dataclass(frozen=True)
class Times:
    coordinates: dict[str, Variable]
    indices: list[dict[str, Values]]  # for each series and dimension, where each of its fields goes


def needs_runs(fields: Fields, series: Series) -> bool:
    """Whether several runs reach one valid time."""
    rows = series.rows
    return repeats(fields.positions[rows], fields.valid[rows]) > repeats(fields.slots(rows))


def _places(fields: Fields, rows: Values, by_run: bool) -> Values:
    return fields.slots(rows) if by_run else ranks(fields.positions[rows], fields.valid[rows])


def without_overlap(fields: Fields, series: Series, by_run: bool, overlap: str) -> Series:
    """Copies count as earlier by their runs, then by their files' first times, then as they were given."""
    if not repeats(_places(fields, series.rows, by_run)):
        return series
    files, rows = fields.table["file"][series.rows], series.rows
    starts = np.full(len(fields.files), fields.valid.max())
    np.minimum.at(starts, files, fields.valid[rows])
    rows = rows[np.lexsort((rows, starts[files], fields.runs[rows]))]
    places = _places(fields, rows, by_run)
    if overlap == "error":
        copies = rows[occurrences(places) > 0]
        first, second = rows[places == places[occurrences(places) > 0][0]][:2]
        more = f", and {len(copies) - 1:,} more fields repeat" if len(copies) > 1 else ""
        raise GridtoolError(
            f"{series.name} at {fields.valid[first].astype('M8[s]')} is in both {fields.where(first)} and "
            f"{fields.where(second)}{more}; --overlap first drops the later copy, "
            "--overlap last drops the earlier, and --overlap keep drops nothing"
        )
    if overlap == "last":
        rows, places = rows[::-1], places[::-1]
    return replace(series, rows=rows if overlap == "keep" else rows[occurrences(places) == 0])


def shared_times(fields: Fields, series: Sequence[Series], by_run: bool, stored: Variable | None) -> Times:
    """`stored` is a store's `step`. It keeps its values if the fields have no others."""
    rows = np.concatenate([it.rows for it in series])
    times = (fields.runs if by_run else fields.valid)[rows]
    hours = (fields.valid[rows] - fields.runs[rows]) / 3600
    # A copy that is kept gets a step of its own.
    copies = np.concatenate([occurrences(_places(fields, it.rows, by_run)) for it in series])
    indices = {"time": ranks(times, copies)}
    axis = np.empty(indices["time"].max() + 1, "i8")
    axis[indices["time"]] = times
    coordinates = {
        "time": Variable(("time",), InMemory(axis), COORDINATES["time" if by_run else "valid_time"])
    }
    if by_run:
        own = np.unique(hours)
        steps = stored.data.read().reshape(-1) if stored else own
        leads = steps if np.isin(own, steps).all() else own
        indices["step"] = index_in(leads, hours)
        valid = axis[:, None] + np.rint(leads * 3600).astype("i8")
        coordinates["step"] = Variable(("step",), InMemory(leads), COORDINATES["step"])
        coordinates["valid_time"] = Variable(("time", "step"), InMemory(valid), COORDINATES["valid_time"])
    elif stored or repeats(indices["time"], hours) == repeats(indices["time"]):
        leads = np.empty(len(axis))
        leads[indices["time"]] = hours
        leads[indices["time"][leads[indices["time"]] != hours]] = np.nan
        coordinates["step"] = Variable(("time",), InMemory(leads), COORDINATES["step"])
    if all(it.is_era5 and it.expver in (FINAL, PRELIMINARY) for it in fields.products_of(rows)):
        # A step is preliminary if any of its fields is.
        versions = np.full(len(axis), FINAL, TEXT)
        is_early = fields.each(rows, lambda it: fields.products[it].expver == PRELIMINARY)
        versions[indices["time"][is_early]] = PRELIMINARY
        coordinates["expver"] = Variable(("time",), InMemory(versions), {})
    ends = np.cumsum([len(it.rows) for it in series])[:-1]
    parts = zip(*(np.split(it, ends) for it in indices.values()), strict=True)
    return Times(coordinates, [dict(zip(indices, it, strict=True)) for it in parts])


def index_in(axis: Values, values: Values) -> Values:
    order = np.argsort(axis)
    return np.asarray(order[np.searchsorted(axis, values, sorter=order)])
