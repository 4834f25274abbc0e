"""Which fields share a grid, and that grid's dimensions and coordinates."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gridtool.formats.grib.attributes import COORDINATES, as_attrs
from gridtool.formats.grib.headers import Header
from gridtool.formats.grib.products import text, word
from gridtool.model.arrays import InMemory, Values
from gridtool.model.dataset import Attrs, Variable
from gridtool.runtime.memory_cap import make_room

_REGULAR = ("regular_ll", "regular_gg")
# cfgrib gives these rows and columns. Any other grid, even Mercator's, is one row of values.
_PLANAR = (
    "rotated_ll",
    "rotated_gg",
    "lambert",
    "lambert_azimuthal_equal_area",
    "albers",
    "polar_stereographic",
)
# By edition, the key and the codes of spherical harmonics and of bi-Fourier coefficients.
_SPECTRAL = {
    1: ("dataRepresentationType", (50, 60, 70, 80)),
    2: ("gridDefinitionTemplateNumber", (50, 51, 52, 53, 61, 62, 63)),
}
_UNLOCATED = ("unstructured_grid", "triangular_grid", "ncep_32769", "unknown")
_NOT_OF_THE_GRID = ("bitmap", "bitmapPresent")
# Beside those that ecCodes counts as geography.
_MORE_KEYS = ("Nx", "Ny", "uuidOfHGrid", "numberOfGridUsed", "numberOfGridInReference")


class Grid:
    def __init__(self, header: Header) -> None:
        self.header, self.points = header, header.points
        self.type = text(header, "gridType") or "unknown"
        key, codes = _SPECTRAL[header.get("edition", int)]
        self.is_spectral = header.get(key, int) in codes
        names = [it for it in header.key_names("geography") if it not in _NOT_OF_THE_GRID]
        keys = {key: header.get(key) for key in (*names, *_MORE_KEYS)}
        self.keys: dict[str, Any] = {key: it for key, it in keys.items() if it is not None}
        rows, columns = (header.get(key, int) or 0 for key in ("Ny", "Nx"))
        self.dims = {"values": self.points}
        if rows * columns == self.points and self.type in (*_REGULAR, *_PLANAR):
            sides = ("latitude", "longitude") if self.type in _REGULAR else ("y", "x")
            order = -1 if header.get("jPointsAreConsecutive", int) else 1
            self.dims = dict(list(zip(sides, (rows, columns), strict=True))[::order])

    @property
    def name(self) -> str:
        return (
            "spectral" if self.is_spectral else f"{word(self.type)}_{'x'.join(map(str, self.dims.values()))}"
        )

    @property
    def attrs(self) -> Attrs:
        return as_attrs({key: it for key, it in self.keys.items() if np.size(it) == 1 or key == "pl"})

    def is_same(self, other: "Grid") -> bool:
        """Descriptions of one grid differ between the editions, and in what is not about its points."""
        if self.is_spectral or other.is_spectral:
            return self.is_spectral == other.is_spectral
        if (self.type, list(self.dims.items())) != (other.type, list(other.dims.items())):
            return False
        if self.type == "unknown":
            return False
        editions = {it.header.get("edition", int) for it in (self, other)}
        slack = 1e-3 if len(editions) > 1 else 1e-7  # GRIB 1 counts in thousandths of a degree
        for key in self.keys.keys() & other.keys.keys():
            ours, theirs = self.keys[key], other.keys[key]
            if key.endswith("InDegrees"):  # an increment follows from the corners, and may be left out
                if "Increment" not in key and abs((ours - theirs + 180) % 360 - 180) > slack:
                    return False
            elif not np.array_equal(ours, theirs):
                return False
        is_projected = any(key.endswith("InMetres") for key in self.keys)
        return not is_projected or self.header.get("radius") == other.header.get("radius")

    def coordinates(self) -> dict[str, Variable]:
        if self.type in _UNLOCATED or (self.type in _REGULAR and "values" in self.dims):
            return {}
        make_room(32 * self.points, f"locating the points of a {self.name} grid")
        found = self.header.coordinates()
        if found is None or found[0].size != self.points:
            return {}
        latitudes, longitudes = found
        if "latitude" not in self.dims:
            dims, shape = tuple(self.dims), tuple(self.dims.values())
            return {
                name: Variable(dims, InMemory(values.reshape(shape)), COORDINATES[name])
                for name, values in (("latitude", latitudes), ("longitude", longitudes))
            }
        # ecCodes lists the points of some grids by rows even where the values go by columns.
        rows, columns = self.dims["latitude"], self.dims["longitude"]
        if self.points > 1 and latitudes[0] != latitudes[1]:
            latitudes, longitudes = latitudes[:rows], longitudes[::rows]
        else:
            latitudes, longitudes = latitudes[::columns], longitudes[:columns]
        order = {"stored_direction": "decreasing"} if latitudes[0] > latitudes[-1] else {}
        return {
            "latitude": _axis("latitude", latitudes).with_attrs(order),
            "longitude": _axis("longitude", longitudes),
        }


def _axis(name: str, values: Values) -> Variable:
    return Variable((name,), InMemory(values.copy()), COORDINATES[name])


def distinct_grids(headers: Sequence[Header], descriptions: Sequence[bytes]) -> tuple[list[Grid], Values]:
    """The grids, in an order that does not depend on the headers', and the number of each header's."""
    grids: list[Grid] = []
    numbers = {}
    # GRIB 2 comes first, as it is the more precise.
    for description, header in sorted(dict(zip(descriptions, headers, strict=True)).items(), key=_precision):
        grid = Grid(header)
        numbers[description] = next((n for n, it in enumerate(grids) if it.is_same(grid)), len(grids))
        if numbers[description] == len(grids):
            grids.append(grid)
    return grids, np.array([numbers[it] for it in descriptions])


def _precision(item: tuple[bytes, Header]) -> tuple[int, bytes]:
    return -item[1].get("edition", int), item[0]
