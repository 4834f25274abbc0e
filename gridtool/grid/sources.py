"""Open files and stores as one dataset, and apply a recipe to it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gridtool.errors import GridtoolError
from gridtool.formats.detect import open_path
from gridtool.grid import choose
from gridtool.grid.physical import unpacked
from gridtool.grid.recipe import Recipe
from gridtool.grid.statistics import has_statistics, with_statistics, without_statistics
from gridtool.model import roles
from gridtool.model.arrays import InMemory, same_values
from gridtool.model.dataset import Dataset, Variable, same_attrs

_AS_THEY_ARE = Recipe()


def open_sources(
    paths: Sequence[Path], recipe: Recipe = _AS_THEY_ARE, as_series: bool = False, checked: bool = False
) -> Dataset:
    """Apply the recipe's steps in their order, each loading only if it is needed.

    With `as_series`, even one file is held to the rules for joining. `checked` is `open_path`'s.
    """
    if len(paths) == 1 and recipe == _AS_THEY_ARE and not as_series:
        return open_path(paths[0], checked=checked)
    datasets = _open_each(paths, recipe, checked)
    # A stack's statistics would not be true of a subset, or of a longer series.
    needs_statistics = bool(recipe.stack) or any(map(has_statistics, datasets))
    dataset, *others = datasets = [without_statistics(it) for it in datasets]
    if others or as_series or recipe.concat_dim or recipe.overlap != "error":
        from gridtool.grid.join.join import join

        dataset = join(datasets, recipe.concat_dim, recipe.overlap)
    if recipe.accumulate or recipe.scale:
        from gridtool.grid.derived import derive

        dataset = derive(dataset, recipe.accumulate, recipe.scale)
    if recipe.sel or recipe.isel:
        from gridtool.grid.subset import subset

        dataset = subset(dataset, recipe.sel, recipe.isel)
    if recipe.stack:
        from gridtool.grid.stack import stack

        dataset = stack(dataset, recipe.stack, [dim for dim, text in recipe.sel.items() if ".." not in text])
    if recipe.unpack:
        dataset = unpacked(dataset)
    if recipe.keepbits is not None:
        from gridtool.grid.rounding import rounded

        dataset = rounded(dataset, recipe.keepbits)
    return with_statistics(dataset) if needs_statistics else dataset


def _open_each(paths: Sequence[Path], recipe: Recipe, checked: bool) -> list[Dataset]:
    names: dict[str, None] = {}
    dims: dict[str, None] = {}
    seen: dict[str, Variable] = {}
    opened, wanted_fields = [], set()
    for number, path in enumerate(paths):
        dataset = open_path(path, attr_types=number == 0, checked=checked)
        if len(paths) > 1:
            dataset.close()
        names |= dict.fromkeys(choose.all_names(dataset))
        dims |= dict.fromkeys(dataset.dims)
        chosen, other_fields = _chosen(dataset, recipe), None
        if recipe.vars and choose.all_names(chosen):
            wanted_fields.update(roles.fields(dataset))
        elif recipe.vars:
            chosen, other_fields = _only_times(dataset), roles.fields(dataset)
        renamed = choose.rename(chosen, recipe.rename) if recipe.rename else chosen
        opened.append((_sharing(renamed, seen), other_fields))

    source = str(paths[0]) if len(paths) == 1 else f"{paths[0]} and the other files"
    choose.check_known("--rename", recipe.rename, names | dims, source)
    for option, patterns in (("--vars", recipe.vars), ("--drop", recipe.drop)):
        choose.check_known(option, patterns, [*names, *recipe.rename.values()], source)
    # A file without the wanted variables still counts if it is of their series, which it leaves a hole in.
    datasets = [it for it, others in opened if others is None or wanted_fields.intersection(others)]
    if recipe.drop and not any(map(choose.all_names, datasets)):
        raise GridtoolError(f"{source}: --drop leaves no variable")
    return datasets


def _chosen(dataset: Dataset, recipe: Recipe) -> Dataset:
    """Variables may be chosen by their old names or their new ones."""

    def in_this_file(patterns: list[str]) -> list[str]:
        absent = [it for it in patterns if it not in dataset.variables]
        return patterns + [old for old, new in recipe.rename.items() if new in absent]

    kept = choose.keep(dataset, in_this_file(recipe.vars)) if recipe.vars else dataset
    return choose.drop(kept, in_this_file(recipe.drop))


def _only_times(dataset: Dataset) -> Dataset:
    variables = dataset.variables.items()
    return choose.keep(dataset, [name for name, it in variables if len(it.dims) < 2 and roles.has_dates(it)])


def _sharing(dataset: Dataset, seen: dict[str, Variable]) -> Dataset:
    """Reuse the attributes and coordinates of the file before, so that 10,000 files take little memory."""
    variables = {}
    for name, variable in dataset.variables.items():
        if (earlier := seen.get(name)) and same_attrs(earlier.attrs, variable.attrs):
            ours, theirs = variable.data, earlier.data
            is_same = (
                isinstance(ours, InMemory)
                and isinstance(theirs, InMemory)
                and (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
                and same_values(ours.values, theirs.values).all()
            )
            variable = replace(variable, attrs=earlier.attrs, data=theirs if is_same else ours)
        variables[name] = seen[name] = variable
    return replace(dataset, variables=variables)
