"""Make one dataset of files that are split any way: along time if that is enough, or else as a mosaic."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from gridtool import options
from gridtool.errors import GridtoolError
from gridtool.formats.detect import open_path
from gridtool.io.source import Location
from gridtool.model import roles
from gridtool.model.arrays import InMemory
from gridtool.model.dataset import Dataset, base_name, listing, matching
from gridtool.recipe.choose import all_names, only
from gridtool.recipe.cutting.cut import refuse_indices, refuse_ragged
from gridtool.recipe.cutting.geotransform import check_same_transforms, with_transforms
from gridtool.recipe.join.agreement import align_labels, merged_groups
from gridtool.recipe.join.attributes import with_attribute_variables
from gridtool.recipe.join.axis import joining_dim
from gridtool.recipe.join.join import join
from gridtool.recipe.join.labels import Axis, axis_of, is_horizontal, is_map_axis, required_axis
from gridtool.recipe.join.mosaic import Mosaic
from gridtool.recipe.join.rebase import RECOUNTED_NOTE, rebase_times
from gridtool.recipe.join.skipped import with_skipped_steps, with_skipped_tiles
from gridtool.recipe.join.splits import data_names, find_splits
from gridtool.recipe.join.steps import GAP_NOTE
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.times.timeline import find_timeline
from gridtool.sizes import KiB

MOSAIC_NOTE = "put the files together along"


def combine(datasets: Sequence[Dataset], recipe: Recipe, store: Location | None = None) -> Dataset:
    """`store` is one that the result will extend or be compared with, whose dimensions it should have."""
    like = _outline(store) if store else None
    named = [joining_dim(datasets, it) or it for it in options.names(recipe.concat_dim)]
    if like and len(named) < 2:
        named = _dims_like(like, datasets, recipe) or named
    if len(named) > 1 and not _is_assembled(datasets, named):
        times = (it for it in named if axis_of(datasets, it, is_time=True))
        along = next(times, None) or next(iter(_time_choices(datasets, named)), None)
        whole = _mosaic(datasets, along, named, recipe, like)
        assert whole
        return whole
    try:
        series = join(datasets, recipe.concat_dim, recipe.overlap)
    except GridtoolError as error:
        return _tiled(datasets, named, recipe, like, error)
    return _without_gaps(series, recipe) if recipe.fill_gaps else series


def _is_assembled(datasets: Sequence[Dataset], named: list[str]) -> bool:
    """A lone dataset whose groups each have these dimensions must not gain the first group's."""
    return len(datasets) == 1 and all(len(matching(base_name(it), datasets[0].dims)) > 1 for it in named)


def _outline(store: Location) -> Dataset | None:
    """With its short coordinates in memory, since an append may replace their files."""
    with (
        suppress(GridtoolError),
        closing(open_path(store, in_full=True)) as whole,
    ):  # its user words the error
        own = {dim: it for dim in whole.dims if (it := whole.coordinate(dim)) and it.nbytes < 64 * KiB}
        return whole.with_variables(
            {dim: replace(it, data=InMemory(it.data.read())) for dim, it in own.items()}
        )
    return None


def _dims_like(store: Dataset, datasets: Sequence[Dataset], recipe: Recipe) -> list[str]:
    """The store's dimensions that the files have as scalars. One run alone would not show them."""
    along = joining_dim([store], recipe.concat_dim)
    scalars = {name for it in datasets for name, own in it.variables.items() if not own.dims}
    order = dict.fromkeys(dim for name in roles.fields(store) for dim in store.variables[name].dims)
    others = [dim for dim in order if dim in scalars and dim != along and store.coordinate(dim)]
    return [along, *others] if along and others and axis_of(datasets, along, is_time=True) else []


def _time_choices(datasets: Sequence[Dataset], named: Sequence[str] = ()) -> list[str]:
    """A forecast's start comes before its valid time, which does not tile with the lead time."""
    usual, variables = joining_dim(datasets, None), datasets[0].variables
    scalars = [name for name, it in variables.items() if not it.dims and roles.has_dates(it)]
    starts = [it for it in scalars if variables[it].text("standard_name") == "forecast_reference_time"]
    starts = starts or [it for it in scalars if it == "time"]
    choices = dict.fromkeys([*starts, usual] if usual in scalars else [usual])
    return [it for it in choices if it and it not in named and axis_of(datasets, it, is_time=True)]


def _tiled(
    datasets: Sequence[Dataset], named: list[str], recipe: Recipe, like: Dataset | None, error: GridtoolError
) -> Dataset:
    """For files that do not join along one dimension, for the reason `error`."""
    if len(datasets) < 2 or not all(axis_of(datasets, it) or axis_of(datasets, it, True) for it in named):
        raise error
    errors = []
    times = [it for it in named if axis_of(datasets, it, is_time=True)] or _time_choices(datasets)
    choices: Sequence[str | None] = times
    for along in choices or [None]:
        try:
            if whole := _mosaic(datasets, along, named, recipe, like, if_split=not recipe.fill_gaps):
                return whole
        except GridtoolError as other:
            errors.append(other)
    raise [*errors, error][0] from None


def _without_gaps(series: Dataset, recipe: Recipe) -> Dataset:
    dim = joining_dim([series], recipe.concat_dim)
    time = axis_of([series], dim, is_time=True) if dim else None
    if time is None or _fillable(series, time) is time:
        return series
    return _assembled([series], [time.dim], time.dim, fills=True)


def _fillable(series: Dataset, time: Axis) -> Axis:
    """With the steps that it skips, if its coordinate can say when those are."""
    timeline = find_timeline([series], time.dim)
    own = series.coordinate(time.dim)
    return (
        with_skipped_steps(time)
        if own and roles.has_dates(own) and timeline and timeline.name == time.dim
        else time
    )


