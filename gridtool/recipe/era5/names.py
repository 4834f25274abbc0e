"""The old and new names of ERA5's dimensions."""

from collections.abc import Mapping, Sequence

import numpy as np

from gridtool.model.dataset import Dataset
from gridtool.recipe import choose
from gridtool.recipe.recipe import Recipe

# Each dimension's name in the data store until 2024, since then, and in GRIB.
_NAMES = (("time", "valid_time"), ("level", "pressure_level", "isobaricInhPa"))


def synonyms(dim: str) -> tuple[str, ...]:
    return next((names for names in _NAMES if dim in names), (dim,))


def has_levels(dataset: Dataset) -> bool:
    return is_like_era5(dataset) and any(map(_names_in(dataset).__contains__, _NAMES[1]))


def _names_in(dataset: Dataset) -> set[str]:
    return {*dataset.dims, *dataset.variables}


def is_like_era5(dataset: Dataset) -> bool:
    return all(it in dataset.dims or it in dataset.variables for it in ("latitude", "longitude"))


def dims_asked(recipe: Recipe) -> set[str]:
    return {*recipe.sel, *recipe.isel, *(recipe.concat_dim or "").split(",")}


def _own_name(dataset: Dataset, names: Sequence[str]) -> str | None:
    """What a file calls this dimension. A forecast has both `time` and `valid_time`, and they differ."""
    found = [it for it in names if it in dataset.dims or it in dataset.variables]
    return found[0] if len(found) == 1 or (found and _is_analysis(dataset, found)) else None


def _is_analysis(dataset: Dataset, names: Sequence[str]) -> bool:
    if tuple(names) != _NAMES[0] or not all(it in dataset.variables for it in names):
        return False
    start, valid = (dataset.variables[it] for it in names)
    is_alike = (start.dims, start.text("units")) == (valid.dims, valid.text("units"))
    return is_alike and np.array_equal(start.data.read(), valid.data.read())


def named_alike(
    datasets: list[Dataset], recipe: Recipe, store: Dataset | None
) -> tuple[list[Dataset], Recipe]:
    """Names stay as they are, unless files differ in them or an option asks for an old one."""
    own = [[_own_name(it, names) if is_like_era5(it) else None for it in datasets] for names in _NAMES]
    used = [set(filter(None, it)) for it in own]
    present, asked = set[str]().union(*map(_names_in, datasets)), dims_asked(recipe)
    needs_old = any(
        len(found) > 1 or (found and names[0] in asked - present)
        for names, found in zip(_NAMES, used, strict=True)
    )
    renames: list[dict[str, str]] = [{} for _ in datasets]
    meant: dict[str, str] = {}
    for names, each, found in zip(_NAMES, own, used, strict=True):
        if not found:
            continue
        name = (store and _own_name(store, names)) or (names[0] if needs_old else min(found))
        meant |= {it: name for it in names if it in found or it not in present}
        for rename, old in zip(renames, each, strict=True):
            rename |= {old: name} if old and old != name else {}
    pairs = zip(datasets, renames, strict=True)
    return [_renamed(*pair) for pair in pairs], _in_names(recipe, meant)


def _renamed(dataset: Dataset, names: Mapping[str, str]) -> Dataset:
    if not names:
        return dataset
    # An analysis may have its times twice, under both names.
    dataset = choose.rename(
        choose.drop(dataset, [it for it in names.values() if it in dataset.variables]), names
    )
    return dataset.noting(*(f"took {old} as {new}" for old, new in names.items()))


def _in_names(recipe: Recipe, meant: Mapping[str, str]) -> Recipe:
    given = dict(recipe.given)
    for option in given.keys() & {"sel", "isel"}:
        spelled = {meant.get(dim, dim): it for dim, it in given[option].items()}
        given[option] = spelled if len(spelled) == len(given[option]) else given[option]
    if recipe.concat_dim in meant:
        given["concat_dim"] = meant[recipe.concat_dim]
    return Recipe(given)
