"""From a NumPy index to the positions it wants along each axis."""

import operator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gridtool.lazy import cached_property
from gridtool.model.arrays import Array, Values, View
from gridtool.model.boxes import Box, Shape, Tiling, whole, with_span
from gridtool.model.selected import Positions, Selected, tile_numbers
from gridtool.sizes import MiB

_EVERYTHING = slice(None)


class Selection(NamedTuple):
    positions: tuple[Positions, ...]  # to read the outer product of
    shape: Shape  # to give that, in which integers have dropped their axes


def outer_selection(items: tuple[Any, ...], shape: Shape) -> Selection:
    """One integer, slice or list for each axis, each of them independent of the others."""
    positions: list[Positions] = []
    result = []
    for item, length in zip(items, shape, strict=True):
        if type(item) is slice:
            own: Positions = range(length)[item]
        elif isinstance(item, int | np.integer) or not np.ndim(item):
            at = operator.index(item)
            if not -length <= at < length:
                raise _out_of_bounds(at, len(positions), length)
            positions.append(range(at % length, at % length + 1))
            continue
        elif (own := _positions(np.asarray(item), len(positions), length)).ndim != 1:
            raise IndexError("each dimension takes an integer, a slice or a flat list")
        positions.append(own)
        result.append(len(own))
    return Selection(tuple(positions), tuple(result))


def basic_items(key: object, ndim: int) -> tuple[Any, ...] | None:
    """One integer or slice for each axis, or None if `key` has anything else."""
    items = key if type(key) is tuple else (key,)
    for at, item in enumerate(items):
        if item is Ellipsis and len(items) <= ndim + 1 and not any(it is Ellipsis for it in items[at + 1 :]):
            rest = [_EVERYTHING] * (ndim + 1 - len(items))
            return basic_items((*items[:at], *rest, *items[at + 1 :]), ndim)
        if type(item) is not slice and type(item) is not int and not isinstance(item, np.integer):
            return None
    return items + (_EVERYTHING,) * (ndim - len(items)) if len(items) <= ndim else None


def advanced_view(array: Array, key: object) -> tuple[Array, tuple[Any, ...]]:
    """For any NumPy index: a view that holds the wanted cells, and the index that finishes the job."""
    items = _spelled_out(key, array.shape)
    places = [place for place, item in enumerate(items) if not _takes_no_axis(item)]
    positions: list[Positions] = []
    lists: dict[int, Values] = {}
    for axis, (place, length) in enumerate(zip(places, array.shape, strict=True)):
        item, items[place] = items[place], _EVERYTHING if isinstance(items[place], slice) else 0
        if isinstance(item, np.ndarray) and item.ndim:
            lists[axis] = _positions(item, axis, length)
            item = _EVERYTHING
        positions += outer_selection((item,), (length,)).positions
    if not lists:
        return Selected(array, positions), tuple(items)
    try:
        coordinates = np.broadcast_arrays(*lists.values())
    except ValueError:
        shapes = [it.shape for it in lists.values()]
        raise IndexError(f"indices of shapes {shapes} do not broadcast") from None
    view = _Points(array, positions, dict(zip(lists, coordinates, strict=True)))
    items[places[view.axis]] = view.places
    return view, tuple(items)


def _spelled_out(key: object, shape: Shape) -> list[Any]:
    """The index with an item for each axis, and masks as positions."""
    given: Any = key if isinstance(key, tuple) else (key,)
    given = [it if it is None or it is ... or isinstance(it, slice) else np.asarray(it) for it in given]
    widths = [0 if _takes_no_axis(it) else it.ndim if _is_mask(it) else 1 for it in given]
    if sum(widths) > len(shape):
        raise IndexError(f"too many indices: the variable has {len(shape)} dimensions")
    if sum(it is Ellipsis for it in given) > 1:
        raise IndexError("an index can have only one ellipsis")
    items: list[Any] = []
    axis = 0
    for item, width in zip(given, widths, strict=True):
        if item is Ellipsis:
            width = len(shape) - sum(widths)
            items += [_EVERYTHING] * width or [Ellipsis]  # even an empty one keeps index lists apart
        elif width and _is_mask(item):
            if item.shape != (axes := shape[axis : axis + width]):
                raise IndexError(f"a mask of shape {item.shape} does not fit axes of {axes}")
            items += np.nonzero(item)
        else:
            items.append(item)
        axis += width
    return items + [_EVERYTHING] * (len(shape) - axis)


