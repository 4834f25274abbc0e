"""Positions and areas on the sphere."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from gridtool.model import roles
from gridtool.model.arrays import Array, DType, Values, View
from gridtool.model.boxes import Box
from gridtool.model.dataset import Dataset, Variable, base_name, group_of
from gridtool.recipe.coarsening.means import BlockMeans

_FLOAT64 = np.dtype("f8")
_KINDS = ("latitude", "longitude")
_ROTATED = {
    "grid_latitude": "latitude",
    "rlat": "latitude",
    "grid_longitude": "longitude",
    "rlon": "longitude",
}


def angle_of(name: str, variable: Variable) -> str | None:
    """As `roles.angle`, but a rotated globe counts too, since its cells have the same areas."""
    if variable.dtype.kind not in "iuf" or variable.text("units").lower() in ("m", "km"):
        return None
    return (
        roles.angle(name, variable)
        or _ROTATED.get(variable.text("standard_name"))
        or _ROTATED.get(base_name(name))
    )


def radians_per_unit(name: str, variable: Variable) -> float:
    return 1.0 if roles.is_radians(name, variable) else np.pi / 180


def position_pairs(dataset: Dataset) -> list[tuple[str, str]]:
    """Each latitude and longitude that have the same dimensions."""
    found: dict[tuple[object, ...], dict[str, list[str]]] = {}
    for name, it in dataset.variables.items():
        if it.dims and (kind := angle_of(name, it)):
            found.setdefault((group_of(name), it.dims), {kind: [] for kind in _KINDS})[kind].append(name)
    return [pair for own in found.values() for pair in zip(*map(sorted, own.values()), strict=False)]


def unit_vectors(latitudes: Values, longitudes: Values) -> Values:
    """Along a new last axis, from radians."""
    across = np.cos(latitudes)
    return np.stack([across * np.cos(longitudes), across * np.sin(longitudes), np.sin(latitudes)], -1)


def polygon_areas(corners: Values) -> Values:
    """From unit vectors, as a fan of spherical triangles."""
    a, b, c = corners[..., :1, :], corners[..., 1:-1, :], corners[..., 2:, :]
    volumes = (a * np.cross(b - a, c - a)).sum(-1)
    return np.asarray(abs(2 * np.arctan2(volumes, 1 + (a * b + b * c + c * a).sum(-1)).sum(-1)))


def gaussian_weights(latitudes: Values) -> Values | None:
    """The areas of the rows, if these radians are neighbouring rows of a Gaussian grid."""
    gaps = abs(np.diff(latitudes))
    if len(gaps) < 2 or not 1e-5 * gaps.mean() < np.ptp(gaps) < 0.02 * gaps.mean():
        return None
    if not 2 <= (rows := round(np.pi / gaps.mean() - 0.5)) <= 20_000:
        return None
    sines = np.sin(latitudes)
    with np.errstate(all="ignore"):
        for _ in range(3):  # Newton's method, for the roots of the Legendre polynomial
            lower, value = np.ones_like(sines), sines
            for n in range(2, rows + 1):
                lower, value = value, ((2 * n - 1) * sines * value - (n - 1) * lower) / n
            slope = rows * (lower - sines * value) / (1 - sines**2)
            weights, sines = 2 / ((1 - sines**2) * slope**2), sines - value / slope
            if not abs(np.arcsin(sines) - latitudes).max() < 0.005 * gaps.mean():
                return None
    return np.asarray(weights)


class Computed(View):
    """A function of the cells of arrays of one shape, which it gets as float64."""

    def __init__(
        self, function: Callable[..., Values], arrays: Sequence[Array], dtype: DType = _FLOAT64
    ) -> None:
        super().__init__(arrays[0], dtype)
        self.function, self.arrays = function, arrays

    def working_bytes(self, cells: int) -> int:
        return max(it.working_bytes(cells) for it in self.arrays) + 8 * cells * (len(self.arrays) + 3)

    def read_into(self, box: Box, out: Values) -> None:
        with np.errstate(invalid="ignore"):
            out[...] = self.function(*(it.read(box).astype(_FLOAT64, copy=False) for it in self.arrays))


def mean_position(
    latitude: Array, longitude: Array, unit: float, west: float, edges: Mapping[int, Values]
) -> tuple[Array, Array]:
    """The middle of each block, which holds across the seam and around a pole."""
    parts: list[Callable[..., Values]] = [
        lambda lat, lon: np.cos(lat * unit) * np.cos(lon * unit),
        lambda lat, lon: np.cos(lat * unit) * np.sin(lon * unit),
        lambda lat, lon: np.sin(lat * unit) + 0 * lon,
    ]
    x, y, z = (BlockMeans(Computed(it, [latitude, longitude]), edges) for it in parts)
    return (
        Computed(lambda x, y, z: np.arctan2(z, np.hypot(x, y)) / unit, [x, y, z], latitude.dtype),
        _angle(x, y, unit, west, longitude.dtype),
    )


def mean_angle(
    angles: Array, unit: float, west: float, edges: Mapping[int, Values], weights: Sequence[Array]
) -> Array:
    """The mean of 350 and 10 degrees is 0."""
    parts: list[Callable[..., Values]] = [lambda it: np.cos(it * unit), lambda it: np.sin(it * unit)]
    x, y = (BlockMeans(Computed(it, [angles]), edges, weights) for it in parts)
    return _angle(x, y, unit, west, angles.dtype)


def _angle(x: Array, y: Array, unit: float, west: float, dtype: DType) -> Array:
    return Computed(lambda x, y: turned(np.arctan2(y, x), west) / unit, [x, y], dtype)


def turned(radians: Values, west: float) -> Values:
    """Into the turn that starts at `west`. What is a rounding error short of it stays there."""
    return np.asarray(np.maximum(west, radians - 2 * np.pi * np.floor((radians - west + 1e-9) / (2 * np.pi))))
