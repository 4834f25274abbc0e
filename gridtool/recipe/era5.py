"""Make ERA5's downloads fit together: old and new names, two kinds of `z`, final and preliminary data.

Where there is a `store`, which the files extend or are compared with, they are made to look like it.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.formats.detect import open_path
from gridtool.io.source import Location
from gridtool.model import roles
from gridtool.model.arrays import TEXT, Array, InMemory, Values, View
from gridtool.model.boxes import Box, whole, with_span
from gridtool.model.dataset import Attrs, Dataset, Variable, listing
from gridtool.model.joined import Rearranged
from gridtool.model.packing import Packing, packing_of
from gridtool.model.parallel import pieces_of
from gridtool.model.physical import physical
from gridtool.model.selected import take_along
from gridtool.recipe import choose
from gridtool.recipe.cutting.cut import take
from gridtool.recipe.join.axis import joining_dim, with_dim
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.times.timeline import find_timeline

# Each dimension's name in the data store until 2024, since then, and in GRIB.
_NAMES = (("time", "valid_time"), ("level", "pressure_level", "isobaricInhPa"))
_Z, _SURFACE_Z, _EXPVER = "z", "z_surface", "expver"
_UNKNOWN, _FINAL, _PRELIMINARY = 0, 1, 5


def synonyms(dim: str) -> tuple[str, ...]:
    return next((names for names in _NAMES if dim in names), (dim,))


def has_levels(dataset: Dataset) -> bool:
    return _is_like_era5(dataset) and any(map(_names_in(dataset).__contains__, _NAMES[1]))


def named_as_asked(dataset: Dataset, recipe: Recipe) -> Dataset:
    """One file, before variables are chosen from it."""
    asked = _SURFACE_Z in (*recipe.vars, *recipe.drop, *recipe.rename, *recipe.stack)
    is_own_name = _SURFACE_Z in recipe.rename.values()
    return _with_surface_z(dataset) if asked and not is_own_name and _has_flat_z(dataset) else dataset


def reconciled(
    datasets: list[Dataset], recipe: Recipe, as_series: bool, store_path: Location | None
) -> tuple[list[Dataset], Recipe]:
    """The files ready to be joined, and the recipe in their names."""
    if not any(map(_is_like_era5, datasets)):
        return datasets, recipe
    with ExitStack() as opened:
        store = None
        if store_path:
            with suppress(GridtoolError):  # whoever opens it next says what is wrong with it
                store = opened.enter_context(closing(open_path(store_path)))
        return _reconciled(datasets, recipe, as_series, store)


def _reconciled(
    datasets: list[Dataset], recipe: Recipe, as_series: bool, store: Dataset | None
) -> tuple[list[Dataset], Recipe]:
    datasets, recipe = _named_alike(datasets, recipe, store)
    datasets = _with_one_z(datasets, recipe, store)
    if recipe.stack:
        datasets = [_without_grib_keys(it, [*recipe.stack, _SURFACE_Z]) for it in datasets]
    elif store:
        datasets = [_with_stored_grib_keys(it, store) for it in datasets]
    is_combined = bool(len(datasets) > 1 or as_series or recipe.stack or recipe.accumulate)
    merges = (_EXPVER not in store.dims if store else is_combined) and _EXPVER not in _dims_asked(recipe)
    if merges:
        datasets = [_merged(it) if _has_both_versions(it) else it for it in datasets]
    if len(datasets) > 1 and recipe.overlap != "keep" and not recipe.concat_dim:
        datasets = _with_best_versions(datasets)
    return _with_versions_told(datasets, store) if store else datasets, recipe


def _names_in(dataset: Dataset) -> set[str]:
    return {*dataset.dims, *dataset.variables}


def _is_like_era5(dataset: Dataset) -> bool:
    return all(it in dataset.dims or it in dataset.variables for it in ("latitude", "longitude"))


def _dims_asked(recipe: Recipe) -> set[str]:
    return {*recipe.sel, *recipe.isel, *(recipe.concat_dim or "").split(",")}


def _without_grib_keys(dataset: Dataset, patterns: Sequence[str]) -> Dataset:
    """Only new files have these numbers, so a join with old ones would make a variable of each."""
    variables = {}
    for name in (name for it in patterns for name in choose.names_matching(it, dataset.variables)):
        own = dataset.variables[name]
        if keys := _grib_keys(own):
            variables[name] = own.without_attrs(*keys)
    return dataset.with_variables(variables)


def _with_stored_grib_keys(dataset: Dataset, store: Dataset) -> Dataset:
    """Old files lack these numbers, which is no difference from a store made of new ones."""
    variables = {
        name: it.with_attrs(keys)
        for name, it in dataset.variables.items()
        if name in store.variables and not _grib_keys(it) and (keys := _grib_keys(store.variables[name]))
    }
    return dataset.with_variables(variables)


def _grib_keys(variable: Variable) -> Attrs:
    return {key: it for key, it in variable.attrs.items() if key[:5] == "GRIB_" and not isinstance(it, str)}


# Names


def _own_name(dataset: Dataset, names: Sequence[str]) -> str | None:
    """What a file calls this dimension. A forecast has both `time` and `valid_time`, and they differ."""
    found = [it for it in names if it in dataset.dims or it in dataset.variables]
    return found[0] if len(found) == 1 or (found and _is_analysis(dataset, found)) else None


def _is_analysis(dataset: Dataset, names: Sequence[str]) -> bool:
    if tuple(names) != _NAMES[0] or not all(it in dataset.variables for it in names):
        return False
    start, valid = (dataset.variables[it] for it in names)
    is_alike = (start.dims, start.text("units")) == (valid.dims, valid.text("units"))
    return is_alike and np.array_equal(start.data.read(), valid.data.read())


def _named_alike(
    datasets: list[Dataset], recipe: Recipe, store: Dataset | None
) -> tuple[list[Dataset], Recipe]:
    """Names stay as they are, unless files differ in them or an option asks for an old one."""
    own = [[_own_name(it, names) if _is_like_era5(it) else None for it in datasets] for names in _NAMES]
    used = [set(filter(None, it)) for it in own]
    present, asked = set[str]().union(*map(_names_in, datasets)), _dims_asked(recipe)
    needs_old = any(
        len(found) > 1 or (found and names[0] in asked - present)
        for names, found in zip(_NAMES, used, strict=True)
    )
    renames: list[dict[str, str]] = [{} for _ in datasets]
    meant: dict[str, str] = {}
    for names, each, found in zip(_NAMES, own, used, strict=True):
        if not found:
            continue
        name = (store and _own_name(store, names)) or (names[0] if needs_old else min(found))
        meant |= {it: name for it in names if it in found or it not in present}
        for rename, old in zip(renames, each, strict=True):
            rename |= {old: name} if old and old != name else {}
    pairs = zip(datasets, renames, strict=True)
    return [_renamed(*pair) for pair in pairs], _in_names(recipe, meant)


def _renamed(dataset: Dataset, names: Mapping[str, str]) -> Dataset:
    if not names:
        return dataset
    # An analysis may have its times twice, under both names.
    dataset = choose.rename(
        choose.drop(dataset, [it for it in names.values() if it in dataset.variables]), names
    )
    return dataset.noting(*(f"took {old} as {new}" for old, new in names.items()))


def _in_names(recipe: Recipe, meant: Mapping[str, str]) -> Recipe:
    given = dict(recipe.given)
    for option in given.keys() & {"sel", "isel"}:
        spelled = {meant.get(dim, dim): it for dim, it in given[option].items()}
        given[option] = spelled if len(spelled) == len(given[option]) else given[option]
    if recipe.concat_dim in meant:
        given["concat_dim"] = meant[recipe.concat_dim]
    return Recipe(given)


# Geopotential on levels, and at the surface


def _has_flat_z(dataset: Dataset) -> bool:
    z = dataset.variables.get(_Z)
    if not z or not _is_like_era5(dataset) or _Z in dataset.dims or _SURFACE_Z in dataset.variables:
        return False
    if kind := z.text("GRIB_typeOfLevel"):
        return kind == "surface"
    # A single level may be a scalar, or in old files go unsaid, and then only the fields beside it tell.
    is_aloft = has_levels(dataset) or bool({"t", "u", "v", "r", "q", "w"} & dataset.variables.keys())
    return not is_aloft and not any(roles.is_vertical(dataset, dim) for dim in z.dims)


def _with_surface_z(dataset: Dataset) -> Dataset:
    """Unpacked, so that a store takes it from any later download, however that is packed."""
    z = physical(_Z, dataset.variables[_Z])
    named = choose.rename(dataset.with_variables({_Z: z}), {_Z: _SURFACE_Z})
    return _without_grib_keys(named, [_SURFACE_Z]).noting(f"took the surface's {_Z} as {_SURFACE_Z}")


def _with_one_z(datasets: list[Dataset], recipe: Recipe, store: Dataset | None) -> list[Dataset]:
    are_flat = list(map(_has_flat_z, datasets))
    is_aloft = any(
        _Z in it.variables and not is_flat and any(roles.is_vertical(it, dim) for dim in it.dims)
        for it, is_flat in zip(datasets, are_flat, strict=True)
    )
    is_named = any(_SURFACE_Z in it.variables for it in (*datasets, *([store] if store else [])))
    if not is_aloft and not (is_named and _SURFACE_Z not in recipe.rename.values()):
        return datasets
    is_wanted = not recipe.vars or any(choose.names_matching(it, [_SURFACE_Z]) for it in recipe.vars)
    is_wanted &= not any(choose.names_matching(it, [_SURFACE_Z]) for it in recipe.drop)
    kept = []
    for dataset, is_flat in zip(datasets, are_flat, strict=True):
        if not is_flat or is_wanted:
            kept.append(_with_surface_z(dataset) if is_flat else dataset)
        elif roles.fields(rest := choose.drop(dataset, [_Z])):
            kept.append(rest)
    return kept or datasets


# Final and preliminary data


def _versions(variable: Variable) -> Values:
    """`expver` is "0001" or 1 for final data, and 5 for preliminary."""
    known = {"1": _FINAL, "5": _PRELIMINARY}
    labels = variable.data.read()
    if labels.dtype == "S1" and labels.ndim:
        labels = np.ascontiguousarray(labels).view(f"S{labels.shape[-1]}")[..., 0]
    texts = (str(it).strip().lstrip("0").removesuffix(".0") for it in labels.astype(str).flat)
    return np.array([known.get(it, _UNKNOWN) for it in texts], "i1").reshape(labels.shape)


def _has_both_versions(dataset: Dataset) -> bool:
    own = dataset.coordinate(_EXPVER)
    return bool(own and _is_like_era5(dataset) and sorted(_versions(own)) == [_FINAL, _PRELIMINARY])


class _Merged(View):
    """The final value of each cell, or where that is missing, the preliminary one."""

    def __init__(self, final: Array, preliminary: Array, packing: Packing) -> None:
        super().__init__(final)
        self.preliminary, self.packing = preliminary, packing

    def _is_missing(self, stored: Values) -> Values:
        is_missing = np.asarray(stored != stored)
        for value in self.packing.missing:
            is_missing |= stored.view(self.packing.stored) == value
        return is_missing

    def read_into(self, box: Box, out: Values) -> None:
        self.base.read_into(box, out)
        if (is_missing := self._is_missing(out)).any():
            np.copyto(out, self.preliminary.read(box), where=is_missing)

    def version_at(self, axis: int, step: int) -> int:
        box = with_span(whole(self.shape), axis, step, step + 1)
        is_final = any(not self._is_missing(self.base.read(it)).all() for it in pieces_of(self.base, box))
        return _FINAL if is_final else _PRELIMINARY


def _merged(dataset: Dataset) -> Dataset:
    order = np.argsort(_versions(dataset.variables[_EXPVER])).tolist()
    variables = {}
    for name, variable in choose.drop(dataset, [_EXPVER]).variables.items():
        if _EXPVER in variable.dims:
            axis, dims = variable.dims.index(_EXPVER), tuple(it for it in variable.dims if it != _EXPVER)
            final, preliminary = (
                Rearranged(take_along(variable.data, axis, range(at, at + 1)), variable.dims, dims, {})
                for at in order
            )
            variable = replace(
                variable, dims=dims, data=_Merged(final, preliminary, packing_of(name, variable))
            )
        variables[name] = variable
    lengths = {dim: length for dim, length in dataset.dims.items() if dim != _EXPVER}
    merged = replace(dataset, variables=variables, dims=lengths, unlimited=dataset.unlimited - {_EXPVER})
    return merged.noting(f"merged {_EXPVER}: final values where there are any, else preliminary ones")


def _step_versions(dataset: Dataset, dim: str) -> Values:
    """What the variable `expver` says of each step."""
    own = dataset.variables.get(_EXPVER)
    told = _versions(own) if own and _is_like_era5(dataset) else np.array(_UNKNOWN)
    is_telling = not told.ndim or (own and own.dims[0] == dim and told.ndim == 1)
    return np.broadcast_to(told if is_telling else _UNKNOWN, dataset.dims[dim])


def outranked(store: Dataset, stored: Values, new: Dataset, given: Values, dim: str) -> Values:
    """For pairs of steps at one time, whether the store's is final and the new one is preliminary."""
    ours, theirs = _step_versions(store, dim)[stored], _step_versions(new, dim)[given]
    return np.asarray((ours == _FINAL) & (theirs == _PRELIMINARY))


