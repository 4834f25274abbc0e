"""NetCDF-4 variables read by byte range, so that threads inflate chunks outside HDF5's lock."""

import math
from collections.abc import Hashable
from typing import Any

import deflate
import numpy as np

from gridtool.errors import DamageError
from gridtool.formats.chunked import HUGE_BYTES, ChunkedArray
from gridtool.formats.codecs import Blosc, Chain, Codec, Fletcher32, Shuffle, Zlib, Zstd, bytes_of
from gridtool.formats.netcdf.library import LibraryArray, NetcdfFile, PlainHdf5Array, open_object
from gridtool.formats.netcdf.parts import filters_of
from gridtool.formats.strided import StridedArray, Strides, c_steps
from gridtool.io.files import Buffer
from gridtool.lazy import cached_property
from gridtool.model.arrays import TEXT, Array, DType, Values
from gridtool.model.boxes import Box, Shape, Tiling, ceil_div, shape_of, shared_tiling, within
from gridtool.sizes import KiB, MiB

# Below this, the C library's loop over chunks beats Python's, even on one thread.
_SMALLEST_CHUNK_BYTES = 2 * KiB
# Below this, decoding chunks one by one costs more in Python than in zlib.
_SMALL_CHUNK_BYTES = 64 * KiB
_LISTED_AT_ONCE = 4096
# A filter that comes with h5py, and not with netCDF4.
_LZF = 32000


class Hdf5Array(Array):
    """A NetCDF-4 variable. Where its values lie is looked up when it is first read."""

    def __init__(self, file: NetcdfFile, name: str, shape: Shape, dtype: DType, chunks: Shape | None) -> None:
        self.file, self.name, self.shape, self.dtype, self.chunks = file, name, shape, dtype, chunks
        self.is_chunked = chunks is not None or file.is_remote  # so that it is cached
        self._reader: Array | None = None

    @cached_property
    def tiling(self) -> Tiling:
        return shared_tiling(self.shape, self.chunks) if self.chunks else super().tiling

    @property
    def tiling_key(self) -> Hashable:
        return self if self.dtype == TEXT or self._is_huge else (self.shape, self.chunks, self.dtype)

    @property
    def _is_huge(self) -> bool:
        """Whether it is worth opening the file to learn what its chunks really take."""
        return math.prod(self.chunks or ()) * self.dtype.itemsize >= HUGE_BYTES

    def bytes_to_fill(self, cells: int, *buffers: Shape) -> int:
        if self._is_huge and isinstance(self.reader, Hdf5Chunks):
            return self.reader.bytes_to_fill(cells, *buffers)
        return self.working_bytes(cells)

    def working_bytes(self, cells: int) -> int:
        if self._is_huge and isinstance(self.reader, Hdf5Chunks):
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

    def locate(self, root: Any) -> Array:
        self._reader = self._reader or self._choose_reader(root)
        return self._reader

    def _choose_reader(self, root: Any) -> Array:
        """Byte ranges only for the types, layouts and filters that are known here."""
        from h5py import h5d, h5t

        stored = open_object(root, self.name)
        description = (self.file, self.name, self.shape, self.dtype, self.chunks)
        fallback = LibraryArray(*description)
        kind, dtype, properties = stored.get_type(), np.dtype(stored.dtype.str), stored.get_create_plist()
        is_lzf = _LZF in filters_of(properties) and stored.shape == self.shape
        if dtype.newbyteorder("=") != self.dtype or is_lzf:
            return PlainHdf5Array(*description)
        # A short record variable is padded by netCDF's rules, not HDF5's.
        if self.dtype == TEXT or stored.shape != self.shape or not _has_plain_addresses(root):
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
        filters = [_codec(dtype, *properties.get_filter(n)[::2]) for n in range(properties.get_nfilters())]
        chain = tuple(filter(None, filters))
        if len(chain) < len(filters) or _misreports_chunks(stored) or _has_tiny_chunks(stored, chunks):
            return fallback
        reader = Hdf5Chunks(self, stored, chunks, dtype, chain)
        return fallback if reader.may_have_raw_edges() else reader


