"""An array stored as chunks that a codec chain encoded, wherever those lie, and tables of where they do."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from itertools import product, takewhile
from operator import add

import numpy as np

from gridtool.errors import DamageError, GridtoolError
from gridtool.formats.codecs import Chain, hdf5_codec
from gridtool.io.files import CALL_BYTES, LOCAL
from gridtool.io.places import SourceFile
from gridtool.io.source import Buffer, ByteSource, Place
from gridtool.lazy import cached_property
from gridtool.model.arrays import TEXT, Array, DType, Index, Values
from gridtool.model.boxes import Box, Shape, Tiling, ceil_div, cells_in, shape_of, shared_tiling, within
from gridtool.sizes import KiB, MiB

# From this size a chunk decides a plan, and the allocator hands its memory straight back to the system.
HUGE_BYTES = 32 * MiB
# Below this, decoding chunks one by one costs more in Python than in the codecs.
_SMALL_BYTES = 64 * KiB

# A chunk's stored bytes, and the codecs that made them. None is a chunk that was never written.
Stored = tuple[Buffer, Chain] | None


class ChunkedArray(Array):
    is_chunked = True
    place: Place = LOCAL

    def __init__(
        self, label: str, shape: Shape, chunks: Shape, dtype: DType, chain: Chain, fill: object
    ) -> None:
        self.label, self.shape, self.chunks, self.chain, self.fill = label, shape, chunks, chain, fill
        self.stored_dtype, self.dtype = dtype, dtype.newbyteorder("=")

    @abstractmethod
    def fetch(self, index: Shape) -> Stored: ...

    def fetch_regular(self, indices: Box) -> Sequence[Buffer] | None:
        """The bytes of a box of chunks, in C order, if all of them went through the whole chain."""
        stored = map(self.fetch, product(*(range(it.start, it.stop) for it in indices)))
        found = [it[0] for it in takewhile(lambda it: it and it[1] is self.chain, stored) if it]
        return found if len(found) == cells_in(indices) else None

    @cached_property
    def tiling(self) -> Tiling:
        return shared_tiling(self.shape, self.chunks)

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.cell_bytes

    def largest_stored(self) -> int:
        """The most bytes that a chunk is stored in. No codec adds a hundredth."""
        return self.chunk_bytes * 101 // 100

    @cached_property
    def _decoding_bytes(self) -> int | None:
        if self.chunk_bytes < HUGE_BYTES or self.dtype == TEXT or self.place.latency_s:
            return None
        return self.largest_stored() + self.chain.copies_to_decode * self.chunk_bytes

    @cached_property
    def _chunks_at_once(self) -> int:
        is_small = self.dtype != TEXT and self.chunk_bytes < _SMALL_BYTES and not self.place.latency_s
        return min(MiB // self.chunk_bytes, math.prod(self.tiling.counts)) if is_small else 1

    def working_bytes(self, cells: int) -> int:
        if self._decoding_bytes is not None:
            return self._decoding_bytes + self.chunk_bytes
        # A chunk as stored, as inflated, and as cells. Small ones are copied once more, to join them.
        copies = 3 if self._chunks_at_once == 1 else 4 * self._chunks_at_once
        return copies * self.chunk_bytes + (self.place.latency_s > 0) * cells * self.cell_bytes

    def bytes_to_fill(self, cells: int, *buffers: Shape) -> int:
        """`working_bytes`, for boxes that tile the array in these shapes and go to buffers of the first.

        A chunk that lies whole and contiguous in its buffer is decoded in place.
        """
        shapes = [tuple(map(min, shape, self.shape)) for shape in (*buffers, self.shape)]
        are_whole = not np.remainder(shapes, self.chunks).any()
        inner = next((axis for axis, n in enumerate(self.chunks) if n > 1), 0) + 1
        if self._decoding_bytes is not None and are_whole and shapes[0][inner:] == self.chunks[inner:]:
            return self._decoding_bytes
        return self.working_bytes(cells)

    def read_into(self, box: Box, out: Values) -> None:
        if not box:
            self._read_chunk((), self.fetch(()), out)
        elif self._chunks_at_once < 4 or self.touched_bytes(box) < 4 * self.tile_bytes:
            self._read_each(box, out)
        else:
            for group in self.tiling.cropped(box).grouped(self._chunks_at_once).tiles():
                if not self._read_together(group, target := out[within(group, box)]):
                    self._read_each(group, target)

    @cached_property
    def _is_shuffled(self) -> bool:
        return self.dtype != TEXT and self.chain[:1] == (hdf5_codec(2, [self.dtype.itemsize]),)

    def read_cells(self, box: Box, index: Index) -> Values:
        """Of a shuffled chunk, only the wanted cells are put together again, which saves a third."""
        overlaps = self.tiling.overlaps(box)
        if len(overlaps) != 1:
            return super().read_cells(box, index)
        chunk, in_chunk, _ = overlaps[0]
        if (planes := self._planes(stored := self.fetch(chunk))) is not None:
            cells = np.moveaxis(planes.reshape(-1, *self.chunks), 0, -1)[in_chunk][index]
            return np.ascontiguousarray(cells).view(self.stored_dtype)[..., 0].astype(self.dtype)
        self._read_chunk(chunk, stored, cells := self._empty_chunk())
        values: Values = cells[in_chunk][index]
        return values

    def read_planes(self, box: Box) -> Values | None:
        index = self.tiling.index_at(box)
        is_chunk = shape_of(box) == self.chunks and self.tiling.tile(index) == box
        is_fit = is_chunk and self._is_shuffled and self.stored_dtype.isnative
        return self._planes(self.fetch(index)) if is_fit else None

    def _planes(self, stored: Stored) -> Values | None:
        """Whatever is irregular or damaged is left to the usual way."""
        is_regular = self._is_shuffled and stored and stored[1] is self.chain
        planes = self.chain.planes(stored[0], self.chunk_bytes) if stored and is_regular else None
        return None if planes is None else planes.reshape(self.dtype.itemsize, -1)

    def _read_together(self, box: Box, out: Values) -> bool:
        """Many small chunks with one copy into place. Anything irregular is left to `_read_each`."""
        indices = tuple(
            slice(it.start // n, ceil_div(it.stop, n)) for it, n in zip(box, self.chunks, strict=True)
        )
        covered = tuple(slice(it.start * n, it.stop * n) for it, n in zip(indices, self.chunks, strict=True))
        cells = np.empty((*shape_of(indices), *self.chunks), self.stored_dtype)
        if not (stored := self.fetch_regular(indices)) or not self.chain.decode_many(stored, cells):
            return False
        # From (chunks along each axis, cells along each axis) to the cells in their places.
        interleaved = cells.transpose([axis + half for axis in range(len(box)) for half in (0, len(box))])
        out[...] = interleaved.reshape(shape_of(covered))[within(box, covered)]
        return True

    def _read_each(self, box: Box, out: Values) -> None:
        overlaps = self.tiling.overlaps(box)
        # Asking for them all at once lets a slow place merge neighbours into one request.
        fetched = self.place.map(self.fetch, [it[0] for it in overlaps])
        scratch = None
        for index, in_chunk, in_out in overlaps:
            target, stored = out[in_out], next(fetched)
            if stored is None or (target.shape == self.chunks and target.flags.c_contiguous):
                self._read_chunk(index, stored, target)
            else:
                if scratch is None:
                    scratch = self._empty_chunk()
                self._read_chunk(index, stored, scratch)
                target[...] = scratch[in_chunk]

    def _empty_chunk(self) -> Values:
        try:
            return np.empty(self.chunks, self.dtype)
        except (MemoryError, ValueError):
            raise GridtoolError(f"{self.label} has chunks of {self.chunks}, too large for memory") from None

    def _read_chunk(self, index: Shape, stored: Stored, out: Values) -> None:
        if stored is None:
            out[...] = self.fill
            return
        try:
            stored[1].decode(stored[0], out)
        except DamageError as error:
            raise self.damage(index, str(error)) from None
        if not self.stored_dtype.isnative:
            out.byteswap(inplace=True)

    def damage(self, index: Shape, cause: str) -> DamageError:
        spans = zip(index, self.chunks, self.shape, strict=True)
        cells = ", ".join(f"{i * chunk}:{min((i + 1) * chunk, length)}" for i, chunk, length in spans)
        return DamageError(f"{self.label}[{cells}] is damaged: {cause}")


# A table is an array of these, with one axis for each of the variable's. `file` counts in a list of files,
# `skipped` has a bit for each codec that was left out, and a chunk that was never written has length 0.
ENTRY = np.dtype([("file", "<u4"), ("skipped", "<u4"), ("offset", "<i8"), ("length", "<i8")])


class LocatedArray(ChunkedArray):
    """The table may be memory-mapped, and `files` may make each of its items when asked for it."""

    def __init__(
        self,
        label: str,
        shape: Shape,
        chunks: Shape,
        dtype: DType,
        chain: Chain,
        fill: object,
        table: Values,
        files: Sequence[SourceFile],
    ) -> None:
        super().__init__(label, shape, chunks, dtype, chain, fill)
        self.table, self.files, self.place = table, files, files[0].place

    def largest_stored(self) -> int:
        return int(self.table["length"].max(initial=0))

    def fetch(self, index: Shape) -> Stored:
        file, skipped, offset, length = self.table.item(index)
        return (self.files[file].open().read(offset, length), self.chain.without(skipped)) if length else None

    def fetch_regular(self, indices: Box) -> Sequence[Buffer] | None:
        entries = self.table[indices].reshape(-1)
        files, offsets, lengths = entries["file"], entries["offset"], entries["length"]
        if entries["skipped"].any() or not lengths.all():
            return None
        if (files != files[0]).any():
            return super().fetch_regular(indices)
        return read_spans(self.files[int(files[0])].open(), offsets.tolist(), lengths.tolist())


def read_spans(file: ByteSource, offsets: Sequence[int], lengths: Sequence[int]) -> list[Buffer]:
    """In one call, if they lie close together."""
    first, last = min(offsets), max(map(add, offsets, lengths))
    if last - first > min(4 * MiB, sum(lengths) + len(lengths) * CALL_BYTES):
        return list(map(file.read, offsets, lengths))
    data = memoryview(file.read(first, last - first))
    return [data[at - first : at - first + length] for at, length in zip(offsets, lengths, strict=True)]
