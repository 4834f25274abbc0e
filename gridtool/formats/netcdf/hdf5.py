"""NetCDF-4 variables: read by byte range, so that threads inflate outside HDF5's lock, or in linked files."""

import math
import os
from collections.abc import Hashable
from contextlib import ExitStack, closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from gridtool.errors import DamageError
from gridtool.formats.chunked import ENTRY, HUGE_BYTES, LocatedArray
from gridtool.formats.codecs import Chain, hdf5_codec
from gridtool.formats.netcdf.chunk_tree import Maker, TreeArray, maker_like
from gridtool.formats.netcdf.handles import H5Object, h5py
from gridtool.formats.netcdf.library import (
    LibraryArray,
    NetcdfFile,
    PlainHdf5Array,
    ShortArray,
    check_filters,
    lacking_filters,
    open_object,
    stored_name,
)
from gridtool.formats.netcdf.links import LinkedFile, Sources, filters_of, with_absolute_names
from gridtool.formats.netcdf.outline import SURPRISES, Outline, UnusualError
from gridtool.formats.strided import StridedArray, Strides, c_steps
from gridtool.lazy import cached_property
from gridtool.model.arrays import TEXT, Array, DType, Index, Values, cheap_tiling
from gridtool.model.boxes import Box, Shape, ceil_div, intersection, shape_of, whole, with_span, within
from gridtool.model.packing import DEFAULT_FILLS
from gridtool.sizes import KiB, MiB

# Smaller chunks are not listed in a table, which would take too long and too much memory.
_SMALLEST_CHUNK_BYTES = 2 * KiB
_LISTED_AT_ONCE = 4096
_STRING_TILES_AT_ONCE = 64
# A filter that comes with h5py, and not with netCDF4.
_LZF = 32000
# HDF5 keeps every file of a read open, and gives fill values once it runs out of descriptors.
_FILES_AT_ONCE = 32


class Hdf5Array(LibraryArray):
    """A NetCDF-4 variable. Where its values lie is looked up when it is first read."""

    _reader: Array | None = None
    # How it is stored and where, if an outline has told.
    _storage: Hashable = None
    _address = 0

    def __init__(self, file: NetcdfFile, name: str, shape: Shape, dtype: DType, chunks: Shape | None) -> None:
        super().__init__(file, name, shape, dtype, chunks)
        self.is_chunked = chunks is not None or file.place.latency_s > 0  # so that it is cached

    def note_storage(self, outline: Outline) -> None:
        if (name := stored_name(self.name, outline.addresses)) in outline.addresses:
            self._storage, self._address = outline.storage[name], outline.addresses[name] or 0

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

    def read_cells(self, box: Box, index: Index) -> Values:
        self.file.open()
        return self.reader.read_cells(box, index)

    def read_planes(self, box: Box) -> Values | None:
        return self.reader.read_planes(box)

    @property
    def reader(self) -> Array:
        if self._reader is not None:
            return self._reader
        makers = _makers(self._storage, self.shape, self.dtype) if self._address else []
        if makers and (reader := self.locate_by(makers[0], self._address)):
            return reader
        with self.file.through_h5py() as root:
            reader = self.locate(root)
        with suppress(UnusualError):
            makers[:] = [maker_like(reader)]
        return reader

    def locate_by(self, make: Maker, address: int) -> Array | None:
        """Find the values as those of a like variable were found, which is ten times as fast as by h5py."""
        with suppress(DamageError, *SURPRISES):
            self._reader = make(self.file, self.label, address) if address else None
        return self._reader

    @property
    def known_reader(self) -> Array | None:
        return self._reader

    def locate(self, root: H5Object) -> Array:
        self._reader = self._reader or self._choose_reader(root)
        return self._reader

    def _choose_reader(self, root: H5Object) -> Array:
        """Byte ranges only for the types, layouts and filters that are known here."""
        stored = open_object(root, self.name)
        description = (self.file, self.name, self.shape, self.dtype, self.chunks)
        fallback = LibraryArray(*description)
        kind, dtype, properties = stored.get_type(), np.dtype(stored.dtype.str), stored.get_create_plist()
        is_lzf = _LZF in filters_of(stored) and stored.shape == self.shape
        is_text = self.dtype == TEXT and not lacking_filters(filters_of(stored))
        if dtype.newbyteorder("=") != self.dtype or is_lzf or is_text:
            return PlainHdf5Array(*description)
        if stored.shape != self.shape and len(stored.shape or ()) == len(self.shape):
            return ShortArray(*description, stored.shape)
        # A user block shifts the offsets.
        if self.dtype == TEXT or stored.shape != self.shape or root.id.get_create_plist().get_userblock():
            return fallback
        number = kind.get_super() if kind.get_class() == h5py.h5t.ENUM else kind
        if dtype.kind != "S" and number != h5py.h5t.py_create(dtype):
            return fallback
        if properties.get_layout() == h5py.h5d.CONTIGUOUS and (offset := stored.get_offset()):
            strides = Strides(offset, c_steps(self.shape, dtype.itemsize), dtype)
            return StridedArray(self.file, self.shape, strides)
        if properties.get_layout() != h5py.h5d.CHUNKED:
            return fallback
        chunks = properties.get_chunk()
        filters = map(properties.get_filter, range(properties.get_nfilters()))
        try:
            chain = Chain(hdf5_codec(number, settings) for number, _, settings, _ in filters)
        except LookupError:
            return fallback
        cells = math.prod(chunks)
        are_tiny = cells * dtype.itemsize < _SMALLEST_CHUNK_BYTES and math.prod(self.shape) > 256 * cells
        if are_tiny or _misreports_chunks(stored):
            if not self._address:
                return fallback
            fill = h5py.Dataset(stored).fillvalue
            return TreeArray(self.label, self.shape, chunks, dtype, chain, fill, self.file, self._address)
        table = _chunk_table(self.label, stored, chunks)
        fill = None if table["length"].all() else h5py.Dataset(stored).fillvalue
        reader = LocatedArray(self.label, self.shape, chunks, dtype, chain, fill, table, [self.file])
        return fallback if _may_have_raw_edges(reader) else reader


