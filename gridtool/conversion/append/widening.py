"""Give a store and the sources of an update the same variables, with missing values where one lacks any."""

from collections.abc import Collection
from dataclasses import replace

from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.arrays import Blank
from gridtool.model.dataset import Dataset
from gridtool.recipe.choose import drop, keep
from gridtool.recipe.join.attributes import spread_attributes
from gridtool.recipe.join.gaps import with_missing


def added_variables(old: Dataset, new: Dataset, dim: str) -> list[str]:
    """The new data, and what describes it. As in a join, a label that only some steps have is left out."""
    described = roles.coordinates(new)
    data = [name for name in new.variables if name not in old.variables and name not in described]
    spread = spread_attributes(new)
    return [
        name
        for name, it in keep(new, data).variables.items()
        if name not in old.variables and (name in data or name in spread or dim not in it.dims)
    ]


def without_strays(old: Dataset, new: Dataset, added: Collection[str]) -> Dataset:
    strays = new.variables.keys() - {*old.variables, *added, *spread_attributes(new)}
    return drop(new, list(strays))


def lacking_variables(old: Dataset, new: Dataset, dim: str) -> list[str]:
    """Those of the store along `dim` of which the sources say nothing."""
    owners = {name: owner for name, (owner, _) in spread_attributes(old).items()}
    return [
        name
        for name, it in old.variables.items()
        if dim in it.dims and owners.get(name, name) not in new.variables
    ]


def with_blanks(dataset: Dataset, other: Dataset, names: Collection[str], dim: str) -> Dataset:
    """With those variables of `other`, all missing if they run along `dim`."""
    variables, dims = {}, dict(dataset.dims)
    for name in names:
        variable = variables[name] = other.variables[name]
        for own in variable.dims:
            if own != dim and dims.setdefault(own, other.dims[own]) != other.dims[own]:
                raise GridtoolError(
                    f"the grids differ: {own} has {dims[own]} points in {dataset.name} "
                    f"and {other.dims[own]} in {other.name}"
                )
        if dim in variable.dims:
            # One that has no missing value is not read where it is blank.
            able, fill = with_missing(name, variable)
            fill = fill if able.dtype == variable.dtype else 0
            shape = tuple(dims[own] for own in variable.dims)
            variables[name] = replace(variable, data=Blank(shape, fill, variable.data))
    return replace(dataset, variables=dataset.variables | variables, dims=dims)


def able_to_miss(dataset: Dataset, names: Collection[str], dim: str) -> Dataset:
    """With those variables in a form that has a missing value."""
    timed = {name: it for name in names if dim in (it := dataset.variables[name]).dims}
    return dataset.with_variables({name: with_missing(name, it)[0] for name, it in timed.items()})