def _is_mask(item: object) -> bool:
    return isinstance(item, np.ndarray) and item.dtype == bool


def _takes_no_axis(item: Any) -> bool:
    return item is None or item is Ellipsis or (_is_mask(item) and not item.ndim)


def _positions(item: Values, axis: int, length: int) -> Values:
    if item.dtype == bool and item.shape == (length,):
        return np.flatnonzero(item)
    if item.size and item.dtype.kind not in "iu":
        raise IndexError(
            "only integers, slices, an ellipsis, None, and integer or boolean arrays are indices"
        )
    if len(outside := item[(item >= length) | (item < -length)]):
        raise _out_of_bounds(outside[0], axis, length)
    return item.astype(np.int64) % max(length, 1)


def _out_of_bounds(at: int, axis: int, length: int) -> IndexError:
    return IndexError(f"index {at} is out of bounds for axis {axis} with size {length}")


class _Points(View):
    """Scattered points of some axes, lined up along the first of them and grouped by the tile they lie in.

    The outer product of a thousand stations' rows and columns would be a million cells a step.
    """

    def __init__(self, base: Array, positions: list[Positions], coordinates: dict[int, Values]) -> None:
        super().__init__(base)
        self.positions, self.axis, self.tile_bytes = positions, next(iter(coordinates)), base.tile_bytes
        flat = {axis: own.ravel() for axis, own in coordinates.items()}
        # Without chunks, a megabyte is read faster than thirty small tiles are planned.
        grouped = base.tiling.grouped(1 if base.is_chunked else max(1, MiB // base.tile_bytes))
        tiles = np.ravel_multi_index(
            [tile_numbers(grouped, axis, own) for axis, own in flat.items()],
            [max(grouped.counts[axis], 1) for axis in flat],
        )
        order = np.argsort(tiles, kind="stable")
        self.places = np.empty(coordinates[self.axis].shape, np.int64)
        self.places.flat[order] = np.arange(len(order))
        self.points = {axis: own[order] for axis, own in flat.items()}
        self.starts = np.flatnonzero(np.diff(tiles[order], prepend=-1)).tolist()
        lengths = dict.fromkeys(flat, 1) | {self.axis: len(order)}
        self.shape = tuple(lengths.get(axis, len(own)) for axis, own in enumerate(positions))

    @cached_property
    def tiling(self) -> Tiling:
        positions = [range(1) if axis in self.points else own for axis, own in enumerate(self.positions)]
        return Selected(self.base, positions).tiling.with_axis(self.axis, self.starts, self.shape[self.axis])

    def read_into(self, box: Box, out: Values) -> None:
        span, axes = box[self.axis], list(self.points)
        front = list(range(len(axes)))
        for start, stop in pairwise(self.tiling.cropped(box).edges(self.axis)):
            positions = [own[part] for own, part in zip(self.positions, box, strict=True)]
            if stop - start == 1:  # as in a shuffled batch; there is nothing to pick out
                for axis, own in self.points.items():
                    positions[axis] = range(own[start], own[start] + 1)
                target = out[with_span(whole(out.shape), self.axis, start - span.start, stop - span.start)]
                Selected(self.base, positions).read_into(whole(target.shape), target)
                continue
            places = []
            for axis, own in self.points.items():
                low, high = int(own[start:stop].min()), int(own[start:stop].max())
                positions[axis] = range(low, high + 1)
                places.append(own[start:stop] - low)
            values = np.moveaxis(Selected(self.base, positions).read(), axes, front)[tuple(places)]
            target = np.moveaxis(out, axes, front)[start - span.start : stop - span.start]
            target.squeeze(tuple(front[1:]))[...] = values