def _mosaic(
    datasets: Sequence[Dataset],
    along: str | None,
    named: list[str],
    recipe: Recipe,
    like: Dataset | None,
    if_split: bool = False,
) -> Dataset | None:
    time = required_axis(datasets, along, is_time=True) if along else None
    given = [required_axis(datasets, it) for it in named if it != along]
    splits = find_splits(datasets, time, given, recipe.fill_gaps)
    if if_split and len(splits) == len(given) and not (given and time and time.varies):
        return None
    dims = [it.dim for it in splits]
    pieces = _series(datasets, time, splits, recipe.overlap)
    if like and recipe.fill_gaps:  # a run may lack one of the store's lead times altogether
        own = [it for it in dims if like.coordinate(it) and not is_horizontal(like, it)]
        own = [it for it in own if not recipe.coarsen.keys() & {it, base_name(it)}]  # whose labels are means
        pieces += [replace(only(like, [it]), groups={}, notes=()) for it in own]
    whole = _assembled(pieces, [along, *dims] if along else dims, along, recipe.fill_gaps)
    whole = replace(
        whole,
        name=datasets[0].name + (f" and {len(datasets) - 1:,} more" if len(datasets) > 1 else ""),
        files=tuple(file for it in datasets for file in it.files),
    )
    found = [f"{it.dim} ({whole.dims[it.dim]:,})" for it in (time, *splits) if it]
    return whole.noting(f"{MOSAIC_NOTE} {listing(found)}") if len(splits) > len(given) else whole


def _series(
    datasets: Sequence[Dataset], time: Axis | None, splits: list[Axis], overlap: str
) -> list[Dataset]:
    """The files of each place joined along time, apart for variables that are in different files."""
    fields = data_names(datasets)
    tiles = defaultdict[Hashable, list[int]](list)
    pieces = []
    for number, dataset in enumerate(datasets):
        if time and time.kind_of[number] is not None:
            tiles[tuple((it.places[number], it.dim in dataset.dims) for it in splits)].append(number)
        else:
            pieces.append(dataset)
    dims = {it.dim for it in splits}
    for numbers in tiles.values():
        holders = defaultdict[str, list[int]](list)
        for number in numbers:
            for name in fields[number] - dims or [""]:
                holders[name].append(number)
        families = defaultdict[tuple[int, ...], set[str]](set)
        for name in sorted(holders):
            families[tuple(holders[name])].add(name)
        for family, names in families.items():
            files = [_without(datasets[n], fields[n] - names - dims) for n in family]
            series = join(files, time.dim if time else None, overlap)
            pieces.append(replace(series, name=files[0].name + " and others" * (len(files) > 1)))
    return pieces


def _without(dataset: Dataset, names: frozenset[str]) -> Dataset:
    return only(dataset, set(all_names(dataset)) - names) if names else dataset


def _with_holes(axis: Axis, pieces: list[Dataset]) -> Axis:
    own = next((it.variables[axis.dim] for it in pieces if is_map_axis(it, axis.dim)), None)
    return axis if own is None else with_skipped_tiles(axis, roles.is_longitude(axis.dim, own))


def _assembled(pieces: list[Dataset], dims: list[str], along: str | None, fills: bool) -> Dataset:
    axes = [required_axis(pieces, dim, dim == along) for dim in dims]
    # Attributes and units are those of the first corner, whatever the files are called.
    corners = [
        [np.inf if (own := it.positions(n)) is None else own.min() for it in axes] for n in range(len(pieces))
    ]
    order = sorted(range(len(pieces)), key=corners.__getitem__)
    axes = [replace(it, kind_of=[it.kind_of[n] for n in order]) for it in axes]
    pieces = [pieces[n] for n in order]
    own_notes = dict.fromkeys(note for it in pieces for note in it.notes)
    if fills and along:
        axes[0] = _fillable(pieces[0], axes[0])
        if (steps := np.diff(axes[0].labels)).size and steps.max() < 1.5 * steps.min():
            own_notes = {it: None for it in own_notes if not it.startswith(GAP_NOTE)}
    axes = [_with_holes(it, pieces) for it in axes]
    for axis in axes:
        if len(axis.edges) > 2:
            refuse_ragged(pieces[0], [axis.dim])
            refuse_indices(pieces[0], axis.dim)
    pieces, rebased = rebase_times(pieces)
    if len(pieces) > 1:  # the units of one tile are not the last word
        own_notes = {it: None for it in own_notes if RECOUNTED_NOTE not in it}
    pieces, aligned = align_labels(pieces, dims)
    check_same_transforms(pieces, None)
    pieces, spread = with_attribute_variables(pieces, along)
    mosaic = Mosaic(pieces, axes, along, fills)
    variables = mosaic.variables()
    groups, differing = merged_groups(pieces)
    lengths = {it.dim: len(it.labels) for it in axes}
    known = [
        *(dim for dim in dims if dim == along or dim not in pieces[0].dims),
        *(d for it in pieces for d in it.dims),
    ]
    lengths = {dim: n for it in pieces for dim, n in it.dims.items()} | lengths
    whole = Dataset(
        name=pieces[0].name,
        dims={dim: lengths[dim] for dim in known},
        variables=variables,
        groups=groups,
        unlimited=frozenset().union(*(it.unlimited for it in pieces)),
        unreadable={name: kind for it in pieces for name, kind in it.unreadable.items()},
        notes=(*own_notes, *mosaic.notes, *rebased, *aligned, *spread, *differing),
        files=tuple(file for it in pieces for file in it.files),
    )
    return with_transforms(pieces[0], whole, {it.dim: None for it in axes if len(it.edges) > 2})