@lru_cache(64)
def _makers(storage: Hashable, shape: Shape, dtype: DType) -> list[Maker]:
    """Holds the maker for variables that are stored so, once h5py has looked at one of them."""
    return []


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
    limits = stored.get_space().get_simple_extent_dims(True)
    return bool(limits.count(h5py.h5s.UNLIMITED) == 1 and limits[0] != h5py.h5s.UNLIMITED)


class LinkedArray(PlainHdf5Array):
    """A variable whose values lie in other files."""

    is_chunked = True

    def __init__(self, file: NetcdfFile, name: str, shape: Shape, dtype: DType, sources: Sources) -> None:
        # The files mostly lie side by side, or are stacked along new leading axes.
        chunks = sources.chunks and ((1,) * len(shape) + sources.chunks)[len(sources.chunks) :]
        super().__init__(file, name, shape, dtype, chunks or None)
        self.sources = sources

    def working_bytes(self, cells: int) -> int:
        self._check()  # so that a conversion stops before any work
        return cells * self.cell_bytes + 3 * self.tile_bytes + _FILES_AT_ONCE * MiB

    def _check(self) -> None:
        if self.sources.fault:
            raise DamageError(self.sources.fault)
        check_filters(self.label, self.sources.filters)
        # The guard against garbled heaps follows no link, so each file's strings pass it once on their own.
        for (path, name), shape in list(self.sources.unchecked_strings.items()):
            with closing(NetcdfFile(Path(path))) as file:
                for tile in cheap_tiling(shape, TEXT).grouped(_STRING_TILES_AT_ONCE).tiles():
                    file.fetch(name, tile)
            self.sources.unchecked_strings.pop((path, name), None)

    @cached_property
    def _corners(self) -> Values:
        boxes = [box or whole(self.shape) for box, _ in self.sources.needs]
        corners = [[(it.start, it.stop) for it in box] for box in boxes]
        return np.reshape(corners, (len(boxes), len(self.shape), 2))

    def _files_under(self, box: Box) -> list[LinkedFile]:
        starts, stops = [it.start for it in box], [it.stop for it in box]
        touched = ((self._corners[..., 0] < stops) & (self._corners[..., 1] > starts)).all(axis=1)
        return list(dict.fromkeys(it for n in np.flatnonzero(touched) for it in self.sources.needs[n][1]))

    def _read(self, box: Box) -> Any:
        self._check()
        files = self._files_under(box)
        if len(files) > _FILES_AT_ONCE:
            for axis, span in enumerate(box):
                middle = (span.start + span.stop) // 2
                halves = with_span(box, axis, span.start, middle), with_span(box, axis, middle, span.stop)
                if middle > span.start and any(self._files_under(it) != files for it in halves):
                    return np.concatenate([self._read(it) for it in halves], axis)
        with self.file.through_h5py() as root, ExitStack() as held:
            for file in files:
                file.check()
                held.callback(file.check)
                if file.is_hdf5:  # HDF5 would pass over one that it cannot open, such as a locked one
                    held.callback(h5py.h5f.open(os.fsencode(file.path), h5py.h5f.ACC_RDONLY).close)
            stored = h5py.Dataset(open_object(root, self.name))
            fill = stored.attrs.get("_FillValue", DEFAULT_FILLS.get(self.dtype.str[1:], 0))
            if self.sources.has_storage:
                stored = held.enter_context(with_absolute_names(stored.id, self.label))
            return self._padded(stored, box, fill)

    def _padded(self, stored: H5Object, box: Box, fill: object) -> Any:
        """A record variable may be shorter than its dimension."""
        if (inside := intersection(box, whole(stored.shape))) == box or self.dtype == TEXT:
            return self._cells(stored, box)
        out = np.full(shape_of(box), fill, self.dtype)
        if min(shape_of(inside)) > 0:
            out[within(inside, box)] = self._cells(stored, inside)
        return out
