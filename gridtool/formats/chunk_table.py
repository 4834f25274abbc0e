"""Where an array's chunks lie, as plain data over any number of files, and the array that reads them."""

from collections.abc import Sequence

import numpy as np

from gridtool.formats.chunked import ChunkedArray, Stored
from gridtool.formats.codecs import Chain
from gridtool.io.places import SourceFile
from gridtool.io.source import Buffer
from gridtool.model.arrays import DType, Values
from gridtool.model.boxes import Box, Shape
from gridtool.sizes import MiB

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
        file, spans = self.files[int(files[0])].open(), zip(offsets.tolist(), lengths.tolist(), strict=True)
        first, last = int(offsets.min()), int((offsets + lengths).max())
        if last - first > 4 * MiB:
            return [file.read(*span) for span in spans]
        data = memoryview(file.read(first, last - first))
        return [data[offset - first : offset - first + length] for offset, length in spans]
