"""The requirements `no-gaps` and `age`, which read only the times."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from gridtool.model import roles
from gridtool.model.dataset import Dataset
from gridtool.model.times import DAY, SECOND, elapsed_clock, instant_at
from gridtool.recipe.times.instants import Decoded, extent
from gridtool.recipe.times.timeline import Timeline, find_timeline
from gridtool.store.problems import Problem
from gridtool.upkeep.requirements import Requirement
from gridtool.upkeep.spacing import dated_axes, spacing_of, span_text


def judge_times(requirement: Requirement, dataset: Dataset, dim: str | None) -> Iterator[Problem]:
    for it in dated_axes(dataset, dim):
        if not dataset.dims.get(it) or not (timeline := find_timeline([dataset], it)):
            raise requirement.refusal(f"{dataset.name} does not have a date for each step")
        if requirement.kind == "age":
            found = _too_old(timeline, float(requirement.limit) * SECOND)
        elif dataset.dims[it] == 1 and (leads := roles.lead_dims(dataset)):
            found = _gaps(_leads(requirement, dataset, leads[0], timeline), dataset)
        else:
            found = _gaps(timeline, dataset)
        yield from (Problem(f"{text} ({requirement.text})", variable=timeline.name) for text in found)


def _leads(requirement: Requirement, dataset: Dataset, lead: str, run: Timeline) -> Timeline:
    """The times that a lone forecast is for."""
    if not (clock := elapsed_clock(own := dataset.variables[lead])):
        raise requirement.refusal(f"{lead} of {dataset.name} is not in a unit of time")
    return Timeline(lead, run.clock, [Decoded(lead, own, clock).read() - clock.epoch + run.instants[0][0]])


def _too_old(timeline: Timeline, limit: float) -> Iterator[str]:
    _, last = extent(timeline.parts[0])
    if (age := _now(timeline.clock.calendar) - last) > limit:
        yield f"{timeline.name} ends at {timeline.clock.text(last)}, which is {span_text(age)} ago"


def _now(calendar: str) -> int:
    """In a model's calendar that is today's date, or the nearest before it that the calendar has."""
    now, calendar = datetime.now(UTC), "standard" if calendar == "julian" else calendar
    try:
        return instant_at(*now.timetuple()[:6], calendar=calendar)
    except ValueError:
        return instant_at(*(now - timedelta(1)).timetuple()[:3], calendar=calendar) + DAY


def _gaps(timeline: Timeline, dataset: Dataset) -> Iterator[str]:
    spacing, text = spacing_of(timeline, dataset), timeline.clock.text
    for it in spacing.first_breaks:
        yield (
            f"{timeline.name} {'has a gap' if it.is_gap else 'is uneven'}: {text(it.before)} is followed by "
            f"{text(it.after)}, and the usual step is {span_text(spacing.usual)}"
        )
    if more := spacing.gaps + spacing.uneven - len(spacing.first_breaks):
        yield f"{timeline.name} has {more:,} more gap(s)"
