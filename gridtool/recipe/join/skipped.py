"""Give an axis the labels that no file has, but that its spacing implies."""

from dataclasses import replace

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model.arrays import Values
from gridtool.model.times import DAY, instant_at
from gridtool.recipe.join.labels import Axis
from gridtool.recipe.times.instants import usual_step
from gridtool.runtime.memory_cap import make_room


def with_skipped_steps(time: Axis) -> Axis:
    """The axis with the steps that it skips, if it is regular but for those."""
    usual, steps = usual_step([time.labels]), np.diff(time.labels)
    if usual >= 28 * DAY and (months := _all_months(time)) is not None:
        return _extended(time, months, np.searchsorted(months, time.labels))
    if not usual or (steps % usual).any():
        return time
    places = (time.labels - time.labels[0]) // usual
    make_room(32 * int(places[-1]), f"filling the gaps in {time.dim}")
    return _extended(time, time.labels[0] + usual * np.arange(places[-1] + 1), places)


def _all_months(time: Axis) -> Values | None:
    """If the times are whole months apart, and each is as far from its month's start, middle or end."""
    if not time.clock or not time.clock.calendar:
        return None
    dates = time.clock.dates(time.labels).tolist()
    months = np.array([12 * it.year + it.month - 1 for it in dates])
    if not (steps := np.diff(months)).all() or (steps % steps.min()).any():
        return None
    wanted = np.arange(months[0], months[-1] + 1, steps.min())
    starts, ends = (
        np.array([instant_at(it // 12, it % 12 + 1, calendar=time.clock.calendar) for it in own.tolist()])
        for own in (wanted, wanted + 1)
    )
    for marks in (starts, ends, (starts + ends) // 2):
        if not np.ptp(offsets := time.labels - marks[np.searchsorted(wanted, months)]):
            return np.asarray(marks + offsets[0])
    return None


def with_skipped_tiles(axis: Axis, wraps: bool) -> Axis:
    """A map's axis with the rows or columns that lie between its files, where its spacing jumps.

    If it `wraps`, as longitude does, a region may lie at both its ends. What is between is then no hole.
    """
    labels = axis.labels.astype(float)
    steps = abs(np.diff(labels))
    if len(steps) < 2:
        return axis
    seams = axis.edges[1:-1] - 1
    inner = np.setdiff1d(np.arange(len(steps)), seams)
    across = 360 - np.ptp(labels)
    if wraps and steps.max() > 180 and 0 <= across < 1.5 * steps.min():
        steps[steps.argmax()] = across or steps.min()
    # The spacing may drift, so a seam is held to the nearest steps within files.
    usual = np.interp(seams, inner, steps[inner]) if len(inner) else steps.min()
    if not len(wide := seams[steps[seams] > 1.5 * usual]):
        return axis
    counts = np.rint(steps / np.delete(steps, wide).mean()).astype(int)
    places = np.append(0, np.cumsum(counts))
    pace = steps.sum() / places[-1]
    if (abs(pace * places[1:] - np.cumsum(steps)) > pace / 20).any():
        raise GridtoolError(
            f"no file has {axis.dim} between {labels[wide[0]]:.7g} and {labels[wide[0] + 1]:.7g}; add those "
            f"files. {axis.dim} is not evenly spaced, so --fill-gaps cannot tell what lies there"
        )
    make_room(32 * int(places[-1]), f"filling the gaps in {axis.dim}")
    filled = np.interp(np.arange(places[-1] + 1), places, labels)
    filled = filled if axis.labels.dtype.kind == "f" else filled.round()
    return _extended(axis, filled.astype(axis.labels.dtype), places)


def _extended(axis: Axis, labels: Values, places: Values) -> Axis:
    """`places` says where the old labels are among the new."""
    if len(labels) == len(axis.labels):
        return axis
    return replace(axis, labels=labels, kinds=[places[it] for it in axis.kinds])
