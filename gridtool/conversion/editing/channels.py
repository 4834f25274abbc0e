"""For `--update`: give the stacks of a store and of its sources the same channels."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby, permutations

import numpy as np

from gridtool.conversion.editing.labels import identities
from gridtool.conversion.editing.placement import picked
from gridtool.conversion.editing.revision import Times
from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.arrays import TEXT, Array, Blank, InMemory, Values
from gridtool.model.dataset import CHANNEL, STACK, Dataset, base_name, listing
from gridtool.model.joined import joined
from gridtool.recipe.choose import drop, names_matching, with_coordinates
from gridtool.recipe.cutting.labels import labels_of
from gridtool.recipe.join.agreement import align_labels, same_variable
from gridtool.recipe.lineage import channels_of, variable_of_channel
from gridtool.recipe.recipe import Recipe
from gridtool.store.typed import Json

_UNITS = "channel_units"


def stack_channels(dataset: Dataset) -> list[str]:
    return channels_of(dataset, STACK) if STACK in dataset.variables else []


def merged_order(old: Sequence[str], new: Sequence[str]) -> list[str]:
    """The old names keep their order. A new one goes before the next old one in `new`, or else last."""
    merged, place = list(old), len(old)
    for name in reversed(new):
        if name in merged:
            place = merged.index(name)
        else:
            merged.insert(place, name)
    return merged


def merged_channels(old: Sequence[str], new: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """As in one conversion, a variable's levels stay together, and ascend unless they were listed."""
    named = {base_name(it) for it in patterns}
    owners = {it: variable_of_channel(it, named) for it in (*old, *new)}
    merged = []
    for name in merged_order(*(list(dict.fromkeys(map(owners.__getitem__, it))) for it in (old, new))):
        merged += _merged_levels(name, *([it for it in own if owners[it] == name] for own in (old, new)))
    return merged


def _merged_levels(prefix: str, old: list[str], new: list[str]) -> list[str]:
    merged = merged_order(old, new)
    with suppress(ValueError):
        level_of = {it: float(it.removeprefix(prefix).lstrip("_")) for it in merged}.__getitem__
        if all(it == sorted(it, key=level_of) for it in (old, new)):
            merged.sort(key=level_of)
    return merged


def widened_recipe(had: Recipe, given: Recipe, old: Dataset, edited: Dataset, dim: str) -> Json:
    """With the options that made the added variables and channels, for `verify --against`."""
    recipe = had.after_append(given.given, dim)
    named = {base_name(it) for it in had.stack}
    held = [*old.variables, *(variable_of_channel(it, named) for it in stack_channels(old))]
    for option in ("accumulate", "scale"):
        if added := {key: it for key, it in getattr(given, option).items() if not names_matching(key, held)}:
            recipe[option] = added | getattr(had, option)
    if first_moved_channel(old, edited) is not None and given.stack:
        recipe["stack"] = merged_order(had.stack, given.stack)
        for own in given.sel.keys() & had.sel.keys() & recipe.get("sel", {}).keys():
            if own not in old.variables[STACK].dims and ".." not in had.sel[own] + given.sel[own]:
                levels = _merged_levels("", had.sel[own].split(","), given.sel[own].split(","))
                recipe["sel"] = recipe["sel"] | {own: ",".join(levels)}
    # What one update leaves out, the store may have from another.
    present = [*edited.variables, *map(base_name, recipe.get("stack", ()))]
    names = [it for it in (*roles.fields(edited), *recipe.get("stack", ())) if not names_matching(it, held)]
    recipe["vars"] = had.vars and merged_order(had.vars, names)
    recipe["drop"] = [it for it in recipe.get("drop", ()) if not names_matching(it, present)]
    return {name: it for name, it in recipe.items() if it or name not in ("vars", "drop")}


def check_unstacked(old: Dataset, new: Dataset) -> None:
    """A variable beside the stack would not revise the channels that the store made of it."""
    channels = stack_channels(old)
    if beside := [
        it for it in roles.fields(new) if it not in old.variables and _channels_for(it, new, channels)
    ]:
        raise GridtoolError(
            f"--update: {old.name} has {listing(beside, 6)} in its stack; pass --stack or --drop for those"
        )


