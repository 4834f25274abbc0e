"""The exact nearest cells to many places, on a grid of any size, in little memory."""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from gridtool.model.arrays import Values
from gridtool.model.boxes import blocks_of
from gridtool.recipe.stations.sphere import angles, length, vectors
from gridtool.recipe.stations.surfaces import Surface

_BLOCK_CELLS = 2**17
_SAMPLE_STEP = 61  # a prime, so that the sample seldom falls in a few columns
_BRANCHES = 4
_PAIRS = 2**12  # of a place and a node, taken at once; more would leave the processor's cache
_SLACK = 1 + 1e-9  # for rounding


def nearest(surface: Surface, places: Values, count: int = 1) -> tuple[Values, Values]:
    """For each place, the numbers of its `count` nearest cells and the chords to them. Ties go to the first.

    A sample says how far each place need look. Then the cells within that reach come a block at a time.
    """
    step = max(_SAMPLE_STEP, math.prod(surface.latitude.shape) // _BLOCK_CELLS)
    sample = np.concatenate([vectors(north[::step], east[::step]) for north, east in _blocks(surface)])
    rough = _Search(places, count, np.full(len(places), np.inf))
    rough.offer(sample, np.arange(len(sample)))

    search, first = _Search(places, count, rough.reach), 0
    latitude, margin = angles(places)[0], np.degrees(2 * np.arcsin(np.sqrt(rough.reach).clip(0, 2) / 2))
    # Latitudes may be float32, or a little beyond a pole.
    bottom = np.fmin.reduce(latitude - margin, initial=90) - 0.003
    top = np.fmax.reduce(latitude + margin, initial=-90) + 0.003
    for north, east in _blocks(surface):
        at = np.flatnonzero((north >= bottom) & (north <= top))
        search.offer(vectors(north[at], east[at]), first + at)
        first += len(north)
    return search.numbers, search.chords


def _blocks(surface: Surface) -> Iterator[tuple[Values, Values]]:
    for box in blocks_of(surface.latitude.shape, _BLOCK_CELLS):
        yield surface.latitude.read(box).ravel(), surface.longitude.read(box).ravel()


class _Search:
    """The nearest cells among those offered so far."""

    def __init__(self, places: Values, count: int, reach: Values) -> None:
        self._places, self._count = places, count
        self.reach = reach  # the square of a chord that surely holds `count` cells
        self.numbers = np.zeros((len(places), count), np.int64)
        self.chords = np.full((len(places), count), np.inf)

    def offer(self, cells: Values, numbers: Values) -> None:
        """All places go down a tree of the cells together, each into the boxes within its reach."""
        known = np.flatnonzero(~np.isnan(cells[:, 0]))
        if not len(known):
            return
        order = known[_z_order(cells.take(known, axis=0))]
        cells, numbers = cells.take(order, axis=0), numbers[order]
        levels, everyone = _boxes(cells), np.arange(len(self._places))
        work = [(len(levels) - 1, everyone, np.zeros_like(everyone))]
        while work:
            level, who, nodes = work.pop()
            if len(who) > _PAIRS:
                half = len(who) // 2
                work += [(level, who[half:], nodes[half:]), (level, who[:half], nodes[:half])]
            elif level < 0:
                self._keep(who, numbers[nodes], length(cells[nodes] - self._places[who]))
            elif len(who):
                size = _BRANCHES**level
                full_nodes = len(cells) // size if size >= self._count else 0
                work.append((level - 1, *self._within_reach(*levels[level], who, nodes, full_nodes)))

    def _within_reach(
        self, lows: Values, highs: Values, who: Values, parents: Values, full_nodes: int
    ) -> tuple[Values, Values]:
        """The pairs of a place and a child of its node. The first `full_nodes` each hold enough cells."""
        places = self._places.take(who, axis=0).T[:, None]
        nodes = parents * _BRANCHES + np.arange(_BRANCHES)[:, None]
        below, above = lows.take(nodes, axis=1) - places, places - highs.take(nodes, axis=1)
        closest = np.square(np.maximum(below, above).clip(0, None)).sum(axis=0)
        furthest = np.square(np.minimum(below, above)).sum(axis=0)
        reach = np.where(nodes < full_nodes, furthest, np.inf).min(axis=0)
        np.fmin.at(self.reach, who, reach * _SLACK)
        pair, branch = np.nonzero((closest <= self.reach[who]).T)
        return who[pair], nodes[branch, pair]

    def _keep(self, who: Values, numbers: Values, chords: Values) -> None:
        rows = np.unique(who)
        who = np.concatenate([rows.repeat(self._count), who])
        numbers = np.concatenate([self.numbers[rows].ravel(), numbers])
        chords = np.concatenate([self.chords[rows].ravel(), chords])
        # Sorting by one rounded key is many times quicker, and leaves few to sort exactly.
        keys = 4 * who + np.minimum(chords, 3)
        ranked = np.sort(keys)
        limits = ranked[np.searchsorted(ranked, 4 * rows) + self._count - 1]
        near = np.flatnonzero(keys <= limits[np.searchsorted(rows, who)])
        order = near[np.lexsort((numbers[near], chords[near], who[near]))]
        best = order[np.searchsorted(who[order], rows)[:, None] + np.arange(self._count)]
        self.numbers[rows], self.chords[rows] = numbers[best], chords[best]
        self.reach[rows] = np.minimum(self.reach[rows], self.chords[rows, -1] ** 2 * _SLACK)


def _z_order(cells: Values) -> Values:
    """An order that keeps neighbours together: by the interleaved bits of x, y and z."""
    own = cells.T.copy()
    own -= own.min(axis=1, keepdims=True)
    bits = (own * ((2**16 - 1) / max(own.max(), 1e-12))).astype(np.int64)
    for shift, mask in (16, 0xFF0000FF), (8, 0xF00F00F00F), (4, 0xC30C30C30C3), (2, 0x249249249249):
        bits |= bits << shift
        bits &= mask
    return np.argsort(bits[0] | bits[1] << 1 | bits[2] << 2)


def _boxes(cells: Values) -> list[tuple[Values, Values]]:
    """The corners around each cell, each few of those, and so on. NaN fills up a level's last few."""
    lows = highs = cells.T
    levels: list[tuple[Values, Values]] = []
    while not levels or lows.shape[1] > 1:
        filler = np.full((3, -lows.shape[1] % _BRANCHES), np.nan)
        lows, highs = (np.ascontiguousarray(np.hstack([it, filler])) for it in (lows, highs))
        levels.append((lows, highs))
        lows = reduce(np.fmin, (lows[:, at::_BRANCHES] for at in range(_BRANCHES)))
        highs = reduce(np.fmax, (highs[:, at::_BRANCHES] for at in range(_BRANCHES)))
    return levels
