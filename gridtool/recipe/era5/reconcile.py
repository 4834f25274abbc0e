"""Make ERA5's downloads fit together: old and new names, two kinds of `z`, final and preliminary data.

Where there is a `store`, which the files extend or are compared with, they are made to look like it.
"""

from contextlib import ExitStack, closing, suppress

from gridtool.errors import GridtoolError
from gridtool.formats.detect import open_path
from gridtool.io.source import Location
from gridtool.model.dataset import Dataset
from gridtool.recipe.era5.geopotential import SURFACE_Z, with_one_z
from gridtool.recipe.era5.grib_keys import with_stored_grib_keys, without_grib_keys
from gridtool.recipe.era5.names import dims_asked, is_like_era5, named_alike
from gridtool.recipe.era5.versions import (
    EXPVER,
    has_both_versions,
    merged_versions,
    with_best_versions,
    with_versions_told,
)
from gridtool.recipe.recipe import Recipe


def reconciled(
    datasets: list[Dataset], recipe: Recipe, as_series: bool, store_path: Location | None
) -> tuple[list[Dataset], Recipe]:
    """The files ready to be joined, and the recipe in their names."""
    if not any(map(is_like_era5, datasets)):
        return datasets, recipe
    with ExitStack() as opened:
        store = None
        if store_path:
            with suppress(GridtoolError):  # whoever opens it next says what is wrong with it
                store = opened.enter_context(closing(open_path(store_path)))
        return _reconciled(datasets, recipe, as_series, store)


def _reconciled(
    datasets: list[Dataset], recipe: Recipe, as_series: bool, store: Dataset | None
) -> tuple[list[Dataset], Recipe]:
    datasets, recipe = named_alike(datasets, recipe, store)
    datasets = with_one_z(datasets, recipe, store)
    if recipe.stack:
        datasets = [without_grib_keys(it, [*recipe.stack, SURFACE_Z]) for it in datasets]
    elif store:
        datasets = [with_stored_grib_keys(it, store) for it in datasets]
    is_combined = bool(len(datasets) > 1 or as_series or recipe.stack or recipe.accumulate)
    merges = (EXPVER not in store.dims if store else is_combined) and EXPVER not in dims_asked(recipe)
    if merges:
        datasets = [merged_versions(it) if has_both_versions(it) else it for it in datasets]
    if len(datasets) > 1 and recipe.overlap != "keep" and not recipe.concat_dim:
        datasets = with_best_versions(datasets)
    return with_versions_told(datasets, store) if store else datasets, recipe
