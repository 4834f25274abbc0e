"""Choose, drop and rename a dataset's variables."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import TypeVar

from gridtool.errors import GridtoolError
from gridtool.model.dataset import (
    Attrs,
    Dataset,
    Variable,
    base_name,
    group_of,
    listing,
    look_up,
    matching,
    path_in,
)
from gridtool.model.indices import marks_for_renaming
from gridtool.model.roles import REFERENCES, coordinates, ragged_dims, referenced_by

T = TypeVar("T")

# Attributes that name variables or dimensions: CF's, and those of UGRID's meshes and CF's geometries.
_MENTIONS = re.compile(
    "|".join((*REFERENCES, "ancillary_variables", "cell_measures", "cell_methods", "mesh", "geometry"))
    + r"|\w+_(connectivity|coordinates|dimension|node_count)|node_count|compress"
)


def names_matching(pattern: str, names: Collection[str]) -> list[str]:
    """The variables that a name or a glob means. A group's name means everything in it."""
    pattern = pattern.lstrip("/")
    if pattern in names:
        return [pattern]
    forms = (pattern, f"{pattern}/*")
    return [it for it in names if base_name(it) == pattern or any(fnmatchcase(it, form) for form in forms)]


def check_known(option: str, patterns: Iterable[str], names: Collection[str], source: str) -> None:
    for pattern in patterns:
        if not names_matching(pattern, names):
            raise GridtoolError(
                f"{option}: {source} has no variable {pattern!r}; it has {listing(names, 30)}"
            )


def dims_named(option: str, name: str, dataset: Dataset) -> list[str]:
    if not (dims := matching(name, dataset.dims)):
        raise GridtoolError(
            f"{option}: {dataset.name} has no dimension {name!r}; it has {listing(dataset.dims)}"
        )
    return dims


def all_names(dataset: Dataset) -> list[str]:
    return [*dataset.variables, *dataset.unreadable]


def keep(dataset: Dataset, patterns: Sequence[str]) -> Dataset:
    """The named variables, with the coordinates, bounds and projections that give them meaning."""
    pending = [name for pattern in patterns for name in names_matching(pattern, all_names(dataset))]
    kept = set()
    # Observations belong to their stations only by these counts.
    counts = {
        dim: name
        for dim, name in ragged_dims(dataset).items()
        if dataset.variables[name].text("sample_dimension") == base_name(dim)
    }
    while pending:
        if (name := pending.pop()) not in kept:
            kept.add(name)
            if name in dataset.variables:
                pending += [dim for dim in dataset.variables[name].dims if dim in dataset.variables]
                pending += [counts[dim] for dim in dataset.variables[name].dims if dim in counts]
                pending += referenced_by(dataset, name)
    chosen = only(dataset, kept)
    needed = [*kept, *chosen.dims]
    groups = [path for path in dataset.groups if not path or any(it.startswith(f"{path}/") for it in needed)]
    return replace(chosen, groups={path: dataset.groups[path] for path in groups})


def cell_sizes(dataset: Dataset, patterns: Sequence[str]) -> list[str]:
    """The `cell_measures` of the named variables. A file with none of them may hold the areas for others."""
    if names := [name for pattern in patterns for name in names_matching(pattern, dataset.variables)]:
        return [it for name in names for it in referenced_by(dataset, name, ("cell_measures",))]
    return [
        name
        for name, it in dataset.variables.items()
        if it.text("standard_name") in ("cell_area", "ocean_volume")
    ]


def only(dataset: Dataset, names: Collection[str]) -> Dataset:
    """Just these variables. A dimension goes with the last variable that used it."""
    variables = {name: variable for name, variable in dataset.variables.items() if name in names}
    used = {dim for variable in variables.values() for dim in variable.dims}
    return replace(
        dataset,
        variables=variables,
        dims={dim: length for dim, length in dataset.dims.items() if dim in used},
        unlimited=dataset.unlimited & used,
        unreadable={name: kind for name, kind in dataset.unreadable.items() if name in names},
    )


