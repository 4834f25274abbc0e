"""Write Zarr: a part is one shard, or a run of chunks where there are no shards."""

import math
from collections.abc import Iterator
from pathlib import Path

import numcodecs
import numpy as np
from msgspec.structs import replace
from numcodecs import blosc

from gridtool.formats.codecs import Crc32c, bytes_of
from gridtool.formats.sink import Chunks, StoreSink, padded
from gridtool.formats.zarr.array import ABSENT, Encoding
from gridtool.formats.zarr.metadata import documents_v2, documents_v3, padding
from gridtool.io.files import Buffer
from gridtool.io.hashing import digest
from gridtool.lazy import cached_property
from gridtool.model.arrays import TEXT, Values
from gridtool.model.boxes import Box, tile_index
from gridtool.model.dataset import Dataset
from gridtool.model.layout import Compression, Layout
from gridtool.sizes import KiB, MiB
from gridtool.store.checksums import Extent, ExtentWriter, write_extent
from gridtool.store.content import GridContent
from gridtool.store.typed import Json, to_json

# Trying both shuffles on this much, this often, costs about 2% of the compression time.
_SAMPLE_BYTES, _BYTES_BETWEEN_SAMPLES = 128 * KiB, 16 * MiB


class ZarrSink(StoreSink):
    kind = "zarr"

    def __init__(self, dataset: Dataset, layouts: dict[str, Layout], recipe: Json, zarr_format: int) -> None:
        super().__init__(dataset, layouts, recipe)
        self.zarr_format = zarr_format

    def write(self, root: Path, name: str, part: Box, chunks: Chunks) -> list[Extent]:
        layout = self.layouts[name]
        encoding = Encoding.of_ours(self.zarr_format, self.dataset.variables[name].dtype, layout)
        encoded = self._encode(name, chunks)
        if not encoding.shard:
            return [
                write_extent(root, encoding.key(name, tile_index(box, layout.chunks)), b"".join(pieces))
                for box, pieces in encoded
            ]
        index = np.full((*encoding.chunks_per_shard, 2), ABSENT, "<u8")
        with ExtentWriter(root, encoding.key(name, tile_index(part, layout.part))) as writer:
            for box, pieces in encoded:
                start = writer.length
                for piece in pieces:
                    writer.write(piece)
                spans = zip(box, part, layout.chunks, strict=True)
                index[tuple([(a.start - b.start) // n for a, b, n in spans])] = start, writer.length - start
            writer.write(index.tobytes() + Crc32c.of(index.tobytes()))
        return [writer.extent]

    def _encode(self, name: str, chunks: Chunks) -> Iterator[tuple[Box, list[Buffer]]]:
        variable, layout = self.dataset.variables[name], self.layouts[name]
        fill, is_text = padding(variable), variable.dtype == TEXT
        itemsize = 1 if is_text else variable.dtype.itemsize
        period = max(1, _BYTES_BETWEEN_SAMPLES // (math.prod(layout.chunks) * itemsize))
        shuffle = blosc.SHUFFLE
        for number, (box, values) in enumerate(chunks):
            cells = padded(values, layout.chunks, fill)
            data = np.frombuffer(numcodecs.VLenUTF8().encode(cells), np.uint8) if is_text else bytes_of(cells)
            if layout.compression.name != "none":
                if number % period == 0:
                    shuffle = _better_shuffle(data, layout.compression, itemsize)
                data = _compress(data, layout.compression, itemsize, shuffle)
            yield box, [data, Crc32c.of(data)] if self.zarr_format == 3 else [data]

    @cached_property
    def metadata(self) -> dict[str, bytes]:
        documents = (documents_v3 if self.zarr_format == 3 else documents_v2)(self.dataset, self.layouts)
        return {key: to_json(document) for key, document in documents.items()}

    def write_metadata(self, root: Path) -> list[Extent]:
        return [write_extent(root, key, text) for key, text in self.metadata.items()]

    def content(self) -> GridContent:
        digests = {key: digest(text) for key, text in self.metadata.items()}
        return replace(super().content(), zarr_format=self.zarr_format, metadata=digests)


def compressed_size(values: Values, compression: Compression) -> int:
    """About what `values` take in a store."""
    data = bytes_of(np.ascontiguousarray(values))
    return len(
        _compress(data, compression, values.itemsize, _better_shuffle(data, compression, values.itemsize))
    )


def _compress(data: Values, compression: Compression, itemsize: int, shuffle: int) -> Buffer:
    return blosc.compress(data, compression.name.encode(), compression.level, shuffle, typesize=itemsize)


def _better_shuffle(data: Values, compression: Compression, itemsize: int) -> int:
    """Bytes or bits: the better one varies by field, and each Blosc frame tells its readers which it used."""
    if len(data) > 2 * _SAMPLE_BYTES:
        start = len(data) // 2 // itemsize * itemsize
        data = data[start : start + _SAMPLE_BYTES]
    by_bytes, by_bits = (
        len(_compress(data, compression, itemsize, it)) for it in (blosc.SHUFFLE, blosc.BITSHUFFLE)
    )
    # Bits take longer to unshuffle, so they must be clearly smaller.
    return int(blosc.BITSHUFFLE if by_bits < 0.95 * by_bytes else blosc.SHUFFLE)
