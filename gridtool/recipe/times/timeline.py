"""Read the real times along a dimension."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.lazy import cached_property
from gridtool.model.arrays import Array, InMemory, Values
from gridtool.model.dataset import Dataset
from gridtool.model.joined import joined
from gridtool.model.roles import has_dates, is_marked_as_time, text_times
from gridtool.model.selected import selected
from gridtool.model.times import (
    BARE_NUMBERS,
    GREGORIAN_START,
    NO_TIME,
    Clock,
    clock_of,
    elapsed_clock,
    step_slack,
    text_clock,
)
from gridtool.recipe.times.instants import (
    Decoded,
    blocks,
    complete,
    extent,
    in_blocks,
    neighbours,
    usual_step,
)
from gridtool.runtime.memory_cap import make_room

_HELD_STEPS_A_FILE = 64


class Timeline:
    """The instants of variable `name`, in one part a dataset. `clock` is the first dataset's."""

    def __init__(self, name: str, clock: Clock, parts: Sequence[Array | Values]) -> None:
        self.name, self.clock = name, clock
        self.parts = [it if isinstance(it, Array) else InMemory(it) for it in parts]

    @cached_property
    def instants(self) -> list[Values]:
        """All in memory. Going through the `blocks` of `parts` takes none."""
        # What is done with all the times at once, such as sorting them, takes a few more such arrays.
        make_room(32 * sum(part.shape[0] for part in self.parts), f"holding every {self.name}")
        return [part.read() for part in self.parts]


def find_timeline(datasets: Sequence[Dataset], dim: str) -> Timeline | None:
    """The times along `dim`: its coordinate's, unless that never moves and another variable's do."""
    variables = datasets[0].variables
    written = [name for name in text_times(datasets[0]) if variables[name].dims[0] == dim]
    # WRF's text is exact, unlike the float32 minutes beside it.
    names = [*written, *(name for name, it in variables.items() if it.dims == (dim,) and name not in written)]
    names.sort(key=lambda name: (name != dim, not is_marked_as_time(variables[name])))
    found = None
    for timeline in filter(None, (_timeline(datasets, name, dim, name in written) for name in names)):
        times = (values for part in timeline.parts for _, values in blocks(part))
        if any(steps.any() for _, steps in neighbours(times)):
            return timeline
        found = found or timeline
    return found


def unbroken_starts(dataset: Dataset, dim: str, span: int) -> Values:
    """The positions along `dim` from which `span` more steps follow with no break in time."""
    return np.flatnonzero(~broken_ends(dataset, dim, span)[span:])


def broken_ends(dataset: Dataset, dim: str, span: int, usual: int = 0) -> Values:
    """For each step along `dim`, whether fewer than `span` steps of the `usual` length lead up to it."""
    timeline = any_timeline([dataset], dim) or lead_timeline(dataset, dim)
    make_room(2 * dataset.dims[dim], f"finding the breaks along {dim} in {dataset.name}")
    is_broken = np.zeros(dataset.dims[dim], bool)  # takes memory only where it is set
    is_broken[:span] = True
    if timeline is None or not span or len(is_broken) < 2:
        return is_broken
    (part,) = timeline.parts
    if all((steps < 0).all() for _, steps in neighbours(in_blocks(part))):
        raise GridtoolError(
            f"{dim} runs backwards in {dataset.name}; reverse it first with --isel {dim}=::-1"
        )
    dtype, precision = dataset.variables[timeline.name].dtype, 0.0
    if dtype.kind == "f":
        precision = float(np.finfo(dtype).eps) * max(abs(it - timeline.clock.epoch) for it in extent(part))
    usual = usual or max(usual_step(in_blocks(part)), 1)
    done, run_start = 1, 0
    for _, steps in neighbours(in_blocks(part)):
        ends = done + np.arange(len(steps))
        is_break = abs(steps - usual) > step_slack(usual, precision)
        run_starts = np.maximum.accumulate(np.where(is_break, ends, run_start))
        is_broken[ends[ends - run_starts < span]] = True
        done, run_start = done + len(steps), run_starts[-1]
    return is_broken


