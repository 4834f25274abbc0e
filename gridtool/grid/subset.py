"""Cut a dataset by position (`--isel`) or by label (`--sel`), and keep what describes it true."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.grid.choose import dims_named
from gridtool.grid.geotransform import with_transforms
from gridtool.grid.instants import gathered
from gridtool.grid.labels import Cut, by_label
from gridtool.grid.physical import physical
from gridtool.grid.renumber import renumbered
from gridtool.grid.selected import Positions, take_along
from gridtool.model.arrays import InMemory, Values
from gridtool.model.dataset import Dataset, base_name, group_of, look_up
from gridtool.model.packing import EXTENT_ATTRS
from gridtool.model.roles import bounds_of, ragged_dims


def take(dataset: Dataset, positions: Mapping[str, Positions]) -> Dataset:
    """The given positions along some dimensions."""
    return _kept_true(dataset, _values_at(dataset, positions), positions)


def subset(source: Dataset, sel: Mapping[str, str], isel: Mapping[str, str]) -> Dataset:
    dataset, positions = source, dict[str, Positions]()
    for option, selections, find in (("--sel", sel, _by_label), ("--isel", isel, _by_position)):
        for name, text in selections.items():
            try:
                cuts = {dim: find(dataset, dim, text) for dim in dims_named(option, name, dataset)}
            except ValueError as error:
                raise GridtoolError(f"{dataset.name}: {option} {name}={text}: {error}") from None
            for dim, cut in cuts.items():
                dataset = _turned(_values_at(dataset, {dim: cut.positions}), dim, cut)
                positions[dim] = _then(positions[dim], cut.positions) if dim in positions else cut.positions
    # Only now, since one cut may take away the faces whose nodes another took.
    return _kept_true(source, dataset, positions)


def refuse_ragged(dataset: Dataset, dims: Collection[str]) -> None:
    for dim, name in ragged_dims(dataset).items():
        if dim in dims:
            raise GridtoolError(
                f"{dataset.name} is a ragged array: {name} would no longer fit if {dim} were cut, joined or "
                f"reordered; convert each file whole, or pass --drop {name}"
            )


def _values_at(dataset: Dataset, positions: Mapping[str, Positions]) -> Dataset:
    refuse_ragged(dataset, positions)
    variables = {}
    for name, variable in dataset.variables.items():
        data = variable.data
        for axis, dim in enumerate(variable.dims):
            if dim in positions:
                data = take_along(data, axis, positions[dim])
        variables[name] = replace(variable, data=data)
    lengths = {dim: len(own) for dim, own in positions.items()}
    return replace(dataset, variables=variables, dims=dataset.dims | lengths)


def _kept_true(source: Dataset, cut: Dataset, positions: Mapping[str, Positions]) -> Dataset:
    moved = {dim: it for dim, it in positions.items() if not _is_everything(it, source.dims[dim])}
    return with_transforms(source, renumbered(source, cut, moved), positions)


def _is_everything(positions: Positions, length: int) -> bool:
    if isinstance(positions, range):
        return positions == range(length)
    return len(positions) == length and bool((np.diff(positions) == 1).all())


def _then(first: Positions, second: Positions) -> Positions:
    """The positions that `second` takes among `first`."""
    if isinstance(first, range) and isinstance(second, range):
        return range(first[second[0]], first[second[-1]] + first.step * second.step, first.step * second.step)
    return np.asarray(first)[np.asarray(second)]


def _by_position(dataset: Dataset, dim: str, text: str) -> Cut:
    everything = range(dataset.dims[dim])
    runs: list[range | Values] = []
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


def _by_label(dataset: Dataset, dim: str, text: str) -> Cut:
    if cut := by_label(dataset, dim, text):
        return cut
    # A group's dimension without labels follows its namesake above, if that is as long.
    above = look_up(base_name(dim), group_of(group_of(dim)), dataset.dims) if group_of(dim) else None
    if above and dataset.dims[above] == dataset.dims[dim]:
        return Cut(_by_label(dataset, above, text).positions)
    raise ValueError(f"{dim} has no coordinate to look labels up in; use --isel")


def _turned(dataset: Dataset, dim: str, cut: Cut) -> Dataset:
    """Longitudes, and their bounds, labelled as they were asked for."""
    if cut.shifts is None:
        return dataset
    variables = dict(dataset.variables)
    for name in (it for it in (dim, *bounds_of(dataset, dim)) if dim in variables[it].dims):
        variable = physical(name, variables[name])
        values = variable.data.read() + cut.shifts.reshape([-1 if it == dim else 1 for it in variable.dims])
        attrs = {key: value for key, value in variable.attrs.items() if key not in EXTENT_ATTRS}
        dtype = variable.dtype if variable.dtype.kind in "if" else np.dtype("i4")
        variables[name] = replace(variable, data=InMemory(values.astype(dtype)), attrs=attrs)
    return replace(dataset, variables=variables, notes=(*dataset.notes, f"{base_name(dim)} {cut.note}"))