def absorbed(old: Dataset, new: Dataset, dim: str) -> list[str]:
    """The store's variables that join its stack, since the sources' channels have every cell of them."""
    ours = stack_channels(old)
    joining = [it for it in stack_channels(new) if ours and it not in ours]
    if not joining or dim not in old.variables[STACK].dims or dim not in new.dims:
        return []
    cells = math.prod(old.variables[STACK].shape) // len(ours)
    names = [
        name
        for name in roles.fields(old)
        if name not in new.variables
        and 0 < math.prod(old.variables[name].shape) <= cells * len(_channels_for(name, old, joining))
    ]
    return names if names and len(Times.of(old, new, dim).shared) == old.dims[dim] else []


def _channels_for(name: str, dataset: Dataset, channels: Sequence[str]) -> list[str]:
    """Those that stacking a variable would give."""
    levels = [labels_of(dataset, dim) for dim in dataset.variables[name].dims[1:-2]]
    labels = [str(it).removesuffix(".0") for own in levels if own is not None for it in own] or [""]
    names = {base_name(name) + glue + it for it in labels for glue in ("", "_")}
    return [it for it in channels if it in names]


def _check_channels(old: Dataset, new: Dataset, had: Sequence[str], has: Sequence[str]) -> None:
    """One name must mean one thing, though `u10` can be u at 10 hPa. `had` and `has` are their `--stack`."""
    ours, theirs = stack_channels(old), stack_channels(new)
    units = [_units(old), _units(new)]
    lone = {re.sub(r"_(?=[-\d.]+$)", "", it): it for it in set(ours) ^ set(theirs)}
    named = [{base_name(it) for it in patterns} for patterns in (had, has)]
    levelled = {variable_of_channel(it, named[0]) for it in ours} - set(ours)
    if bare := [it for it in theirs if it in levelled]:
        raise GridtoolError(
            f"--update: {old.name} has a channel for each level of {listing(bare)}, and {new.name} has a "
            "single level, which names no channel; give two levels at least"
        )
    for channel in (it for it in theirs if it in ours):
        owners = [variable_of_channel(channel, it) for it in named]
        is_named = all(owner in it for owner, it in zip(owners, named, strict=True))
        if owners[0] != owners[1] if is_named and channel not in lone else channel in lone:
            raise GridtoolError(
                f"--update: the channel {channel} may not be the same variable in {old.name} and {new.name}; "
                "stack both the variable and the level of that name, or pass --rename"
            )
        if len({it.get(channel) for it in units} - {None, ""}) > 1:
            raise GridtoolError(
                f"--update: {channel} is in {units[0][channel]} in {old.name}, "
                f"and in {units[1][channel]} in {new.name}"
            )


def with_channel_labels(old: Dataset, new: Dataset, flag: str) -> tuple[Dataset, Dataset]:
    """Compare labels such as a height channel by channel. A new channel's own label is named for it."""
    ours, settled = stack_channels(old), set[str]()
    shared = roles.auxiliaries(new, set(roles.fields(new)) - {STACK})  # which the join is to compare
    described = roles.auxiliaries(old, [STACK] if ours else [])
    suffixes = tuple(f"_{it}" for it in stack_channels(new))
    for channel in stack_channels(new) if ours else ():
        held, given = labels_for(old, channel), labels_for(new, channel)
        for kind, name in given.items():
            # The join compares one that varies in the store. Another channel's has its own turn.
            is_for_later = kind in described or kind.endswith(suffixes)
            if kind not in held and (channel in ours or is_for_later):
                continue
            settled.add(name)
            label = new.variables[name]
            if kind in held and same_variable(kind, old.variables[held[kind]], label, True):
                continue
            if channel not in ours:
                stack = with_coordinates(old.variables[STACK], own := f"{kind}_{channel}")
                old = old.with_variables({STACK: stack, own: label})
            elif held[kind] == name == kind:  # it is the whole stack's, and may come to vary in time
                shared.add(kind)
            else:
                raise GridtoolError(
                    f"{flag}: the {kind} of {channel} differs between {old.name} and {new.name}; "
                    f"give that of the store, or pass --drop {name} if it does not matter"
                )
    return old, drop(new, sorted(settled - shared))


