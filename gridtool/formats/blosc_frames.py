"""Blosc's frames, put together and taken apart by hand, so that Blosc does more in a call or less twice.

Byte planes are every cell's first byte, then every second byte, and so on.
A frame is a header, the offset of each block, and the blocks. Under lz4, each whole block holds one stream
for each byte of a cell, and the short block at the end holds a single stream.
"""

import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, pairwise

import numpy as np
from numcodecs import blosc

from gridtool.io.source import Buffer
from gridtool.model.arrays import Values
from gridtool.model.boxes import ceil_div
from gridtool.sizes import KiB, MiB

# Version, compressor's version, flags, item size, bytes of cells, bytes in a block, bytes stored.
BLOSC_HEADER = struct.Struct("<BBBBIII")
_SHUFFLED, _UNCOMPRESSED, _UNSPLIT, _LZ4, _ZLIB = 0x01, 0x02, 0x10, 0x20, 0x60
# Of the blocks that Blosc splits into streams.
_SMALLEST_BLOCK_BYTES, _LARGEST_BLOCK_BYTES = 64 * KiB, MiB


def unshuffle(planes: Values, cells: Values) -> None:
    """Fill `cells`, which has a row of bytes for each cell."""
    if len(planes) > blosc.MAX_TYPESIZE or planes.size <= 2 * KiB:
        cells[...] = planes.T
        return
    step = 256 * KiB // len(planes)  # stays in the processor's cache between the two copies
    for start in range(0, len(cells), step):
        blosc.decompress(_as_frame(planes[:, start : start + step]), cells[start : start + step])


def cells_of(planes: Values) -> Values:
    unshuffle(planes, cells := np.empty(planes.shape[::-1], np.uint8))
    return cells.reshape(-1)


def _as_frame(planes: Values) -> Values:
    """Dressed as one uncompressed block, the only door to an unshuffle four times as fast as NumPy's."""
    itemsize, nbytes, start = len(planes), planes.size, BLOSC_HEADER.size + 8
    header = BLOSC_HEADER.pack(2, 1, _SHUFFLED | _UNSPLIT | _LZ4, itemsize, nbytes, nbytes, start + nbytes)
    frame = np.empty(start + nbytes, np.uint8)
    frame[:start] = np.frombuffer(header + struct.pack("<II", start - 4, nbytes), np.uint8)
    frame[start:].reshape(planes.shape)[...] = planes
    return frame


def inflate_all(streams: Sequence[Buffer], itemsize: int, out: Values) -> bool:
    """Inflate and unshuffle each stream into its row of bytes, as the blocks of one frame, if it can.

    That is one call without the interpreter's lock, which threads would otherwise hand over for each stream.
    """
    lengths = np.array([len(it) for it in streams], "<i4")
    if (lengths == out.shape[1]).any():  # Blosc would take that for an uncompressed block
        return False
    ends = np.cumsum(np.append(BLOSC_HEADER.size + lengths.nbytes, lengths + 4), dtype="<i4")
    header = BLOSC_HEADER.pack(2, 1, _SHUFFLED | _UNSPLIT | _ZLIB, itemsize, out.size, out.shape[1], ends[-1])
    blocks = chain.from_iterable(zip(lengths.view("V4").tolist(), streams, strict=True))
    blosc.decompress(b"".join([header, ends[:-1].tobytes(), *blocks]), out)
    return True


def compress_planes(planes: Values, level: int, shuffle: int) -> bytes:
    """The very frame that Blosc's lz4 makes of the cells, without putting those together and apart again."""
    itemsize, nbytes = len(planes), planes.size

    def compress(cells: Values) -> bytes:
        return bytes(blosc.compress(cells, b"lz4", level, shuffle, typesize=itemsize))

    *head, _, block_bytes, _ = _header_for(level, shuffle, itemsize)
    count, stream_bytes = nbytes // block_bytes, block_bytes // itemsize
    body, rest = np.split(planes, [count * stream_bytes], axis=1)
    # In the order of the streams, each of which is compressed as a block of single bytes would be.
    streams = body.reshape(itemsize, count, stream_bytes).transpose(1, 0, 2).reshape(-1)
    bits = shuffle if shuffle == blosc.BITSHUFFLE else blosc.NOSHUFFLE
    blocks = _blocks(
        blosc.compress(streams, b"lz4", level, bits, stream_bytes, typesize=1), stream_bytes, itemsize
    )
    if rest.size:  # Blosc treats it as the last block only after a whole one
        blocks += _blocks(
            compress(np.concatenate([np.zeros(block_bytes, np.uint8), cells_of(rest)])), block_bytes
        )[1:]
    ends = np.cumsum([BLOSC_HEADER.size + 4 * len(blocks), *map(len, blocks)], dtype="<i4")
    # Blosc has other ways with cells that hardly shrink.
    if len(blocks) != count + bool(rest.size) or ends[-1] > nbytes - block_bytes:
        return compress(cells_of(planes))
    return b"".join([BLOSC_HEADER.pack(*head, nbytes, block_bytes, ends[-1]), ends[:-1].tobytes(), *blocks])


def compress_each(chunks: Values, level: int, shuffle: int) -> list[bytes]:
    """The frame that Blosc's lz4 makes of each row, in one call if each is a single block."""
    itemsize, nbytes = chunks.itemsize, chunks[0].nbytes
    *head, _, block_bytes, _ = _header_for(level, shuffle, itemsize)
    start, blocks = BLOSC_HEADER.size + 4, []
    if _SMALLEST_BLOCK_BYTES <= nbytes <= block_bytes:
        blocks = _blocks(blosc.compress(chunks, b"lz4", level, shuffle, nbytes // itemsize), nbytes)
    if not blocks or start + max(map(len, blocks)) > nbytes:
        return [blosc.compress(it, b"lz4", level, shuffle) for it in chunks]
    offset = struct.pack("<i", start)
    return [
        b"".join([BLOSC_HEADER.pack(*head, nbytes, nbytes, start + len(it)), offset, it]) for it in blocks
    ]


@lru_cache
def _header_for(level: int, shuffle: int, itemsize: int) -> tuple[int, ...]:
    return BLOSC_HEADER.unpack_from(
        blosc.compress(bytes(2 * _LARGEST_BLOCK_BYTES), b"lz4", level, shuffle, typesize=itemsize)
    )


def _blocks(frame: bytes, block_bytes: int, together: int = 1) -> list[memoryview]:
    """A frame's blocks, so many at a time. None, unless it has compressed blocks of that size."""
    _, _, flags, _, nbytes, own_block_bytes, end = BLOSC_HEADER.unpack_from(frame)
    if flags & _UNCOMPRESSED or own_block_bytes != block_bytes:
        return []
    starts = struct.unpack_from(f"<{ceil_div(nbytes, block_bytes)}i", frame, BLOSC_HEADER.size)[::together]
    return [memoryview(frame)[start:stop] for start, stop in pairwise([*starts, end])]
