"""Take some positions along a dataset's dimensions, and keep what describes it true."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model.dataset import Dataset
from gridtool.model.roles import ragged_dims
from gridtool.model.selected import Positions, take_along
from gridtool.recipe.cutting.geotransform import with_transforms
from gridtool.recipe.cutting.renumber import renumbered


def take(dataset: Dataset, positions: Mapping[str, Positions]) -> Dataset:
    """The given positions along some dimensions."""
    return kept_true(dataset, values_at(dataset, positions), positions)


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