class Hdf5Chunks(ChunkedArray):
    def __init__(self, variable: Hdf5Array, stored: Any, chunks: Shape, dtype: DType, chain: Chain) -> None:
        self.file, self.chain, self.is_remote = variable.file, chain, variable.file.is_remote
        counts = tuple(map(ceil_div, variable.shape, chunks))
        # Byte offset, length and skipped filters of each chunk. An unwritten one has length 0.
        self._table = np.zeros((*counts, 3), np.int64)
        listed: list[Any] = []

        def enter(chunk: Any) -> None:
            listed.append(chunk)
            if len(listed) == _LISTED_AT_ONCE:
                enter_listed()

        def enter_listed() -> None:
            origins, skipped, offsets, lengths = map(np.array, zip(*listed, strict=True))
            self._table[tuple((origins // chunks).T)] = np.stack([offsets, lengths, skipped], axis=1)
            listed.clear()

        label = f"{self.file.name}: {variable.name}"
        try:
            stored.chunk_iter(enter)
            if listed:
                enter_listed()
        except IndexError:
            raise DamageError(f"{label} is damaged: it lists a chunk outside its shape") from None
        fill = None if self._table[..., 1].all() else _fill_value(stored)
        super().__init__(label, variable.shape, chunks, dtype, fill)

    def may_have_raw_edges(self) -> bool:
        """HDF5 can leave the chunks on an edge unfiltered. Only their size tells, as their mask is 0."""
        cut_axes = [axis for axis, n in enumerate(self.chunks) if self.shape[axis] % n and self.chain]
        edges = (self._table.take(-1, axis).reshape(-1, 3) for axis in cut_axes)
        return any(((it[:, 1] == self.chunk_bytes) & (it[:, 2] == 0)).any() for it in edges)

    def largest_stored(self) -> tuple[int, Chain]:
        return int(self._table[..., 1].max(initial=0)), self.chain

    def read_into(self, box: Box, out: Values) -> None:
        is_usual = list(map(type, self.chain)) == [Shuffle, Zlib] and self.chain[0] == Shuffle(
            self.dtype.itemsize
        )
        if not is_usual or self.tile_bytes >= _SMALL_CHUNK_BYTES or self.is_remote:
            super().read_into(box, out)
            return
        for piece in self.tiling.cropped(box).grouped(MiB // self.tile_bytes).tiles():
            if not self._read_together(piece, target := out[within(piece, box)]):
                super().read_into(piece, target)

    def _read_together(self, box: Box, out: Values) -> bool:
        """Many small chunks with one read and one unshuffle. Anything irregular is left to the usual way."""
        numbers = tuple(
            slice(span.start // n, ceil_div(span.stop, n)) for span, n in zip(box, self.chunks, strict=True)
        )
        offsets, lengths, skipped = self._table[numbers].reshape(-1, 3).T
        first, last = int(offsets.min()), int((offsets + lengths).max())
        if len(offsets) < 4 or skipped.any() or not lengths.all():
            return False
        file, spans = self.file.open(), zip(offsets.tolist(), lengths.tolist(), strict=True)
        if last - first <= 4 * MiB:
            data = memoryview(file.read(first, last - first))
            stored = [data[offset - first : offset - first + length] for offset, length in spans]
        else:
            stored = [file.read(*span) for span in spans]
        try:
            inflated = b"".join([deflate.zlib_decompress(it, self.tile_bytes) for it in stored])
        except deflate.DeflateError:
            return False
        if len(inflated) != len(stored) * self.tile_bytes:
            return False
        planes = np.frombuffer(inflated, np.uint8).reshape(len(stored), self.dtype.itemsize, -1)
        cells = np.empty((*shape_of(numbers), *self.chunks), self.stored_dtype)
        Shuffle(self.dtype.itemsize).decode(planes.transpose(1, 0, 2).copy(), cells.nbytes, bytes_of(cells))
        # From (chunks along each axis, cells along each axis) to the cells in their places.
        ndim, covered = (
            len(box),
            tuple(slice(it.start * n, it.stop * n) for it, n in zip(numbers, self.chunks, strict=True)),
        )
        interleaved = cells.transpose([axis + half for axis in range(ndim) for half in (0, ndim)])
        out[...] = interleaved.reshape(shape_of(covered))[within(box, covered)]
        return True

    def fetch(self, index: Shape) -> tuple[Buffer, Chain] | None:
        offset, length, skipped = self._table[index].tolist()
        if not length:
            return None
        chain = self.chain
        if skipped:
            chain = tuple(codec for stage, codec in enumerate(chain) if not skipped >> stage & 1)
        return self.file.open().read(offset, length), chain


def _codec(dtype: DType, number: int, settings: tuple[int, ...]) -> Codec | None:
    if number == 1:
        return Zlib(*settings[:1])
    if number == 2:
        return Shuffle(dtype.itemsize) if settings == (dtype.itemsize,) else None
    return {3: Fletcher32(), 32001: Blosc(), 32015: Zstd()}.get(number)


def _has_plain_addresses(root: Any) -> bool:
    """Whether offsets count from the file's first byte."""
    return not root.id.get_create_plist().get_userblock()


def _misreports_chunks(stored: Any) -> bool:
    """HDF5's newest chunk index gives wrong coordinates when the one unlimited axis is not the first."""
    from h5py import h5s

    limits = stored.get_space().get_simple_extent_dims(True)
    return bool(limits.count(h5s.UNLIMITED) == 1 and limits[0] != h5s.UNLIMITED)


def _has_tiny_chunks(stored: Any, chunks: Shape) -> bool:
    cells = math.prod(chunks)
    return cells * stored.dtype.itemsize < _SMALLEST_CHUNK_BYTES and math.prod(stored.shape) > 256 * cells


def _fill_value(stored: Any) -> Any:
    import h5py

    return h5py.Dataset(stored).fillvalue
