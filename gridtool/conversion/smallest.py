"""`--codec small`: zstd or pcodec for each variable, whichever makes a sample of it smaller.

The sample follows from shapes alone, so neither the machine nor the memory cap has a say.
"""

import math
from dataclasses import replace

import numpy as np

from gridtool.formats.zarr.compressing import compressed_size
from gridtool.model.arrays import Array, Values
from gridtool.model.boxes import Box, Shape, Tiling, ceil_div, grow, whole
from gridtool.model.layout import PCODEC_PAGE_CELLS, SMALL_CHOICES, Layout
from gridtool.recipe.computing.statistics import Statistic
from gridtool.sizes import MiB

_SAMPLES = 5
# Less than this saves nothing worth a read, and more readers know zstd.
_FEWEST_CELLS = 4096
# What may be decoded of the source for one sample, unless a single tile is larger.
_TOUCHED_BYTES = 16 * MiB


def with_codec_chosen(array: Array, layout: Layout) -> Layout:
    if layout.compression.name != "small":
        return layout
    # Statistics are known only once their stack is written.
    if math.prod(array.shape) < _FEWEST_CELLS or isinstance(array, Statistic):
        return replace(layout, compression=SMALL_CHOICES[0])
    samples = [_as_stored(array.read(box), layout.chunks) for box in sample_boxes(array, layout.chunks)]
    smallest = min(SMALL_CHOICES, key=lambda codec: sum(compressed_size(it, codec) for it in samples))
    return replace(layout, compression=smallest)


def sample_boxes(array: Array, chunks: Shape) -> list[Box]:
    """Boxes along the array's diagonal, so at different times, levels and places."""
    chunks = tuple(map(min, chunks, array.shape))
    cells = min(PCODEC_PAGE_CELLS, math.prod(chunks))
    shape = _affordable(array, grow((1,) * len(chunks), chunks, cells))
    # Where a history would touch too many maps, its neighbours make up the number.
    shape = _affordable(array, tuple(map(min, grow(shape, array.shape, cells), array.shape)))
    corners = (
        tuple(
            total * (2 * n + 1) // (2 * _SAMPLES) // own * own
            for total, own in zip(array.shape, shape, strict=True)
        )
        for n in range(_SAMPLES)
    )
    return [
        tuple(
            slice(at, min(at + own, total)) for at, own, total in zip(corner, shape, array.shape, strict=True)
        )
        for corner in dict.fromkeys(corners)
    ]


def _affordable(array: Array, shape: Shape) -> Shape:
    """Halved along the axis that crosses most of the source's tiles, until it crosses few."""
    while array.is_chunked:
        counts = list(map(ceil_div, shape, array.tiling.largest))
        if math.prod(counts) <= max(1, _TOUCHED_BYTES // array.tile_bytes):
            break
        axis = counts.index(max(counts))
        shape = (*shape[:axis], ceil_div(shape[axis], 2), *shape[axis + 1 :])
    return shape


def _as_stored(values: Values, chunks: Shape) -> Values:
    """The cells chunk by chunk, as a codec would meet them."""
    return np.concatenate([values[it].ravel() for it in Tiling.regular(whole(values.shape), chunks).tiles()])
