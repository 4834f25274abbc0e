"""The members, levels, directions and frequencies of each variable, and the names of those axes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gridtool.formats.grib.attributes import coordinate_attrs
from gridtool.formats.grib.fields import Fields
from gridtool.formats.grib.naming import Series
from gridtool.model.arrays import InMemory, Values
from gridtool.model.dataset import Attrs, Dataset, Variable, base_name
from gridtool.model.roles import referenced_by

_KINDS = {"number": "number", "direction": "directionNumber", "frequency": "frequencyNumber"}


@dataclass(frozen=True)
class Axis:
    key: str  # of a `Position`
    name: str
    values: Values
    attrs: Attrs
    is_dim: bool  # else it is one value, and a scalar coordinate

    @property
    def coordinate(self) -> Variable:
        values = self.values if self.is_dim else self.values.reshape(())
        return Variable((self.name,) * self.is_dim, InMemory(values), self.attrs)

    @property
    def labels(self) -> tuple[object, ...]:
        return self.attrs["units"], *self.values.tolist()


def axes_of(fields: Fields, series: Sequence[Series]) -> dict[str, list[Axis]]:
    """For each variable. Those that have the same values share an axis, and all share their members."""
    found = {it.name: _own_axes(fields, it) for it in series}
    members = [it.values for axes in found.values() for it in axes if it.key == "number" and it.is_dim]
    everyone = np.unique(np.concatenate(members or [np.zeros(1, int)]))
    users: dict[str, dict[tuple[object, ...], list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, axes in found.items():
        axes[:] = [replace(it, values=everyone) if it.key == "number" and it.is_dim else it for it in axes]
        for axis in axes:
            users[axis.name][axis.labels].append(name)

    def named(axis: Axis) -> Axis:
        """The longest of a kind has the bare name. xarray shows a scalar on every variable, so it has not."""
        rivals = users[axis.name]
        longest = max(rivals, key=lambda it: (len(it), len(rivals[it])))
        is_bare = len(rivals) == 1 or (axis.is_dim and axis.labels == longest)
        user = rivals[axis.labels][0].replace(f"_{axis.name}", "")
        return axis if is_bare else replace(axis, name=f"{axis.name}_{user}")

    return {name: list(map(named, axes)) for name, axes in found.items()}


def _own_axes(fields: Fields, series: Series) -> list[Axis]:
    products = fields.products_of(series.rows)
    edition = fields.headers[fields.header[series.rows[0]]].get("edition", int)
    axes = []
    for key in products[0].position._fields:
        values = np.unique([getattr(it.position, key) for it in products])
        if key == "level" or values.any() or (key == "number" and any(it.is_member for it in products)):
            name = _KINDS.get(key, products[0].level_type)
            attrs = coordinate_attrs(name, _KINDS.get(key, key), edition)
            axes.append(Axis(key, name, _in_order(values, attrs), attrs, len(values) > 1))
    return axes


def _in_order(ascending: Values, attrs: Attrs) -> Values:
    return ascending[::-1].copy() if "stored_direction" in attrs else ascending


def by_name(axes: Iterable[Axis]) -> dict[str, Axis]:
    """A store may give one name to axes that differ. That axis then has the values of them all."""
    found: dict[str, Axis] = {}
    for axis in axes:
        first = found.setdefault(axis.name, axis)
        if (first.labels, first.is_dim) != (axis.labels, axis.is_dim):
            values = _in_order(np.union1d(first.values, axis.values), first.attrs)
            found[axis.name] = replace(first, values=values, is_dim=True)
    return found


def as_stored(axis: Axis, store: Dataset, path: str) -> Axis:
    """The axis as the store's variable has it, with any values that these fields lack."""
    paths = [*store.variables[path].dims, *referenced_by(store, path, ("coordinates",))]
    for stored in (it for it in paths if it in store.variables):
        coordinate = store.variables[stored]
        if coordinate.text("long_name") == axis.attrs["long_name"] and coordinate.dims in ((), (stored,)):
            values = coordinate.data.read().reshape(-1)
            values = values.astype(axis.values.dtype) if np.isin(axis.values, values).all() else axis.values
            is_dim = bool(coordinate.dims) or len(values) > 1
            return replace(axis, name=base_name(stored), values=values, is_dim=is_dim)
    return axis
