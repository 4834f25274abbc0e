"""Find the dimension to join along, and give it to files of a single moment, or take it off static ones."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from gridtool import options
from gridtool.model import roles
from gridtool.model.arrays import InMemory
from gridtool.model.dataset import Dataset, Variable, listing, matching
from gridtool.model.joined import Rearranged, repeated
from gridtool.recipe.choose import drop


def joining_dim(datasets: Sequence[Dataset], given: str | None) -> str | None:
    """The dimension, which may be one that only a scalar time stands for so far. Of several, the first."""
    if given := next(iter(options.names(given)), None):
        return next((dim for dataset in datasets for dim in matching(given, dataset.dims)), given)
    doubtful = None
    for dataset in datasets:
        dim = next(iter(roles.time_dims(dataset)), None)
        scalar = _scalar_time(dataset)
        if dim in roles.dated_dims(dataset) and not (dim and scalar and _is_aside(dataset, dim, scalar)):
            return dim
        if scalar:
            return scalar
        doubtful = doubtful or dim
    return doubtful


def _is_aside(dataset: Dataset, dim: str, scalar: str) -> bool:
    """Whether the dates along `dim` are not those of the main field, as with the star looks of GOES ABI."""
    main = max(roles.fields(dataset), key=lambda it: len(dataset.variables[it].dims), default=None)
    if main is None or dataset.coordinate(dim) or dim in dataset.variables[main].dims:
        return False
    return scalar in roles.auxiliaries(dataset, [main]) and not dataset.unlimited & {dim}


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
    if dim in times and roles.has_dates(dataset.variables[dim]):
        # What happened during this one moment, such as the star looks of GOES ABI, is new in each file.
        events = {
            it for it in roles.dated_dims(dataset) - dataset.variables.keys() if _is_aside(dataset, it, dim)
        }
        own |= {name for name, it in dataset.variables.items() if events & set(it.dims)}
    gaining = timed if own & timed - {dim} else own
    gained = {name: spread(it, dim, 1) for name, it in dataset.variables.items() if name in gaining}
    return replace(dataset.with_variables(gained), dims={dim: 1, **dataset.dims})


def spread(variable: Variable, dim: str, length: int) -> Variable:
    """The variable repeated along a new first dimension."""
    data = repeated(variable.data, length)
    is_small = length <= 1024 and (isinstance(variable.data, InMemory) or not variable.dims)
    return replace(variable, dims=(dim, *variable.dims), data=InMemory(data.read()) if is_small else data)


def with_invariants(datasets: list[Dataset], concat_dim: str | None) -> list[Dataset]:
    """Take the time off a file of one step whose fields no other file has, if others have many steps.

    ERA5's orography and land mask come so.
    """
    dim = joining_dim(datasets, concat_dim) or ""
    steps = [dataset.dims.get(dim, int(dim in dataset.variables)) for dataset in datasets]
    if 1 not in steps or max(steps) == 1:
        return datasets
    holders = Counter(name for dataset in datasets for name in dataset.variables)
    return [
        _timeless(it, dim, holders)
        if count == 1 and {holders[name] for name in roles.fields(it)} == {1}
        else it
        for it, count in zip(datasets, steps, strict=True)
    ]


def _timeless(dataset: Dataset, dim: str, holders: Counter[str]) -> Dataset:
    fields = roles.fields(dataset)
    # Scalars such as `expver` describe that one step, and the series has its own.
    named = roles.auxiliaries(dataset, fields)
    named |= {name for name, it in dataset.variables.items() if roles.has_dates(it) or holders[name] > 1}
    others = {name: it for name, it in dataset.variables.items() if name not in fields}
    stamps = [
        name for name, it in others.items() if dim in (name, *it.dims) or (name in named and not it.dims)
    ]
    dataset = drop(dataset, stamps)
    variables = dict(dataset.variables)
    for name, it in dataset.variables.items():
        if dim in it.dims:
            kept = [n for n, own in enumerate(it.dims) if own != dim]
            data = Rearranged(it.data, range(len(it.dims)), kept, {})
            variables[name] = replace(it, dims=tuple(it.dims[n] for n in kept), data=data)
    dims = {name: length for name, length in dataset.dims.items() if name != dim}
    static = replace(dataset, variables=variables, dims=dims, unlimited=dataset.unlimited - {dim})
    return static.noting(f"took {listing(fields)} as static, since {dataset.name} has a single step")
