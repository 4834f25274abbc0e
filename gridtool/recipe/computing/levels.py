"""Names such as `z500` and `u_10`, which mean one level of a variable."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.arrays import Values
from gridtool.model.dataset import Dataset, base_name, listing
from gridtool.model.physical import physical
from gridtool.recipe.choose import names_matching

_LEVEL = re.compile(r"_?-?\d+(\.\d+)?")


class Level(NamedTuple):
    variable: str
    dim: str | None  # None where the variable has just this level, as a scalar coordinate
    position: int
    label: str  # as it was typed

    @property
    def channel(self) -> str:
        return base_name(self.variable) + self.label


def _readings(pattern: str, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each variable and level that `pattern` may mean, longest name first. A real variable wins."""
    if not names_matching(pattern, names):
        for cut in range(len(pattern) - 1, 0, -1):
            if _LEVEL.fullmatch(pattern[cut:]):
                yield from ((name, pattern[cut:]) for name in names_matching(pattern[:cut], names))


def variables_meant(patterns: Sequence[str], names: Collection[str]) -> list[str]:
    """`patterns`, with `z` in place of `z500`."""
    return [own for it in patterns for own in [name for name, _ in _readings(it, names)] or [it]]


def levels_meant(pattern: str, dataset: Dataset) -> list[Level]:
    """Empty unless `pattern` is a variable's name and then a number."""
    found, offered = dict[str, Level](), list[str]()
    for name, label in _readings(pattern, roles.fields(dataset) if _may_be_level(pattern, dataset) else ()):
        for dim, levels, is_in_pascals in _levels_of(dataset, name):
            # z500 is at 500 hPa, even in a file that has 500 Pa too.
            for scale in (100, 1) if is_in_pascals else (1,):
                wanted = float(label.lstrip("_")) * scale
                for position in np.flatnonzero(np.isclose(levels, wanted, rtol=1e-6, atol=0)).tolist():
                    found.setdefault(name, Level(name, dim, position, label))
            offered.append(f"{name} has {listing([f'{it:g}' for it in levels], 40)}{' Pa' * is_in_pascals}")
    if offered and not found:
        raise GridtoolError(f"--stack: {dataset.name} has no level for {pattern}; {offered[0]}")
    return list(found.values())


def _may_be_level(pattern: str, dataset: Dataset) -> bool:
    return not names_matching(pattern, dataset.variables)


def _levels_of(dataset: Dataset, name: str) -> Iterator[tuple[str | None, Values, bool]]:
    """The dimension, if any, its levels, and whether they are in Pa."""
    dims = dataset.variables[name].dims
    scalars = [it for it in roles.referenced_by(dataset, name) if not dataset.variables[it].dims]
    vertical = [it for it in dims if roles.is_vertical(dataset, it)]
    vertical = vertical or [it for it in scalars if roles.is_vertical(dataset, it)]
    for own in vertical or [it for it in dims[:-2] if it not in roles.step_dims(dataset)]:
        labels = dataset.variables.get(own)
        if labels and labels.dims in ((), (own,)) and labels.dtype.kind in "iuf":
            is_in_pascals = roles.canonical(labels.text("units")) == roles.canonical("Pa")
            yield own if labels.dims else None, physical(own, labels).data.read().ravel(), is_in_pascals
