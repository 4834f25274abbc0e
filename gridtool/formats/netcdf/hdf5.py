"""NetCDF-4 variables read by byte range, so that threads inflate chunks outside HDF5's lock."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from gridtool.errors import DamageError
from gridtool.formats.chunk_table import ENTRY, LocatedArray
from gridtool.formats.chunked import HUGE_BYTES
from gridtool.formats.codecs import Chain, hdf5_codec
from gridtool.formats.netcdf.handles import H5Object
from gridtool.formats.netcdf.library import LibraryArray, NetcdfFile, PlainHdf5Array, open_object
from gridtool.formats.netcdf.links import filters_of
from gridtool.formats.strided import StridedArray, Strides, c_steps
from gridtool.model.arrays import TEXT, Array, DType, Values
from gridtool.model.boxes import Box, Shape, ceil_div
from gridtool.sizes import KiB, MiB

# Below this, the C library's loop over chunks beats Python's, even on one thread.
_SMALLEST_CHUNK_BYTES = 2 * KiB
_LISTED_AT_ONCE = 4096
# A filter that comes with h5py, and not with netCDF4.
_LZF = 32000


class Hdf5Array(LibraryArray):
    """A NetCDF-4 variable. Where its values lie is looked up when it is first read."""

    def __init__(self, file: NetcdfFile, name: str, shape: Shape, dtype: DType, chunks: Shape | None) -> None:
        super().__init__(file, name, shape, dtype, chunks)
        self.is_chunked = chunks is not None or file.place.latency_s > 0  # so that it is cached
        self._reader: Array | None = None

    @property
    def tiling_key(self) -> Hashable:
        return self if self.dtype == TEXT or self._is_huge else (self.shape, self.chunks, self.dtype)

    @property
    def _is_huge(self) -> bool:
        """Whether it is worth opening the file to learn what its chunks really take."""
        return math.prod(self.chunks or ()) * self.dtype.itemsize >= HUGE_BYTES

    def bytes_to_fill(self, cells: int, *buffers: Shape) -> int:
        if self._is_huge and isinstance(self.reader, LocatedArray):
            return self.reader.bytes_to_fill(cells, *buffers)
        return self.working_bytes(cells)

    def working_bytes(self, cells: int) -> int:
        if self._is_huge and isinstance(self.reader, LocatedArray):
            return self.reader.working_bytes(cells)
        if self._is_huge:  # HDF5 holds a chunk as stored, inflated and unshuffled, and netCDF4 the result
            return (3 * math.prod(self.chunks or ()) + cells) * self.cell_bytes
        copies = 2 * cells * self.cell_bytes if self.dtype == TEXT else 0
        return max(3 * self.tile_bytes, 4 * MiB) + copies

    def read_into(self, box: Box, out: Values) -> None:
        self.file.open()  # which checks it, even if no chunk in the box was ever written
        self.reader.read_into(box, out)

    @property
    def reader(self) -> Array:
        if self._reader is not None:
            return self._reader
        with self.file.through_h5py() as root:
            return self.locate(root)

    def locate(self, root: H5Object) -> Array:
        self._reader = self._reader or self._choose_reader(root)
        return self._reader

    def _choose_reader(self, root: H5Object) -> Array:
        """Byte ranges only for the types, layouts and filters that are known here."""
        from h5py import Dataset, h5d, h5t

        stored = open_object(root, self.name)
        description = (self.file, self.name, self.shape, self.dtype, self.chunks)
        fallback = LibraryArray(*description)
        kind, dtype, properties = stored.get_type(), np.dtype(stored.dtype.str), stored.get_create_plist()
        is_lzf = _LZF in filters_of(properties) and stored.shape == self.shape
        if dtype.newbyteorder("=") != self.dtype or is_lzf:
            return PlainHdf5Array(*description)
        # A short record variable is padded by netCDF's rules, not HDF5's. A user block shifts the offsets.
        if self.dtype == TEXT or stored.shape != self.shape or root.id.get_create_plist().get_userblock():
            return fallback
        number = kind.get_super() if kind.get_class() == h5t.ENUM else kind
        if dtype.kind != "S" and number != h5t.py_create(dtype):
            return fallback
        if properties.get_layout() == h5d.CONTIGUOUS and (offset := stored.get_offset()):
            strides = Strides(offset, c_steps(self.shape, dtype.itemsize), dtype)
            return StridedArray(self.file, self.shape, strides)
        if properties.get_layout() != h5d.CHUNKED:
            return fallback
        chunks = properties.get_chunk()
        filters = map(properties.get_filter, range(properties.get_nfilters()))
        try:
            chain = Chain(hdf5_codec(number, settings) for number, _, settings, _ in filters)
        except LookupError:
            return fallback
        if _misreports_chunks(stored) or _has_tiny_chunks(stored, chunks):
            return fallback
        label = f"{self.file.name}: {self.name}"
        table = _chunk_table(label, stored, chunks)
        fill = None if table["length"].all() else Dataset(stored).fillvalue
        reader = LocatedArray(label, self.shape, chunks, dtype, chain, fill, table, [self.file])
        return fallback if _may_have_raw_edges(reader) else reader


def _chunk_table(label: str, stored: H5Object, chunks: Shape) -> Values:
    table = np.zeros(tuple(map(ceil_div, stored.shape, chunks)), ENTRY)
    listed: list[Any] = []

    def enter(chunk: object) -> None:
        listed.append(chunk)
        if len(listed) == _LISTED_AT_ONCE:
            enter_listed()

    def enter_listed() -> None:
        origins, *columns = map(np.array, zip(*listed, strict=True))
        for field, column in zip(("skipped", "offset", "length"), columns, strict=True):
            table[field][tuple((origins // chunks).T)] = column
        listed.clear()

    try:
        stored.chunk_iter(enter)
        if listed:
            enter_listed()
    except IndexError:
        raise DamageError(f"{label} is damaged: it lists a chunk outside its shape") from None
    return table


def _may_have_raw_edges(array: LocatedArray) -> bool:
    """HDF5 can leave the chunks on an edge unfiltered. Only their size tells, as their mask is 0."""
    cut_axes = [axis for axis, n in enumerate(array.chunks) if array.shape[axis] % n and array.chain]
    edges = (array.table.take(-1, axis) for axis in cut_axes)
    return any(((it["length"] == array.chunk_bytes) & (it["skipped"] == 0)).any() for it in edges)


def _misreports_chunks(stored: H5Object) -> bool:
    """HDF5's newest chunk index gives wrong coordinates when the one unlimited axis is not the first."""
    from h5py import h5s

    limits = stored.get_space().get_simple_extent_dims(True)
    return bool(limits.count(h5s.UNLIMITED) == 1 and limits[0] != h5s.UNLIMITED)


def _has_tiny_chunks(stored: H5Object, chunks: Shape) -> bool:
    cells = math.prod(chunks)
    return cells * stored.dtype.itemsize < _SMALLEST_CHUNK_BYTES and math.prod(stored.shape) > 256 * cells
