"""Read the real times along a dimension."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.grid.join.arrays import joined
from gridtool.grid.physical import physical
from gridtool.grid.reading.parallel import pieces_of
from gridtool.model.arrays import Values
from gridtool.model.boxes import whole
from gridtool.model.dataset import Dataset, Variable
from gridtool.model.packing import missing_values
from gridtool.model.roles import has_dates, is_marked_as_time
from gridtool.model.times import BARE_NUMBERS, GREGORIAN_START, Clock, clock_of, elapsed_clock, unbroken


@dataclass(frozen=True)
class Timeline:
    name: str  # of the variable that holds the times
    clock: Clock  # of the first dataset
    instants: list[Values]  # one array a dataset


def read_instants(name: str, variable: Variable, clock: Clock) -> tuple[Values, Values]:
    """A time variable's instants, and where it has one. Elsewhere stands the epoch."""
    variable = physical(name, variable)
    instants, known = np.empty(variable.shape, np.int64), np.empty(variable.shape, bool)
    # In pieces, since a station's record can have tens of millions of times.
    for box in pieces_of(variable.data, whole(variable.shape)):
        numbers = variable.data.read(box)
        # Beyond 100,000 years a number is some undeclared fill, and would overflow.
        known[box] = abs(numbers.astype(np.float64)) * float(clock.unit) < 3e18
        # xarray writes a missing time as the least int64, and names no fill value.
        for fill in {*missing_values(variable, variable.dtype), np.iinfo(np.int64).min}:
            known[box] &= numbers != fill
        instants[box] = clock.instants(np.where(known[box], numbers, 0))
    return instants, known


def find_timeline(datasets: Sequence[Dataset], dim: str) -> Timeline | None:
    """The times along `dim`: its coordinate's, unless that never moves and another variable's do."""
    variables = datasets[0].variables
    names = [name for name, variable in variables.items() if variable.dims == (dim,)]
    names.sort(key=lambda name: (name != dim, not is_marked_as_time(variables[name])))
    found = None
    for timeline in filter(None, (_timeline(datasets, name, dim) for name in names)):
        first = next((own[0] for own in timeline.instants if len(own)), 0)
        if any((own != first).any() for own in timeline.instants):
            return timeline
        found = found or timeline
    return found


def unbroken_starts(dataset: Dataset, dim: str, span: int) -> Values:
    """The positions along `dim` from which `span` more steps follow with no break in time."""
    timeline = find_timeline([dataset], dim) or undecoded_timeline([dataset], dim) or _elapsed(dataset, dim)
    if timeline is None:
        return np.arange(max(0, dataset.dims[dim] - span))
    (instants,) = timeline.instants
    if span and len(instants) > 1 and (np.diff(instants) < 0).all():
        raise GridtoolError(
            f"{dim} runs backwards in {dataset.name}; reverse it first with --isel {dim}=::-1"
        )
    dtype, clock, precision = dataset.variables[timeline.name].dtype, timeline.clock, 0.0
    if dtype.kind == "f":
        precision = float(np.finfo(dtype).eps) * abs(instants - clock.epoch).max(initial=0)
    return np.flatnonzero(unbroken(instants, span, precision))


def _elapsed(dataset: Dataset, dim: str) -> Timeline | None:
    own = dataset.variables.get(dim)
    clock = elapsed_clock(own) if own and own.dims == (dim,) else None
    return Timeline(dim, clock, [read_instants(dim, own, clock)[0]]) if own and clock else None


def undecoded_timeline(datasets: Sequence[Dataset], dim: str) -> Timeline | None:
    """For a coordinate that holds dates, but not ones that `find_timeline` can use.

    Numbers in a calendar or a spelling that we cannot decode still tell which file comes first.
    """
    instants = []
    for dataset in datasets:
        variable = dataset.variables.get(dim)
        if (
            not variable
            or variable.dims != (dim,)
            or not (has_dates(variable) or " as %" in variable.text("units"))
        ):
            return None
        own, known = read_instants(dim, variable, BARE_NUMBERS)
        if not known.all():
            raise GridtoolError(
                f"{dataset.name} has no {dim} for step {known.argmin()}, so the steps cannot be ordered; "
                "--overlap keep takes them as they come"
            )
        instants.append(own)
    return Timeline(dim, BARE_NUMBERS, instants)


def _timeline(datasets: Sequence[Dataset], name: str, dim: str) -> Timeline | None:
    variables = [variable for dataset in datasets if (variable := dataset.variables.get(name))]
    if len(variables) < len(datasets):
        return None
    clocks, instants = [], []
    # The files of a series mostly count alike, and are then decoded in one go.
    for _, run in groupby(variables, lambda it: it.form):
        first, *_ = alike = list(run)
        if first.dims != (dim,) or (clock := clock_of(first)) is None:
            return None
        own, known = read_instants(name, replace(first, data=joined([it.data for it in alike], 0)), clock)
        if not known.all():
            return None
        clocks += [clock] * len(alike)
        instants += np.split(own, np.cumsum([it.shape[0] for it in alike[:-1]], dtype=int))
    check_calendars(name, datasets, clocks, instants)
    return Timeline(name, clocks[0], instants)


def check_calendars(
    name: str, datasets: Sequence[Dataset], clocks: Sequence[Clock], instants: Sequence[Values]
) -> None:
    calendars = {clock.calendar for clock in clocks}
    if calendars == {"standard", "proleptic_gregorian"} and all(
        (it >= GREGORIAN_START).all() for it in instants
    ):
        return
    for dataset, clock in zip(datasets, clocks, strict=True):
        if clock.calendar != clocks[0].calendar:
            raise GridtoolError(
                f"{name} is in the {clocks[0].calendar} calendar in {datasets[0].name} "
                f"and the {clock.calendar} calendar in {dataset.name}, so they cannot be joined"
            )
