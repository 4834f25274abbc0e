"""Boxes of cells, and tilings that cut an array into boxes."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, product
from types import EllipsisType
from typing import Literal, Self, cast

from gridtool.lazy import cached_property

Shape = tuple[int, ...]
# One slice an axis, each with a start and a stop and no step.
Box = tuple[slice, ...]
# Which end of the axes varies fastest, as in NumPy.
Order = Literal["C", "F"]
# A tile's number along each axis, and where the cells that it shares with a box lie in it and in the box.
Overlap = tuple[Shape, Box, Box]


def whole(shape: Shape) -> Box:
    return tuple([slice(0, length) for length in shape])


def shape_of(box: Box) -> Shape:
    return tuple([span.stop - span.start for span in box])


def cells_in(box: Box) -> int:
    return math.prod(shape_of(box))


def within(box: Box, outer: Box) -> tuple[slice | EllipsisType, ...]:
    """Where `box` lies in an array that holds `outer`. The ellipsis keeps a 0-d result a view."""
    spans = [slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True)]
    return (*spans, ...)


def intersection(a: Box, b: Box) -> Box:
    return tuple([slice(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(a, b, strict=True)])


def with_span(box: Box, axis: int, start: int, stop: int) -> Box:
    return (*box[:axis], slice(start, stop), *box[axis + 1 :])


def tile_index(box: Box, tile: Shape) -> Shape:
    """Which tile of a regular tiling `box` starts in."""
    return tuple([span.start // length for span, length in zip(box, tile, strict=True)])


def ceil_div(total: int, size: int) -> int:
    return -(-total // size)


def grow(unit: Shape, limit: Shape, cells: int, order: Order = "C") -> Shape:
    """The longest run of whole `unit`s, in storage order, with at most `cells` cells. Never less than one.

    Each axis is divided evenly, and none grows further than covers `limit`.
    """
    shape = list(unit)
    for axis in reversed(range(len(unit))) if order == "C" else range(len(unit)):
        needed = ceil_div(max(limit[axis], 1), unit[axis])
        fitting = max(1, cells // math.prod(shape))
        shape[axis] *= ceil_div(needed, ceil_div(needed, fitting))
        if fitting < needed:
            break
    return tuple(shape)


@dataclass(frozen=True)
class Tiling:
    """A box cut into tiles, which need not be of one size: joined files differ in length."""

    starts: tuple[Sequence[int], ...]  # a range only if no tile is longer than its step
    stops: Shape

    @classmethod
    def regular(cls, box: Box, tile: Shape) -> Self:
        starts = [range(span.start, span.stop, step) for span, step in zip(box, tile, strict=True)]
        return cls(tuple(starts), tuple([span.stop for span in box]))

    @property
    def counts(self) -> Shape:
        return tuple(map(len, self.starts))

    @cached_property
    def largest(self) -> Shape:
        """The shape that every tile fits in."""
        return tuple(
            max((stop - start for start, stop in pairwise(self.edges(axis))), default=1)
            if not isinstance(starts, range)
            else max(1, min(starts.step, self.stops[axis] - starts.start))
            for axis, starts in enumerate(self.starts)
        )

    def edges(self, axis: int) -> list[int]:
        return [*self.starts[axis], self.stops[axis]]

    def tiles(self, order: Order = "C") -> Iterator[Box]:
        axes = range(len(self.stops))
        spans = [[slice(start, stop) for start, stop in pairwise(self.edges(axis))] for axis in axes]
        return product(*spans) if order == "C" else (box[::-1] for box in product(*spans[::-1]))

    def cropped(self, box: Box) -> "Tiling":
        """The parts of the tiles that lie in `box`."""
        inner = [
            [span.start, *starts[bisect_right(starts, span.start) : bisect_left(starts, span.stop)]]
            if span.stop > span.start
            else []
            for span, starts in zip(box, self.starts, strict=True)
        ]
        return Tiling(tuple(inner), tuple([span.stop for span in box]))

    def touching(self, box: Box) -> "Tiling":
        """The whole tiles that a non-empty `box` touches."""
        starts, stops = [], []
        for span, own, end in zip(box, self.starts, self.stops, strict=True):
            after = bisect_left(own, span.stop)
            starts.append(own[bisect_right(own, span.start) - 1 : after])
            stops.append(own[after] if after < len(own) else end)
        return Tiling(tuple(starts), tuple(stops))

    def overlaps(self, box: Box) -> list[Overlap]:
        """Of a non-empty `box` with each tile that it touches, in C order."""
        axes = map(_overlaps_along, box, self.starts, self.stops)
        found = [tuple(zip(*it, strict=True)) for it in product(*axes)] if box else [((), (), ())]
        return cast("list[Overlap]", found)

    def index_at(self, box: Box) -> Shape:
        """Of the tile that `box` starts in."""
        return tuple([bisect_right(own, span.start) - 1 for own, span in zip(self.starts, box, strict=True)])

    def tile(self, index: Shape) -> Box:
        spans = zip(index, self.starts, self.stops, strict=True)
        return tuple([slice(own[n], own[n + 1] if n + 1 < len(own) else end) for n, own, end in spans])

    def merged(self, counts: Shape) -> "Tiling":
        """Tiles made of `counts` of these along each axis."""
        return Tiling(tuple([own[::n] for own, n in zip(self.starts, counts, strict=True)]), self.stops)

    def merged_along(self, axis: int, count: int) -> "Tiling":
        return self.with_axis(axis, self.starts[axis][::count], self.stops[axis])

    def grouped(self, tiles: int) -> "Tiling":
        """Tiles made of up to `tiles` of these, taken in C order."""
        return self.merged(grow((1,) * len(self.stops), self.counts, tiles))

    def refined(self, other: "Tiling") -> "Tiling":
        """Cut wherever either tiling cuts."""
        pairs = zip(self.starts, other.starts, strict=True)
        return Tiling(tuple([a if a == b else sorted({*a, *b}) for a, b in pairs]), self.stops)

    def with_axis(self, axis: int, starts: Sequence[int], stop: int) -> "Tiling":
        return Tiling(
            (*self.starts[:axis], starts, *self.starts[axis + 1 :]),
            (*self.stops[:axis], stop, *self.stops[axis + 1 :]),
        )


def _overlaps_along(span: slice, starts: Sequence[int], end: int) -> list[tuple[int, slice, slice]]:
    start, stop, found = span.start, span.stop, []
    if type(starts) is range:  # which is slow to search
        number = (start - starts.start) // starts.step
    else:
        number = bisect_right(starts, start) - 1
    low, last = start, len(starts) - 1
    while low < stop:
        origin, high = starts[number], starts[number + 1] if number < last else end
        high = high if high < stop else stop
        found.append((number, slice(low - origin, high - origin), slice(low - start, high - start)))
        number, low = number + 1, high
    return found


def blocks_of(shape: Shape, cells: int) -> Iterator[Box]:
    return Tiling.regular(whole(shape), grow((1,) * len(shape), shape, cells)).tiles()


@lru_cache(maxsize=256)
def shared_tiling(shape: Shape, tile: Shape) -> Tiling:
    """A whole array's regular tiling, of which the files of a series need only one between them."""
    return Tiling.regular(whole(shape), tile)
