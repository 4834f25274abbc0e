"""`--stack`: gather variables and their levels into one array of floats along `channel`."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.arrays import TEXT, InMemory, Values
from gridtool.model.dataset import CHANNEL, STACK, Dataset, Variable, base_name, listing
from gridtool.model.joined import Joined, Rearranged
from gridtool.model.selected import take_along
from gridtool.recipe.choose import names_matching
from gridtool.recipe.computing.derived import as_floats, numeric_names
from gridtool.recipe.computing.levels import Level, levels_meant
from gridtool.recipe.cutting.labels import labels_of


def stack(
    dataset: Dataset, patterns: Sequence[str], listed_dims: Collection[str], dtype_name: str
) -> tuple[Dataset, list[str]]:
    """Also returns the variables that went in. Levels ascend, except along `listed_dims`."""
    dtype = np.dtype(dtype_name)
    chosen: list[tuple[str, Level | None]] = []
    for pattern in patterns:
        single = levels_meant(pattern, dataset)
        chosen += [(numeric_names("--stack", it.variable, dataset)[0], it) for it in single]
        chosen += [] if single else [(name, None) for name in numeric_names("--stack", pattern, dataset)]
    names = list(dict.fromkeys(name for name, _ in chosen))
    rest = {name: it for name, it in dataset.variables.items() if name not in names or name in dataset.dims}
    if taken := {STACK, CHANNEL, "channel_units"} & {*rest, *dataset.dims}:
        raise GridtoolError(
            f"--stack needs the name {listing(taken)}, which {dataset.name} uses; pass --rename"
        )
    lead, levels, grid = _arrange(dataset, names)
    dims = (*lead, CHANNEL, *grid)

    pieces, channels, seen = [], [], set[tuple[str, int]]()
    for name, one in chosen:
        variable, level = as_floats(dataset, name, dtype, is_exact=True), levels[name]
        if one and one.dim not in (level, None):
            raise GridtoolError(f"--stack: {name} has both {one.dim} and {level}; choose with --sel")
        if one and (one.dim or not level):
            order, labels = np.array([one.position]), [one.label]
        else:
            order, labels = _level_order(dataset, level, listed_dims) if level else (np.zeros(1, int), [""])
        is_new = np.array([(name, it) not in seen for it in order.tolist()], bool)
        seen.update((name, it) for it in order.tolist())
        if len(order) and not is_new.any():
            continue
        data, labels = variable.data, list(compress(labels, is_new))
        if level:
            data = take_along(data, variable.dims.index(level), order[is_new])
        own = tuple(CHANNEL if dim == level else dim for dim in variable.dims)
        pieces.append(data if own == dims else Rearranged(data, own, dims, dataset.dims | {CHANNEL: 1}))
        channels += [(base_name(name), label, variable.text("units")) for label in labels]

    beside = roles.auxiliaries(dataset, names)
    coordinates = [name for name in rest if name in beside and set(rest[name].dims) <= set(dims)]
    attrs = {"_FillValue": dtype.type("nan"), "coordinates": " ".join([*coordinates, "channel_units"])}
    added = {
        CHANNEL: _text(_channel_names(dataset, channels), "variable and level"),
        "channel_units": _text([units for *_, units in channels], "units of each channel"),
        STACK: Variable(dims, Joined(pieces, len(lead)), attrs, physical=True),
    }
    matched = {name for it in patterns for name in names_matching(it, rest)}
    texts = [it for it in rest if it in matched and (rest[it].dtype, rest[it].dims) == (TEXT, dims[:1])]
    notes = [f"--stack leaves out {listing(texts, 6)}, which is text"] if texts else []
    lengths = dataset.dims | {CHANNEL: len(channels)}
    return replace(dataset, dims=lengths, variables=rest | added, notes=(*dataset.notes, *notes)), names


def _arrange(dataset: Dataset, names: list[str]) -> tuple[list[str], dict[str, str | None], list[str]]:
    """The dimension before `channel`, each variable's level dimension, and the dimensions after."""
    dims = {name: dataset.variables[name].dims for name in names}
    used = {dim for own in dims.values() for dim in own}
    lead = [dim for dim in roles.step_dims(dataset) if dim in used][:1]
    if not lead and len(used) == 1:
        return list(used), dict.fromkeys(names), []  # the columns of a table
    for name in names:
        if lead and lead[0] not in dims[name] and (times := set(dims[name]) & set(roles.time_dims(dataset))):
            raise GridtoolError(f"--stack: {name} runs along {min(times)}, and the stack along {lead[0]}")
    others = {name: [dim for dim in own if dim not in lead] for name, own in dims.items()}
    levels = {
        name: next((dim for dim in own if roles.is_vertical(dataset, dim)), None)
        for name, own in others.items()
    }
    grids = {name: [dim for dim in own if dim != levels[name]] for name, own in others.items()}
    widest = max(names, key=lambda name: (len(grids[name]) <= 2, len(grids[name])))
    grid = grids[widest]
    for name, own in grids.items():
        extra = [dim for dim in own if dim not in grid]
        # Whatever else a variable has besides the whole grid serves as its levels.
        if len(extra) == 1 and not levels[name] and set(grid) <= set(own):
            levels[name] = extra[0]
        elif extra or len(set(dims[name])) < len(dims[name]):
            raise GridtoolError(
                f"--stack: {name} ({listing(dims[name])}) is not on the grid of "
                f"{widest} ({listing(dims[widest])})"
            )
    return lead, levels, grid


def _level_order(dataset: Dataset, dim: str, listed_dims: Collection[str]) -> tuple[Values, list[str]]:
    labels = labels_of(dataset, dim)
    labels = np.arange(dataset.dims[dim]) if labels is None else labels
    keep = dim in listed_dims or base_name(dim) in listed_dims or labels.dtype == TEXT
    order = np.arange(len(labels)) if keep else np.argsort(labels, kind="stable")
    return order, [str(label).removesuffix(".0") for label in labels[order]]


def _channel_names(dataset: Dataset, channels: list[tuple[str, str, str]]) -> list[str]:
    """`z500`; but `u_10` where u at 10 hPa would share its name with the wind at 10 m."""
    counts = Counter(name + level for name, level, _ in channels)
    names = [
        f"{name}_{level}" if level and counts[name + level] > 1 else name + level
        for name, level, _ in channels
    ]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise GridtoolError(
            f"--stack: two channels of {dataset.name} would be {listing(repeated)}; pass --rename"
        )
    return names


def _text(values: list[str], meaning: str) -> Variable:
    return Variable((CHANNEL,), InMemory(np.array(values, TEXT)), {"long_name": meaning})