def _tells_versions(dataset: Dataset) -> bool:
    return _EXPVER in dataset.variables or any(
        isinstance(it.data, _Merged) for it in dataset.variables.values()
    )


def _may_be_preliminary(dataset: Dataset) -> bool:
    own = dataset.variables.get(_EXPVER)
    return bool((_versions(own) == _PRELIMINARY).any()) if own else _tells_versions(dataset)


def _with_best_versions(datasets: list[Dataset]) -> list[Dataset]:
    """Without the preliminary steps of each field that some file has as final ones."""
    if not any(map(_may_be_preliminary, datasets)) or not (dim := joining_dim(datasets, None)):
        return datasets
    datasets = with_dim(datasets, dim)
    telling = [n for n, it in enumerate(datasets) if it.dims.get(dim) and _tells_versions(it)]
    if not telling or not (timeline := find_timeline([datasets[n] for n in telling], dim)):
        return datasets
    times = dict(zip(telling, timeline.instants, strict=True))
    holders: dict[str, list[int]] = {}
    for number in telling:
        for name in _timed_fields(datasets[number], dim):
            holders.setdefault(name, []).append(number)
    beaten: dict[int, dict[str, Values]] = {number: {} for number in telling}
    for name, numbers in holders.items():
        files = [(datasets[it], times[it]) for it in numbers]
        for number, is_beaten in zip(numbers, _beaten_steps(name, dim, files), strict=True):
            beaten[number][name] = is_beaten
    kept: list[tuple[Dataset, Values | None]] = []
    for number, dataset in enumerate(datasets):
        if not any(it.any() for it in beaten.get(number, {}).values()):
            kept.append((dataset, times.get(number)))
        else:
            kept += [(part, times[number][steps]) for part, steps in _thinned(dataset, dim, beaten[number])]
    first, *others = _with_common_versions(kept, dim)
    if losers := [datasets[n] for n, own in beaten.items() if any(it.any() for it in own.values())]:
        # A file that is left with no step still had a say, so it is watched.
        held = {id(file) for it in (first, *others) for file in it.files}
        gone = [file for it in losers for file in it.files if id(file) not in held]
        note = (
            f"took final values in place of the preliminary ones in {listing((it.name for it in losers), 6)}"
        )
        first = replace(first, files=(*first.files, *gone)).noting(note)
    return [first, *others]


