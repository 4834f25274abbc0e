"""Join fields that have different times, such as six-hourly levels and hourly rain, for a selection.

Each field is stretched over all the times by repeating its steps. No selection may keep such a repeat.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.arrays import Values
from gridtool.model.dataset import Dataset, listing
from gridtool.model.selected import as_range
from gridtool.recipe.choose import drop, names_matching, only
from gridtool.recipe.cutting.cut import values_at
from gridtool.recipe.era5.names import has_levels
from gridtool.recipe.join.axis import joining_dim, with_dim
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.subset import subset
from gridtool.recipe.times.instants import usual_step
from gridtool.recipe.times.timeline import find_timeline

# Takes files and the rule for overlaps.
Join = Callable[[Sequence[Dataset], str], Dataset]


def join_uneven(
    datasets: Sequence[Dataset], recipe: Recipe, join: Join, selects_common: bool
) -> tuple[Dataset, Recipe] | None:
    """None if uneven times are not what keeps the files apart.

    With `selects_common`, a recipe that selects no times is given those that all fields have.
    """
    dim = joining_dim(datasets, recipe.concat_dim)
    if not dim or recipe.overlap == "keep":
        return None
    datasets = with_dim(datasets, dim)
    timed = [it for it in datasets if dim in it.dims]
    timeline = find_timeline(timed, dim) if timed else None
    if not timeline or timeline.name != dim:
        return None
    fields = [[name for name in roles.fields(it) if dim in it.variables[name].dims] for it in timed]
    groups = _by_times(fields, timeline.instants)
    is_selected = dim in recipe.sel or dim in recipe.isel
    paces = {usual_step([own]) for own, _ in groups if len(own) > 1 or any(map(has_levels, timed))}
    if len(groups) < 2 or not (is_selected or selects_common or len(paces) > 1):
        return None

    times = np.unique(np.concatenate(timeline.instants))
    axis = only(join([only(it, [dim]) for it in timed], "first"), [dim])
    # For each set of fields, the times at which they, or the terms of their sums, are lacking.
    lacking = {listing(names, 6): _lacking(~np.isin(times, own), names, recipe) for own, names in groups}
    is_common = ~np.any(list(lacking.values()), axis=0)
    if not is_common.any():
        return None
    if selects_common and not is_selected:
        common = ",".join(map(str, np.flatnonzero(is_common).tolist()))
        recipe = Recipe(recipe.given | {"isel": recipe.isel | {dim: common}})
    sel, isel = ({dim: it[dim]} if dim in it else {} for it in (recipe.sel, recipe.isel))
    chosen = subset(axis, sel, isel)[1][dim].read()
    for listed, is_lacking in lacking.items():
        if len(absent := chosen[is_lacking[chosen]]):
            left = np.unique(chosen[is_common[chosen]])
            advice = _spelled(left if len(left) else np.flatnonzero(is_common))
            raise GridtoolError(
                f"{axis.name}: there is no {listed} for {timeline.clock.text(times[absent[0]])}; to keep "
                f"times that all variables have, select {dim} with just --isel {dim}={advice}"
            )

    parts = []
    for own, names in groups:
        files = [
            drop(it, [name for name in held if name not in names])
            for it, held in zip(timed, fields, strict=True)
            if set(held) & set(names)
        ]
        nearest = np.searchsorted(own, times).clip(max=len(own) - 1)
        parts.append(values_at(join(files, recipe.overlap), {dim: nearest}).with_variables(axis.variables))
    whole = join([*parts, *(it for it in datasets if dim not in it.dims)], "first")
    origins = tuple({id(file): file for it in datasets for file in it.files}.values())
    return replace(whole, name=axis.name, files=origins, notes=tuple(dict.fromkeys(whole.notes))), recipe


def _by_times(fields: list[list[str]], instants: list[Values]) -> list[tuple[Values, list[str]]]:
    """Each set of times, and the fields that have just those."""
    holders: dict[str, list[Values]] = {}
    for names, times in zip(fields, instants, strict=True):
        for name in names:
            holders.setdefault(name, []).append(times)
    groups: dict[bytes, tuple[Values, list[str]]] = {}
    for name, pieces in holders.items():
        times = np.unique(np.concatenate(pieces))
        groups.setdefault(times.tobytes(), (times, []))[1].append(name)
    return list(groups.values())


def _lacking(is_absent: Values, names: list[str], recipe: Recipe) -> Values:
    terms = 1 + sum(steps - 1 for it, steps in recipe.accumulate.items() if names_matching(it, names))
    counts = np.cumsum(is_absent)
    return np.asarray(counts > np.append(np.zeros(min(terms, len(counts)), int), counts[:-terms]))


def _spelled(positions: Values) -> str:
    """For `--isel`: a few runs of positions, starting with the first of these."""
    runs: list[str] = []
    while len(positions) and len(runs) < 4:
        steps = np.diff(positions)
        length = 1 + int(np.argmax(np.append(steps != steps[:1], True)))
        run, positions = as_range(positions[:length]), positions[length:]
        assert run
        runs.append(f"{run.start}:{run[-1] + 1}:{run.step}" if length > 1 else str(run.start))
    return ",".join(runs)
