"""What `info` says of a dataset's times, lead times, levels and channels."""

import numpy as np

from gridtool.formats.schema import plain_json
from gridtool.model import roles
from gridtool.model.arrays import Scalar, Values
from gridtool.model.dataset import CHANNEL, STACK, Dataset, group_of
from gridtool.model.physical import physical
from gridtool.model.times import NO_TIME, SECOND, elapsed_clock
from gridtool.recipe.join.axis import joining_dim, with_dim
from gridtool.recipe.times.instants import Decoded, extent
from gridtool.recipe.times.timeline import Timeline, find_timeline
from gridtool.store.typed import Json
from gridtool.upkeep.spacing import dated_axes, months_in_step, spacing_of, span_text

_MOST_LABELS = 10_000


def number(value: Scalar) -> Scalar:
    """For JSON, with the digits that its own type has. NaN is None."""
    if value != value:
        return None
    return plain_json(float(str(value))) if value.dtype.kind == "f" else value.item()


def times(dataset: Dataset) -> list[Json]:
    dim = joining_dim([dataset], None)
    dataset = with_dim([dataset], dim)[0] if dim else dataset
    found = ((it, find_timeline([dataset], it)) for it in dated_axes(dataset, dim) if dataset.dims.get(it))
    return [_time(dataset, dim, timeline) for dim, timeline in found if timeline]


def _time(dataset: Dataset, dim: str, timeline: Timeline) -> Json:
    spacing, (first, last) = spacing_of(timeline, dataset), extent(timeline.parts[0])
    text, months = timeline.clock.text, months_in_step(timeline, spacing.usual)
    count, unit = (months, "month") if months % 12 else (months // 12, "year")
    step = f"{count} {unit}{'s' * (count != 1)}" if months else span_text(spacing.usual)
    return {
        "name": timeline.name,
        "dim": dim,
        "count": dataset.dims[dim],
        "first": text(first),
        "last": text(last),
        "calendar": timeline.clock.calendar,
        "step": step if spacing.usual else None,
        "step_seconds": spacing.usual / SECOND if spacing.usual and not months else None,
        "backward": spacing.is_backward,
        "gaps": spacing.gaps,
        "uneven": spacing.uneven,
        "breaks": [
            {"from": text(it.before), "to": text(it.after), "kind": "gap" if it.is_gap else "uneven"}
            for it in spacing.first_breaks
        ],
    }


def leads(dataset: Dataset) -> list[Json]:
    """A forecast's lead times, in hours."""
    found, labels = [], roles.coordinates(dataset)
    for name, it in dataset.variables.items():
        is_lead = name in labels and roles.is_duration(it) and len(it.dims) < 2
        if is_lead and 0 < np.prod(it.shape) <= _MOST_LABELS and (clock := elapsed_clock(it)):
            instants = Decoded(name, it, clock).read().ravel()
            hours = (instants[instants != NO_TIME] - clock.epoch) / (3600 * SECOND)
            if hours.any():
                spacing = spacing_of(
                    Timeline(name, clock, [np.unique(instants[instants != NO_TIME])]), dataset
                )
                step = spacing.usual / (3600 * SECOND) or None
                facts = _labelled(name, hours if it.dims == (name,) else np.unique(hours), "h")
                found.append(facts | {"step": step, "gaps": spacing.gaps, "uneven": spacing.uneven})
    return found


def levels(dataset: Dataset) -> list[Json]:
    found = []
    for name in sorted(roles.coordinates(dataset), key=lambda it: (group_of(it), it)):
        it = dataset.variables[name]
        is_axis = it.dims in ((), (name,)) and it.dtype.kind in "iuf" and roles.is_vertical(dataset, name)
        if is_axis and 0 < np.prod(it.shape) <= _MOST_LABELS:
            found.append(_labelled(name, physical(name, it).data.read().ravel(), it.text("units")))
    return found


def _labelled(name: str, values: Values, units: str) -> Json:
    return {"name": name, "units": "" if units == "1" else units, "values": list(map(number, values))}


def channels(dataset: Dataset) -> list[str]:
    """The names of a stack's channels."""
    stack, labels = dataset.variables.get(STACK), dataset.coordinate(CHANNEL)
    return [str(it) for it in labels.data.read()] if stack and labels and CHANNEL in stack.dims else []
