"""Find the part of a store that its sources cover, where they have only some of its steps or channels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from gridtool.conversion.editing.channels import labels_for, stack_channels
from gridtool.model import roles
from gridtool.model.arrays import Values
from gridtool.model.dataset import CHANNEL, STACK, Dataset
from gridtool.model.joined import Rearranged
from gridtool.model.physical import physical
from gridtool.model.selected import take_along
from gridtool.model.times import clock_of, with_counting
from gridtool.recipe.computing.derived import Sums
from gridtool.recipe.computing.statistics import without_statistics
from gridtool.recipe.cutting.cut import values_at
from gridtool.recipe.join.axis import spread
from gridtool.recipe.lineage import Lineage, channels_of
from gridtool.recipe.times.instants import Decoded, compact, gathered
from gridtool.recipe.times.timeline import find_timeline
from gridtool.store.problems import Problem
from gridtool.upkeep.coverage import Coverage
from gridtool.upkeep.selections import is_within, places_among


@dataclass
class Places:
    """Where a part lies in its store."""

    along: dict[str, Values] = field(default_factory=dict)  # by dimension
    of_sums: dict[tuple[str, str], Values] = field(default_factory=dict)  # by variable and dimension

    def in_store(self, name: str, dim: str, at: int) -> int:
        own = self.of_sums.get((name, dim), self.along.get(dim))
        return at if own is None else int(own[at])


def shared_steps(
    source: Dataset, store: Dataset, dim: str, lineage: Lineage, sums: Mapping[str, Sums], where: Places
) -> tuple[Dataset, Dataset, list[Problem]] | None:
    """Both at the times that they share, or None if the source has all of the store's."""
    if not (
        source.dims.get(dim) and store.dims.get(dim) and (timeline := find_timeline([source, store], dim))
    ):
        return None
    offered, held = timeline.instants
    if np.isin(held, offered).all():
        return None
    is_shared, problems = np.isin(offered, held), []
    lacking = offered[~is_shared & ~(is_within(offered, lineage) & is_shared.any())]
    if len(lacking):
        first = timeline.clock.text(lacking[0])
        problems = [Problem(f"it lacks {len(lacking):,} step(s) of {source.name}, from {first}")]
    places = places_among(held, offered[is_shared])
    assert places is not None
    # A join gives each step what one file has only once, such as ERA5's expver.
    spreads = {
        name: spread(it, dim, len(offered))
        for name, it in source.variables.items()
        if name in store.variables and store.variables[name].dims == (dim, *it.dims)
    }
    theirs = _at(source.with_variables(spreads), dim, np.flatnonzero(is_shared))
    ours, where.along[dim] = _at(store, dim, places), places
    for name in theirs.variables.keys() & ours.variables.keys():
        # The store may have had the earlier terms of a sum, which these sources lack.
        broken = [it.is_broken for key, it in sums.items() if name in (key, STACK) and it.dim == dim]
        if broken and dim in theirs.variables[name].dims and dim in ours.variables[name].dims:
            whole = np.flatnonzero(~np.any(broken, axis=0)[is_shared])
            where.of_sums[name, dim] = places[whole]
            theirs, ours = (_with_steps(it, name, dim, whole) for it in (theirs, ours))
    return _with_instants(theirs), _with_instants(ours), problems


def shared_labels(
    source: Dataset, store: Dataset, time: str | None, where: Places
) -> tuple[Dataset, Dataset]:
    """The store at the source's channels, levels and so on, if it has them all."""
    channels = stack_channels(source) if stack_channels(store) else []
    for dim in [it for it in store.dims if it in source.variables and not source.variables[it].dims]:
        # A channel of a single level may have its own label, beside the levels of the others.
        if not any(dim in labels_for(store, it) for it in channels):
            source = _with_dim_of(source, store, dim)
    for dim, length in source.dims.items():
        theirs, ours = source.coordinate(dim), store.coordinate(dim)
        if dim == time or not (theirs and ours and length) or (length >= ours.shape[0] and dim != CHANNEL):
            continue
        wanted, held = (physical(dim, it).data.read() for it in (theirs, ours))
        if (wanted.dtype.kind in "iuf") != (held.dtype.kind in "iuf") or np.array_equal(wanted, held):
            continue
        if (places := places_among(held, wanted)) is not None:
            where.along[dim] = places
            source, store = without_statistics(source), _at(store, dim, places)
    return source, store


def _with_dim_of(source: Dataset, store: Dataset, dim: str) -> Dataset:
    """A file of one lead time or level has it as a scalar."""
    dims, gained = source.dims | {dim: 1}, {}
    for name, it in source.variables.items():
        own = store.variables[name].dims if name in store.variables else ()
        if dim in own and set(it.dims) <= set(own) - {dim}:
            wider = tuple(each for each in own if each == dim or each in it.dims)
            gained[name] = replace(it, dims=wider, data=Rearranged(it.data, it.dims, wider, dims))
    return replace(source.with_variables(gained), dims=dims)


def coverage_of(compared: Dataset, store: Dataset, dim: str | None) -> Coverage:
    """`compared` is a part of `store`."""
    names = roles.fields(store) or list(store.variables)
    own = [name for name in names if name in compared.variables and all(compared.variables[name].shape)]
    cells, store_cells = (
        sum(math.prod(dataset.variables[it].shape) for it in chosen)
        for dataset, chosen in ((compared, own), (store, names))
    )
    fields, store_fields = (
        sum(len(channels_of(dataset, it)) or 1 for it in chosen)
        for dataset, chosen in ((compared, own), (store, names))
    )
    steps = (it.dims.get(dim or "", 0) for it in (compared, store))
    return Coverage(
        cells / store_cells if store_cells else 1.0, next(steps), next(steps), fields, store_fields
    )


def _at(dataset: Dataset, dim: str, places: Values) -> Dataset:
    positions = gathered(compact(places), f"choosing along {dim}") if len(places) else range(0)
    return values_at(without_statistics(dataset), {dim: positions})


def _with_steps(dataset: Dataset, name: str, dim: str, places: Values) -> Dataset:
    it = dataset.variables[name]
    data = take_along(it.data, it.dims.index(dim), places if len(places) else range(0))
    return dataset.with_variables({name: replace(it, data=data)})


def counted_alike(source: Dataset, store: Dataset) -> tuple[Dataset, Dataset]:
    """A store counts its times as its first source did, which need not be the earliest."""
    shared = source.variables.keys() & store.variables.keys()
    clocks = [(clock_of(source.variables[it]), clock_of(store.variables[it])) for it in shared]
    if any(theirs and ours and theirs != ours for theirs, ours in clocks):
        return _with_instants(source), _with_instants(store)
    return source, store


def _with_instants(dataset: Dataset) -> Dataset:
    """Each file may count its times from another date."""
    dated = {name: it for name, it in dataset.variables.items() if clock_of(it)}
    for name, times in list(dated.items()):
        dated |= {it: with_counting(dataset.variables[it], times) for it in roles.bounds_of(dataset, name)}
    return dataset.with_variables(
        {
            name: replace(it, data=Decoded(name, it, clock), attrs={}, physical=True)
            for name, it in dated.items()
            if (clock := clock_of(it))
        }
    )
