"""Choose a dataset's variables by name."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from gridtool.errors import GridtoolError
from gridtool.model.dataset import Dataset, base_name, listing
from gridtool.model.roles import coordinates, referenced_by


def names_matching(pattern: str, names: Collection[str]) -> list[str]:
    """The variables that a name or a glob means. A group's name means everything in it."""
    pattern = pattern.lstrip("/")
    if pattern in names:
        return [pattern]
    forms = (pattern, f"{pattern}/*")
    return [
        name for name in names if base_name(name) == pattern or any(fnmatchcase(name, it) for it in forms)
    ]


def check_known(option: str, patterns: Iterable[str], names: Collection[str], source: str) -> None:
    for pattern in patterns:
        if not names_matching(pattern, names):
            raise GridtoolError(
                f"{option}: {source} has no variable {pattern!r}; it has {listing(names, 30)}"
            )


def all_names(dataset: Dataset) -> list[str]:
    return [*dataset.variables, *dataset.unreadable]


def keep(dataset: Dataset, patterns: Sequence[str]) -> Dataset:
    """The named variables, with the coordinates, bounds and projections that give them meaning."""
    pending = [name for pattern in patterns for name in names_matching(pattern, all_names(dataset))]
    kept = set()
    while pending:
        if (name := pending.pop()) not in kept:
            kept.add(name)
            if name in dataset.variables:
                pending += [dim for dim in dataset.variables[name].dims if dim in dataset.variables]
                pending += referenced_by(dataset, name)
    chosen = only(dataset, kept)
    needed = [*kept, *chosen.dims]
    groups = [path for path in dataset.groups if not path or any(it.startswith(f"{path}/") for it in needed)]
    return replace(chosen, groups={path: dataset.groups[path] for path in groups})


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
    advice = (
        f"pass --vars {','.join(rest)} to convert the rest"
        if rest
        else "no other variable is left for --vars"
    )
    if len(rest) > 8:
        advice = f"pass --drop {','.join(unfit)}, or list the others in --vars"
    kinds = listing(f"{name} ({kind})" for name, kind in unfit.items())
    raise GridtoolError(f"{dataset.name}: the target cannot hold the type of {kinds}; {advice}")
