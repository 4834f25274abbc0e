"""Find each station's cell on each kind of grid, and whether the grid covers the station."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gridtool.model.arrays import InMemory, Values
from gridtool.recipe.stations.meshes import off_mesh
from gridtool.recipe.stations.nearest import nearest
from gridtool.recipe.stations.sphere import angles, length, vectors
from gridtool.recipe.stations.surfaces import Surface

# Positions are read several times, so up to this many are kept meanwhile.
_KEPT_CELLS = 2**21
# How many steps a cell reaches past the last centre: half, and more where steps are only estimated.
_HALF, _ABOUT_HALF = 0.501, 0.6


class Found(NamedTuple):
    cells: tuple[Values, ...]  # along each of the surface's dimensions
    latitude: Values
    longitude: Values
    is_outside: Values


def find(surface: Surface, latitude: Values, longitude: Values) -> Found:
    if surface.rotation is not None:
        found = _on_axes(surface, *angles(vectors(latitude, longitude) @ surface.rotation.T))
        north, east = angles(vectors(found.latitude, found.longitude) @ surface.rotation)
        return found._replace(latitude=north, longitude=east)
    if surface.has_axes:
        return _on_axes(surface, latitude, longitude)
    if math.prod(surface.latitude.shape) <= _KEPT_CELLS:
        north, east = surface.latitude.read(), surface.longitude.read()
        surface = replace(surface, latitude=InMemory(north), longitude=InMemory(east))
    places = vectors(latitude, longitude)
    numbers, _ = nearest(surface, places)
    cells = np.unravel_index(numbers[:, 0], surface.latitude.shape)
    own = vectors(*(position := surface.position(cells)))
    is_sheet = len(cells) == 2 and min(surface.latitude.shape) > 1
    is_outside = _off_sheet(surface, cells, own, places) if is_sheet else off_mesh(surface, own, places)
    return Found(cells, *position, is_outside | np.isnan(own[:, 0]))


def _on_axes(surface: Surface, latitude: Values, longitude: Values) -> Found:
    """One column is the nearest in every row. Along it, the nearest place lies poleward of the station."""
    rows, columns = surface.latitude.read(), surface.longitude.read()
    north, east = (np.where(abs(it) <= 720, it, np.nan).astype(float) for it in (rows, columns))
    column = _nearest_angle(east, longitude)
    aside, own = abs(_turn(east[column] - longitude)), np.radians(latitude)
    row = _nearest_angle(north, np.degrees(np.arctan2(np.sin(own), np.cos(own) * np.cos(np.radians(aside)))))

    north, east = np.unique(north[~np.isnan(north)]), np.unique(east[~np.isnan(east)] % 360)
    ups, gaps = np.diff(north), np.diff(east, append=east[0] + 360)
    # The widest gap between columns is the outside, unless the grid goes round the globe.
    widest = int(gaps.argmax())
    across = np.roll(gaps, -widest)[1:]
    # An axis of one cell takes the other's step.
    ups, across = (
        next(it for it in (a, b, np.array([0.01])) if len(it)) for a, b in ((ups, across), (across, ups))
    )
    is_round = gaps[widest] < 1.5 * max(across)
    past = (longitude - east[widest]) % 360
    is_beside = (past > _HALF * across[-1]) & (past < gaps[widest] - _HALF * across[0]) & (not is_round)
    # A global grid's last row stands for the pole too, though a Gaussian one is more than half a step away.
    bottom = -90 if is_round and north[0] - ups[0] < -89.999 else north[0] - _HALF * ups[0]
    top = 90 if is_round and north[-1] + ups[-1] > 89.999 else north[-1] + _HALF * ups[-1]
    is_outside = (is_beside & (abs(latitude) < 90)) | (latitude < bottom) | (latitude > top)
    return Found((row, column), rows[row], columns[column], is_outside)


def _turn(degrees: Values) -> Values:
    return np.asarray((degrees + 180) % 360 - 180)


def _nearest_angle(labels: Values, wanted: Values) -> Values:
    known = np.flatnonzero(~np.isnan(labels))
    ring, firsts = np.unique(labels[known] % 360, return_index=True)
    after = np.searchsorted(ring, wanted % 360)
    pair = np.sort(known[firsts[np.stack([after - 1, after % len(ring)])]], axis=0)
    apart = abs(_turn(labels[pair] - wanted))
    return np.asarray(np.where(apart[0] <= apart[1], pair[0], pair[1]))


def _off_sheet(surface: Surface, cells: tuple[Values, ...], own: Values, places: Values) -> Values:
    """Whether each place lies over half a step from its cell, on a side where that has no neighbour."""
    steps = np.empty((2, 2, *own.shape))  # by axis and side
    for axis, side in np.ndindex(2, 2):
        moved = cells[axis] + 2 * side - 1
        there = moved.clip(0, surface.latitude.shape[axis] - 1)
        neighbours = vectors(*surface.position((cells[0], there) if axis else (there, cells[1])))
        steps[axis, side] = np.where((moved == there)[:, None], neighbours - own, np.nan)
    sizes, offsets = length(steps), places - own
    longest = np.nan_to_num(sizes).max(axis=(0, 1))
    with np.errstate(invalid="ignore", divide="ignore"):
        outward = -(steps * offsets).sum(axis=-1) / sizes**2
    is_past_edge = (np.isnan(sizes[:, ::-1]) & (outward > _ABOUT_HALF)).any(axis=(0, 1))
    is_at_pole = np.hypot(own[:, 0], own[:, 1]) < longest
    return np.asarray((is_past_edge & ~is_at_pole) | (length(offsets) > longest + 1e-6))
