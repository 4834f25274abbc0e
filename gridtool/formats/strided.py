"""Uncompressed cells at fixed strides in a file: NetCDF-3, contiguous HDF5 and `.npy`.

Reads are positional rather than mapped. That is faster, keeps the file out of the process's resident
memory, and turns a file that shrinks into an error instead of a SIGBUS.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from operator import mul

import numpy as np

from gridtool.formats.codecs import bytes_of
from gridtool.io.files import CALL_BYTES
from gridtool.io.places import SourceFile
from gridtool.io.source import ByteSource, Place
from gridtool.model.arrays import Array, DType, Values
from gridtool.model.boxes import Box, Shape, shape_of
from gridtool.sizes import KiB, MiB

SCRATCH_BYTES = MiB
# One more request costs as much as fetching this many unwanted bytes.
_REQUEST_BYTES = 128 * KiB
_FAR_READS_AT_ONCE = 8
# The first byte of some cells, their steps, and where they go.
_Piece = tuple[int, Shape, Values]


@dataclass(frozen=True)
class Strides:
    """Where the cells lie: byte `offset + sum(index * steps)`, with `steps` descending."""

    offset: int
    steps: Shape
    dtype: DType

    def byte_range(self, box: Box) -> range:
        """From a box's first byte to its last."""
        first = self.offset + sum([span.start * step for span, step in zip(box, self.steps, strict=True)])
        return range(first, first + self._span(shape_of(box), self.steps))

    def read_into(self, file: ByteSource, box: Box, out: Values) -> None:
        self._read(file, self.byte_range(box).start, self.steps, out)

    def fetch_into(self, file: ByteSource, place: Place, box: Box, out: Values) -> None:
        """`read_into`, where each read is a request: larger gaps are bridged, and many go at once."""

        def fetch(piece: _Piece) -> None:
            first, steps, cells = piece
            data = file.read(first, self._span(cells.shape, steps))
            cells[...] = np.ndarray(cells.shape, self.dtype, data, strides=steps)

        pieces = self._pieces(self.byte_range(box).start, self.steps, out) if out.size else iter(())
        while some := list(islice(pieces, _FAR_READS_AT_ONCE)):
            list(place.map(fetch, some))

    def _pieces(self, first: int, steps: Shape, out: Values) -> Iterator[_Piece]:
        if out.size == 1:
            yield first, steps, out
            return
        row = self._span(out.shape[1:], steps[1:])
        rows = SCRATCH_BYTES // steps[0] if steps[0] - row <= _REQUEST_BYTES else 0
        for at in range(0, len(out), rows or 1):
            if rows:
                yield first + at * steps[0], steps, out[at : at + rows]
            else:
                yield from self._pieces(first + at * steps[0], steps[1:], out[at, ...])

    def _read(self, file: ByteSource, first: int, steps: Shape, out: Values) -> None:
        span = self._span(out.shape, steps)
        if span == out.size * self.dtype.itemsize and out.flags.c_contiguous and out.dtype == self.dtype:
            file.read_into(first, bytes_of(out))
        elif out.ndim and self._row_by_row(out.shape, steps):
            for row in range(len(out)):
                self._read(file, first + row * steps[0], steps[1:], out[row, ...])
        elif span > SCRATCH_BYTES and out.size > 1:
            rows = min(max(1, SCRATCH_BYTES // steps[0]), len(out) - 1)
            for row in range(0, len(out), rows):
                self._read(file, first + row * steps[0], steps, out[row : row + rows])
        else:
            out[...] = np.ndarray(out.shape, self.dtype, file.read(first, span), strides=steps)

    def _row_by_row(self, shape: Shape, steps: Shape) -> bool:
        """Whether the gaps between rows cost more to read than they save in calls."""
        row = self._span(shape[1:], steps[1:])
        gap = steps[0] - row
        return shape[0] == 1 or gap > CALL_BYTES or row > SCRATCH_BYTES

    def _span(self, shape: Shape, steps: Shape) -> int:
        return sum(map(mul, shape, steps)) - sum(steps) + self.dtype.itemsize


def c_steps(shape: Shape, itemsize: int) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))


class StridedArray(Array):
    def __init__(self, file: SourceFile, shape: Shape, strides: Strides) -> None:
        self.file, self.strides = file, strides
        self.shape, self.dtype = shape, strides.dtype.newbyteorder("=")
        self._is_far = file.place.latency_s > 0

    def working_bytes(self, cells: int) -> int:
        return 2 * SCRATCH_BYTES * (_FAR_READS_AT_ONCE if self._is_far else 1)

    def read_into(self, box: Box, out: Values) -> None:
        if self._is_far:
            self.strides.fetch_into(self.file.open(), self.file.place, box, out)
        else:
            self.strides.read_into(self.file.open(), box, out)
