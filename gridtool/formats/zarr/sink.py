"""Write Zarr: a part is one shard, or a run of chunks where there are no shards."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from numcodecs import blosc

from gridtool.formats.chunked import HUGE_BYTES
from gridtool.formats.codecs import CRC32C, Chain, Codec, plain_bytes
from gridtool.formats.planes import cells_of, compress_planes
from gridtool.formats.sink import Chunks, StoreSink, padded
from gridtool.formats.zarr.array import ABSENT, Encoding, blosc_of, compressor_of
from gridtool.formats.zarr.metadata import documents_v2, documents_v3, padding
from gridtool.io.hashing import digest
from gridtool.io.source import Buffer
from gridtool.lazy import cached_property
from gridtool.model.arrays import TEXT, Array, Values
from gridtool.model.boxes import Box, Shape, Tiling, cells_in, shape_of, tile_index
from gridtool.model.dataset import Dataset
from gridtool.model.joined import blank_under
from gridtool.model.layout import Compression, Layout
from gridtool.sizes import KiB, MiB
from gridtool.store.checksums import Extent, ExtentWriter, write_extent
from gridtool.store.content import GridContent
from gridtool.store.typed import Json, to_json

# Trying both shuffles on this much, this often, costs about 2% of the compression time.
_SAMPLE_BYTES, _BYTES_BETWEEN_SAMPLES = 128 * KiB, 16 * MiB
# In a smaller chunk, most cells are in Blosc's last block, which is put together anyway.
_FEWEST_PLANE_BYTES = 2 * MiB


class ZarrSink(StoreSink):
    kind = "zarr"

    def __init__(self, dataset: Dataset, layouts: dict[str, Layout], recipe: Json, zarr_format: int) -> None:
        super().__init__(dataset, layouts, recipe)
        self.zarr_format = zarr_format
        self._blanks: dict[tuple[str, str, Shape], list[bytes]] = {}

    def write(self, root: Path, name: str, part: Box, chunks: Chunks) -> list[Extent]:
        layout = self.layouts[name]
        encoding = Encoding.of_ours(self.zarr_format, self.dataset.variables[name].dtype, layout)
        encoded = self._encode_part(name, part, encoding.chain, chunks)
        if not encoding.shard:
            return [
                write_extent(root, encoding.key(name, tile_index(box, layout.chunks)), b"".join(runs))
                for box, runs in encoded
            ]
        index = np.full((*encoding.chunks_per_shard, 2), ABSENT, "<u8")
        with ExtentWriter(root, encoding.key(name, tile_index(part, layout.part))) as writer:
            for box, runs in encoded:
                start = writer.length
                for run in runs:
                    writer.write(run)
                spans = zip(box, part, layout.chunks, strict=True)
                index[tuple([(a.start - b.start) // n for a, b, n in spans])] = start, writer.length - start
            writer.write(index.tobytes() + CRC32C.of(index.tobytes()))
        return [writer.extent]

    def _encode_part(
        self, name: str, part: Box, chain: Chain, chunks: Chunks
    ) -> Iterator[tuple[Box, list[Buffer]]]:
        """Blank parts of one shape are encoded once: a variable that an update adds may be little else."""
        layout, encoded = self.layouts[name], self._encode(name, part, chain, chunks)
        blank = blank_under(self.dataset.variables[name].data, part) if cells_in(part) else None
        if not blank or layout.compression.name == "none":  # which would hold whole parts in memory
            return encoded
        if (key := (name, repr(blank.fill), shape_of(part))) not in self._blanks:
            self._blanks[key] = [b"".join(runs) for _, runs in encoded]
        boxes = Tiling.regular(part, layout.chunks).tiles(layout.order)
        return ((box, [it]) for box, it in zip(boxes, self._blanks[key], strict=True))

    def _encode(
        self, name: str, part: Box, chain: Chain, chunks: Chunks
    ) -> Iterator[tuple[Box, list[Buffer]]]:
        variable, layout = self.dataset.variables[name], self.layouts[name]
        fill, itemsize = padding(variable), 1 if variable.dtype == TEXT else variable.dtype.itemsize
        period = max(1, _BYTES_BETWEEN_SAMPLES // (math.prod(layout.chunks) * itemsize))
        for number, (box, values, planes) in enumerate(_with_planes(variable.data, layout, part, chunks)):
            if planes is None:
                values = padded(values, layout.chunks, fill)
            if layout.compression.name != "none" and number % period == 0:
                chain = Chain([_best_for(values, layout.compression), *chain[1:]])
            if planes is None:
                yield box, chain.encode(values)
            else:
                frame = compress_planes(planes, layout.compression.level, chain[0].config["shuffle"])
                yield box, Chain(chain[1:]).encode(np.frombuffer(frame, np.uint8))

    def documents(self) -> dict[str, Json]:
        return (documents_v3 if self.zarr_format == 3 else documents_v2)(self.dataset, self.layouts)

    @cached_property
    def metadata(self) -> dict[str, bytes]:
        return {key: to_json(document) for key, document in self.documents().items()}

    def write_metadata(self, root: Path) -> list[Extent]:
        return [write_extent(root, key, text) for key, text in self.metadata.items()]

    def content(self) -> GridContent:
        digests = {key: digest(text) for key, text in self.metadata.items()}
        return replace(super().content(), zarr_format=self.zarr_format, metadata=digests)


def _with_planes(
    source: Array, layout: Layout, part: Box, chunks: Chunks
) -> Iterator[tuple[Box, Values, Values | None]]:
    """Each chunk's values; or where the source has it shuffled, a sample of them and its byte planes."""
    is_large = _FEWEST_PLANE_BYTES <= math.prod(layout.chunks) * source.dtype.itemsize < HUGE_BYTES
    is_worthwhile = is_large and layout.compression.name == "lz4" and source.tiling.largest == layout.chunks
    boxes = Tiling.regular(part, layout.chunks).tiles(layout.order) if is_worthwhile else iter(())
    box = next(boxes, None)
    if box is None or (planes := source.read_planes(box)) is None:
        yield from ((box, values, None) for box, values in chunks)
        return
    while box:
        if planes is None:
            yield box, source.read(box), None
        else:
            yield box, cells_of(planes[:, _sample(*planes.shape[::-1])]).view(source.dtype), planes
        if box := next(boxes, None):
            planes = source.read_planes(box)


def _sample(cells: int, itemsize: int) -> slice:
    is_large = cells * itemsize > 2 * _SAMPLE_BYTES
    return slice(cells // 2, cells // 2 + _SAMPLE_BYTES // itemsize) if is_large else slice(None)


def compressed_size(values: Values, compression: Compression) -> int:
    """About what `values` take in a store."""
    cells = np.ascontiguousarray(values)
    return len(_best_for(cells, compression).encode(cells)[0])


def _best_for(cells: Values, compression: Compression) -> Codec:
    """Blosc shuffles bytes or bits: the better one varies by field, and each frame tells readers which."""
    if compression.name == "pcodec":
        return compressor_of(compression, cells.dtype)
    by_bytes, by_bits = (blosc_of(compression, cells.dtype, it) for it in (blosc.SHUFFLE, blosc.BITSHUFFLE))
    rows = plain_bytes(cells).reshape(-1, by_bytes.config["typesize"])
    data = rows[_sample(*rows.shape)].reshape(-1)
    # Bits take longer to unshuffle, so they must be clearly smaller.
    return by_bits if len(by_bits.encode(data)[0]) < 0.95 * len(by_bytes.encode(data)[0]) else by_bytes
