"""Take some positions along a dataset's dimensions, and keep what describes it true."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model.arrays import Array, InMemory, Values, View
from gridtool.model.boxes import Box, whole
from gridtool.model.dataset import Dataset, base_name, group_of, listing
from gridtool.model.indices import IndexVariable, indices
from gridtool.model.packing import EXTENT_ATTRS
from gridtool.model.parallel import pieces_of
from gridtool.model.roles import ragged_dims
from gridtool.model.selected import Positions, take_along
from gridtool.recipe.cutting.geotransform import with_transforms


def take(dataset: Dataset, positions: Mapping[str, Positions]) -> Dataset:
    """The given positions along some dimensions."""
    return kept_true(dataset, values_at(dataset, positions), positions)


_GONE = -1


def refuse_ragged(dataset: Dataset, dims: Collection[str]) -> None:
    for dim, name in ragged_dims(dataset).items():
        if dim in dims:
            raise GridtoolError(
                f"{dataset.name} is a ragged array: {name} would no longer fit if {dim} were cut, joined or "
                f"reordered; convert each file whole, or pass --drop {name}"
            )


def values_at(dataset: Dataset, positions: Mapping[str, Positions]) -> Dataset:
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


def kept_true(source: Dataset, cut: Dataset, positions: Mapping[str, Positions]) -> Dataset:
    moved = {dim: it for dim, it in positions.items() if not is_everything(it, source.dims[dim])}
    return with_transforms(source, renumbered(source, cut, moved), positions)


def is_everything(positions: Positions, length: int) -> bool:
    if isinstance(positions, range):
        return positions == range(length)
    return len(positions) == length and bool((np.diff(positions) == 1).all())


class Renumbered(View):
    """`places` has the new position of each old one. Numbers outside it, such as fills, stay as they are."""

    def __init__(self, base: Array, index: IndexVariable, places: Values) -> None:
        super().__init__(base)
        self.index, self.places = index, places

    def working_bytes(self, cells: int) -> int:
        return self.base.working_bytes(cells) + 32 * cells

    def read_into(self, box: Box, out: Values) -> None:
        self.base.read_into(box, out)
        is_position, places = self.look_up(out)
        out[is_position] = np.where(places == _GONE, self.index.absent or 0, places + self.index.first)

    def look_up(self, numbers: Values) -> tuple[Values, Values]:
        first = self.index.first
        is_position = (numbers >= first) & (numbers < first + len(self.places))
        return is_position, self.places[numbers[is_position].astype(np.int64) - first]


def renumbered(source: Dataset, cut: Dataset, positions: Mapping[str, Positions]) -> Dataset:
    """`cut`, which is `positions` of `source`, with its indices counting along its own dimensions."""
    variables, moved = dict(cut.variables), [it for it in indices(source) if it.dim in positions]
    for index in moved:
        variable, kept = variables[index.name], np.asarray(positions[index.dim])
        if index.kind == "counts" or (index.kind != "position" and (np.diff(kept) <= 0).any()):
            raise _refusal(source, [index], "would no longer fit", "leave it whole")
        data = Renumbered(variable.data, index, _places(index, kept, source.dims[index.dim]))
        boxes = pieces_of(data, whole(data.shape)) if index.absent is None else ()
        if any((data.look_up(data.base.read(box))[1] == _GONE).any() for box in boxes):
            raise _dangling(source, index)
        held = InMemory(data.read()) if isinstance(variable.data, InMemory) else data
        variables[index.name] = replace(variable.without_attrs(*EXTENT_ATTRS), data=held)
    ends = {(it.dim, group_of(it.name)): variables[it.name] for it in moved if it.kind == "end"}
    for start in (it for it in moved if it.kind == "start"):
        end = ends.get((start.dim, group_of(start.name)))
        if end and (variables[start.name].data.read() > end.data.read()).any():
            raise _dangling(source, start)
    return replace(cut, variables=variables)


def refuse_indices(dataset: Dataset, dim: str) -> None:
    """For a join, in which each file's indices count its own positions."""
    if found := [it for it in indices(dataset) if it.dim == dim]:
        raise _refusal(dataset, found, "would no longer fit after a join", "convert each file by itself")


def _places(index: IndexVariable, kept: Values, length: int) -> Values:
    if index.kind == "position":
        places = np.full(length, _GONE)
        places[kept[::-1]] = np.arange(len(kept))[::-1]
        return places
    # A run shrinks to the positions that are left of it.
    if index.kind == "end":
        return np.asarray(np.searchsorted(kept, np.arange(length), "right") - 1)
    places = np.searchsorted(kept, np.arange(length))
    return np.where(places < len(kept), places, _GONE)


def _dangling(source: Dataset, index: IndexVariable) -> GridtoolError:
    dims = [it for it in source.variables[index.name].dims if it != index.dim]
    rows = max(dims, key=source.dims.__getitem__, default=index.dim)
    return _refusal(source, [index], "some that it names are left out", f"cut {base_name(rows)} to match")


def _refusal(source: Dataset, found: list[IndexVariable], cause: str, advice: str) -> GridtoolError:
    dim = found[0].dim
    names = list(dict.fromkeys(it.name for it in indices(source) if it.dim == dim))
    return GridtoolError(
        f"{source.name}: {listing(dict.fromkeys(it.name for it in found))} counts positions along {dim}, "
        f"and {cause}; {advice}, or pass --drop {','.join(names)}"
    )