def lead_timeline(dataset: Dataset, dim: str) -> Timeline | None:
    """For a coordinate of durations, which count from the clock's epoch."""
    if not (own := dataset.coordinate(dim)) or has_dates(own) or not (clock := elapsed_clock(own)):
        return None
    if instants := complete(decoded := Decoded(dim, own, clock)):
        return Timeline(dim, clock, [instants])
    (values,) = Timeline(dim, clock, [decoded]).instants
    return Timeline(dim, clock, [np.where(values == NO_TIME, clock.epoch, values)])


def any_timeline(datasets: Sequence[Dataset], dim: str) -> Timeline | None:
    """Of dates where they can be decoded, and otherwise of their bare numbers."""
    return find_timeline(datasets, dim) or undecoded_timeline(datasets, dim)


def undecoded_timeline(datasets: Sequence[Dataset], dim: str) -> Timeline | None:
    """For a coordinate that holds dates, but not ones that `find_timeline` can use.

    Numbers in a calendar or a spelling that we cannot decode still tell which file comes first.
    """
    parts = []
    for dataset in datasets:
        if not (variable := dataset.coordinate(dim)) or variable.dtype.kind not in "iuf":
            return None
        if not (has_dates(variable) or " as %" in variable.text("units")):
            return None
        decoded = Decoded(dim, variable, BARE_NUMBERS)
        if (part := complete(decoded)) is None:
            step = next(start + it.argmin() for start, it in blocks(decoded) if NO_TIME in it)
            raise GridtoolError(
                f"{dataset.name} has no {dim} for step {step}, or one over 95,000 years from its origin, "
                "so the steps cannot be ordered; --overlap keep takes them as they come"
            )
        parts.append(part)
    return Timeline(dim, BARE_NUMBERS, parts)


def _timeline(datasets: Sequence[Dataset], name: str, dim: str, is_text: bool) -> Timeline | None:
    variables = [variable for dataset in datasets if (variable := dataset.variables.get(name))]
    if len(variables) < len(datasets):
        return None
    clocks: list[Clock] = []
    parts: list[Array | Values] = []
    # The files of a series mostly count alike, and are then decoded in one go.
    for _, run in groupby(variables, lambda it: (it.form, it.shape[1:])):
        first, *_ = alike = list(run)
        clock = text_clock(first) if is_text and first.dtype.kind in "SO" else clock_of(first)
        if (first.dims[:1] if is_text else first.dims) != (dim,) or clock is None:
            return None
        own = complete(Decoded(name, replace(first, data=joined([it.data for it in alike], 0)), clock))
        if own is None:
            return None
        # A few times take less memory than their file's header, and a view of them is slow to read.
        if own.shape[0] <= _HELD_STEPS_A_FILE * len(alike):
            own = InMemory(own.read())
        clocks += [clock] * len(alike)
        parts += [
            own.values[start:stop] if isinstance(own, InMemory) else selected(own, [range(start, stop)])
            for start, stop in pairwise([0, *accumulate(it.shape[0] for it in alike)])
        ]
    timeline = Timeline(name, clocks[0], parts)
    check_calendars(name, datasets, clocks, timeline.parts)
    return timeline


def check_calendars(
    name: str, datasets: Sequence[Dataset], clocks: Sequence[Clock], instants: Sequence[Array]
) -> None:
    calendars = {clock.calendar for clock in clocks}
    if calendars == {"standard", "proleptic_gregorian"} and all(
        ((values >= GREGORIAN_START) | (values == NO_TIME)).all()
        for it in instants
        for _, values in blocks(it)
    ):
        return
    for dataset, clock in zip(datasets, clocks, strict=True):
        if clock.calendar != clocks[0].calendar:
            raise GridtoolError(
                f"{name} is in the {clocks[0].calendar} calendar in {datasets[0].name} "
                f"and the {clock.calendar} calendar in {dataset.name}, so they cannot be joined"
            )
