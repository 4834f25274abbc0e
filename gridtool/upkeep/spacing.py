"""The usual step of some times, and where they break from it."""

from dataclasses import dataclass

import numpy as np

from gridtool.model import roles
from gridtool.model.dataset import Dataset
from gridtool.model.times import DAY, SECOND, step_slack
from gridtool.recipe.times.instants import extent, in_blocks, neighbours, usual_step
from gridtool.recipe.times.timeline import Timeline

_MOST_NAMED = 10
_UNITS = {"d": DAY, "h": 3600 * SECOND, "min": 60 * SECOND}
_MONTH = 30.44 * DAY


@dataclass(frozen=True)
class Break:
    before: int
    after: int
    is_gap: bool  # else the step is short, repeated or out of order


@dataclass(frozen=True)
class Spacing:
    usual: int
    is_backward: bool
    gaps: int
    uneven: int
    first_breaks: list[Break]


def dated_axes(dataset: Dataset, dim: str | None) -> list[str]:
    """`dim`, and any other dated coordinate of a field, as in a group with times of its own."""
    used = {it for name in roles.fields(dataset) for it in dataset.variables[name].dims}
    dated = [it for it in sorted(used) if (own := dataset.coordinate(it)) and roles.has_dates(own)]
    return list(dict.fromkeys([dim or "", *dated]))


def spacing_of(timeline: Timeline, dataset: Dataset) -> Spacing:
    (part,) = timeline.parts
    sign = -1 if all((steps < 0).all() for _, steps in neighbours(in_blocks(part))) else 1
    usual, dtype = usual_step(sign * it for it in in_blocks(part)), dataset.variables[timeline.name].dtype
    reach = max(abs(it - timeline.clock.epoch) for it in extent(part))
    slack = step_slack(usual, float(np.finfo(dtype).eps) * reach if dtype.kind == "f" else 0)
    count = gaps = 0
    named: list[Break] = []
    for times, steps in neighbours(in_blocks(part)):
        breaks = np.flatnonzero((abs(sign * steps - usual) > slack) | (steps == 0))
        is_gap = sign * steps[breaks] > usual
        for at, it in zip(breaks[: _MOST_NAMED - len(named)], is_gap, strict=False):
            named.append(Break(int(times[at]), int(times[at] + steps[at]), bool(it)))
        count, gaps = count + len(breaks), gaps + int(is_gap.sum())
    return Spacing(usual, sign < 0 and usual > 0, gaps, count - gaps, named)


def months_in_step(timeline: Timeline, usual: int) -> int:
    """How many calendar months the usual step is, or 0 if it is a fixed length, such as 30 days."""
    months = round(usual / _MONTH)
    if not months or abs(usual - months * _MONTH) > max(2.5 * DAY, 0.015 * usual):
        return 0
    times = next(in_blocks(timeline.parts[0]))[:48]
    steps = abs(np.diff(times))
    has_lengths = len(np.unique(steps[abs(steps - usual) <= 3 * DAY] // (DAY // 4))) > 1
    days = {timeline.clock.text(it).split()[0][-2:] for it in times}
    return months if has_lengths or len(days) == 1 else 0


def span_text(length: int) -> str:
    """In the longest unit that it fills."""
    name, unit = next(((name, unit) for name, unit in _UNITS.items() if length >= unit), ("s", SECOND))
    return f"{round(length / unit, 2 if length >= SECOND else 6):g} {name}"