def refuse_unreadable(dataset: Dataset, unfit: dict[str, str]) -> None:
    """Stop at variables of types that cannot be carried over, rather than lose them."""
    if not unfit:
        return
    skipped = coordinates(dataset) | unfit.keys()
    rest = [name for name in dataset.variables if name not in skipped]
    rest = rest or [name for name in dataset.variables if name not in unfit]
    advice = f"pass --vars {','.join(rest)} to convert the rest, or --drop {','.join(unfit)}"
    if not rest:
        advice = f"--drop {','.join(unfit)} would leave no variable"
    if len(rest) > 8:
        advice = f"pass --drop {','.join(unfit)}, or list the others in --vars"
    kinds = listing(f"{name} ({kind})" for name, kind in unfit.items())
    raise GridtoolError(f"{dataset.name}: cannot convert {kinds}; {advice}")


def without_coordinates(variable: Variable, gone: Sequence[str]) -> Variable:
    """The variable, with its `coordinates` attribute no longer naming those that are `gone`."""
    words = variable.text("coordinates").split()
    left = [word for word in words if word not in map(base_name, gone)]
    if left == words:
        return variable
    return (
        variable.with_attrs({"coordinates": " ".join(left)})
        if left
        else variable.without_attrs("coordinates")
    )


def with_coordinates(variable: Variable, *names: str) -> Variable:
    return variable.with_attrs({"coordinates": " ".join([variable.text("coordinates"), *names]).strip()})


def drop(dataset: Dataset, patterns: Sequence[str]) -> Dataset:
    gone = [name for pattern in patterns for name in names_matching(pattern, all_names(dataset))]
    if not gone:
        return dataset
    rest = only(dataset, set(all_names(dataset)) - set(gone))
    return rest.with_variables({name: without_coordinates(it, gone) for name, it in rest.variables.items()})


def new_path(names: Mapping[str, str], path: str) -> str:
    return path_in(group_of(path), names.get(path) or names.get(base_name(path)) or base_name(path))


def rename(dataset: Dataset, names: Mapping[str, str]) -> Dataset:
    """Rename variables and dimensions, in whichever group, and the attributes' references to them."""

    if not names:
        return dataset
    new = partial(new_path, names)

    def renamed(items: Mapping[str, T]) -> dict[str, T]:
        taken: dict[str, str] = {}
        for path in items:
            if taken.setdefault(new(path), path) != path:
                raise GridtoolError(
                    f"--rename: {taken[new(path)]} and {path} in {dataset.name} would both be "
                    f"{new(path)}; --drop one"
                )
        return {new: items[old] for new, old in taken.items()}

    def retold(attrs: Attrs, group: str) -> Attrs:
        def word(match: re.Match[str]) -> str:
            path = look_up(match[0], group, dataset.variables | dataset.dims)
            return base_name(new(path)) if path and new(path) != path else match[0]

        # In these two, only the words before a colon are names, and only those after it.
        patterns = {"cell_methods": r"[^\s:(]+(?=:)", "formula_terms": r"(?<!\S)[^\s:]+(?!\S)"}
        return attrs | {
            key: type(text)(re.sub(patterns.get(key, r"[^\s:]+"), word, text))
            for key, text in attrs.items()
            if _MENTIONS.fullmatch(key) and isinstance(text, str)
        }

    marks = marks_for_renaming(dataset, new)
    variables = {
        name: replace(
            it, dims=tuple(map(new, it.dims)), attrs=retold(it.attrs, group_of(name)) | marks.get(name, {})
        )
        for name, it in dataset.variables.items()
    }
    return replace(
        dataset,
        dims=renamed(dataset.dims),
        variables=renamed(variables),
        groups={path: retold(attrs, path) for path, attrs in dataset.groups.items()},
        unlimited=frozenset(map(new, dataset.unlimited)),
        unreadable=renamed(dataset.unreadable),
    )
