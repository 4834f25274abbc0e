"""Give a store and the sources of an update the same variables, with missing values where one lacks any."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.arrays import Blank, Values
from gridtool.model.dataset import Dataset, group_of
from gridtool.recipe.choose import drop, keep, only, rename
from gridtool.recipe.cutting.cut import take
from gridtool.recipe.era5.versions import EXPVER
from gridtool.recipe.join.agreement import same_variable
from gridtool.recipe.join.attributes import spread_attributes
from gridtool.recipe.join.gaps import with_missing
from gridtool.recipe.join.labels import axis_of
from gridtool.recipe.join.mosaic import Mosaic
from gridtool.recipe.join.skipped import with_skipped_steps


def with_own_labels(
    old: Dataset, new: Dataset, dim: str, stored: Values, given: Values
) -> tuple[Dataset, list[str]]:
    """Where fields differ in a label, such as their height, it is named for one of them, as in GRIB.

    The steps `stored` are at the times of those `given`. Returns the names that the labels now have, too.
    """
    names: dict[str, str] = {}
    for label in roles.auxiliaries(new, fields := roles.fields(new)):
        if new.variables[label].dims not in ((), (dim,)) or label in (dim, EXPVER) or group_of(label):
            continue
        users = [it for it in fields if label in roles.auxiliaries(new, [it])]
        known = roles.auxiliaries(old, held := [it for it in users if it in old.variables])
        if held:
            name = next((own for it in old.variables if (own := f"{label}_{it}") in known), None)
            names |= {label: name} if name and label not in known else {}
        elif label in old.variables:
            ours, theirs = (
                take(only(it, [label]), {dim: steps}).variables[label]
                if dim in it.variables[label].dims
                else it.variables[label]
                for it, steps in ((old, stored), (new, given))
            )
            if ours.dims == theirs.dims and not same_variable(label, ours, theirs, True):
                names[label] = f"{label}_{users[0]}"
    return rename(new, names) if names else new, list(names.values())


def with_steps_between(old: Dataset, new: Dataset, dim: str) -> Dataset:
    """The sources with missing values at the steps that they and the store together skip."""
    own, known = new.coordinate(dim), axis_of([old, new], dim, is_time=True)
    if not (own and roles.has_dates(own) and known) or (positions := known.positions(1)) is None:
        return new
    if not len(skipped := np.setdiff1d(with_skipped_steps(known).labels, known.labels)):
        return new
    labels = np.union1d(given := known.labels[positions], skipped)
    axis = replace(known, labels=labels, kinds=[np.searchsorted(labels, given)], kind_of=[0])
    mosaic = Mosaic([new], [axis], dim, fills=True)
    return replace(new, variables=mosaic.variables(), dims=new.dims | {dim: len(labels)}).noting(
        *mosaic.notes
    )


def added_variables(old: Dataset, new: Dataset, dim: str, labels: Collection[str]) -> list[str]:
    """The new data, and what describes it. As in a join, a label that only some steps have is left out."""
    described = roles.coordinates(new)
    data = [name for name in new.variables if name not in old.variables and name not in described]
    own = {*data, *labels, *spread_attributes(new)}
    return [
        name
        for name, it in keep(new, data).variables.items()
        if name not in old.variables and (name in own or dim not in it.dims)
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
