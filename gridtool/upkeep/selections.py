"""Find a store's steps among those of its sources, where it was given only some of them."""

from collections.abc import Callable

import numpy as np

from gridtool.conversion.editing.fingerprints import fingerprints
from gridtool.model.arrays import Values
from gridtool.model.dataset import Dataset
from gridtool.recipe.computing.statistics import (
    has_statistics,
    period_of,
    with_statistics,
    without_statistics,
)
from gridtool.recipe.cutting.cut import take
from gridtool.recipe.lineage import Lineage
from gridtool.recipe.times.instants import usual_step
from gridtool.recipe.times.timeline import find_timeline
from gridtool.store.problems import Problem


def as_selected(
    source: Dataset, store: Dataset, dim: str, lineage: Lineage, times_of_files: Callable[[], list[Values]]
) -> tuple[Dataset, list[Problem], list[str]]:
    """The steps of `source` to compare with `store`, with what to report of the others."""
    if not 0 < store.dims.get(dim, 0) < source.dims.get(dim, 0):
        return source, [], []
    timeline = find_timeline([source, store], dim)
    if not timeline and lineage.complete and not lineage.selected:
        return source, [], []
    offered, held = timeline.instants if timeline else _marks(source, store, dim)
    places = places_among(offered, held)
    if places is None:
        return source, [], []
    is_lacking = np.ones(len(offered), bool)
    is_lacking[places] = False
    left_out, problems = np.count_nonzero(is_lacking), []
    if timeline:
        is_lacking &= ~is_within(offered, lineage)
        # The first steps alone are what a store has that was not kept up to date.
        if not lineage.complete and is_lacking[: places.max()].any():
            is_lacking &= _is_beyond_selection(offered, np.sort(held), times_of_files())
        if is_lacking.any():
            first = timeline.clock.text(offered[is_lacking][0])
            problems = [Problem(f"it lacks {is_lacking.sum():,} step(s) of {source.name}, from {first}")]
    elif not lineage.selected and np.ptp(places) < len(places):
        return source, [], []
    chosen = take(without_statistics(source), {dim: places})
    presumed = "are taken as not selected, which the store does not record"
    known = "were not selected" if lineage.complete else presumed
    notes = [] if problems else [f"{left_out:,} step(s) of {source.name} {known}"]
    return with_statistics(chosen, period_of(source)) if has_statistics(source) else chosen, problems, notes


def _marks(source: Dataset, store: Dataset, dim: str) -> list[Values]:
    names = [
        name
        for name, it in source.variables.items()
        if dim in it.dims and name in store.variables and store.variables[name].dims == it.dims
    ]
    return [fingerprints(it, dim, names).values for it in (source, store)]


def places_among(offered: Values, held: Values) -> Values | None:
    """Where each held mark is among those offered. Marks that repeat are taken in their order."""
    order = np.argsort(offered, kind="stable")
    firsts, stops = (np.searchsorted(offered[order], held, side) for side in ("left", "right"))
    if (firsts == stops).any():
        return None
    if (stops - firsts == 1).all():
        return order[firsts]
    places = [-1]
    for first, stop in zip(firsts, stops, strict=True):
        equal = order[first:stop]
        places.append(equal[np.searchsorted(equal, places[-1], "right") % len(equal)])
    return np.array(places[1:])


def is_within(instants: Values, lineage: Lineage) -> Values:
    firsts, lasts = np.array(lineage.selected, np.int64).reshape(-1, 2).T
    return np.asarray(np.searchsorted(firsts, instants, "right") > np.searchsorted(lasts, instants, "left"))


def _is_beyond_selection(offered: Values, held: Values, files: list[Values]) -> Values:
    """For a store with no record: the times of the files that no likely selection would have passed over."""
    stride, step = usual_step([held]), usual_step([offered])
    shares = [np.count_nonzero(_is_among(it, held)) for it in files]
    is_cut = any(0 < share < len(it) for share, it in zip(shares, files, strict=True))
    if not is_cut and stride <= 1.5 * step:
        return np.ones(len(offered), bool)
    passed_over = [
        it
        for share, it in zip(shares, files, strict=True)
        if len(it) and not share and (np.ptp(it) + step >= stride or it.max() >= held.max() + stride)
    ]
    return np.isin(offered, np.concatenate([offered[:0], *passed_over]))


def _is_among(instants: Values, ascending: Values) -> Values:
    return np.asarray(ascending[np.searchsorted(ascending, instants) % len(ascending)] == instants)
