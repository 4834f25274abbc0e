"""Find the dimension to join along, and give it to files that hold a single moment without it."""

from collections.abc import Sequence
from dataclasses import replace

from gridtool.model import roles
from gridtool.model.arrays import InMemory
from gridtool.model.dataset import Dataset, Variable, matching
from gridtool.model.joined import Repeated


def joining_dim(datasets: Sequence[Dataset], given: str | None) -> str | None:
    """The dimension, which may be one that only a scalar time stands for so far."""
    if given:
        return next((dim for dataset in datasets for dim in matching(given, dataset.dims)), given)
    doubtful = None
    for dataset in datasets:
        dim = next(iter(roles.time_dims(dataset)), None)
        along = [variable for variable in dataset.variables.values() if variable.dims == (dim,)]
        written = [dataset.variables[name].dims[0] for name in roles.text_times(dataset)]
        if dim in written or any(map(roles.has_dates, along)):
            return dim
        if scalar := _scalar_time(dataset):
            return scalar
        doubtful = doubtful or dim
    return doubtful


def _scalar_time(dataset: Dataset) -> str | None:
    scalars = {name: it for name, it in dataset.variables.items() if not it.dims and roles.has_dates(it)}
    return max(
        scalars, key=lambda name: (roles.is_marked_as_time(scalars[name]), name == "time"), default=None
    )


def with_dim(datasets: Sequence[Dataset], dim: str) -> list[Dataset]:
    """Add `dim` to the files that have it as a scalar, or to all of them if none has it in any form."""
    is_new = not any(dim in dataset.dims or dim in dataset.variables for dataset in datasets)
    timed = {name for it in datasets for name, variable in it.variables.items() if dim in variable.dims}
    return [
        _promoted(dataset, dim, timed)
        if dim not in dataset.dims and (is_new or dim in dataset.variables)
        else dataset
        for dataset in datasets
    ]


def _promoted(dataset: Dataset, dim: str, timed: set[str]) -> Dataset:
    """The data and the times gain the dimension; or, where other files have it, what has it there."""
    described = roles.coordinates(dataset)
    times = [
        name
        for name, it in dataset.variables.items()
        if name == dim or (roles.has_dates(it) and it.dims and name not in dataset.dims)
    ]
    own = {*times, *(path for name in times for path in roles.bounds_of(dataset, name))}
    described -= set(roles.text_times(dataset)) - dataset.dims.keys()
    own |= {name for name, variable in dataset.variables.items() if name not in described and variable.dims}
    gaining = timed if own & timed - {dim} else own
    variables = {
        name: spread(it, dim, 1) if name in gaining else it for name, it in dataset.variables.items()
    }
    return replace(dataset, dims={dim: 1, **dataset.dims}, variables=variables)


def spread(variable: Variable, dim: str, length: int) -> Variable:
    """The variable repeated along a new first dimension."""
    data = Repeated(variable.data, 0, length)
    is_small = length <= 1024 and (isinstance(variable.data, InMemory) or not variable.dims)
    return replace(variable, dims=(dim, *variable.dims), data=InMemory(data.read()) if is_small else data)
