"""Where a dataset's cells lie: the pairs of variables that give their latitudes and longitudes."""

import re
from dataclasses import dataclass

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.arrays import Array, InMemory, Values, View, same_values
from gridtool.model.boxes import Box, blocks_of, with_span
from gridtool.model.dataset import Dataset, Variable, group_of
from gridtool.model.physical import physical
from gridtool.model.picked import Picked
from gridtool.recipe.stations.sphere import vectors

_WORD = r"lat(itude)?|lon(gitude|g)?"


@dataclass(frozen=True, eq=False)
class Surface:
    names: tuple[str, str]
    dims: tuple[str, ...]
    latitude: Array  # in degrees
    longitude: Array
    has_axes: bool = False  # each runs along a dimension of its own
    rotation: Values | None = None  # from the earth's vectors to those of a rotated grid

    def position(self, cells: tuple[Values, ...]) -> tuple[Values, Values]:
        by_axis = dict(enumerate(cells))
        return Picked(self.latitude, by_axis).read(), Picked(self.longitude, by_axis).read()


def surfaces(dataset: Dataset) -> list[Surface]:
    """The likeliest first. Staggered grids, meshes and groups may have several."""
    norths, easts = ([it for it in names if dataset.variables[it].dims] for names in roles.angles(dataset))
    found = []
    for north in norths:
        twins = [it for it in easts if _stem(it) == _stem(north)]
        for east in twins or (it for it in easts if group_of(it) == group_of(north)):
            if surface := _surface(dataset, north, east):
                found.append(surface)
    return found + _rotated(dataset)


def _stem(name: str) -> str:
    return re.sub(_WORD, "", name.lower())


def _surface(dataset: Dataset, north: str, east: str) -> Surface | None:
    a, b = dataset.variables[north], dataset.variables[east]
    arrays = [in_degrees(name, dataset.variables[name]) for name in (north, east)]
    dims = [a.dims, b.dims]
    for at, name in enumerate((north, east)):
        if len(dims[at]) > 1 and dims[at][0] in roles.time_dims(dataset):
            if not _is_still(arrays[at]):
                raise GridtoolError(
                    f"--points: {name} in {dataset.name} changes with {dims[at][0]}, so a station has no one "
                    f"cell; choose a step with --isel {dims[at][0]}=0"
                )
            dims[at], arrays[at] = dims[at][1:], _FirstStep(arrays[at])
    if not all(a.shape + b.shape):
        return None
    if dims[0] == dims[1]:
        return Surface((north, east), dims[0], arrays[0], arrays[1])
    if len(dims[0]) == len(dims[1]) == 1 and all((abs(it.read()) <= 720).any() for it in arrays):
        return Surface((north, east), dims[0] + dims[1], arrays[0], arrays[1], has_axes=True)
    return None


def _is_still(array: Array) -> bool:
    """WRF repeats its positions for every step. A nest that moves has left by the middle or the end."""
    steps = array.shape[0]
    return steps < 2 or all(
        same_values(array.read(box), array.read(with_span(box, 0, at, at + 1))).all()
        for box in blocks_of((1, *array.shape[1:]), 2**20)
        for at in {steps // 2, steps - 1}
    )


class _FirstStep(Array):
    def __init__(self, base: Array) -> None:
        self.base, self.shape, self.dtype = base, base.shape[1:], base.dtype

    def read_into(self, box: Box, out: Values) -> None:
        self.base.read_into((slice(0, 1), *box), out[None])


class _Degrees(View):
    def read_into(self, box: Box, out: Values) -> None:
        np.degrees(self.base.read(box), out=out, dtype=self.dtype)


def in_degrees(name: str, variable: Variable) -> Array:
    data = physical(name, variable).data
    return _Degrees(data, np.dtype(float)) if roles.is_radians(name, variable) else data


def _rotated(dataset: Dataset) -> list[Surface]:
    """CF's rotated pole, for files that leave out the true positions."""
    variables = dataset.variables
    pole = next((it.attrs for it in variables.values() if "grid_north_pole_latitude" in it.attrs), None)
    norths, easts = (
        [name for name, it in variables.items() if it.text("standard_name") == word and len(it.dims) == 1]
        for word in ("grid_latitude", "grid_longitude")
    )
    if not pole or "grid_north_pole_longitude" not in pole:
        return []
    north, east, spin = (
        np.asarray(pole.get(key, 0), float).reshape(())
        for key in ("grid_north_pole_latitude", "grid_north_pole_longitude", "north_pole_grid_longitude")
    )
    z, x = vectors(north, east), vectors(np.asarray(90 - abs(north)), east + 180 * (north >= 0))
    y, cos, sin = np.cross(z, x), np.cos(np.radians(spin)), np.sin(np.radians(spin))
    rotation = np.stack([cos * x - sin * y, sin * x + cos * y, z])
    arrays = {it: InMemory(physical(it, variables[it]).data.read()) for it in norths + easts}
    return [
        Surface((a, b), variables[a].dims + variables[b].dims, arrays[a], arrays[b], True, rotation)
        for a in norths
        for b in easts
        if variables[a].dims != variables[b].dims
    ]
