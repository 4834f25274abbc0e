"""Final and preliminary data, as `expver` tells them apart."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gridtool.model import roles
from gridtool.model.arrays import TEXT, InMemory, Values
from gridtool.model.boxes import whole, with_span
from gridtool.model.dataset import Dataset, Variable, listing
from gridtool.model.joined import Rearranged
from gridtool.model.packing import packing_of
from gridtool.model.parallel import pieces_of
from gridtool.model.physical import Merged
from gridtool.model.selected import take_along
from gridtool.recipe import choose
from gridtool.recipe.cutting.cut import take
from gridtool.recipe.era5.names import is_like_era5
from gridtool.recipe.join.axis import joining_dim, with_dim
from gridtool.recipe.times.timeline import find_timeline

EXPVER = "expver"
_UNKNOWN, FINAL, PRELIMINARY = 0, 1, 5


def _versions(variable: Variable) -> Values:
    """`expver` is "0001" or 1 for final data, and 5 for preliminary."""
    known = {"1": FINAL, "5": PRELIMINARY}
    labels = variable.data.read()
    if labels.dtype == "S1" and labels.ndim:
        labels = np.ascontiguousarray(labels).view(f"S{labels.shape[-1]}")[..., 0]
    texts = (str(it).strip().lstrip("0").removesuffix(".0") for it in labels.astype(str).flat)
    return np.array([known.get(it, _UNKNOWN) for it in texts], "i1").reshape(labels.shape)


def has_both_versions(dataset: Dataset) -> bool:
    own = dataset.coordinate(EXPVER)
    return bool(own and is_like_era5(dataset) and sorted(_versions(own)) == [FINAL, PRELIMINARY])


def _version_at(merged: Merged, axis: int, step: int) -> int:
    box, final = with_span(whole(merged.shape), axis, step, step + 1), merged.base
    is_final = any(not merged.is_missing(final.read(it)).all() for it in pieces_of(final, box))
    return FINAL if is_final else PRELIMINARY


def merged_versions(dataset: Dataset) -> Dataset:
    order = np.argsort(_versions(dataset.variables[EXPVER])).tolist()
    variables = {}
    for name, variable in choose.drop(dataset, [EXPVER]).variables.items():
        if EXPVER in variable.dims:
            axis, dims = variable.dims.index(EXPVER), tuple(it for it in variable.dims if it != EXPVER)
            final, preliminary = (
                Rearranged(take_along(variable.data, axis, range(at, at + 1)), variable.dims, dims, {})
                for at in order
            )
            variable = replace(
                variable, dims=dims, data=Merged(final, preliminary, packing_of(name, variable))
            )
        variables[name] = variable
    lengths = {dim: length for dim, length in dataset.dims.items() if dim != EXPVER}
    merged = replace(dataset, variables=variables, dims=lengths, unlimited=dataset.unlimited - {EXPVER})
    return merged.noting(f"merged {EXPVER}: final values where there are any, else preliminary ones")


def step_versions(dataset: Dataset, dim: str) -> Values:
    """What the variable `expver` says of each step."""
    own = dataset.variables.get(EXPVER)
    told = _versions(own) if own and is_like_era5(dataset) else np.array(_UNKNOWN)
    is_telling = not told.ndim or (own and own.dims[0] == dim and told.ndim == 1)
    return np.broadcast_to(told if is_telling else _UNKNOWN, dataset.dims[dim])


def outranked(store: Dataset, stored: Values, new: Dataset, given: Values, dim: str) -> Values:
    """For pairs of steps at one time, whether the store's is final and the new one is preliminary."""
    ours, theirs = step_versions(store, dim)[stored], step_versions(new, dim)[given]
    return np.asarray((ours == FINAL) & (theirs == PRELIMINARY))


def _tells_versions(dataset: Dataset) -> bool:
    return EXPVER in dataset.variables or any(
        isinstance(it.data, Merged) for it in dataset.variables.values()
    )


def _may_be_preliminary(dataset: Dataset) -> bool:
    own = dataset.variables.get(EXPVER)
    return bool((_versions(own) == PRELIMINARY).any()) if own else _tells_versions(dataset)


def with_best_versions(datasets: list[Dataset]) -> list[Dataset]:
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
    return [it for it in roles.fields(dataset) if dim in dataset.variables[it].dims and it != EXPVER]


