"""Places on the unit sphere, and the exact nearest among many."""

from collections.abc import Iterable

import numpy as np

from gridtool.model.arrays import Values

EARTH_KM = 6371.0088  # the mean radius
_LEAF, _LEAVES_IN_STRIP = 256, 16


def vectors(latitude: Values, longitude: Values) -> Values:
    """With x, y and z along a new last axis. NaN where either is no angle, such as an unmarked fill."""
    is_known = (abs(latitude) <= 90.001) & (abs(longitude) <= 720)
    north, east = (np.radians(np.where(is_known, it, np.nan), dtype=float) for it in (latitude, longitude))
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], axis=-1)


def angles(places: Values) -> tuple[Values, Values]:
    x, y, z = np.moveaxis(places, -1, 0)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def length(offsets: Values) -> Values:
    return np.asarray(np.sqrt(np.einsum("...i,...i", offsets, offsets)))


def kilometres(a: Values, b: Values) -> Values:
    return np.asarray(2 * EARTH_KM * np.arctan2(length(a - b), length(a + b)))


def nearest(blocks: Iterable[Values], places: Values, count: int = 1) -> tuple[Values, Values]:
    """For each place, the numbers of its `count` nearest cells and the chords to them. Ties go to the first.

    The cells come a block at a time, so a grid of any size takes little memory. Each block is sorted into
    leaves of neighbours, and only the leaves whose bounding balls come near enough are searched.
    """
    numbers, chords = np.zeros((len(places), count), np.int64), np.full((len(places), count), np.inf)
    first = 0
    for block in blocks:
        order = _neighbours_together(block)
        cells, own, first = block[order], order + first, first + len(block)
        if not len(cells):
            continue
        starts = np.arange(0, len(cells), _LEAF)
        sizes = np.diff(starts, append=len(cells))
        centres = np.add.reduceat(cells, starts) / sizes[:, None]
        radii = np.maximum.reduceat(length(cells - centres.repeat(sizes, axis=0)), starts) + 1e-12
        reach = np.where(sizes >= count, radii, np.inf)
        for n, place in enumerate(places):
            apart = length(centres - place)
            near = starts[apart - radii <= min(chords[n, -1], (apart + reach).min())]
            if len(near):
                at = (near[:, None] + np.arange(_LEAF)).ravel()
                at = at[at < len(cells)]
                found = np.concatenate([chords[n], length(cells[at] - place)])
                is_near = found <= np.partition(found, count - 1)[count - 1]
                found, which = found[is_near], np.concatenate([numbers[n], own[at]])[is_near]
                best = np.lexsort((which, found))[:count]
                numbers[n], chords[n] = which[best], found[best]
    return numbers, chords


def _neighbours_together(cells: Values) -> Values:
    """The cells that have a position, in strips of latitude and from west to east in each."""
    known = np.flatnonzero(~np.isnan(cells[:, 0]))
    known = known[np.argsort(cells[known, 2])]
    strips = np.arange(len(known)) // (_LEAF * _LEAVES_IN_STRIP)
    return np.asarray(known[np.argsort(strips * 8 + np.arctan2(cells[known, 1], cells[known, 0]))])
