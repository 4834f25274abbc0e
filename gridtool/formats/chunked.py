"""An array stored as a table of chunks and a codec chain, as both HDF5 and Zarr store one."""

import math
from abc import abstractmethod
from itertools import product
from typing import Any

import numpy as np

from gridtool.errors import DamageError
from gridtool.formats.codecs import Chain, decode
from gridtool.lazy import cached_property
from gridtool.model.arrays import Array, DType, Values
from gridtool.model.boxes import Box, Shape, Tiling, shared_tiling
from gridtool.storage.files import Buffer
from gridtool.storage.remote.objects import all_at_once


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

    def working_bytes(self, cells: int) -> int:
        # A chunk as stored, as inflated, and as cells.
        return (3 * math.prod(self.chunks) + self.is_remote * cells) * self.cell_bytes

    def read_into(self, box: Box, out: Values) -> None:
        if not box:
            self._read_chunk((), self.fetch(()), out)
            return
        overlaps = [tuple(zip(*spans, strict=True)) for spans in product(*map(_overlaps, box, self.chunks))]
        # Asking a bucket for them all at once lets it merge neighbours into one request.
        fetched = (all_at_once if self.is_remote else map)(self.fetch, [it[0] for it in overlaps])
        scratch = None
        for (index, in_chunk, in_out), stored in zip(overlaps, fetched, strict=True):
            target = out[in_out]
            if target.shape == self.chunks and target.flags.c_contiguous:
                self._read_chunk(index, stored, target)
            else:
                if scratch is None:
                    scratch = np.empty(self.chunks, self.dtype)
                self._read_chunk(index, stored, scratch)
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
