"""A view that keeps decoded tiles in the cache."""

from functools import partial

from gridtool.model.arrays import Array, Values, View, cell_bytes
from gridtool.model.boxes import Box, cells_in, intersection, within
from gridtool.storage.cache import Cache


class Cached(View):
    def __init__(self, base: Array, cache: Cache, key: str) -> None:
        super().__init__(base)
        self.cache, self.key = cache, key

    def read_into(self, box: Box, out: Values) -> None:
        for tile in self.tiling.touching(box).tiles():
            key = (self.key, *[span.start for span in tile])
            values = self.cache.get(
                key, partial(self.base.read, tile), cells_in(tile) * cell_bytes(self.dtype)
            )
            shared = intersection(tile, box)
            out[within(shared, box)] = values[within(shared, tile)]
