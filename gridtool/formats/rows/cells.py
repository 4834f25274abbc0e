"""From physical values to a table's cells: numbers, dates and text, with nulls for the missing."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from gridtool.model import roles
from gridtool.model.arrays import Array, Values
from gridtool.model.boxes import blocks_of
from gridtool.model.dataset import Dataset, Variable
from gridtool.model.packing import DEFAULT_FILLS, missing_values
from gridtool.model.times import GREGORIAN_START, NO_TIME, Clock, clock_of, has_time_unit, instant_at

_UNIX_EPOCH = instant_at(1970, calendar="standard")

# Takes values of one dimension.
Speller = Callable[[Values], pl.Series]


def speller(dataset: Dataset, name: str, values: Array) -> Speller:
    """`values` are those of the variable, from wherever they are quickest to read."""
    variable = dataset.variables[name]
    if variable.dtype.kind not in "iufb":
        return _texts
    numbers = partial(_numbers, variable)
    if labels := _labels(dataset, name):
        kind = pl.Enum(list(dict.fromkeys(labels.values())))
        return lambda it: numbers(it).cast(pl.Int64).replace_strict(labels, default=None).cast(kind)
    if clock := clock_of(variable):
        numbers = partial(_times, variable, clock)
        blocks = (numbers(values.read(box).ravel()) for box in blocks_of(values.shape, 1 << 18))
        ends = np.array(
            [end for it in blocks for end in (it.min(), it.max()) if end is not None], variable.dtype
        )
        if not clock.are_times(ends).all():  # such as before the last ice age
            return numbers
        is_gregorian = clock.calendar == "proleptic_gregorian" or (
            clock.calendar == "standard" and bool((clock.instants(ends) >= GREGORIAN_START).all())
        )
        if is_gregorian and clock.unit < 1 and variable.dtype.kind in "iu":  # which is finer than instants
            epoch = _epoch_ns(variable, clock)
            if all(abs(epoch + it) < 2**63 for it in [0, *ends.tolist()]):
                return lambda it: (numbers(it).cast(pl.Int64) + epoch).cast(pl.Datetime("ns"))
        return lambda it: _dates(clock, is_gregorian, numbers(it))
    if variable.dtype == np.int64 and has_time_unit(variable):  # xarray marks missing durations as times
        return lambda it: numbers(it).replace(NO_TIME, None)
    return numbers


def _epoch_ns(variable: Variable, clock: Clock) -> int:
    """Since 1970, with the digits that a clock leaves out."""
    fraction = re.search(r":\d\d?\.(\d{1,9})", variable.text("units"))
    past_second = int(fraction[1].ljust(9, "0")) if fraction else 0
    return round(1000 * (clock.epoch - _UNIX_EPOCH) - past_second, -9) + past_second


def _labels(dataset: Dataset, name: str) -> dict[int, str]:
    if enum := dataset.variables[name].enum:
        return {code: label for label, code in enum.labels.items()}
    found = [dataset.variables[it] for it in roles.referenced_by(dataset, name, ("labels",))]
    return dict(enumerate(_texts(found[0].data.read().ravel()))) if found else {}


def _texts(values: Values) -> pl.Series:
    cells = [it.decode(errors="backslashreplace") if isinstance(it, bytes) else it for it in values.tolist()]
    return pl.Series(cells, dtype=pl.String)


def _numbers(variable: Variable, values: Values) -> pl.Series:
    if values.dtype.kind == "f":
        return pl.Series(values.astype(np.promote_types(values.dtype, "f4")), nan_to_null=True)
    cells = pl.Series(values)
    # No float holds a 64-bit integer, so unpacking has left their missing values as they were.
    for missing in missing_values(variable, values.dtype) if values.dtype.kind in "iu" else ():
        cells = cells.set(pl.Series(values == missing), None)
    return cells


def _times(variable: Variable, clock: Clock, values: Values) -> pl.Series:
    """Without undeclared fills: netCDF's own, and numbers near the end of int64 or past it."""
    default = DEFAULT_FILLS.get(values.dtype.str[1:], np.nan)
    is_fill = (values == default) | (abs(values.astype(np.float64)) > 9e18)
    return _numbers(variable, values).set(pl.Series(is_fill & ~clock.are_times(values)), None)


def _dates(clock: Clock, is_gregorian: bool, numbers: pl.Series) -> pl.Series:
    """No timestamp is 30 February, so dates of other calendars are text."""
    distinct = numbers.drop_nulls().unique()
    instants = clock.instants(distinct.to_numpy())
    if is_gregorian:
        dates = pl.Series(instants - _UNIX_EPOCH).cast(pl.Datetime("us"))
    else:
        each = clock.dates(instants).tolist() if len(instants) else []
        dates = pl.Series([it.isoformat(" ") for it in each], dtype=pl.String)
    places = numbers.replace_strict(distinct, np.arange(len(distinct)), default=None, return_dtype=pl.UInt32)
    return dates.gather(places)
