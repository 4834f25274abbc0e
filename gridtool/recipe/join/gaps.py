"""Missing values for what no file has, and true times for them."""

from dataclasses import replace

import numpy as np

from gridtool.model import roles
from gridtool.model.arrays import DType, InMemory, Scalar, Values, View
from gridtool.model.boxes import Box
from gridtool.model.dataset import Dataset, Variable, base_name
from gridtool.model.joined import Rearranged
from gridtool.model.packing import fill_value, missing_values
from gridtool.model.physical import physical
from gridtool.model.times import NO_TIME, clock_of, elapsed_clock, instant_at, with_counting
from gridtool.recipe.times.instants import Decoded


class Cast(View):
    def read_into(self, box: Box, out: Values) -> None:
        out[...] = self.base.read(box)


def with_missing(name: str, variable: Variable) -> tuple[Variable, Scalar]:
    """The variable in a form that has a missing value, and that value."""
    if variable.dtype.kind in "OSU":
        return variable, ""
    if not (variable.physical and variable.dtype.kind == "f"):
        if (fill := fill_value(variable)) is not None:
            return variable, fill
        if marks := missing_values(variable, variable.dtype):
            return variable, min(marks)
    if variable.dtype.kind in "fc":
        return variable, np.nan
    # Any integer may be a real value, so they become floats, as in xarray. But no float holds 64 bits.
    variable = physical(name, replace(variable, enum=None))
    if variable.dtype.kind in "iu" and variable.dtype.itemsize == 8:
        limits = np.iinfo(variable.dtype)
        fill = variable.dtype.type(limits.min or limits.max)
        return variable.with_attrs({"_FillValue": fill}), fill
    dtype: DType = np.result_type(variable.dtype, np.float32)
    data = variable.data if dtype == variable.dtype else Cast(variable.data, dtype)
    return replace(variable, data=data).with_attrs({"_FillValue": dtype.type("nan")}), np.nan


def counted(name: str, model: Variable, dims: tuple[str, ...], instants: Values) -> Variable:
    """Instants as `model` counts them."""
    clock, model = clock_of(model), physical(name, model) if "scale_factor" in model.attrs else model
    assert clock
    if (numbers := clock.numbers(instants, model.dtype)) is None:
        model = model.without_attrs("_FillValue", "missing_value")
        numbers = (instants - clock.epoch) / float(clock.unit)
    return replace(model, dims=dims, data=InMemory(numbers))


def with_true_bounds(name: str, bounds: Variable, times: Variable, instants: Values) -> Variable:
    """Filled steps get bounds too, if all others are a fixed way from their times, or span their months."""
    own = with_counting(bounds, times)
    if not (clock := clock_of(own)) or bounds.shape != (len(instants), 2):
        return bounds
    given = Decoded(name, own, clock).read()
    if not (is_known := (given != NO_TIME).all(axis=1)).any():
        return bounds
    guess = instants[:, None] + (given - instants[:, None])[is_known][0]
    if (guess != given)[is_known].any():
        months = [12 * it.year + it.month - 1 for it in clock.dates(instants).tolist()]
        starts = {
            it: instant_at(it // 12, it % 12 + 1, calendar=clock.calendar)
            for it in range(months[0], months[-1] + 2)
        }
        guess = np.array([(starts[it], starts[it + 1]) for it in months])
    return counted(name, own, own.dims, guess) if (guess == given)[is_known].all() else bounds


def is_valid_time(name: str, variable: Variable) -> bool:
    is_named = base_name(name) == "valid_time" or variable.text("standard_name") == "time"
    return is_named and clock_of(variable) is not None


def valid_times(dataset: Dataset, name: str, run: str) -> Values | None:
    """The start of each `run` plus each lead time, if that is what `name` holds wherever it has a value."""
    variable = dataset.variables[name]

    def instants(path: str) -> Values:
        own = dataset.variables[path]
        clock = clock_of(own) or elapsed_clock(own)
        assert clock
        values = Decoded(path, own, clock).read() - (0 if clock_of(own) else clock.epoch)
        return Rearranged(InMemory(np.asarray(values)), own.dims, variable.dims, dataset.dims).read()

    if run not in variable.dims or run not in dataset.variables or not clock_of(dataset.variables[run]):
        return None
    given = instants(name)
    for lead, it in dataset.variables.items():
        is_lead = it.dims in ((), (lead,)) and not roles.has_dates(it) and elapsed_clock(it)
        if is_lead and set(it.dims) <= set(variable.dims):
            sums = instants(run) + instants(lead)
            if ((sums == given) | (given == NO_TIME)).all():
                return np.asarray(sums)
    return None
