"""Open files and stores as one dataset, and apply a recipe to it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING

from gridtool.errors import GridtoolError
from gridtool.formats.contents import Contents, with_contents
from gridtool.formats.detect import open_path
from gridtool.formats.table.options import Room
from gridtool.io.containers.members import Member
from gridtool.io.places import place_of
from gridtool.io.source import Location
from gridtool.model.dataset import Dataset
from gridtool.model.roles import fields
from gridtool.recipe.computing.statistics import has_statistics, with_statistics, without_statistics
from gridtool.recipe.era5.names import has_levels
from gridtool.recipe.era5.reconcile import reconciled
from gridtool.recipe.join.axis import with_invariants
from gridtool.recipe.lineage import inherited
from gridtool.recipe.prepared import Prepared
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.scan import Spread, scan
from gridtool.recipe.step import Step, steps_of
from gridtool.recipe.tables import are_tables, read_tables
from gridtool.runtime.machine import usable_cores
from gridtool.runtime.processes import process_map

if TYPE_CHECKING:
    from gridtool.recipe.computing.derived import Cadence

_AS_THEY_ARE, _ANY_ROOM = Recipe(), Room()


def open_sources(
    paths: Sequence[Location], recipe: Recipe = _AS_THEY_ARE, workers: int | None = None
) -> Dataset:
    """The dataset that `prepare` makes, for a reader, who needs no lineage."""

    def open_all(found: Contents) -> Dataset:
        if len(found.paths) == 1 and not recipe.given and not are_tables(found.paths, recipe):
            return open_path(found.paths[0], attr_types=False).noting(*found.notes)
        return _prepare(found.paths, recipe, workers=workers).dataset.noting(*found.notes)

    return with_contents(open_all, paths, workers=workers)


def prepare(
    paths: Sequence[Location],
    recipe: Recipe = _AS_THEY_ARE,
    as_series: bool = False,
    in_full: bool = False,
    workers: int | None = None,
    room: Room = _ANY_ROOM,
    spread: Spread | None = None,
    cadence: "Cadence | None" = None,
    store: Location | None = None,
) -> Prepared:
    """Apply the recipe's steps in their order.

    With `as_series`, even one file is held to the rules for joining. `in_full` is `open_path`'s.
    `store` is one that the files extend, or are compared with.
    """

    def prepare_all(found: Contents) -> Prepared:
        # A cluster's workers would unpack again what is unpacked here, only to read its headers.
        mapper = None if any(isinstance(it, Member) for it in found.paths) else spread
        done = _prepare(found.paths, recipe, as_series, in_full, workers, room, mapper, cadence, store)
        return replace(done, dataset=done.dataset.noting(*found.notes))

    return with_contents(prepare_all, paths, room.folder, in_full, workers)


def _prepare(
    paths: Sequence[Location],
    recipe: Recipe,
    as_series: bool = False,
    in_full: bool = False,
    workers: int | None = None,
    room: Room = _ANY_ROOM,
    spread: Spread | None = None,
    cadence: "Cadence | None" = None,
    store: Location | None = None,
) -> Prepared:
    if tables := are_tables(paths, recipe):
        datasets = [read_tables([Path(str(path)) for path in paths], recipe, as_series, room, workers)]
    elif len(paths) == 1 and not recipe.given and not as_series and not store:
        dataset = open_path(paths[0], attr_types=in_full, in_full=in_full, locate=in_full)
        return Prepared(dataset, inherited([dataset], {}))
    else:
        places = set(map(place_of, paths))
        # Where requests take time, a process that waits for its batch leaves its core to another.
        wanted = workers or usable_cores() * (2 if any(it.latency_s for it in places) else 1)
        processes = wanted if all(it.survives_fork for it in places) else 1
        datasets = scan(paths, recipe, in_full, spread or partial(process_map, workers=processes), store)
    lineage = inherited(datasets, recipe.rename)
    # A stack's statistics would not be true of a subset, or of a longer series.
    needs_statistics = bool(recipe.stack) or any(map(has_statistics, datasets))
    datasets = [without_statistics(it) for it in datasets]
    if not tables:
        datasets, recipe = reconciled(datasets, recipe, as_series, store)
    dataset, *others = datasets
    if not tables and (
        others or as_series or recipe.concat_dim or recipe.overlap != "error" or recipe.fill_gaps
    ):
        dataset, recipe = _joined(datasets, recipe, store, is_compared=bool(store) and not as_series)
    prepared = reduce(partial(_apply, recipe), steps_of(recipe), Prepared(dataset, lineage, in_full, cadence))
    dataset = prepared.dataset
    if prepared.sums and cadence is None:  # an append tells of the sums that it adds
        from gridtool.recipe.computing.derived import missing_sums_notes

        dataset = dataset.noting(*missing_sums_notes(prepared.sums))
    return replace(prepared, dataset=with_statistics(dataset) if needs_statistics else dataset)


def _joined(
    datasets: list[Dataset], recipe: Recipe, store: Location | None, is_compared: bool
) -> tuple[Dataset, Recipe]:
    """A store that has grown no longer says which times it selected, so a comparison takes all it can."""
    from gridtool.recipe.join.combine import combine
    from gridtool.recipe.join.join import join

    def join_by(files: Sequence[Dataset], overlap: str) -> Dataset:
        if not any(map(fields, files)):  # times alone
            return join(files, recipe.concat_dim, overlap)
        return combine(files, Recipe(recipe.given | {"overlap": overlap, "fill_gaps": False}), store)

    if recipe.stack:
        pairs = zip(datasets, with_invariants(datasets, recipe.concat_dim), strict=True)
        datasets = [timed if has_levels(timed) else static for timed, static in pairs]
    try:
        return combine(datasets, recipe, store), recipe
    except GridtoolError as error:
        refusal = error
    from gridtool.recipe.uneven import join_uneven

    if found := join_uneven(datasets, recipe, join_by, selects_common=is_compared):
        return found
    raise refusal


def _apply(recipe: Recipe, before: Prepared, step: Step) -> Prepared:
    after = step.apply(before, recipe) if step.apply else before
    if not step.derives or after.lineage is not before.lineage:
        return after
    old = before.dataset.variables
    changed = [name for name, it in after.dataset.variables.items() if it is not old.get(name)]
    traces = {it.name: [recipe.given[it.name]] for it in step.options if it.name in recipe.given}
    return replace(after, lineage=after.lineage.then(changed, **traces))
