"""Static fields that come stamped with one time, as ERA5's orography and land mask do."""

from collections import Counter
from dataclasses import replace

from gridtool.model import roles
from gridtool.model.dataset import Dataset, listing
from gridtool.model.joined import Squeezed
from gridtool.recipe.choose import drop
from gridtool.recipe.join.axis import joining_dim


def with_invariants(datasets: list[Dataset], concat_dim: str | None) -> list[Dataset]:
    """Take the time off a file of one step whose fields no other file has, if others have many steps."""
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
    named = {it for name in fields for it in roles.referenced_by(dataset, name, ("coordinates",))}
    named |= {name for name, it in dataset.variables.items() if roles.has_dates(it) or holders[name] > 1}
    others = {name: it for name, it in dataset.variables.items() if name not in fields}
    stamps = [
        name for name, it in others.items() if dim in (name, *it.dims) or (name in named and not it.dims)
    ]
    dataset = drop(dataset, stamps)
    variables = {
        name: replace(
            it, dims=tuple(own for own in it.dims if own != dim), data=Squeezed(it.data, it.dims.index(dim))
        )
        if dim in it.dims
        else it
        for name, it in dataset.variables.items()
    }
    return replace(
        dataset,
        variables=variables,
        dims={name: length for name, length in dataset.dims.items() if name != dim},
        unlimited=dataset.unlimited - {dim},
        notes=(*dataset.notes, f"took {listing(fields)} as static, since {dataset.name} has a single step"),
    )
