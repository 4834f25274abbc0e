"""An array stored as a table of chunks and a codec chain, as both HDF5 and Zarr store one."""

import math
from abc import abstractmethod
from itertools import product
from typing import Any

import numpy as np

from gridtool.errors import DamageError
from gridtool.formats.codecs import Chain, copies_to_decode, decode
from gridtool.io.files import Buffer
from gridtool.io.remote.objects import all_at_once
from gridtool.lazy import cached_property
from gridtool.model.arrays import TEXT, Array, DType, Values
from gridtool.model.boxes import Box, Shape, Tiling, shared_tiling
from gridtool.sizes import MiB

# From this size a chunk decides a plan, and the allocator hands its memory straight back to the system.
HUGE_BYTES = 32 * MiB


class ChunkedArray(Array):
    is_chunked = True
    is_remote = False

    def __init__(self, label: str, shape: Shape, chunks: Shape, stored_dtype: DType, fill: Any) -> None:
        self.label, self.shape, self.chunks, self.fill = label, shape, chunks, fill
        self.stored_dtype, self.dtype = stored_dtype, stored_dtype.newbyteorder("=")

    @abstractmethod
    def fetch(self, index: Shape) -> tuple[Buffer, Chain] | None:
        """The stored bytes of the chunk at `index` and their codecs, or None if it was never written."""

    @cached_property
    def tiling(self) -> Tiling:
        return shared_tiling(self.shape, self.chunks)

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.cell_bytes

    def largest_stored(self) -> tuple[int, Chain] | None:
        """The most bytes that a chunk is stored in, and the codecs, where that is cheap to find out."""
        return None

    @cached_property
    def _decoding_bytes(self) -> int | None:
        if self.chunk_bytes < HUGE_BYTES or self.dtype == TEXT or self.is_remote:
            return None
        stored = self.largest_stored()
        return stored and stored[0] + copies_to_decode(stored[1]) * self.chunk_bytes

    def working_bytes(self, cells: int) -> int:
        if self._decoding_bytes is not None:
            return self._decoding_bytes + self.chunk_bytes
        # A chunk as stored, as inflated, and as cells.
        return 3 * self.chunk_bytes + self.is_remote * cells * self.cell_bytes

    def bytes_to_fill(self, cells: int, *buffers: Shape) -> int:
        """`working_bytes`, for boxes that tile the array in these shapes and go to buffers of the first.

        A chunk that lies whole and contiguous in its buffer is decoded in place.
        """
        shapes = [tuple(map(min, shape, self.shape)) for shape in (*buffers, self.shape)]
        are_whole = not any(
            n % chunk for shape in shapes for n, chunk in zip(shape, self.chunks, strict=True)
        )
        inner = next((axis for axis, n in enumerate(self.chunks) if n > 1), 0) + 1
        if self._decoding_bytes is not None and are_whole and shapes[0][inner:] == self.chunks[inner:]:
            return self._decoding_bytes
        return self.working_bytes(cells)

    def read_into(self, box: Box, out: Values) -> None:
        if not box:
            self._read_chunk((), self.fetch(()), out)
            return
        overlaps = [tuple(zip(*spans, strict=True)) for spans in product(*map(_overlaps, box, self.chunks))]
        # Asking a bucket for them all at once lets it merge neighbours into one request.
        fetched = iter((all_at_once if self.is_remote else map)(self.fetch, [it[0] for it in overlaps]))
        scratch = None
        for index, in_chunk, in_out in overlaps:
            target = out[in_out]
            if target.shape == self.chunks and target.flags.c_contiguous:
                self._read_chunk(index, next(fetched), target)
            else:
                if scratch is None:
                    scratch = np.empty(self.chunks, self.dtype)
                self._read_chunk(index, next(fetched), scratch)
                target[...] = scratch[in_chunk]

    def _read_chunk(self, index: Shape, stored: tuple[Buffer, Chain] | None, out: Values) -> None:
        if stored is None:
            out[...] = self.fill
            return
        try:
            decode(stored[1], stored[0], out)
        except DamageError as error:
            raise self.damage(index, str(error)) from None
        if not self.stored_dtype.isnative:
            out.byteswap(inplace=True)

    def damage(self, index: Shape, cause: str) -> DamageError:
        spans = zip(index, self.chunks, self.shape, strict=True)
        region = ", ".join(f"{i * chunk}:{min((i + 1) * chunk, length)}" for i, chunk, length in spans)
        return DamageError(f"{self.label}[{region}] is damaged: {cause}")


def _overlaps(span: slice, chunk: int) -> list[tuple[int, slice, slice]]:
    """For each chunk along one axis of a box: its number, and where the overlap lies in it and in the box."""
    start, stop, found = span.start, span.stop, []
    for origin in range(start - start % chunk, stop, chunk):
        low, high = start if start > origin else origin, stop if stop < origin + chunk else origin + chunk
        found.append((origin // chunk, slice(low - origin, high - origin), slice(low - start, high - start)))
    return found
