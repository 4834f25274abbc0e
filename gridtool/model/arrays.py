"""The one interface to values: an array fills a box into a buffer, and knows how it is tiled."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gridtool.lazy import cached_property
from gridtool.model.boxes import Box, Order, Shape, Tiling, grow, shape_of, shared_tiling, whole
from gridtool.sizes import KiB

Values = NDArray[Any]
Index = tuple[slice | Values, ...]
DType = np.dtype[Any]
Scalar: TypeAlias = Any  # one cell, whose NumPy type is known only as the program runs

# Text of any length is held as Python strings.
TEXT: DType = np.dtype(object)


def cheap_tiling(shape: Shape, dtype: DType, order: Order = "C") -> Tiling:
    """Tiles for values that can be read cell by cell, where a request costs as much as copying 32 KiB."""
    cells = 256 if dtype == TEXT else 32 * KiB // dtype.itemsize
    return shared_tiling(shape, grow((1,) * len(shape), shape, cells, order))


class Array(ABC):
    """Values in a file, or a view of other arrays. Safe to read from many threads."""

    shape: Shape
    dtype: DType  # always in native byte order
    is_chunked = False  # whether a tile must be decoded whole, and so is worth caching
    codec_name: str | None = None  # in a Zarr store, what compresses it

    content = ""  # a digest of all its values, where that is known without reading them
    is_mappable = False
    is_absent: Values | bool = False  # flags, to broadcast, of the cells that are missing as no file has them
    order: Order = "C"  # of the buffers that it fills fastest

    @abstractmethod
    def read_into(self, box: Box, out: Values) -> None:
        """Fill `out`, which has the box's shape and this dtype but any strides, on the calling thread."""

    @cached_property
    def tiling(self) -> Tiling:
        """The tiles in which values are stored: reading any cell costs as much as reading its tile."""
        return cheap_tiling(self.shape, self.dtype)

    @property
    def tiling_key(self) -> Hashable:
        """Equal for arrays of one tiling and one need for memory, so that only one of them need be asked."""
        return self

    @cached_property
    def cell_bytes(self) -> int:
        """The memory that one cell takes. Text is judged by a few cells at the ends and the middle."""
        if self.dtype != TEXT or not all(self.shape):
            return self.dtype.itemsize
        starts = ([(length - 1) * half // 2 for length in self.shape] for half in range(3))
        boxes = (tuple(slice(max(0, at - 3), at + 1) for at in start) for start in starts)
        return 96 + max(len(text.encode()) for box in boxes for text in self.read(box).flat)

    @cached_property
    def tile_bytes(self) -> int:
        return math.prod(self.tiling.largest) * self.cell_bytes

    @cached_property
    def tile_cost_bytes(self) -> int:
        """What reading a tile goes through, which is more than it holds where cells are picked out."""
        return self.tile_bytes

    def touched_bytes(self, box: Box) -> int:
        """About what the tiles that `box` touches cost; exactly, where they are all of one size."""
        total = self.tile_cost_bytes
        for span, length in zip(box, self.tiling.largest, strict=True):
            total *= (span.stop - 1) // length - span.start // length + 1
        return total

    def working_bytes(self, cells: int) -> int:
        """The most memory that reading a box of `cells` takes, besides the result."""
        return 0

    def mapped(self) -> "InMemory":
        """All the values, to index like NumPy's. Where it `is_mappable`, none is read until then."""
        return InMemory(self.read())

    def read(self, box: Box | None = None) -> Values:
        box = whole(self.shape) if box is None else box
        out = np.empty(shape_of(box), self.dtype)
        if out.size:
            self.read_into(box, out)
        return out

    def read_cells(self, box: Box, index: Index) -> Values:
        """`read(box)[index]`, for an index that picks a few cells. An array may know a quicker way."""
        return self.read(box)[index]

    def read_planes(self, box: Box) -> Values | None:
        """A row for each byte of a cell, if `box` is a tile that is stored so. It saves shuffling twice."""
        return None


class InMemory(Array):
    def __init__(self, values: Values) -> None:
        self.values = values
        self.shape, self.dtype = values.shape, values.dtype

    def read_into(self, box: Box, out: Values) -> None:
        out[...] = self.values[box]

    def mapped(self) -> "InMemory":
        return self


class Blank(Array):
    """One value throughout. It is tiled `like` the pieces beside it, so that it does not coarsen a join."""

    is_absent = True

    def __init__(self, shape: Shape, fill: Scalar, like: Array) -> None:
        self.shape, self.fill, self.like, self.dtype = shape, fill, like, like.dtype

    @property
    def tiling(self) -> Tiling:
        return shared_tiling(self.shape, tuple(map(min, self.like.tiling.largest, self.shape)))

    def read_into(self, box: Box, out: Values) -> None:
        out[...] = self.fill


class View(Array):
    """An array computed from another, and unless it says otherwise, of the same shape and tiling."""

    def __init__(self, base: Array, dtype: DType | None = None) -> None:
        self.base, self.shape, self.is_chunked = base, base.shape, base.is_chunked
        self.dtype = base.dtype if dtype is None else dtype

    @cached_property
    def tiling(self) -> Tiling:
        return self.base.tiling

    def working_bytes(self, cells: int) -> int:
        # The base's values for the box, and one array of intermediate results.
        return self.base.working_bytes(cells) + 2 * cells * self.base.cell_bytes


def same_values(a: Values, b: Values) -> NDArray[np.bool_]:
    """Cell by cell equality, in which NaN equals NaN."""
    return np.asarray((a == b) | ((a != a) & (b != b)))
