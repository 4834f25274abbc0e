"""Find the dimensions besides time that files are split along."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from gridtool.model import roles
from gridtool.model.dataset import Dataset, base_name
from gridtool.recipe.join.labels import Axis, axis_of, is_horizontal


def data_names(datasets: Sequence[Dataset]) -> list[frozenset[str]]:
    """For each file, the variables that hold data rather than say where or when."""
    known: dict[Hashable, frozenset[str]] = {}
    found = []
    for dataset in datasets:
        variables = dataset.variables.items()
        if (key := tuple((name, it.form) for name, it in variables)) not in known:
            data = {name for name, it in variables if it.dims and not roles.has_dates(it)}
            data = data or {name for name, it in variables if not roles.has_dates(it)}
            known[key] = frozenset(data - roles.coordinates(dataset))
        found.append(known[key])
    return found


def find_splits(datasets: Sequence[Dataset], time: Axis | None, named: list[Axis], fills: bool) -> list[Axis]:
    """`named`, and each coordinate that alone tells apart two files of one variable and one time.

    So a scalar that merely varies with time is no dimension, and nor is a grid that changes over time.
    """
    taken = {it.dim for it in (time, *named) if it}
    models = {tuple(it.variables): it for it in datasets}.values()
    holder = {name: it for it in models for name in sorted(roles.coordinates(it)) if name not in taken}
    real = {dim for it in datasets for dim in it.dims}
    # ERA5's `expver` marks versions of the same values.
    names = [it for it in holder if it in real or not holder[it].variables[it].dims]
    axes = [
        it for name in names if base_name(name) != "expver" and (it := axis_of(datasets, name)) and it.varies
    ]
    dims = [it for it in axes if it.dim in real]
    scalars = [it for it in axes if it.dim not in real]

    fields, found = data_names(datasets), list(named)
    # Of scalars that say the same, a lead time is the likeliest to be meant, and its date the least.
    for axis in sorted(scalars, key=lambda it: (it.is_dated, not it.clock, len(it.labels))):
        if _tells_apart(axis, [*found, *dims], time, fields):
            found.append(axis)
    for axis in dims:
        is_map = is_horizontal(holder[axis.dim], axis.dim)
        if is_map and _is_shifted(axis, roles.is_longitude(axis.dim, holder[axis.dim].variables[axis.dim])):
            continue
        others = [it for it in (*found, *dims) if it is not axis]
        if (fills and not is_map) or _tells_apart(axis, others, time, fields):
            found.append(axis)

    def rank(axis: Axis) -> tuple[bool, bool, bool]:
        return not axis.is_dated, not axis.clock, roles.is_vertical(holder[axis.dim], axis.dim)

    return [*named, *sorted(found[len(named) :], key=rank)]


def _is_shifted(axis: Axis, wraps: bool) -> bool:
    """Whether one grid's labels lie between another's. A tile across longitude's seam has both ends."""
    for positions in axis.kinds:
        is_across = wraps and np.ptp(positions) == len(axis.labels) - 1 and np.ptp(axis.labels) > 180
        if np.count_nonzero(np.diff(np.sort(positions)) > 1) > is_across:
            return True
    return False


def _tells_apart(axis: Axis, others: list[Axis], time: Axis | None, fields: list[frozenset[str]]) -> bool:
    """Whether two files that are alike in `others`, and overlap in time, share no label of `axis`."""
    spans = [(int(it.min()), int(it.max())) for it in time.kinds] if time else []
    groups = defaultdict[Hashable, set[tuple[int, int, int]]](set)
    for number, kind in enumerate(axis.kind_of):
        if kind is not None:
            when = time.kind_of[number] if time else None
            where = tuple(it.places[number] for it in others)
            for name in fields[number]:
                groups[name, where].add((*((0, 0) if when is None else spans[when]), kind))
    for group in groups.values():
        reach, earlier = -1, 0
        for start, end, kind in sorted(group):
            if (
                start <= reach
                and kind != earlier
                and not np.isin(axis.kinds[kind], axis.kinds[earlier]).any()
            ):
                return True
            if end > reach:
                reach, earlier = end, kind
    return False