def _timed_fields(dataset: Dataset, dim: str) -> list[str]:
    return [it for it in roles.fields(dataset) if dim in dataset.variables[it].dims and it != _EXPVER]


def _beaten_steps(name: str, dim: str, files: Sequence[tuple[Dataset, Values]]) -> Iterable[Values]:
    """For each file and its times, which steps of a field give way. Only repeated times are looked at."""
    times = np.concatenate([own for _, own in files])
    _, places, counts = np.unique(times, return_inverse=True, return_counts=True)
    ends = np.cumsum([len(own) for _, own in files])[:-1]
    versions = np.zeros(len(times), "i1")
    pieces = zip(files, np.split(versions, ends), np.split(counts[places] > 1, ends), strict=True)
    for (dataset, _), own, is_repeated in pieces:
        variable, steps = dataset.variables[name], np.flatnonzero(is_repeated).tolist()
        if isinstance(variable.data, _Merged):
            own[steps] = [variable.data.version_at(variable.dims.index(dim), it) for it in steps]
        elif steps:
            own[steps] = _step_versions(dataset, dim)[steps]
    return np.split((versions == _PRELIMINARY) & np.isin(times, times[versions == _FINAL]), ends)


def _thinned(dataset: Dataset, dim: str, beaten: Mapping[str, Values]) -> Iterable[tuple[Dataset, Values]]:
    """A part for each set of fields that keep the same steps, with those steps."""
    for is_beaten in {it.tobytes(): it for it in beaten.values()}.values():
        if len(steps := np.flatnonzero(~is_beaten)):
            others = [name for name, own in beaten.items() if (own != is_beaten).any()]
            yield take(choose.drop(dataset, others), {dim: steps}), steps


