"""A map as rows of pixels, each of which shows the value of the cell nearest to it."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from gridtool.lazy import cached_property
from gridtool.model.arrays import Values
from gridtool.plotting.pictures import Axis, Map

# How many cells of a mesh are asked for the distance to their neighbours.
_SAMPLED_CELLS = 24


@dataclass(frozen=True)
class Frame:
    picture: Map

    @cached_property
    def across(self) -> tuple[float, float]:
        """The left edge and the right."""
        return self._edges(self.picture.x)

    @cached_property
    def down(self) -> tuple[float, float]:
        """The top edge and the bottom."""
        low, high = self._edges(self.picture.y)
        if self.picture.is_geographic:
            return min(high, 90), max(low, -90)
        return (low, high) if self.picture.y.is_reversed else (high, low)

    @property
    def aspect(self) -> float:
        """Width over height, such that shapes in the middle are true, short of making a thin strip."""
        (left, right), (top, bottom) = self.across, self.down
        ratio = (right - left) / abs(top - bottom)
        if self.picture.is_geographic:
            return min(max(ratio * math.cos(math.radians(top + bottom) / 2), 0.4), 6)
        return ratio if 0.4 <= ratio <= 3 else 2

    def pixels(self, width: int, height: int) -> tuple[Values, Values]:
        """The values, from the top left, and whether the grid reaches each pixel."""
        x, y = _centres(self.across, width), _centres(self.down, height)
        if self.picture.is_scattered:
            cells = self._nearest_cells(x, y)
            return np.where(cells >= 0, self.picture.values.ravel()[cells], np.nan), cells >= 0
        rows, columns = _nearest(self.picture.y.values, y), _nearest(self.picture.x.values, x)
        return self.picture.values[np.ix_(rows, columns)], np.ones((height, width), bool)

    def _edges(self, axis: Axis) -> tuple[float, float]:
        low, high = float(np.nanmin(axis.values)), float(np.nanmax(axis.values))
        if low == high:
            return low - 0.5, high + 0.5
        if self.picture.is_scattered:
            margin = (high - low) / max(20, 2 * math.sqrt(axis.values.size))
            return low - margin, high + margin
        steps = np.diff(np.unique(axis.values))
        return low - steps[0] / 2, high + steps[-1] / 2

    def _nearest_cells(self, x: Values, y: Values) -> Values:
        """Each cell claims the pixel that it lies in, and pixels pass on claims in ever shorter jumps."""
        longitudes, latitudes = self.picture.x.values.ravel(), self.picture.y.values.ravel()
        placed = np.flatnonzero(np.isfinite(longitudes + latitudes))
        cells = np.full((len(y), len(x)), -1)
        rows = pixel_of(latitudes[placed], self.down, len(y))
        cells[rows, pixel_of(longitudes[placed], self.across, len(x))] = placed
        places, centres = _on_sphere(latitudes, longitudes), _on_sphere(y[:, None], x)
        distances = np.where(cells >= 0, 0, np.inf)
        for power in reversed(range(max(len(x) // 8, 2).bit_length())):
            for shift in product((-(2**power), 0, 2**power), repeat=2):
                offered = np.roll(cells, shift, (0, 1))
                asked = np.nonzero((offered != cells) & (offered >= 0) & (distances > 0))
                apart = _apart(places[:, offered[asked]], centres[:, *asked])
                nearer = tuple(it[apart < distances[asked]] for it in asked)
                distances[nearer], cells[nearer] = apart[apart < distances[asked]], offered[nearer]
        return np.where(distances <= self._reach(places, placed)[cells], cells, -1)

    def _reach(self, places: Values, placed: Values) -> Values:
        """How far from its centre each cell is drawn."""
        shape = self.picture.values.shape
        if len(shape) == 2:
            grid = places.reshape(3, *shape)
            sides = [np.linalg.norm(np.gradient(grid, axis=axis), axis=0) for axis in (1, 2)]
            return np.asarray(0.6 * np.hypot(*sides)).ravel()
        known = places[:, placed]
        sample = known[:, np.linspace(0, len(placed) - 1, _SAMPLED_CELLS).astype(int)]
        fourth = min(4, len(placed) - 1)
        spacing = [np.partition(_apart(known, it[:, None]), fourth)[fourth] for it in sample.T]
        # A few stations far apart are dots.
        most = math.radians(self.across[1] - self.across[0]) / 40
        return np.broadcast_to(min(0.8 * float(np.percentile(spacing, 90)), most), places.shape[1])


def pixel_of(values: Values, edges: tuple[float, float], count: int) -> Values:
    shares = (values - edges[0]) / (edges[1] - edges[0])
    return np.asarray(np.clip(shares * count, 0, count - 1).astype(int))


def _centres(edges: tuple[float, float], count: int) -> Values:
    return edges[0] + (np.arange(count) + 0.5) * (edges[1] - edges[0]) / count


def _nearest(labels: Values, wanted: Values) -> Values:
    order = np.argsort(labels)
    return order[np.searchsorted((labels[order][1:] + labels[order][:-1]) / 2, wanted)]


def _on_sphere(latitudes: Values, longitudes: Values) -> Values:
    north, east = np.broadcast_arrays(*(np.radians(it).astype("f4") for it in (latitudes, longitudes)))
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])


def _apart(a: Values, b: Values) -> Values:
    return np.asarray(np.sqrt(((a - b) ** 2).sum(0)))
