"""Where files lie along a dimension, going by their coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.arrays import Values
from gridtool.model.dataset import Dataset, Variable, base_name
from gridtool.model.physical import physical
from gridtool.model.times import NO_TIME, Clock, clock_of, elapsed_clock
from gridtool.recipe.join.agreement import rounding_slack
from gridtool.recipe.times.instants import Decoded
from gridtool.recipe.times.timeline import find_timeline


@dataclass(frozen=True)
class Axis:
    """The labels that some files have between them."""

    dim: str
    labels: Values  # each once, in the order of the result; instants, if there is a clock
    clock: Clock | None
    is_dated: bool
    kinds: list[Values]  # the different sets of positions that the files have, each in its file's order
    kind_of: list[int | None]  # for each file, unless it lacks the dimension

    def positions(self, number: int) -> Values | None:
        kind = self.kind_of[number]
        return None if kind is None else self.kinds[kind]

    @cached_property
    def places(self) -> list[int | None]:
        """For each file, a number that those with the same labels share, in whatever order they have them."""
        seen: dict[bytes, int] = {}
        places = [seen.setdefault(np.sort(it).tobytes(), len(seen)) for it in self.kinds]
        return [None if kind is None else places[kind] for kind in self.kind_of]

    @property
    def varies(self) -> bool:
        return len(set(self.places) - {None}) > 1

    @cached_property
    def edges(self) -> Values:
        """Of the stretches that each file has either all or none of."""
        found = [np.array([0, len(self.labels)])]
        for own in map(np.sort, self.kinds):
            breaks = np.flatnonzero(np.diff(own) > 1)
            found += [own[:1], own[breaks] + 1, own[breaks + 1], own[-1:] + 1]
        return np.unique(np.concatenate(found))

    def text(self, stretch: int) -> str:
        """As in `step=6 hours` or `lat=10.0..19.5`."""
        ends = dict.fromkeys((self.edges[stretch], self.edges[stretch + 1] - 1))
        return f"{self.dim}=" + "..".join(self._label_text(self.labels[it]) for it in ends)

    def _label_text(self, label: int) -> str:
        if self.clock and self.is_dated:
            return self.clock.text(label)
        if self.clock:
            return f"{(label - self.clock.epoch) / 3.6e9:g}h"
        return f"{label:.7g}" if self.labels.dtype.kind == "f" else str(label)


def clock_for(variable: Variable) -> Clock | None:
    return clock_of(variable) or (elapsed_clock(variable) if roles.is_duration(variable) else None)


def axis_of(datasets: Sequence[Dataset], dim: str, is_time: bool = False) -> Axis | None:
    """None unless each file that has the dimension, or a scalar of its name, labels every position once."""
    found: dict[object, int] = {}
    distinct: dict[object, tuple[int, Values]] = {}
    kind_of: list[int | None] = []
    clocks: dict[bool, Clock | None] = {}
    is_dated = is_time
    for dataset in datasets:
        own = dataset.variables.get(dim)
        if own is None and dim not in dataset.dims:
            kind_of.append(None)
            continue
        key = id(dataset) if own is None or (is_time and own.dims) else (id(own.data), own.form)
        if key not in found:
            if not (read := _labels(dataset, dim, is_time)):
                return None
            values, clock = read
            clocks.setdefault(clock is None, clock)
            is_dated |= bool(own and roles.has_dates(own))
            content = tuple(values) if values.dtype.kind == "O" else (values.dtype, values.tobytes())
            found[key] = distinct.setdefault(content, (len(distinct), values))[0]
        kind_of.append(found[key])
    parts = [values for _, values in distinct.values()]
    if len(clocks) != 1 or len({it.dtype.kind == "O" for it in parts}) > 1:
        return None
    labels, kinds = _merged(parts)
    if any(len(np.unique(it)) < len(it) for it in kinds):
        return None
    if (
        not is_time
        and (longer := [it for it in kinds if len(it) > 1])
        and all(it[0] > it[-1] for it in longer)
    ):
        labels, kinds = labels[::-1], [len(labels) - 1 - it for it in kinds]
    return Axis(dim, labels, next(iter(clocks.values())), is_dated, kinds, kind_of)


def required_axis(datasets: Sequence[Dataset], dim: str, is_time: bool = False) -> Axis:
    if axis := axis_of(datasets, dim, is_time):
        return axis
    raise GridtoolError(
        f"cannot place {datasets[0].name} and the other files along {dim}: "
        "each needs a coordinate of that name, with no label missing or repeated"
    )


def _labels(dataset: Dataset, dim: str, is_time: bool) -> tuple[Values, Clock | None] | None:
    if is_time and dim in dataset.dims:
        timeline = find_timeline([dataset], dim) if dataset.dims[dim] else None
        return (timeline.instants[0], timeline.clock) if timeline else None
    own = dataset.variables.get(dim)
    if own is None or own.dims not in ((), (dim,)) or 0 in own.shape:
        return None
    if clock := clock_for(own):
        instants = Decoded(dim, own, clock).read().ravel()
        return None if NO_TIME in instants else (instants, clock)
    values = physical(dim, own).data.read().ravel()
    if is_time or (values != values).any():
        return None
    return values.astype(str).astype(object) if values.dtype.kind in "SU" else values, None


def _merged(parts: list[Values]) -> tuple[Values, list[Values]]:
    """The labels in ascending order, and where each part's are. Those that differ by rounding are one."""
    labels, places = np.unique(np.concatenate(parts), return_inverse=True)
    if labels.dtype.kind == "f":
        is_new = np.ones(len(labels), bool)
        if longer := [it for it in parts if len(it) > 1]:
            slack = max(map(rounding_slack, longer))
            is_new[1:] = np.diff(labels) > min(slack, *(abs(np.diff(it)).min() / 10 for it in longer))
        elif any(it.dtype == np.float32 for it in parts):
            is_new[1:] = np.diff(labels) > 2e-7 * abs(labels[1:])
        labels, places = labels[is_new], (np.cumsum(is_new) - 1)[places]
    return labels, np.split(places, np.cumsum([len(it) for it in parts])[:-1])


def is_horizontal(dataset: Dataset, dim: str) -> bool:
    """Whether it may be an axis of a map, where other labels mean another grid."""
    own = dataset.variables[dim]
    if clock_for(own) or elapsed_clock(own) or roles.is_vertical(dataset, dim):
        return False
    return own.dtype.kind == "f" or is_map_axis(dataset, dim)


def is_map_axis(dataset: Dataset, dim: str) -> bool:
    """Whether it surely is one, unlike wavelengths or thresholds."""
    own = dataset.variables.get(dim)
    if own is None or own.dtype.kind not in "iuf":
        return False
    is_named = base_name(dim).lower() in ("x", "y", "lat", "lon", "latitude", "longitude", "rlat", "rlon")
    return is_named or own.text("axis").upper() in ("X", "Y") or dim in roles.positions(dataset)