def _beaten_steps(name: str, dim: str, files: Sequence[tuple[Dataset, Values]]) -> Iterable[Values]:
    """For each file and its times, which steps of a field give way. Only repeated times are looked at."""
    times = np.concatenate([own for _, own in files])
    _, places, counts = np.unique(times, return_inverse=True, return_counts=True)
    ends = np.cumsum([len(own) for _, own in files])[:-1]
    versions = np.zeros(len(times), "i1")
    pieces = zip(files, np.split(versions, ends), np.split(counts[places] > 1, ends), strict=True)
    for (dataset, _), own, is_repeated in pieces:
        variable, steps = dataset.variables[name], np.flatnonzero(is_repeated).tolist()
        if isinstance(variable.data, Merged):
            own[steps] = [_version_at(variable.data, variable.dims.index(dim), it) for it in steps]
        elif steps:
            own[steps] = step_versions(dataset, dim)[steps]
    return np.split((versions == PRELIMINARY) & np.isin(times, times[versions == FINAL]), ends)


def _thinned(dataset: Dataset, dim: str, beaten: Mapping[str, Values]) -> Iterable[tuple[Dataset, Values]]:
    """A part for each set of fields that keep the same steps, with those steps."""
    for is_beaten in {it.tobytes(): it for it in beaten.values()}.values():
        if len(steps := np.flatnonzero(~is_beaten)):
            others = [name for name, own in beaten.items() if (own != is_beaten).any()]
            yield take(choose.drop(dataset, others), {dim: steps}), steps


def _with_common_versions(files: Sequence[tuple[Dataset, Values | None]], dim: str) -> list[Dataset]:
    """A step is preliminary if any of its fields is. Sums turn final some hours apart from the rest."""
    told = {
        number: (times, step_versions(dataset, dim))
        for number, (dataset, times) in enumerate(files)
        if times is not None and EXPVER in dataset.variables
    }
    datasets = [dataset for dataset, _ in files]
    early = np.unique(
        np.concatenate([np.zeros(0, int), *(at[it == PRELIMINARY] for at, it in told.values())])
    )
    for number, (times, versions) in told.items():
        if (is_mixed := (versions == FINAL) & np.isin(times, early)).any():
            own = datasets[number].variables[EXPVER]
            if own.dtype == TEXT or own.dtype.kind in "iuf":
                labels = np.broadcast_to(own.data.read(), len(times)).copy()
                labels[is_mixed] = "0005" if own.dtype == TEXT else PRELIMINARY
                own = replace(own, dims=(dim,), data=InMemory(labels))
                datasets[number] = datasets[number].with_variables({EXPVER: own})
    return datasets


def with_versions_told(datasets: list[Dataset], store: Dataset) -> list[Dataset]:
    """Where the store has a version for each step, files that tell none get the store's, or an empty one."""
    own = store.variables.get(EXPVER)
    if not own or own.dtype != TEXT or EXPVER in store.dims:
        return datasets
    dim = joining_dim(datasets, None) or ""
    timelines = [find_timeline([it], dim) if dim in it.dims else None for it in datasets]
    pairs = list(zip(datasets, timelines, strict=True))
    steps = [(it, line.instants[0]) for it, line in pairs if line and EXPVER in it.variables]
    labels = {
        time: label
        for it, times in steps
        for time, label in zip(
            times.tolist(), np.broadcast_to(it.variables[EXPVER].data.read(), len(times)), strict=True
        )
    }
    stored = find_timeline([store], dim) if own.dims == (dim,) else None
    known = dict(zip(stored.instants[0].tolist(), own.data.read(), strict=True)) if stored else {}
    unnamed = [
        (number, line.instants[0].tolist())
        for number, (it, line) in enumerate(pairs)
        if line and EXPVER not in it.variables
    ]
    merged: dict[int, str] = {}
    for number, times in unnamed:
        for time, version in zip(times, _versions_in_merged(datasets[number], dim), strict=True):
            if version and known.get(time) != "":
                merged[time] = max(merged.get(time, ""), f"{version:04}")
    known |= merged | labels
    told = list(datasets)
    for number, times in unnamed:
        if any(it not in labels for it in times):
            dataset, data = told[number], InMemory(np.array([known.get(it, "") for it in times], TEXT))
            fields = {
                it: choose.with_coordinates(dataset.variables[it], EXPVER)
                for it in _timed_fields(dataset, dim)
            }
            told[number] = dataset.with_variables(fields | {EXPVER: Variable((dim,), data, {})})
    return told


def _versions_in_merged(dataset: Dataset, dim: str) -> list[int]:
    """What a merged `expver` dimension says of each step."""
    fields = [
        (it.data, it.dims.index(dim))
        for it in dataset.variables.values()
        if isinstance(it.data, Merged) and dim in it.dims
    ]
    return [
        max((_version_at(data, axis, step) for data, axis in fields), default=_UNKNOWN)
        for step in range(dataset.dims[dim])
    ]
