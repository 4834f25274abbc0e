"""Which steps make up each window, from offsets in steps or in durations."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model.arrays import Values
from gridtool.model.dataset import Dataset
from gridtool.model.times import DAY, duration_of
from gridtool.options import names
from gridtool.recipe.times.instants import usual_step
from gridtool.recipe.times.timeline import broken_ends, find_timeline, lead_timeline

# As a caller writes one: 6, "6h" or timedelta(hours=6).
Offset = int | str | timedelta | np.timedelta64
# Far beyond any record, and safe to add to its positions and times.
_LARGEST = 2**60


class Duration(NamedTuple):
    microseconds: int

    def __str__(self) -> str:
        return "-" * (self.microseconds < 0) + str(timedelta(microseconds=abs(self.microseconds)))


def parse_offsets(length: Any, step: Any, offsets: Any, most: int) -> Sequence[int | Duration]:
    """The arguments of `windows`, along a dimension of `most` steps."""
    apart = _parse("step", step)
    size = apart.microseconds if isinstance(apart, Duration) else apart
    if not _is_count(length) or not 1 <= length < _LARGEST or size < 1:
        raise GridtoolError(f"windows need a whole length and a step above 0, not {length!r} and {step!r}")
    if offsets is None:
        if isinstance(apart, Duration):
            # No window fits either way, if this cuts the offsets short.
            return tuple(Duration(min(n * size, _LARGEST)) for n in range(min(length, most + 1)))
        return range(0, int(length) * size, size)
    if (length, apart) != (1, 1):
        raise GridtoolError("windows take either offsets, or a length and a step")
    is_list = isinstance(offsets, Iterable) and not isinstance(offsets, Mapping | Set | bytes)
    items = names(offsets) if isinstance(offsets, str) else offsets
    if not is_list or not getattr(items, "ndim", 1) or not (items := list(items)):
        raise GridtoolError(f"offsets takes a list such as [-1, 0, 2] or ['-6h', '0h'], not {offsets!r}")
    return tuple(_parse("offset", it) for it in items)


def _is_count(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64)


def _parse(what: str, value: Any) -> int | Duration:
    with suppress(ValueError, TypeError, OverflowError):
        if _is_count(value) or (isinstance(value, str) and re.fullmatch(r"[+-]?\d+", value)):
            return _bounded(int(value))
        if isinstance(value, str):
            return Duration(_bounded(duration_of(value)))
        if isinstance(value, timedelta):
            return Duration(_bounded(value // timedelta(microseconds=1)))
        if isinstance(value, np.timedelta64) and np.datetime_data(value.dtype)[0] != "generic":
            return Duration(_bounded(round(value / np.timedelta64(1, "us"))))
    forms = "a whole number of steps, or a duration in s, min, h, d or w, such as '6h'"
    raise GridtoolError(f"windows cannot take the {what} {value!r}; give {forms}")


def _bounded(number: int) -> int:
    if abs(number) >= _LARGEST:
        raise OverflowError
    return number


def timed_steps(dataset: Dataset, dim: str, offsets: Sequence[int | Duration]) -> Values:
    """A row for each window: the position that its offsets count from, then the position of each."""
    lead = lead_timeline(dataset, dim)
    timeline = lead or find_timeline([dataset], dim)
    if timeline is None:
        raise GridtoolError(f"{dim} in {dataset.name} has no times to count durations by; give whole steps")
    is_break = broken_ends(dataset, dim, 1)
    (instants,) = timeline.instants
    if not len(instants):
        return np.empty((0, 1 + len(offsets)), np.int64)
    usual, steps = usual_step([instants]), np.diff(instants)
    # Times may be as far off as they are seen to jitter. Months differ by more than that.
    jitter = int(abs(steps[~is_break[1:]] - usual).max(initial=0))
    slack = min(2 * jitter, usual // 3) if usual < 28 * DAY else 0
    # Times that start over still ascend here. No window is kept that spans the place.
    elapsed = np.concatenate([[0], np.cumsum(np.maximum(steps, 2 * slack + 1))])
    columns = [origins := np.arange(len(elapsed))]
    fits = np.ones(len(elapsed), bool)
    for offset in offsets:
        if isinstance(offset, Duration):
            wanted = elapsed + offset.microseconds
            found = np.searchsorted(elapsed, wanted - slack).clip(max=origins[-1])
            is_there = abs(elapsed[found] - wanted) <= slack
            if not is_there.any() and abs(offset.microseconds) < elapsed[-1] and offset.microseconds % usual:
                cause = f"{dim} in {dataset.name} goes in steps of {Duration(usual)}"
                raise GridtoolError(f"{cause}, so no two of its times are {offset} apart")
        else:
            found = (origins + offset).clip(0, origins[-1])
            is_there = found == origins + offset
        columns.append(found)
        fits &= is_there
    table = np.stack(columns, axis=1)[fits]
    # A forecast's lead times are spaced more widely as they go on, which is no gap.
    if lead and all(isinstance(it, Duration) or not it for it in offsets):
        is_break[1:] = steps <= 0
    stretches = np.cumsum(is_break)
    return np.asarray(table[stretches[table.min(axis=1)] == stretches[table.max(axis=1)]])
