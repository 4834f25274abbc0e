"""A map as rows of pixels, each of which shows the value of the cell nearest to it."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from gridtool.lazy import cached_property
from gridtool.model.arrays import Values
from gridtool.plotting.pictures import Axis, Map

# How many cells of a mesh are asked for the distance to their neighbours.
_SAMPLED_CELLS = 48
# Fewer cells than this are stations, and are drawn as dots.
_LEAST_MESH = 100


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
        claims = cells[cells >= 0]
        cells[cells >= 0] = range(len(claims))
        places, centres = self._places(claims), _on_sphere(y[:, None], x)
        distances = np.where(cells >= 0, 0, np.inf)
        for power in reversed(range(max(len(x) // 8, 2).bit_length())):
            for shift in product((-(2**power), 0, 2**power), repeat=2):
                offered = np.roll(cells, shift, (0, 1))
                asked = np.nonzero((offered != cells) & (offered >= 0) & (distances > 0))
                apart = _apart(places[:, offered[asked]], centres[:, asked[0], asked[1]])
                nearer = tuple(it[apart < distances[asked]] for it in asked)
                distances[nearer], cells[nearer] = apart[apart < distances[asked]], offered[nearer]
        return np.where(distances <= self._reach(claims)[cells], claims[cells], -1)

    def _places(self, cells: Values) -> Values:
        return _on_sphere(self.picture.y.values.flat[cells], self.picture.x.values.flat[cells])

    def _reach(self, cells: Values) -> Values:
        """How far from its centre each of `cells` is drawn."""
        shape, places = self.picture.values.shape, self._places(cells)
        if len(shape) == 2:
            rows, columns = np.divmod(cells, shape[1])
            beside = cells + np.where(columns, -1, 1), cells + np.where(rows, -1, 1) * shape[1]
            return np.asarray(0.6 * np.hypot(*(_apart(places, self._places(it)) for it in beside)))
        sample = places[:, np.linspace(0, len(cells) - 1, _SAMPLED_CELLS).astype(int)]
        fourth = min(4, len(cells) - 1)
        spacing = [np.partition(_apart(places, it[:, None]), fourth)[fourth] for it in sample.T]
        most = math.radians(self.across[1] - self.across[0]) / 50 if shape[0] < _LEAST_MESH else np.inf
        return np.full(len(cells), min(0.8 * float(np.percentile(spacing, 90)), most))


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
