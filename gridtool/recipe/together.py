"""Open the files of a format that makes one dataset of them all, under a recipe."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

from gridtool import options
from gridtool.errors import GridtoolError
from gridtool.formats.detect import open_path
from gridtool.formats.format import GridFormat
from gridtool.formats.together import Request
from gridtool.io.source import Location
from gridtool.model.arrays import Array
from gridtool.model.dataset import Dataset
from gridtool.recipe import choose
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.subset import subset


def open_together(
    format: GridFormat, parts: Sequence[Any], recipe: Recipe, store: Location | None
) -> tuple[Dataset, list[str]]:
    """The dataset, and the names of all the variables that it might have had."""
    old_names = {new: old for old, new in recipe.rename.items()}
    offered: list[str] = []

    def meant(patterns: list[str]) -> set[str]:
        either = [*patterns, *(old_names[it] for it in patterns if it in old_names and it not in offered)]
        return {name for it in either for name in choose.names_matching(it, offered)}

    def wanted(names: list[str]) -> set[str]:
        offered.extend(names)
        return (meant(recipe.vars) or set(names)) - meant(recipe.drop)

    def kept_positions(dataset: Dataset) -> dict[str, Array]:
        sel, isel = (
            {old_names.get(dim, dim): it for dim, it in own.items()} for own in (recipe.sel, recipe.isel)
        )
        try:
            return subset(dataset, sel, isel)[1] if sel or isel else {}
        except GridtoolError:  # it may be meant for what later steps make, and if not they will say so
            return {}

    with ExitStack() as opened:
        like = choose.rename(opened.enter_context(closing(open_path(store))), old_names) if store else None
        dims = (*options.names(recipe.concat_dim), *recipe.sel, *recipe.isel)
        request = Request(
            wanted,
            tuple(old_names.get(it, it) for it in dims),
            recipe.overlap,
            bool(recipe.stack),
            like,
            kept_positions,
        )
        return format.open_parts(parts, request), offered
