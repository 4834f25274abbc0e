"""Whether an unstructured mesh covers a station, judged from its cells' centres alone."""

import math

import numpy as np

from gridtool.model.arrays import Values
from gridtool.recipe.stations.nearest import nearest
from gridtool.recipe.stations.sphere import length, vectors
from gridtool.recipe.stations.surfaces import Surface

_FEW, _MANY = 5, 32  # cells: one with its neighbours, and about three rings of them
_REACH = 0.75  # of a cell, in spacings
_DIRECTIONS, _RINGS = 8, 9  # enough for cells that are a thousand times as wide as the fine ones
_PLACES_AT_ONCE = 1024


def off_mesh(surface: Surface, own: Values, places: Values) -> Values:
    """Whether each place is further from its cell than that reaches, and lies off the edge or in a hole."""
    spacing, apart = _furthest(surface, own, _FEW), length(places - own)
    is_outside = apart > _REACH * spacing + 1e-6
    if is_outside.any():
        # Cells may be long, or unevenly spread. Inside the mesh, going further the same way meets others.
        further = (own + 4 * (places - own))[is_outside]
        _, beyond = nearest(surface, _unit(further))
        is_off_edge = beyond[:, 0] > 2.5 * apart[is_outside]
        is_off_edge[is_off_edge] = ~_is_in_gap(surface, places[is_outside][is_off_edge])
        even_spacing = math.sqrt(4 * math.pi / math.prod(surface.latitude.shape))
        widest = np.maximum(_furthest(surface, own[is_outside], _MANY), min(even_spacing, 0.01))
        is_outside[is_outside] = is_off_edge | (apart[is_outside] > widest)
        # A ring of cells round a pole covers it.
        is_polar = is_outside & (abs(own[:, 2]) > 0.99) & (abs(places[:, 2]) >= abs(own[:, 2]))
        if is_polar.any():
            _, opposite = nearest(surface, own[is_polar] * (-1, -1, 1))
            is_outside[is_polar] = opposite[:, 0] > spacing[is_polar]
    doubtful = np.flatnonzero(is_outside)
    for first in range(0, len(doubtful), _PLACES_AT_ONCE):
        some = doubtful[first : first + _PLACES_AT_ONCE]
        is_outside[some] = ~_is_among_coarser(surface, own[some], places[some])
    return np.asarray(is_outside)


def _is_in_gap(surface: Surface, places: Values) -> Values:
    """Whether the cells near each place lie on all sides of it, as they do round a chance gap."""
    if not len(places):
        return np.zeros(0, bool)
    numbers, chords = nearest(surface, places, _MANY)
    # Those that are lacking, or far round the globe, count as the nearest.
    return _is_surrounded(places, _centres(surface, np.where(chords < 1, numbers, numbers[:, :1])))


def _is_among_coarser(surface: Surface, own: Values, places: Values) -> Values:
    """Beside a refinement, or between rows of long cells, all the nearest cells lie on one side.

    So ever wider rings look for others.
    """
    apart = length(places - own)
    turns = np.linspace(0, 2 * math.pi, _DIRECTIONS, endpoint=False)
    ways = np.stack([np.cos(turns), np.sin(turns)], axis=1) @ _tangents(places)
    radii = np.minimum(apart[:, None] * 2 ** np.arange(_RINGS), 0.5)
    rings = _unit(places[:, None, None] + radii[..., None, None] * ways[:, None])
    numbers = nearest(surface, rings.reshape(-1, 3))[0].reshape(len(places), -1)
    distinct, which = np.unique(numbers.ravel(), return_inverse=True)
    cells, which = _centres(surface, distinct), which.reshape(numbers.shape)
    cells, spacing = cells[which], _furthest(surface, cells, _FEW)[which]
    offsets = cells - places[:, None]
    # Fine neighbours may halve a coarse cell's spacing.
    reaches = length(offsets) <= 2 * _REACH * spacing
    # A stray cell far from the mesh is no coarse one: it has none behind it.
    behind = _unit(cells[reaches] + 3 * spacing[reaches, None] * _unit(offsets[reaches]))
    reaches[reaches] = nearest(surface, behind)[1][:, 0] < 0.9 * length(behind - cells[reaches])
    # The shore of a hole has cells just behind it. A row of long cells has a gap there too.
    is_beside_row = nearest(surface, _unit(2 * own - places))[1][:, 0] > 0.9 * apart
    return np.asarray((reaches.any(axis=1) | is_beside_row) & _is_surrounded(places, cells))


def _is_surrounded(places: Values, cells: Values) -> Values:
    """Whether each place's row of cells lies on all sides of it."""
    x, y = np.moveaxis(_tangents(places) @ cells.swapaxes(1, 2), 1, 0)
    bearings = np.sort(np.arctan2(y, x))
    return np.asarray(np.diff(bearings, append=bearings[:, :1] + 2 * math.pi).max(axis=1) < math.pi)


def _tangents(places: Values) -> Values:
    """Two directions along the sphere at each place, at right angles."""
    first = _unit(np.cross(np.eye(3)[abs(places).argmin(axis=1)], places))
    return np.stack([first, np.cross(places, first)], axis=1)


def _unit(places: Values) -> Values:
    return np.asarray(places / length(places)[..., None])


def _centres(surface: Surface, numbers: Values) -> Values:
    position = surface.position(np.unravel_index(numbers.ravel(), surface.latitude.shape))
    return vectors(*position).reshape(*numbers.shape, 3)


def _furthest(surface: Surface, own: Values, count: int) -> Values:
    """The chord to the furthest of the `count` cells around each."""
    _, around = nearest(surface, np.nan_to_num(own), count)
    return np.asarray(np.nan_to_num(around, posinf=0).max(axis=1))