def labels_for(dataset: Dataset, channel: str) -> dict[str, str]:
    """By their bare names. Where there is a `height_u10`, that is the `height` of u10."""
    return {it.removesuffix(f"_{channel}"): it for it in identities(dataset, [STACK])}


def with_same_channels(
    old: Dataset, new: Dataset, dim: str, had: Sequence[str], has: Sequence[str]
) -> list[Dataset]:
    """Each takes what it lacks from the other, at the times that both have, so neither replaces a value."""
    ours, theirs = stack_channels(old), stack_channels(new)
    if not (ours and theirs):
        return [old, new]
    _check_channels(old, new, had, has)
    dims = old.variables[STACK].dims
    # Stacks along other dimensions are left for the join to refuse.
    if ours == theirs or dims != new.variables[STACK].dims or dims[0] != dim:
        return [old, new]
    (old, new), notes = align_labels(_with_all_levels(old, new), [dim, CHANNEL])
    new, instants = new.noting(*notes), Times.of(old, new, dim).timeline.instants
    channels, units = merged_channels(ours, theirs, [*had, *has]), _units(new) | _units(old)
    labels = {CHANNEL: channels, _UNITS: [units.get(it, "") for it in channels]}
    widened = []
    for (dataset, times), (other, other_times) in permutations(zip((old, new), instants, strict=True)):
        variables = {
            name: replace(dataset.variables[name], data=InMemory(np.array(it, TEXT)))
            for name, it in labels.items()
            if name in dataset.variables
        }
        stack = dataset.variables[STACK]
        arrays = stack.data, _at_times(other.variables[STACK].data, other_times, times)
        places = [{it: n for n, it in enumerate(stack_channels(own))} for own in (dataset, other)]
        axis, pieces = stack.dims.index(CHANNEL), []
        for is_lacking, run in groupby(channels, key=lambda it: it not in places[0]):
            pieces.append(picked(arrays[is_lacking], axis, np.array([places[is_lacking][it] for it in run])))
        variables[STACK] = replace(stack, data=joined(pieces, axis))
        lengths = dataset.dims | {CHANNEL: len(channels)}
        widened.append(replace(dataset, variables=dataset.variables | variables, dims=lengths))
    return widened


def first_moved_channel(store: Dataset, edited: Dataset) -> int | None:
    """From here on, the stack's channels are new or were elsewhere."""
    old, new = stack_channels(store), stack_channels(edited)
    return next((n for n, it in enumerate(new) if old[n : n + 1] != [it]), None) if old else None


def _with_all_levels(old: Dataset, new: Dataset) -> list[Dataset]:
    """The coordinate of a stack's levels stays beside it, and lists those of both."""
    both = [old, new]
    used = {dim for it in both for name, own in it.variables.items() for dim in own.dims if dim != name}
    for dim in new.dims.keys() - used:
        theirs = new.coordinate(dim)
        ours = old.coordinate(dim) if dim in old.dims or dim in old.variables else theirs
        if not (ours and theirs):
            continue
        held, given = ours.data.read(), theirs.data.read()
        if len(added := given[~np.isin(given, held)]):
            model = held if len(held) > 1 else given
            is_falling = model[0] > model[-1]
            ours = replace(ours, data=InMemory(np.sort(np.append(held, added))[:: -1 if is_falling else 1]))
        both = [
            replace(it, variables=it.variables | {dim: ours}, dims=it.dims | {dim: ours.shape[0]})
            for it in both
        ]
    return both


def _units(dataset: Dataset) -> dict[str, str]:
    units = dataset.variables.get(_UNITS)
    return dict(zip(stack_channels(dataset), units.data.read(), strict=False)) if units else {}


def _at_times(stack: Array, own: Values, wanted: Values) -> Array:
    """Missing where the stack has no such step."""
    positions = len(own) + np.arange(len(wanted))
    _, held, shared = np.intersect1d(own, wanted, return_indices=True)
    positions[shared] = held
    blank = Blank((len(wanted), *stack.shape[1:]), np.nan, stack)
    return picked(joined([stack, blank], 0), 0, positions)
