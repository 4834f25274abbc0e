"""Open files and stores as one dataset, and apply a recipe to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING

from gridtool.errors import GridtoolError
from gridtool.formats.contents import Contents, with_contents
from gridtool.formats.detect import open_path
from gridtool.formats.table.options import Room
from gridtool.formats.together import Request
from gridtool.io.containers.members import Member
from gridtool.io.source import Address, Location
from gridtool.model.arrays import Values
from gridtool.model.dataset import Dataset
from gridtool.model.roles import fields
from gridtool.recipe.computing.statistics import (
    has_statistics,
    period_of,
    with_first_statistics,
    without_statistics,
)
from gridtool.recipe.era5.names import has_levels
from gridtool.recipe.era5.reconcile import reconciled
from gridtool.recipe.indexes import resolved
from gridtool.recipe.join.axis import with_invariants
from gridtool.recipe.lineage import inherited
from gridtool.recipe.prepared import Prepared
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.scan import Source, Spread, on_processes, scan, unknown
from gridtool.recipe.step import Step, steps_of
from gridtool.recipe.tables import are_tables, read_tables

if TYPE_CHECKING:
    from gridtool.recipe.computing.derived import Cadence


@dataclass(frozen=True, kw_only=True)
class Opening:
    """What the sources are opened for, and with what."""

    as_series: bool = False  # even one file is held to the rules for joining
    in_full: bool = False  # as for `open_path`
    workers: int | None = None
    room: Room = field(default_factory=Room)
    spread: Spread | None = None
    cadence: "Cadence | None" = None
    store: Location | None = None  # that the files extend, or are compared with

    @property
    def is_plain(self) -> bool:
        return not (self.as_series or self.store)


_AS_THEY_ARE, _TO_READ = Recipe(), Opening()


def open_sources(
    paths: Sequence[Location], recipe: Recipe = _AS_THEY_ARE, workers: int | None = None
) -> Dataset:
    """The dataset that `prepare` makes, for a reader, who needs no lineage."""

    def open_all(found: Contents) -> Dataset:
        it = resolved(found.paths, recipe, is_plain=True)
        if lone := _as_it_is(it.sources, it.recipe, _TO_READ):
            return it.finish(lone).noting(*found.notes)
        return prepare_sources(it.sources, it.recipe, Opening(workers=workers), it.finish).dataset.noting(
            *found.notes
        )

    return with_contents(open_all, paths, workers=workers)


def prepare(paths: Sequence[Location], recipe: Recipe = _AS_THEY_ARE, how: Opening = _TO_READ) -> Prepared:
    """Apply the recipe's steps in their order."""

    def prepare_all(found: Contents) -> Prepared:
        # A cluster's workers would unpack again what is unpacked here, only to read its headers.
        own = replace(how, spread=None) if any(isinstance(it, Member) for it in found.paths) else how
        it = resolved(found.paths, recipe, how.is_plain)
        done = prepare_sources(it.sources, it.recipe, own, it.finish)
        return replace(done, dataset=done.dataset.noting(*found.notes))

    return with_contents(prepare_all, paths, how.room.folder, how.in_full, how.workers)


def _as_it_is(sources: Sequence[Source], recipe: Recipe, how: Opening) -> Dataset | None:
    """A lone grid of which nothing is asked."""
    if len(sources) > 1 or recipe.given or not how.is_plain:
        return None
    if isinstance(source := sources[0], Path | Address):
        hints = dict.fromkeys(("attr_types", "locate"), how.in_full)
        return None if are_tables([source], recipe) else open_path(source, how.in_full, **hints)
    format, header = source.header()
    return format.open_parts([header], Request()) if format.opens_together else header


def prepare_sources(
    sources: Sequence[Source],
    recipe: Recipe,
    how: Opening,
    finish: Callable[[Dataset], Dataset] = lambda it: it,
) -> Prepared:
    """`prepare`, for sources that are no containers. `finish` gets them once they are joined."""
    if lone := _as_it_is(sources, recipe, how):
        return Prepared(finish(lone), inherited([lone], {}))
    paths, as_series, store = unknown(sources), how.as_series, how.store
    if tables := are_tables(sources, recipe):
        datasets = [read_tables(paths, recipe, as_series, how.room, how.workers)]
    else:
        # What an index knows is quicker to rebuild here than to send.
        spread = map if len(paths) < len(sources) / 4 else how.spread or on_processes(paths, how.workers)
        datasets = scan(sources, recipe, how.in_full, spread, store)
    lineage = inherited(datasets, recipe.rename)
    # A stack's statistics would not be true of a subset, or of a longer series.
    needs_statistics = bool(recipe.stack or recipe.stats_period) or any(map(has_statistics, datasets))
    periods = [period_of(it) for it in datasets]
    datasets = [without_statistics(it) for it in datasets]
    if not tables:
        datasets, recipe = reconciled(datasets, recipe, as_series, store)
    dataset, *others = datasets
    if not tables and (
        others or as_series or recipe.concat_dim or recipe.overlap != "error" or recipe.fill_gaps
    ):
        dataset, recipe = _joined(datasets, recipe, store, is_compared=bool(store) and not as_series)
    if others and any("coarsen" in it for own in lineage.derived.values() for it in own.values()):
        from gridtool.recipe.coarsening.growing import check_blocks_join

        check_blocks_join(datasets)
    prepared = reduce(
        partial(_apply, recipe),
        steps_of(recipe),
        Prepared(finish(dataset), lineage, how.in_full, how.cadence),
    )
    dataset = prepared.dataset
    sums = {
        name: replace(it, file_times=partial(_file_times, datasets, name, it.dim))
        for name, it in prepared.sums.items()
    }
    prepared = replace(prepared, sums=sums)
    if prepared.sums and how.cadence is None:  # an append tells of the sums that it adds
        from gridtool.recipe.computing.derived import missing_sums_notes

        dataset = dataset.noting(*missing_sums_notes(prepared.sums))
    if needs_statistics:
        dataset = with_first_statistics(dataset, recipe.stats_period, periods, is_part=bool(store))
    return replace(prepared, dataset=dataset)


def _file_times(files: Sequence[Dataset], name: str, dim: str) -> list[Values]:
    from gridtool.recipe.times.timeline import find_timeline

    timed = [it for it in files if it.dims.get(dim)]
    holders = [it for it in timed if name in it.variables] or timed
    return list(timeline.instants) if holders and (timeline := find_timeline(holders, dim)) else []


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
