"""Open files and stores as one dataset, and apply a recipe to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gridtool.formats.detect import open_path
from gridtool.formats.table.options import Room
from gridtool.io.remote.url import Location, Url
from gridtool.model import roles
from gridtool.model.dataset import Dataset, Variable
from gridtool.model.physical import unpacked
from gridtool.recipe.lineage import Derivation, Lineage, inherited, spans_of
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.scan import Spread, scan
from gridtool.recipe.statistics import has_statistics, with_statistics, without_statistics
from gridtool.recipe.tables import are_tables, read_tables
from gridtool.runtime.processes import process_map

if TYPE_CHECKING:
    from gridtool.recipe.derived import Cadence, Sums

_AS_THEY_ARE, _ANY_ROOM = Recipe(), Room()


@dataclass(frozen=True)
class Prepared:
    dataset: Dataset
    lineage: Lineage
    sums: Mapping[str, "Sums"] = field(default_factory=dict)  # that the recipe made, by variable


def open_sources(
    paths: Sequence[Location],
    recipe: Recipe = _AS_THEY_ARE,
    as_series: bool = False,
    in_full: bool = False,
    workers: int | None = None,
    room: Room = _ANY_ROOM,
    spread: Spread | None = None,
) -> Dataset:
    """The dataset that `prepare` makes."""
    if len(paths) == 1 and recipe == _AS_THEY_ARE and not as_series and not are_tables(paths, recipe):
        return _open_one(paths[0], in_full)
    return prepare(paths, recipe, as_series, in_full, workers, room, spread).dataset


def prepare(
    paths: Sequence[Location],
    recipe: Recipe = _AS_THEY_ARE,
    as_series: bool = False,
    in_full: bool = False,
    workers: int | None = None,
    room: Room = _ANY_ROOM,
    spread: Spread | None = None,
    cadence: "Cadence | None" = None,
) -> Prepared:
    """Apply the recipe's steps in their order, each loading only if it is needed.

    With `as_series`, even one file is held to the rules for joining. `in_full` is `open_path`'s.
    """
    if tables := are_tables(paths, recipe):
        datasets = [read_tables([Path(str(path)) for path in paths], recipe, as_series, room, workers)]
    elif len(paths) == 1 and recipe == _AS_THEY_ARE and not as_series:
        dataset = _open_one(paths[0], in_full)
        return Prepared(dataset, inherited([dataset], {}))
    else:
        # A forked process could not use the bucket.
        processes = 1 if any(isinstance(path, Url) for path in paths) else workers
        datasets = scan(paths, recipe, in_full, spread or partial(process_map, workers=processes))
    lineage = inherited(datasets, recipe.rename)
    # A stack's statistics would not be true of a subset, or of a longer series.
    needs_statistics = bool(recipe.stack) or any(map(has_statistics, datasets))
    dataset, *others = datasets = [without_statistics(it) for it in datasets]
    if not tables and (others or as_series or recipe.concat_dim or recipe.overlap != "error"):
        from gridtool.recipe.join.invariants import with_invariants
        from gridtool.recipe.join.join import join

        datasets = with_invariants(datasets, recipe.concat_dim) if recipe.stack else datasets

        dataset = join(datasets, recipe.concat_dim, recipe.overlap)
    prepared = Prepared(dataset, lineage)
    if recipe.accumulate or recipe.scale:
        prepared = _derived(prepared, recipe, cadence, in_full)
    if recipe.sel or recipe.isel:
        prepared = _selected(prepared, recipe)
    dataset, lineage = prepared.dataset, prepared.lineage
    if prepared.sums and cadence is None:  # an append tells of the sums that it adds
        from gridtool.recipe.derived import missing_sums_notes

        dataset = replace(dataset, notes=(*dataset.notes, *missing_sums_notes(prepared.sums)))
    if recipe.stack:
        from gridtool.recipe.derived import numeric_names
        from gridtool.recipe.stack import stack

        names = [name for it in recipe.stack for name in numeric_names("--stack", it, dataset)]
        listed_dims = [dim for dim, text in recipe.sel.items() if ".." not in text]
        dataset = stack(dataset, recipe.stack, listed_dims, dtype=np.dtype(recipe.stack_dtype))
        lineage = lineage.stacked(dataset, names)
    stored, dataset = dataset, unpacked(dataset) if recipe.unpack else dataset
    if recipe.keepbits is not None:
        from gridtool.recipe.rounding import rounded

        dataset = rounded(dataset, recipe.keepbits, stored)
        lineage = lineage.then(roles.fields(dataset), Derivation(keepbits=recipe.keepbits))
    return Prepared(with_statistics(dataset) if needs_statistics else dataset, lineage, prepared.sums)


def _open_one(path: Location, in_full: bool) -> Dataset:
    return open_path(path, attr_types=in_full, in_full=in_full, locate=in_full)


def _derived(source: Prepared, recipe: Recipe, cadence: "Cadence | None", in_full: bool) -> Prepared:
    from gridtool.recipe.derived import Cadence, accumulated, numeric_names, scaled, widened

    dataset = source.dataset
    if recipe.stack_dtype == "float64":
        dataset = widened(dataset, recipe.stack, np.dtype(recipe.stack_dtype))
    dataset, sums = accumulated(dataset, recipe.accumulate, cadence or Cadence(), in_full)
    dataset, lineage = scaled(dataset, recipe.scale), source.lineage
    for pattern, steps in recipe.accumulate.items():
        lineage = lineage.then(numeric_names("--accumulate", pattern, dataset), Derivation((steps,)))
    for pattern, factor in recipe.scale.items():
        lineage = lineage.then(numeric_names("--scale", pattern, dataset), Derivation(scale=factor))
    step = next((it.step for it in sums.values() if it.step), lineage.step)
    return Prepared(dataset, replace(lineage, step=step), sums)


def _selected(source: Prepared, recipe: Recipe) -> Prepared:
    from gridtool.recipe.instants import Even
    from gridtool.recipe.join.axis import joining_dim
    from gridtool.recipe.subset import subset
    from gridtool.recipe.timeline import find_timeline

    whole, lineage = source.dataset, source.lineage
    # Variables that count the steps show afterwards which ones were taken. No file can have their names.
    counters = {
        f"{dim}\0": Variable((dim,), Even(np.array(0), 1, whole.dims[dim]), {})
        for dim in {it.dim for it in source.sums.values()}
    }
    part = subset(replace(whole, variables=whole.variables | counters), recipe.sel, recipe.isel)
    sums = {name: it.at(part.variables[f"{it.dim}\0"].data) for name, it in source.sums.items()}
    dim = joining_dim([whole], recipe.concat_dim)
    if dim in whole.dims and dim and part.dims[dim] < whole.dims[dim]:
        timeline = find_timeline([whole], dim)
        lineage = lineage.with_selected(
            spans_of(timeline.parts[0]) if timeline else [[0, whole.dims[dim] - 1]]
        )
    variables = {name: it for name, it in part.variables.items() if name not in counters}
    return Prepared(replace(part, variables=variables), lineage, sums)
