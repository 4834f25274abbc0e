"""A view that keeps decoded tiles in the cache."""

from collections.abc import Hashable
from copy import copy
from typing import Literal, NamedTuple

import numpy as np

from gridtool.formats.codecs import bytes_of
from gridtool.grid.reading.buffers import Buffers
from gridtool.lazy import cached_property
from gridtool.model.arrays import Array, Values, View
from gridtool.model.boxes import Box, Tiling, intersection, shape_of, within
from gridtool.sizes import KiB, MiB
from gridtool.storage.cache import Cache, Counts
from gridtool.storage.files import Buffer

# Smaller entries would cost more to look up than to decode.
_SMALLEST_ENTRY_BYTES = 32 * KiB
# From a bucket or a slow disk, this much arrives in about the time that it takes to ask.
_SMALLEST_SLOW_ENTRY_BYTES = 1024 * KiB


class _Tile(NamedTuple):
    array: Array
    box: Box
    buffers: Buffers

    def load(self) -> Values:
        values = self.buffers.empty(shape_of(self.box), self.array.dtype)
        self.array.read_into(self.box, values)
        return values

    def nbytes(self, value: Values) -> int:
        return value.nbytes

    def to_bytes(self, value: Values) -> Buffer:
        return bytes_of(value)

    def from_bytes(self, data: Buffer) -> Values:
        return np.frombuffer(data, self.array.dtype).reshape(shape_of(self.box))


class _ReadTogether(View):
    """Serves some small tiles from one read of them all, which is much faster than a read each."""

    def __init__(self, base: Array, tiles: Tiling) -> None:
        super().__init__(base)
        self._box = tuple(slice(own[0], stop) for own, stop in zip(tiles.starts, tiles.stops, strict=True))

    @cached_property
    def _values(self) -> Values:
        return self.base.read(self._box)

    def read_into(self, box: Box, out: Values) -> None:
        out[...] = self._values[within(box, self._box)]


class Cached(View):
    keeps: Literal["always", "again", "never"] = "always"  # a tile that the cache lacks

    def __init__(
        self, base: Array, cache: Cache, key: Hashable, counts: Counts, buffers: Buffers, is_remote: bool
    ) -> None:
        super().__init__(base)
        self._entry_bytes = (
            _SMALLEST_SLOW_ENTRY_BYTES if is_remote or not base.is_chunked else _SMALLEST_ENTRY_BYTES
        )
        self.cache, self.key, self.counts, self.buffers = cache, key, counts, buffers

    @cached_property
    def tiling(self) -> Tiling:
        return self.base.tiling.grouped(max(1, self._entry_bytes // self.base.tile_bytes))

    def read_into(self, box: Box, out: Values) -> None:
        touched = self.tiling.touching(box)
        tiles = {self._key_of(tile): tile for tile in touched.tiles()}
        is_kept = self.keeps == "always" or (self.keeps == "again" and self.cache.has_met(next(iter(tiles))))
        lacking = len(tiles) - sum(map(self.cache.holds, tiles))
        if lacking and not is_kept:
            self.counts.add(misses=len(tiles))
            self.base.read_into(box, out)
            return
        is_batch = lacking > max(2, len(tiles) // 2) and len(tiles) * self.tile_bytes <= 4 * MiB
        source = _ReadTogether(self.base, touched) if is_batch else self.base
        for key, tile in tiles.items():
            values = self.cache.get(key, _Tile(source, tile, self.buffers), self.counts)
            shared = intersection(tile, box)
            out[within(shared, box)] = values[within(shared, tile)]

    def _key_of(self, tile: Box) -> Hashable:
        return (self.key, *[(span.start, span.stop) for span in tile])

    def holds_an_end_of(self, box: Box) -> bool:
        ends = ([slice(it.start, it.start + 1) for it in box], [slice(it.stop - 1, it.stop) for it in box])
        tiles = (tile for cell in ends for tile in self.tiling.touching(tuple(cell)).tiles())
        return any(self.cache.holds(self._key_of(tile)) for tile in tiles)

    def for_read_of(self, nbytes: int, is_passing: bool) -> "Cached":
        """Filling the cache takes fresh memory, which slows a read by half, so a large one must earn it."""
        if self.cache.disk or (nbytes <= self.cache.capacity_bytes // 8 and not is_passing):
            return self
        view = copy(self)
        # A read larger than the cache would push out its own first tiles.
        view.keeps = "again" if nbytes <= self.cache.capacity_bytes else "never"
        return view
