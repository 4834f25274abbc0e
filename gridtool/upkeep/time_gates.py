"""The requirements `no-gaps` and `age`, which read only the times."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import numpy as np

from gridtool.model import roles
from gridtool.model.dataset import Dataset
from gridtool.model.times import DAY, SECOND, elapsed_clock, instant_at, step_slack
from gridtool.recipe.times.instants import Decoded, extent, in_blocks, neighbours, usual_step
from gridtool.recipe.times.timeline import Timeline, find_timeline
from gridtool.store.problems import Problem
from gridtool.upkeep.requirements import Requirement

_MOST_GAPS = 10  # that are named


def judge_times(requirement: Requirement, dataset: Dataset, dim: str | None) -> Iterator[Problem]:
    """Along `dim`, and any other dated coordinate of a field, as in a group with times of its own."""
    used = {it for name in roles.fields(dataset) for it in dataset.variables[name].dims}
    dated = [it for it in sorted(used) if (own := dataset.coordinate(it)) and roles.has_dates(own)]
    for it in dict.fromkeys([dim or "", *dated]):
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
        yield f"{timeline.name} ends at {timeline.clock.text(last)}, which is {_span(age)} ago"


def _now(calendar: str) -> int:
    """In a model's calendar that is today's date, or the nearest before it that the calendar has."""
    now, calendar = datetime.now(UTC), "standard" if calendar == "julian" else calendar
    try:
        return instant_at(*now.timetuple()[:6], calendar=calendar)
    except ValueError:
        return instant_at(*(now - timedelta(1)).timetuple()[:3], calendar=calendar) + DAY


def _gaps(timeline: Timeline, dataset: Dataset) -> Iterator[str]:
    (part,), text = timeline.parts, timeline.clock.text
    sign = -1 if all((steps < 0).all() for _, steps in neighbours(in_blocks(part))) else 1
    usual, dtype = usual_step(sign * it for it in in_blocks(part)), dataset.variables[timeline.name].dtype
    reach = max(abs(it - timeline.clock.epoch) for it in extent(part))
    slack = step_slack(usual, float(np.finfo(dtype).eps) * reach if dtype.kind == "f" else 0)
    count = 0
    for times, steps in neighbours(in_blocks(part)):
        breaks = np.flatnonzero((abs(sign * steps - usual) > slack) | (steps == 0))
        for at in breaks[: max(0, _MOST_GAPS - count)]:
            how = "has a gap" if sign * steps[at] > usual else "is uneven"
            yield (
                f"{timeline.name} {how}: {text(times[at])} is followed by {text(times[at] + steps[at])}, "
                f"and the usual step is {_span(usual)}"
            )
        count += len(breaks)
    if count > _MOST_GAPS:
        yield f"{timeline.name} has {count - _MOST_GAPS:,} more gap(s)"


def _span(length: int) -> str:
    units = {"d": DAY, "h": 3600 * SECOND, "min": 60 * SECOND, "s": SECOND}
    name = next((name for name, unit in units.items() if length >= unit), "s")
    return f"{round(length / units[name], 2):g} {name}"
