"""Where a NetCDF-3 file keeps its values, which the C library neither tells nor checks."""

import math

import numpy as np

from gridtool.errors import DamageError
from gridtool.formats.strided import StridedArray, Strides, c_steps
from gridtool.io.places import SourceFile
from gridtool.io.source import ByteSource
from gridtool.model.arrays import DType
from gridtool.model.boxes import whole
from gridtool.sizes import KiB

_TYPE_CODES = ("i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8")
_TYPES = dict(enumerate(map(np.dtype, _TYPE_CODES), start=1))


class _HeaderCursor:
    """A cursor over the header. Counts and offsets are 4 or 8 bytes wide, by format version."""

    def __init__(self, file: ByteSource) -> None:
        self._file, self._data, self.position = file, b"", 3
        version = self.number(1)
        self.count_bytes, self.offset_bytes = (8 if version == 5 else 4), (4 if version == 1 else 8)

    def number(self, nbytes: int) -> int:
        start, self.position = self.position, self.position + nbytes
        if self.position > len(self._data):
            ahead = min(2 * self.position + 16 * KiB, self._file.size)
            self._data = self._file.read(0, max(self.position, ahead))
        return int.from_bytes(self._data[start : self.position])

    def count(self) -> int:
        return self.number(self.count_bytes)

    def entries(self) -> range:
        self.number(4)  # which list this is; they come in a fixed order
        return range(self.count())

    def dtype(self) -> DType:
        return _TYPES[self.number(4)]

    def skip(self, itemsize: int = 1) -> None:
        """Pass over a name or an attribute's values."""
        nbytes = self.count() * itemsize
        self.position += _padded(nbytes)

    def dimension(self) -> int:
        self.skip()
        return self.count()

    def skip_attributes(self) -> None:
        for _ in self.entries():
            self.skip()
            self.skip(self.dtype().itemsize)

    def variable(self, lengths: list[int]) -> tuple[tuple[int, ...], DType, int]:
        self.skip()
        shape = tuple(lengths[self.count()] for _ in range(self.count()))
        self.skip_attributes()
        dtype = self.dtype()
        self.count()  # the size, which is wrong past 4 GiB
        return shape, dtype, self.number(self.offset_bytes)


def classic_arrays(source: SourceFile) -> tuple[list[StridedArray], int]:
    """Every variable's values, in the header's order, and the header's length.

    A truncated file is refused: netCDF4 would pad it.
    """
    file = source.open()
    try:
        header = _HeaderCursor(file)
        records = header.count()
        lengths = [header.dimension() for _ in header.entries()]
        header.skip_attributes()
        variables = [header.variable(lengths) for _ in header.entries()]
    except LookupError:
        raise DamageError(f"{source.name} is damaged: its NetCDF-3 header is garbled") from None

    # The record dimension has length 0 here. Record variables interleave, padded unless there is just one.
    slices = [math.prod(shape[1:]) * dtype.itemsize for shape, dtype, _ in variables if shape[:1] == (0,)]
    record_bytes = slices[0] if len(slices) == 1 else sum(map(_padded, slices))
    arrays, needed = [], 0
    for shape, dtype, offset in variables:
        steps = c_steps(shape, dtype.itemsize)
        if shape[:1] == (0,):
            shape, steps = (records, *shape[1:]), (record_bytes, *steps[1:])
        arrays.append(StridedArray(source, shape, strides := Strides(offset, steps, dtype)))
        if all(shape):
            needed = max(needed, strides.byte_range(whole(shape)).stop)
    file.read(needed, 0)
    return arrays, header.position


def _padded(nbytes: int) -> int:
    return nbytes + -nbytes % 4
