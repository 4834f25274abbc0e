"""Make one dataset of many."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gridtool.model.dataset import Dataset, base_name, matching
from gridtool.recipe.choose import only
from gridtool.recipe.cutting.cut import refuse_indices, refuse_ragged
from gridtool.recipe.cutting.geotransform import check_same_transforms, with_transforms
from gridtool.recipe.join.agreement import align_labels, merged_groups
from gridtool.recipe.join.attributes import as_attributes
from gridtool.recipe.join.axis import joining_dim, with_dim
from gridtool.recipe.join.followers import find_followers, in_step, refuse_doubtful, with_followers
from gridtool.recipe.join.rebase import rebase_times
from gridtool.recipe.join.steps import Steps
from gridtool.recipe.join.variables import Joiner
from gridtool.recipe.times.instants import extent
from gridtool.recipe.times.timeline import Timeline, find_timeline, undecoded_timeline


def join(datasets: Sequence[Dataset], concat_dim: str | None = None, overlap: str = "error") -> Dataset:
    """Join along time or `concat_dim`. Attributes, label order and time units are the earliest file's."""
    dim = joining_dim(datasets, concat_dim)
    followers = find_followers(datasets, dim) if dim else {}
    whole = _join_groups([in_step(it, followers) for it in datasets], dim, overlap)
    notes = [
        f"joined {own} in step with {leader}, whose length it has in every file"
        for own, leader in followers.items()
        if base_name(own) != base_name(leader)
    ]
    return with_followers(whole, datasets, followers).noting(*notes)


def _join_groups(datasets: Sequence[Dataset], dim: str | None, overlap: str) -> Dataset:
    known = {name: None for dataset in datasets for name in dataset.dims}
    namesakes = matching(base_name(dim), known) if dim else []
    if len(namesakes) < 2:
        is_new = dim and dim not in known and not any(dim in dataset.variables for dataset in datasets)
        whole = _join_along(with_dim(datasets, dim) if dim else datasets, dim, overlap)
        return whole.noting(f"{dim} is a new dimension") if is_new else whole
    # Groups that each have a time of their own are joined one by one.
    parts = [
        _join_along([_without(it, set(namesakes) - {own}) for it in datasets], own, overlap)
        for own in namesakes
    ]
    variables = {name: variable for part in parts for name, variable in part.variables.items()}
    return replace(
        parts[0],
        dims={name: length for part in parts for name, length in part.dims.items()},
        variables={name: variables[name] for it in datasets for name in it.variables if name in variables},
        unlimited=frozenset().union(*(part.unlimited for part in parts)),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
    )


def _without(dataset: Dataset, dims: set[str]) -> Dataset:
    names = [name for name, variable in dataset.variables.items() if not dims & set(variable.dims)]
    return only(dataset, [*names, *dataset.unreadable])


def _join_along(datasets: Sequence[Dataset], dim: str | None, overlap: str) -> Dataset:
    datasets = [as_attributes(dataset, dim) for dataset in datasets]
    timed = [dataset for dataset in datasets if dim in dataset.dims]
    timeline = None
    if dim and timed:
        refuse_ragged(timed[0], [dim])
        timeline = find_timeline(timed, dim)
        if not timeline and overlap != "keep":
            timeline = undecoded_timeline(timed, dim)
    if timeline and overlap != "keep":
        starts = [extent(part)[0] for part in timeline.parts]
        order = np.argsort(starts, kind="stable")
        timed = [timed[number] for number in order]
        timeline = Timeline(timeline.name, timeline.clock, [timeline.parts[number] for number in order])
    ordered, rebased = rebase_times([*timed, *(dataset for dataset in datasets if dim not in dataset.dims)])
    ordered, aligned = align_labels(ordered, [dim])
    joiner = Joiner(ordered, Steps(ordered[: len(timed)], dim or "", timeline, overlap))
    check_same_transforms(ordered, dim)
    if dim and timed and joiner.moves_steps:
        refuse_indices(timed[0], dim)
        if len(timed) == 1:
            refuse_doubtful(timed[0], dim)
    variables = joiner.variables()
    groups, differing = merged_groups(ordered)
    dims = {name: length for dataset in ordered for name, length in dataset.dims.items()}
    dims |= {name: n for it in variables.values() for name, n in zip(it.dims, it.shape, strict=True)}
    own = dict.fromkeys(note for dataset in ordered for note in dataset.notes)
    whole = Dataset(
        name=ordered[0].name + (f" and {len(ordered) - 1:,} more" if len(ordered) > 1 else ""),
        dims=dims,
        variables=variables,
        groups=groups,
        unlimited=frozenset().union(*(dataset.unlimited for dataset in ordered)),
        unreadable={name: kind for dataset in ordered for name, kind in dataset.unreadable.items()},
        notes=(*own, *joiner.notes, *rebased, *aligned, *differing),
        files=tuple(file for dataset in ordered for file in dataset.files),
    )
    return with_transforms(ordered[0], whole, {dim: None}) if dim and timed and joiner.moves_steps else whole
