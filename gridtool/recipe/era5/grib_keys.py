"""The numeric `GRIB_*` attributes, which only the data store's newer files have."""

from collections.abc import Sequence

from gridtool.model.dataset import Attrs, Dataset, Variable
from gridtool.recipe import choose
from gridtool.recipe.computing.levels import variables_meant


def without_grib_keys(dataset: Dataset, patterns: Sequence[str]) -> Dataset:
    """Only new files have these numbers, so a join with old ones would make a variable of each."""
    variables = {}
    for name in (
        name
        for it in variables_meant(patterns, dataset.variables)
        for name in choose.names_matching(it, dataset.variables)
    ):
        own = dataset.variables[name]
        if keys := _grib_keys(own):
            variables[name] = own.without_attrs(*keys)
    return dataset.with_variables(variables)


def with_stored_grib_keys(dataset: Dataset, store: Dataset) -> Dataset:
    """Old files lack these numbers, which is no difference from a store made of new ones."""
    variables = {
        name: it.with_attrs(keys)
        for name, it in dataset.variables.items()
        if name in store.variables and not _grib_keys(it) and (keys := _grib_keys(store.variables[name]))
    }
    return dataset.with_variables(variables)


def _grib_keys(variable: Variable) -> Attrs:
    return {key: it for key, it in variable.attrs.items() if key[:5] == "GRIB_" and not isinstance(it, str)}
