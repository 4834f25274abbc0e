"""Cut a dataset by position (`--isel`) or by label (`--sel`)."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model.arrays import Array, InMemory
from gridtool.model.dataset import Dataset, base_name
from gridtool.model.packing import EXTENT_ATTRS
from gridtool.model.physical import physical
from gridtool.model.roles import bounds_of, time_dims
from gridtool.model.selected import Positions, take_along
from gridtool.recipe.choose import dims_named
from gridtool.recipe.cutting.cut import kept_true, values_at
from gridtool.recipe.cutting.labels import Cut, by_label
from gridtool.recipe.join.followers import find_followers
from gridtool.recipe.times.instants import Even, gathered


def subset(
    source: Dataset, sel: Mapping[str, str], isel: Mapping[str, str]
) -> tuple[Dataset, dict[str, Array]]:
    """The part, and the positions that it has of each of the source's dimensions."""
    dataset, positions = source, dict[str, Positions]()
    for option, selections, find in (("--sel", sel, by_label), ("--isel", isel, _by_position)):
        for name, text in selections.items():
            try:
                cuts = _cuts(dataset, dims_named(option, name, dataset), partial(find, text=text))
            except ValueError as error:
                raise GridtoolError(f"{dataset.name}: {option} {name}={text}: {error}") from None
            for dim, cut in cuts.items():
                dataset = _turned(values_at(dataset, {dim: cut.positions}), dim, cut)
                positions[dim] = _then(positions[dim], cut.positions) if dim in positions else cut.positions
    # Only now, since one cut may take away the faces whose nodes another took.
    taken = {
        dim: take_along(Even(np.array(0), 1, n), 0, positions.get(dim, range(n)))
        for dim, n in source.dims.items()
    }
    return kept_true(source, dataset, positions), taken


def _cuts(dataset: Dataset, dims: list[str], find: Callable[[Dataset, str], Cut]) -> dict[str, Cut]:
    """A group's dimension that has no labels of its own is cut as the one that it follows."""
    followers = find_followers([dataset], dims[0]) if len(dataset.groups) > 1 else {}
    followers = {
        own: leader
        for own, leader in followers.items()
        if own not in dataset.variables and leader in dims and (own in dims or leader in time_dims(dataset))
    }
    cuts = {dim: find(dataset, dim) for dim in dims if dim not in followers}
    return cuts | {own: Cut(cuts[leader].positions) for own, leader in followers.items()}


def _then(first: Positions, second: Positions) -> Positions:
    """The positions that `second` takes among `first`."""
    if isinstance(first, range) and isinstance(second, range):
        return range(first[second[0]], first[second[-1]] + first.step * second.step, first.step * second.step)
    return np.take(first, second)


def _by_position(dataset: Dataset, dim: str, text: str) -> Cut:
    everything = range(dataset.dims[dim])
    runs: list[Positions] = []
    for item in text.split(","):
        try:
            numbers = [int(part) if part.strip() else None for part in item.split(":")]
            at = 0 if ":" in item else everything[int(item)]
            runs.append(everything[slice(*numbers)] if ":" in item else range(at, at + 1))
        except (ValueError, TypeError):
            raise ValueError("write positions like 0:24, 0:96:6 or 3,7") from None
        except IndexError:
            raise ValueError(f"{dim} has {len(everything)} positions, counted from 0") from None
    if not any(map(len, runs)):
        raise ValueError(f"this selects nothing from its {len(everything)} positions")
    return Cut(gathered([it for it in runs if len(it)], f"choosing along {dim}"))


def _turned(dataset: Dataset, dim: str, cut: Cut) -> Dataset:
    """Longitudes, and their bounds, labelled as they were asked for."""
    if cut.shifts is None:
        return dataset
    variables = dict(dataset.variables)
    for name in (it for it in (dim, *bounds_of(dataset, dim)) if dim in variables[it].dims):
        variable = physical(name, variables[name])
        values = variable.data.read() + cut.shifts.reshape([-1 if it == dim else 1 for it in variable.dims])
        dtype = variable.dtype if variable.dtype.kind in "if" else np.dtype("i4")
        variables[name] = replace(variable.without_attrs(*EXTENT_ATTRS), data=InMemory(values.astype(dtype)))
    return replace(dataset, variables=variables, notes=(*dataset.notes, f"{base_name(dim)} {cut.note}"))
