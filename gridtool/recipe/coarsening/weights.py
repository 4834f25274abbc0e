"""How much each cell counts for in a block's mean."""

import math
import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from gridtool.model import roles
from gridtool.model.arrays import Array, InMemory, Values
from gridtool.model.boxes import blocks_of, with_span, within
from gridtool.model.dataset import Dataset, group_of, look_up
from gridtool.model.joined import Rearranged
from gridtool.recipe.coarsening import sphere
from gridtool.recipe.computing.derived import as_floats
from gridtool.runtime.memory_cap import make_room

_FLOAT64 = np.dtype("f8")
_BAND_CELLS = 1 << 15
# Below this, sizes are read once rather than for each step.
_HELD_CELLS = 1 << 22


class Sizes(NamedTuple):
    dims: tuple[str, ...]
    data: Array


def measures_of(dataset: Dataset, name: str) -> list[str]:
    """The variables in its `cell_measures`, a volume before an area."""
    found = sorted(re.findall(r"(\w+):\s*(\S+)", dataset.variables[name].text("cell_measures")), reverse=True)
    return [path for _, word in found if (path := look_up(word, group_of(name), dataset.variables))]


class Weights:
    """For a dataset that shrinks along `dims`. Each is worked out once."""

    def __init__(self, dataset: Dataset, dims: Collection[str]) -> None:
        self.dataset, self.dims, self.times = dataset, set(dims), roles.time_dims(dataset)
        self.pairs = sphere.position_pairs(dataset)
        self.widths = {dim: self._widths(dim) for dim in dims}
        self.known: dict[object, Sizes] = {}

    def of(self, name: str) -> list[Array]:
        """Arrays with the variable's axes, whose product is the size of its cells."""
        dims = self.dataset.variables[name].dims
        found = [it] if (it := self._measure(name) or self._areas(name)) else []
        rest = [dim for dim in dims if dim in self.dims and not (it and dim in it.dims)]
        found += [Sizes((dim,), InMemory(own)) for dim in rest if (own := self.widths[dim]) is not None]
        ones = dict.fromkeys(dims, 1)
        return [
            Rearranged(data, own, dims, ones | dict(zip(own, data.shape, strict=True))) for own, data in found
        ]

    def _floats(self, name: str) -> Array:
        return as_floats(self.dataset, name, _FLOAT64).data

    def _measure(self, name: str) -> Sizes | None:
        for measure in measures_of(self.dataset, name):
            dims = self.dataset.variables[measure].dims
            if self.dims & set(dims) and set(dims) <= set(self.dataset.variables[name].dims):
                if measure not in self.known:
                    data = self._floats(measure)
                    is_small = math.prod(data.shape) <= _HELD_CELLS
                    self.known[measure] = Sizes(dims, data.mapped() if is_small else data)
                return self.known[measure]
        return None

    def _areas(self, name: str) -> Sizes | None:
        """Where each cell has a position of its own."""
        variables, named = self.dataset.variables, roles.auxiliaries(self.dataset, [name])
        for pair in sorted(self.pairs, key=lambda it: it[0] not in named):
            dims = variables[pair[0]].dims
            grid = tuple(it for it in dims if it not in self.times)[-2:]
            # A rotated grid's own latitudes give its areas exactly.
            is_rotated = any(it in variables and sphere.angle_of(it, variables[it]) for it in grid)
            corners = [it for own in pair for it in roles.bounds_of(self.dataset, own)[:1]]
            corners = [
                it for it in corners if variables[it].dims[:-1] == dims and variables[it].shape[-1] > 2
            ]
            fits = self.dims & set(grid) and set(grid) <= set(variables[name].dims) and not is_rotated
            if fits and (len(corners) == 2 or len(grid) == 2):
                if pair not in self.known:
                    areas = self._measured(corners if len(corners) == 2 else pair, pair[0], grid)
                    self.known[pair] = Sizes(grid, InMemory(areas))
                return self.known[pair]
        return None

    def _measured(self, names: Collection[str], latitude: str, grid: tuple[str, ...]) -> Values:
        """From corners, or else from the distances between centres. Of other axes, at the first position."""
        own, arrays = self.dataset.variables[latitude], list(map(self._floats, names))
        shape = tuple(n if dim in grid else 1 for dim, n in zip(own.dims, own.shape, strict=True))
        axes, vertices = [own.dims.index(it) for it in grid], arrays[0].shape[len(shape) :]
        make_room(10 * math.prod(shape), f"holding the areas of the cells of {self.dataset.name}")
        areas, unit = np.ones(shape), sphere.radians_per_unit(latitude, own)
        cells = max(_BAND_CELLS, min(math.prod(arrays[0].tiling.largest), 4 * _BAND_CELLS))
        for box in blocks_of(shape, cells) if vertices or min(shape[it] for it in axes) > 1 else ():
            wide = box
            for axis in axes:
                wide = with_span(
                    wide, axis, max(0, box[axis].start - 1), min(shape[axis], box[axis].stop + 1)
                )
            read = (*wide, *(slice(0, n) for n in vertices))
            with np.errstate(invalid="ignore"):
                points = sphere.unit_vectors(*(it.read(read) * unit for it in arrays))
                if vertices:
                    found = sphere.polygon_areas(points)
                else:
                    down, across = (np.gradient(points, axis=it) for it in axes)
                    found = np.linalg.norm(np.cross(down, across), axis=-1)
            areas[box] = found[within(box, wide)]
        # A cell at a pole, or without a position, still counts where its block has no other.
        is_known = areas > 0
        usual = areas.mean(where=is_known) if is_known.any() else 1.0
        areas[np.isnan(areas)] = usual
        return np.maximum(areas, 1e-9 * usual, out=areas).reshape([shape[it] for it in axes])

    def _widths(self, dim: str) -> Values | None:
        """Along one dimension, or None where the cells count alike."""
        variables = self.dataset.variables
        paired = {name for pair in self.pairs for name in pair}  # stations or a track, not rows
        along = [name for name, it in variables.items() if it.dims == (dim,) and it.dtype.kind in "iuf"]
        angles = [name for name in along if name not in paired and sphere.angle_of(name, variables[name])]
        if not (
            name := next(iter([it for it in angles if it == dim] or angles), dim if dim in along else "")
        ):
            return None
        kind, own = sphere.angle_of(name, variables[name]), variables[name]
        unit = sphere.radians_per_unit(name, own) if kind else 1.0
        bounds = [it for it in roles.bounds_of(self.dataset, name) if variables[it].shape == (*own.shape, 2)]
        if own.shape[0] < 2 or not (bounds or kind or _is_projected(self.dataset, name)):
            return None
        if bounds:
            low, high = self._floats(bounds[0]).read().T * unit
        else:
            centres = self._floats(name).read() * unit
            if kind == "latitude" and (weights := sphere.gaussian_weights(centres)) is not None:
                return weights
            low, high = _edges(np.unwrap(centres) if kind == "longitude" else centres)
        if kind == "latitude":
            low, high = (np.sin(np.clip(it, -np.pi / 2, np.pi / 2)) for it in (low, high))
        widths = abs(high - low)
        if kind == "longitude":
            widths = np.minimum(widths, abs(2 * np.pi - widths))
        # What differs only by the rounding of the coordinates is even.
        eps = np.finfo(np.result_type(own.dtype, np.float32)).eps
        is_rounded = kind != "latitude" and not roles.has_dates(own)
        noise = 4 * eps * abs(high).max() if is_rounded else 0
        return widths if (widths > 0).all() and np.ptp(widths) > noise else None


def _is_projected(dataset: Dataset, name: str) -> bool:
    own = dataset.variables[name]
    return own.text("axis").upper() in ("X", "Y") or own.text("standard_name").startswith("projection_")


def _edges(centres: Values) -> tuple[Values, Values]:
    """Halfway to each neighbour. A jump, as between two regions that were selected, is no wide cell."""
    gaps = np.diff(centres)
    before, after = np.append(gaps[0], gaps), np.append(gaps, gaps[-1])
    before, after = (np.where(abs(a) > 4 * abs(b), b, a) for a, b in ((before, after), (after, before)))
    return centres - before / 2, centres + after / 2
