"""Groups whose own dimension is the joined one in all but name, since it has its length and no times."""

from collections.abc import Sequence
from dataclasses import replace

from gridtool.errors import GridtoolError
from gridtool.model.dataset import Dataset, Variable, base_name, group_of, matching
from gridtool.model.roles import time_dims
from gridtool.recipe.join.agreement import same_variable
from gridtool.recipe.times.timeline import any_timeline


def find_followers(datasets: Sequence[Dataset], dim: str) -> dict[str, str]:
    """Each such dimension and the one that it follows: `dim`, or a namesake with times in a group above."""
    known = {name: None for dataset in datasets for name in dataset.dims}
    namesakes = matching(base_name(dim), known)
    inner = [it for it in known if group_of(it) and it != dim]
    leaders = [it for it in namesakes if it != dim and _has_times(datasets, it)]
    followers = {}
    for own in (it for it in inner if it not in leaders):
        files = [it for it in datasets if own in it.dims]
        above = [it for it in leaders if not group_of(it) or own.startswith(f"{group_of(it)}/")]
        for leader in [*sorted(above, key=len, reverse=True), dim]:
            if all(it.dims.get(leader) == it.dims[own] for it in files) and _follows(files, own, leader):
                followers[own] = leader
                break
    return followers


def refuse_doubtful(dataset: Dataset, dim: str) -> None:
    """For a lone file whose steps are about to move. No other file shows whether a group should follow."""
    for own in (it for it, length in dataset.dims.items() if group_of(it) and length == dataset.dims[dim]):
        if own != dim and _follows([dataset], own, dim, if_doubtful=True):
            raise GridtoolError(
                f"{dim} is out of order in {dataset.name}, and {own}, which is as long, may run in step with "
                "it; give more files with it, or pass --overlap keep to take the steps as they come"
            )


def _has_times(datasets: Sequence[Dataset], dim: str) -> bool:
    files = [it for it in datasets if dim in it.dims]
    return bool(any_timeline(files, dim))


def _follows(files: Sequence[Dataset], own: str, leader: str, if_doubtful: bool = False) -> bool:
    users = {name: it for file in files for name, it in file.variables.items() if own in it.dims}
    if any(leader in it.dims or it.dims.count(own) > 1 for it in users.values()):
        return False
    if base_name(own) == base_name(leader):
        return True
    if own in users or group_of(own) == group_of(leader) or _has_times(files, own):
        return False
    if len({it.dims[own] for it in files}) > 1:
        return True
    # One length may be chance, so more must speak for it: a name, or values that change from file to file.
    return all(it.dims[0] == own for it in users.values()) and (
        (if_doubtful and bool(users))
        or own in time_dims(files[0])
        or any(
            it.shape == other.shape and not same_variable(name, it, other, False)
            for name, it in users.items()
            for file in files
            if (other := file.variables.get(name))
        )
    )


def in_step(dataset: Dataset, followers: dict[str, str]) -> Dataset:
    """The dataset with each follower replaced by its leader."""
    if not followers:
        return dataset
    return replace(
        dataset,
        dims={name: length for name, length in dataset.dims.items() if name not in followers},
        variables={name: _along(it, followers) for name, it in dataset.variables.items()},
    )


def with_followers(dataset: Dataset, originals: Sequence[Dataset], followers: dict[str, str]) -> Dataset:
    """Undo `in_step`, for a dataset that was made of `originals`."""
    if not followers:
        return dataset
    before = {name: it.dims for file in originals for name, it in file.variables.items() if it.dims}
    variables = {}
    for name, variable in dataset.variables.items():
        # What has gained the dimension takes its group's.
        own = before.get(name) or [
            it for it in sorted(followers, key=len) if name.startswith(f"{group_of(it)}/")
        ]
        variables[name] = _along(variable, {followers[it]: it for it in own if it in followers})
    lengths = {own: dataset.dims[leader] for own, leader in followers.items()}
    order = dict.fromkeys(name for file in (*originals, dataset) for name in file.dims)
    dims = dataset.dims | lengths
    # Where only the files together showed it, being unlimited tells later cuts that it runs along time.
    marked = {own for own, leader in followers.items() if base_name(own) != base_name(leader)}
    return replace(
        dataset,
        dims={name: dims[name] for name in order if name in dims},
        variables=variables,
        unlimited=dataset.unlimited | marked,
    )


def _along(variable: Variable, names: dict[str, str]) -> Variable:
    return replace(variable, dims=tuple(names.get(dim, dim) for dim in variable.dims))
