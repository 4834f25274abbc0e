"""Open files and stores as one dataset, and apply a recipe to it."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from gridtool.formats.detect import open_path
from gridtool.formats.table.options import Room
from gridtool.grid.physical import unpacked
from gridtool.grid.recipe import Recipe
from gridtool.grid.scan import Spread, scan
from gridtool.grid.statistics import has_statistics, with_statistics, without_statistics
from gridtool.grid.tables import are_tables, read_tables
from gridtool.model.dataset import Dataset
from gridtool.storage.processes import process_map
from gridtool.storage.remote.url import Location, Url

_AS_THEY_ARE, _ANY_ROOM = Recipe(), Room()


def open_sources(
    paths: Sequence[Location],
    recipe: Recipe = _AS_THEY_ARE,
    as_series: bool = False,
    in_full: bool = False,
    workers: int | None = None,
    room: Room = _ANY_ROOM,
    spread: Spread | None = None,
) -> Dataset:
    """Apply the recipe's steps in their order, each loading only if it is needed.

    With `as_series`, even one file is held to the rules for joining. `in_full` is `open_path`'s.
    """
    if tables := are_tables(paths, recipe):
        datasets = [read_tables([Path(str(path)) for path in paths], recipe, as_series, room, workers)]
    elif len(paths) == 1 and recipe == _AS_THEY_ARE and not as_series:
        return open_path(paths[0], attr_types=in_full, in_full=in_full, locate=in_full)
    else:
        # A forked process could not use the bucket.
        processes = 1 if any(isinstance(path, Url) for path in paths) else workers
        datasets = scan(paths, recipe, in_full, spread or partial(process_map, workers=processes))
    # A stack's statistics would not be true of a subset, or of a longer series.
    needs_statistics = bool(recipe.stack) or any(map(has_statistics, datasets))
    dataset, *others = datasets = [without_statistics(it) for it in datasets]
    if not tables and (others or as_series or recipe.concat_dim or recipe.overlap != "error"):
        from gridtool.grid.join.invariants import with_invariants
        from gridtool.grid.join.join import join

        datasets = with_invariants(datasets, recipe.concat_dim) if recipe.stack else datasets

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
    stored, dataset = dataset, unpacked(dataset) if recipe.unpack else dataset
    if recipe.keepbits is not None:
        from gridtool.grid.rounding import rounded

        dataset = rounded(dataset, recipe.keepbits, stored)
    return with_statistics(dataset) if needs_statistics else dataset
