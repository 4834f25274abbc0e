"""Choose chunk shapes with a small cost model. Pure arithmetic: nothing here opens a file.

A read costs `chunks touched x (overhead + bytes in a chunk)`. Each access pattern is a few typical reads
with weights, and the chosen shape has the lowest weighted geometric mean of their costs. The `planner`
benchmark suite holds the result to what `tune` measures.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import combinations

import numpy as np
from msgspec import Struct

from gridtool.model.arrays import Values
from gridtool.model.boxes import Order, Shape, ceil_div, grow
from gridtool.model.layout import Compression, Layout
from gridtool.sizes import KiB, MiB

# What fetching a chunk costs, as the bytes that could be decoded meanwhile: for gridtool, and for
# zarr-python under xarray, which people also point at the store.
_OVERHEAD_BYTES, _XARRAY_OVERHEAD_BYTES = 48 * KiB, 400 * KiB
# Starting to copy another row of cells costs as much as copying this many bytes. A point copies next to none.
_ROW_BYTES = 4
# Larger chunks fall out of the processor's cache and leave cores idle. A 0.25 degree float64 map just fits.
_LARGEST_CHUNK_BYTES = 8 * MiB
# Few files, yet a comfortable Dask task: xarray makes one of each shard.
_PART_BYTES = 40 * MiB
_RAW_CHUNK_BYTES = 4 * MiB

_ALL = math.inf


class _Read(Struct, frozen=True):
    steps: float
    levels: float  # along each axis that is neither time nor one of the last two
    across: float  # along each of the last two; below 1, a share of the axis
    overhead_bytes: int = _OVERHEAD_BYTES


_FIELD = _Read(steps=1, levels=1, across=_ALL)
_WINDOW = _Read(steps=24, levels=_ALL, across=_ALL)
_REGION = _Read(steps=24, levels=1, across=1 / 6)
_POINT = _Read(steps=_ALL, levels=1, across=1)
_PATCH = _Read(steps=_ALL, levels=1, across=16)
_SCAN = _Read(steps=_ALL, levels=_ALL, across=_ALL, overhead_bytes=_XARRAY_OVERHEAD_BYTES)

ACCESS_PATTERNS = {
    "maps": {_FIELD: 1, _WINDOW: 1, _SCAN: 0.5, _REGION: 0.01},
    "series": {_POINT: 1, _SCAN: 1, _PATCH: 0.3},
    "balanced": {_FIELD: 1, _POINT: 1, _SCAN: 0.25, _REGION: 0.2},
}


def chunked_layout(
    shape: Shape,
    itemsize: int,
    time_axis: int | None,
    access: str,
    fixed: Mapping[int, int],
    codec: Compression,
) -> Layout:
    """The layout for Zarr or NetCDF. `fixed` gives chunk lengths by axis; the model chooses the others."""
    shape = tuple(max(1, length) for length in shape)
    chunks = _cheapest_chunks(shape, itemsize, time_axis, access, tuple(fixed.items()))
    return Layout(chunks, grow(chunks, shape, _PART_BYTES // itemsize), codec)


def raw_layout(shape: Shape, itemsize: int, time_axis: int | None, access: str) -> Layout:
    """A raw file has no chunks, so these only say how much is written at a time."""
    # Where time is the last axis already, it is C order that keeps a point's history together.
    order: Order = "F" if access == "series" and len(shape) > 1 and time_axis != len(shape) - 1 else "C"
    chunk = grow((1,) * len(shape), shape, _RAW_CHUNK_BYTES // itemsize, order)
    return Layout(chunk, grow(chunk, shape, _PART_BYTES // itemsize, order), Compression("none", 0), order)


@cache
def _cheapest_chunks(
    shape: Shape, itemsize: int, time_axis: int | None, access: str, fixed: tuple[tuple[int, int], ...]
) -> Shape:
    given = {axis: shape[axis] if length == -1 else min(length, shape[axis]) for axis, length in fixed}
    choices = [np.array([given[axis]]) if axis in given else _lengths(n) for axis, n in enumerate(shape)]
    best = [int(lengths[0]) for lengths in choices]
    free = [axis for axis, lengths in enumerate(choices) if len(lengths) > 1]
    groups = list(combinations(free, min(2, len(free))))
    # Two axes at a time, so that one can give way to another under the size limit.
    lowest, improved = math.inf, True
    while improved:
        improved = False
        for axes in groups:
            trial: list[int | Values] = list(best)
            for axis, lengths in zip(axes, np.ix_(*(choices[axis] for axis in axes)), strict=True):
                trial[axis] = lengths
            costs = np.asarray(read_cost(trial, shape, itemsize, time_axis, access))
            if costs.min() < lowest - 1e-9:
                lowest, improved = costs.min(), len(groups) > 1
                for axis, at in zip(axes, np.unravel_index(costs.argmin(), costs.shape), strict=True):
                    best[axis] = int(choices[axis][at])
    return tuple(best)


def _lengths(total: int) -> Values:
    """Lengths that divide an axis about evenly, roughly 15% apart."""
    wanted = np.geomspace(1, total, int(math.log(total, 1.15)) + 2).round().astype(int).tolist()
    return np.array(sorted({ceil_div(total, ceil_div(total, length)) for length in wanted}))


def read_cost(
    chunks: Sequence[int | Values], shape: Shape, itemsize: int, time_axis: int | None, access: str
) -> float | Values:
    """The weighted sum of the logarithms of the reads' costs. Chunk lengths may be arrays that broadcast."""
    chunk_bytes = math.prod(chunks, start=float(itemsize))
    row_bytes: float | Values = float(itemsize)
    unbroken = True
    for chunk, length in zip(chunks[::-1], shape[::-1], strict=True):
        row_bytes, unbroken = row_bytes * np.where(unbroken, chunk, 1), unbroken & (chunk == length)
    work_bytes = chunk_bytes * (1 + _ROW_BYTES / row_bytes)

    surface = [axis for axis in range(len(shape)) if axis != time_axis][-2:]
    cost = 100 * np.log(np.maximum(chunk_bytes / _LARGEST_CHUNK_BYTES, 1))
    for read, weight in ACCESS_PATTERNS[access].items():
        touched: float | Values = 1.0
        for axis, (chunk, length) in enumerate(zip(chunks, shape, strict=True)):
            reach = read.steps if axis == time_axis else read.across if axis in surface else read.levels
            reach = math.ceil(reach * length) if reach < 1 else reach
            touched = touched * np.minimum(1 + (reach - 1) / chunk, np.ceil(length / chunk))
        each = read.overhead_bytes + (chunk_bytes if read is _POINT else work_bytes)
        cost = cost + weight * np.log(touched * each)
    return cost