def _with_common_versions(files: Sequence[tuple[Dataset, Values | None]], dim: str) -> list[Dataset]:
    """A step is preliminary if any of its fields is. Sums turn final some hours apart from the rest."""
    told = {
        number: (times, _step_versions(dataset, dim))
        for number, (dataset, times) in enumerate(files)
        if times is not None and _EXPVER in dataset.variables
    }
    datasets = [dataset for dataset, _ in files]
    early = np.unique(
        np.concatenate([np.zeros(0, int), *(at[it == _PRELIMINARY] for at, it in told.values())])
    )
    for number, (times, versions) in told.items():
        if (is_mixed := (versions == _FINAL) & np.isin(times, early)).any():
            own = datasets[number].variables[_EXPVER]
            if own.dtype == TEXT or own.dtype.kind in "iuf":
                labels = np.broadcast_to(own.data.read(), len(times)).copy()
                labels[is_mixed] = "0005" if own.dtype == TEXT else _PRELIMINARY
                own = replace(own, dims=(dim,), data=InMemory(labels))
                datasets[number] = datasets[number].with_variables({_EXPVER: own})
    return datasets


def _with_versions_told(datasets: list[Dataset], store: Dataset) -> list[Dataset]:
    """Where the store has a version for each step, files that tell none get the store's, or an empty one."""
    own = store.variables.get(_EXPVER)
    if not own or own.dtype != TEXT or _EXPVER in store.dims:
        return datasets
    dim = joining_dim(datasets, None) or ""
    timelines = [find_timeline([it], dim) if dim in it.dims else None for it in datasets]
    pairs = list(zip(datasets, timelines, strict=True))
    steps = [(it, line.instants[0]) for it, line in pairs if line and _EXPVER in it.variables]
    labels = {
        time: label
        for it, times in steps
        for time, label in zip(
            times.tolist(), np.broadcast_to(it.variables[_EXPVER].data.read(), len(times)), strict=True
        )
    }
    stored = find_timeline([store], dim) if own.dims == (dim,) else None
    known = dict(zip(stored.instants[0].tolist(), own.data.read(), strict=True)) if stored else {}
    unnamed = [
        (number, line.instants[0].tolist())
        for number, (it, line) in enumerate(pairs)
        if line and _EXPVER not in it.variables
    ]
    merged: dict[int, str] = {}
    for number, times in unnamed:
        for time, version in zip(times, _merged_versions(datasets[number], dim), strict=True):
            if version and known.get(time) != "":
                merged[time] = max(merged.get(time, ""), f"{version:04}")
    known |= merged | labels
    told = list(datasets)
    for number, times in unnamed:
        if any(it not in labels for it in times):
            dataset, data = told[number], InMemory(np.array([known.get(it, "") for it in times], TEXT))
            fields = {
                it: choose.with_coordinates(dataset.variables[it], _EXPVER)
                for it in _timed_fields(dataset, dim)
            }
            told[number] = dataset.with_variables(fields | {_EXPVER: Variable((dim,), data, {})})
    return told


def _merged_versions(dataset: Dataset, dim: str) -> list[int]:
    """What a merged `expver` dimension says of each step."""
    fields = [
        (it.data, it.dims.index(dim))
        for it in dataset.variables.values()
        if isinstance(it.data, _Merged) and dim in it.dims
    ]
    return [
        max((data.version_at(axis, step) for data, axis in fields), default=_UNKNOWN)
        for step in range(dataset.dims[dim])
    ]
