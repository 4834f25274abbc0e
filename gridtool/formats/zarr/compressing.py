"""Turn a part's chunks into their stored bytes. Every way here gives the same ones."""

import math
from collections.abc import Iterator

import numpy as np
from numcodecs import blosc

from gridtool.formats.blosc_frames import cells_of, compress_each, compress_planes
from gridtool.formats.chunked import HUGE_BYTES
from gridtool.formats.codecs import CRC32C, Chain, Codec, plain_bytes
from gridtool.formats.sink import ROW_BYTES, Chunks, InRows, padded
from gridtool.formats.zarr.array import blosc_of, compressor_of
from gridtool.formats.zarr.metadata import padding
from gridtool.io.source import Buffer
from gridtool.model.arrays import TEXT, Values
from gridtool.model.boxes import Box, Tiling, ceil_div
from gridtool.model.dataset import Variable
from gridtool.model.layout import Compression, Layout
from gridtool.sizes import KiB, MiB

# Each chunk's box, and its stored bytes in runs.
Encoded = Iterator[tuple[Box, list[Buffer]]]

# Trying both shuffles on this much, this often, costs about 2% of the compression time.
_SAMPLE_BYTES, _BYTES_BETWEEN_SAMPLES = 128 * KiB, 16 * MiB
# In a smaller chunk, most cells are in Blosc's last block, which is put together anyway.
_FEWEST_PLANE_BYTES = 2 * MiB


class PartEncoder:
    """For one part, whose chunks it must be given in order."""

    def __init__(self, variable: Variable, layout: Layout, chain: Chain) -> None:
        self._source, self._layout, self._fill = variable.data, layout, padding(variable)
        self._chain, self._checksum = chain, Chain(chain[1:])
        itemsize = 1 if variable.dtype == TEXT else variable.dtype.itemsize
        self._chunk_bytes = math.prod(layout.chunks) * itemsize
        self._until_sample = 0  # in chunks

    def encode(self, part: Box, chunks: Chunks) -> Encoded:
        layout, source, nbytes = self._layout, self._source, self._chunk_bytes
        if layout.compression.name == "lz4" and source.dtype.kind in "iuf" and layout.chunks:
            if _FEWEST_PLANE_BYTES <= nbytes < HUGE_BYTES and source.tiling.largest == layout.chunks:
                return self._from_planes(part, chunks)
            if 2 * nbytes <= ROW_BYTES and isinstance(chunks, InRows) and layout.order == "C":
                return (it for row in chunks.rows(ROW_BYTES // nbytes) for it in self._from_row(*row))
        return self._one_by_one(chunks)

    def _one_by_one(self, chunks: Chunks) -> Encoded:
        return ((box, self._from_values(values)) for box, values in chunks)

    def _from_values(self, values: Values) -> list[Buffer]:
        self._advance(cells := padded(values, self._layout.chunks, self._fill))
        return self._chain.encode(cells)

    def _from_planes(self, part: Box, chunks: Chunks) -> Encoded:
        """Where the source has a chunk shuffled already, its bytes are left so."""
        source, layout = self._source, self._layout
        for number, box in enumerate(Tiling.regular(part, layout.chunks).tiles(layout.order)):
            if (planes := source.read_planes(box)) is not None:
                self._advance(cells_of(planes[:, _sample(*planes.shape[::-1])]).view(source.dtype))
                yield box, self._checked(*compress_planes(planes, *self._settings))
            elif number:
                yield box, self._from_values(source.read(box))
            else:
                yield from self._one_by_one(chunks)
                return

    def _from_row(self, row: Box, values: Values) -> Encoded:
        """Small chunks are gathered and compressed together, so that threads seldom need the interpreter."""
        *outer, width = self._layout.chunks
        count = ceil_div(values.shape[-1], width)
        if values.shape != (*outer, count * width) or values.strides[-1] != values.itemsize:
            values = padded(values, (*outer, count * width), self._fill)
        # NumPy gathers short runs faster when it takes each for one item.
        runs = np.moveaxis(values.view(f"V{width * values.itemsize}"), -1, 0)
        cells = runs.copy().view(np.uint8).reshape(count, -1).view(values.dtype)
        boxes = Tiling.regular(row, self._layout.chunks).tiles()
        while len(cells):
            some, cells = np.split(cells, [self._advance(cells[0], len(cells))])
            for frame in compress_each(some, *self._settings):
                yield next(boxes), self._checked(frame)

    def _advance(self, sample: Values, chunks: int = 1) -> int:
        """Choose the shuffle anew if that is due. Returns how many of the next `chunks` it holds for."""
        if not self._until_sample:
            self._until_sample = max(1, _BYTES_BETWEEN_SAMPLES // self._chunk_bytes)
            if self._layout.compression.name != "none":
                self._chain = Chain([_best_for(sample, self._layout.compression), *self._checksum])
        self._until_sample -= (chunks := min(chunks, self._until_sample))
        return chunks

    @property
    def _settings(self) -> tuple[int, int]:
        return self._layout.compression.level, self._chain[0].config["shuffle"]

    def _checked(self, *frame: Buffer) -> list[Buffer]:
        return [*frame, CRC32C.of(*frame)] if self._checksum else [*frame]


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
