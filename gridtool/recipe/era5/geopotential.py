"""`z` is both the geopotential on levels and that of the surface."""

from gridtool.model import roles
from gridtool.model.dataset import Dataset
from gridtool.model.physical import physical
from gridtool.recipe import choose
from gridtool.recipe.era5.grib_keys import without_grib_keys
from gridtool.recipe.era5.names import has_levels, is_like_era5
from gridtool.recipe.recipe import Recipe

_Z, SURFACE_Z = "z", "z_surface"


def named_as_asked(dataset: Dataset, recipe: Recipe) -> Dataset:
    """One file, before variables are chosen from it."""
    if not recipe.given:
        return dataset
    asked = SURFACE_Z in (*recipe.vars, *recipe.drop, *recipe.rename, *recipe.stack)
    is_own_name = SURFACE_Z in recipe.rename.values()
    return with_surface_z(dataset) if asked and not is_own_name and has_flat_z(dataset) else dataset


def has_flat_z(dataset: Dataset) -> bool:
    z = dataset.variables.get(_Z)
    if not z or not is_like_era5(dataset) or _Z in dataset.dims or SURFACE_Z in dataset.variables:
        return False
    if kind := z.text("GRIB_typeOfLevel"):
        return kind == "surface"
    # A single level may be a scalar, or in old files go unsaid, and then only the fields beside it tell.
    is_aloft = has_levels(dataset) or bool({"t", "u", "v", "r", "q", "w"} & dataset.variables.keys())
    return not is_aloft and not any(roles.is_vertical(dataset, dim) for dim in z.dims)


def with_surface_z(dataset: Dataset) -> Dataset:
    """Unpacked, so that a store takes it from any later download, however that is packed."""
    z = physical(_Z, dataset.variables[_Z])
    named = choose.rename(dataset.with_variables({_Z: z}), {_Z: SURFACE_Z})
    return without_grib_keys(named, [SURFACE_Z]).noting(f"took the surface's {_Z} as {SURFACE_Z}")


def with_one_z(datasets: list[Dataset], recipe: Recipe, store: Dataset | None) -> list[Dataset]:
    are_flat = list(map(has_flat_z, datasets))
    is_aloft = any(
        _Z in it.variables and not is_flat and any(roles.is_vertical(it, dim) for dim in it.dims)
        for it, is_flat in zip(datasets, are_flat, strict=True)
    )
    is_named = any(SURFACE_Z in it.variables for it in (*datasets, *([store] if store else [])))
    if not is_aloft and not (is_named and SURFACE_Z not in recipe.rename.values()):
        return datasets
    is_wanted = not recipe.vars or any(choose.names_matching(it, [SURFACE_Z]) for it in recipe.vars)
    is_wanted &= not any(choose.names_matching(it, [SURFACE_Z]) for it in recipe.drop)
    kept = []
    for dataset, is_flat in zip(datasets, are_flat, strict=True):
        if not is_flat or is_wanted:
            kept.append(with_surface_z(dataset) if is_flat else dataset)
        elif roles.fields(rest := choose.drop(dataset, [_Z])):
            kept.append(rest)
    return kept or datasets
