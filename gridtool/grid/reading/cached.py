"""A view that keeps decoded tiles in the cache."""

import json
import math
from collections.abc import Hashable
from copy import copy
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from gridtool.cache.tiers import Cache, Counts
from gridtool.formats.codecs import bytes_of
from gridtool.grid.reading.buffers import Buffers
from gridtool.io.source import Buffer
from gridtool.io.stamp import Sighting, Stamp, first_sightings, note, outdated, trace
from gridtool.lazy import cached_property
from gridtool.model.arrays import Array, Values, View
from gridtool.model.boxes import Box, Tiling, shape_of, within
from gridtool.model.dataset import Dataset
from gridtool.sizes import KiB, MiB

# Small tiles are kept together, since they would cost more to look up than to decode. But a read of one
# pays for the others, so in memory they are of one step, unless that would be less than an entry's overhead.
_ENTRY_BYTES, _SMALLEST_ENTRY_BYTES = 32 * KiB, 4 * KiB
# From a bucket or a slow disk, this much arrives in about the time that it takes to ask.
_SLOW_ENTRY_BYTES = 1024 * KiB


class _Kept(NamedTuple):
    values: Values
    sources: tuple[Sighting, ...]  # as they were before the read, so a change during it shows


def _is_current(kept: _Kept) -> bool:
    return not outdated(kept.sources)


class _Tile(NamedTuple):
    array: Array
    box: Box
    buffers: Buffers

    def load(self) -> _Kept:
        values, seen = self.buffers.empty(shape_of(self.box), self.array.dtype), set[Sighting]()
        try:
            trace(seen, self.array.read_into, self.box, values)
        finally:
            note(seen)
        return _Kept(values, tuple(seen))

    def nbytes(self, value: _Kept) -> int:
        return value.values.nbytes

    def to_bytes(self, value: _Kept) -> Buffer:
        return b"".join([bytes_of(value.values).data, json.dumps(value.sources).encode()])

    def from_bytes(self, data: Buffer) -> _Kept:
        values = np.ndarray(shape_of(self.box), self.array.dtype, data)
        sources = json.loads(bytes(data[values.nbytes :]))
        return _Kept(values, tuple((path, stamp and Stamp(*stamp)) for path, stamp in sources))


class _ReadTogether(View):
    """Serves some small tiles from one read of them all, which is much faster than a read each."""

    def __init__(self, base: Array, tiles: Tiling, buffers: Buffers) -> None:
        super().__init__(base)
        box = tuple(slice(own[0], stop) for own, stop in zip(tiles.starts, tiles.stops, strict=True))
        self._all = _Tile(base, box, buffers)

    @cached_property
    def _kept(self) -> _Kept:
        return self._all.load()

    def read_into(self, box: Box, out: Values) -> None:
        note(self._kept.sources)
        out[...] = self._kept.values[within(box, self._all.box)]


def _ends_of(box: Box) -> tuple[Box, Box]:
    """Its first cell and its last."""
    first = tuple(slice(it.start, it.start + 1) for it in box)
    return first, tuple(slice(it.stop - 1, it.stop) for it in box)


class Cached(View):
    keeps: Literal["always", "again", "never"] = "always"  # a tile that the cache lacks

    def __init__(
        self, base: Array, cache: Cache, key: Hashable, counts: Counts, buffers: Buffers, dataset: Dataset
    ) -> None:
        super().__init__(base)
        self._place = dataset.place
        self._files = max(1, dataset.file_count) if self._place.is_watched else 1
        self.cache, self.key, self.counts, self.buffers = cache, key, counts, buffers

    @cached_property
    def tiling(self) -> Tiling:
        tiling, tile_bytes = self.base.tiling, self.base.tile_bytes
        if self._place.latency_s or not self.base.is_chunked:
            entry_bytes = _SLOW_ENTRY_BYTES
        elif self.cache.disk:
            entry_bytes = _ENTRY_BYTES
        else:
            step_bytes = math.prod(tiling.counts[1:]) * tile_bytes
            entry_bytes = max(_SMALLEST_ENTRY_BYTES, min(_ENTRY_BYTES, step_bytes))
        # An entry is checked against all of its files, so it holds no more than one file's share.
        together = min(entry_bytes // tile_bytes, math.prod(tiling.counts) // self._files)
        return tiling.grouped(together) if together > 1 else tiling

    def read_quickly(self, box: Box, out: Values) -> bool:
        """Fill `out` if that takes no entry to be loaded, and say whether it did."""
        if not self.cache.holds(first := (self.key, self.tiling.index_at(box))):
            # Among countless tiny tiles, one read of a few does not earn a whole entry.
            is_few = self._has_tiny_tiles and 4 * self.base.touched_bytes(box) <= self.tile_bytes
            if not is_few or self.cache.has_met(first):
                return False
            self.counts.add(misses=1)
            self.base.read_into(box, out)
            return True
        overlaps = self.tiling.overlaps(box)
        held: list[_Kept] = self.cache.get_all([(self.key, it[0]) for it in overlaps], self.counts)
        for (values, _), (_, in_tile, in_out) in zip(held, overlaps, strict=False):
            out[in_out] = values[in_tile]
        note([source for it in held for source in it.sources])
        return bool(held)

    def read_into(self, box: Box, out: Values) -> None:
        overlaps = self.tiling.overlaps(box)
        keys = [(self.key, it[0]) for it in overlaps]
        is_kept = self.keeps == "always" or (self.keeps == "again" and self.cache.has_met(keys[0]))
        lacking = len(keys) - sum(map(self.cache.holds, keys))
        if lacking and not is_kept:
            self.counts.add(misses=len(keys))
            self.base.read_into(box, out)
            return
        is_batch = lacking > max(2, len(keys) // 2) and len(keys) * self.tile_bytes <= 4 * MiB
        is_batch = is_batch and self._is_in_one_file(box)
        source = _ReadTogether(self.base, self.tiling.touching(box), self.buffers) if is_batch else self.base
        for key, (index, in_tile, in_out) in zip(keys, overlaps, strict=True):
            form = _Tile(source, self.tiling.tile(index), self.buffers)
            values, sources = self.cache.get(key, form, self.counts, _is_current)
            note(sources)
            out[in_out] = values[in_tile]

    def _is_in_one_file(self, box: Box) -> bool:
        """Tiles that are read together are later checked against all the files of that read."""
        ends = (first_sightings(partial(self.base.read, cell)) for cell in _ends_of(box))
        return not self._place.is_watched or next(ends) == next(ends)

    @cached_property
    def _has_tiny_tiles(self) -> bool:
        is_near = self.base.is_chunked and not self._place.latency_s and not self.cache.disk
        return is_near and self.tile_bytes <= _SMALLEST_ENTRY_BYTES and math.prod(self.tiling.counts) > 256

    def keys_under(self, box: Box) -> set[Hashable]:
        return {(self.key, it[0]) for it in self.tiling.overlaps(box)}

    def holds_an_end_of(self, box: Box) -> bool:
        return any(self.cache.holds((self.key, self.tiling.index_at(cell))) for cell in _ends_of(box))

    def for_read_of(self, nbytes: int, is_passing: bool) -> "Cached":
        """Filling the cache takes fresh memory, which slows a read by half, so a large one must earn it."""
        if self.cache.disk or (nbytes <= self.cache.capacity_bytes // 8 and not is_passing):
            return self
        view = copy(self)
        # A read larger than the cache would push out its own first tiles.
        view.keeps = "again" if nbytes <= self.cache.capacity_bytes else "never"
        return view
