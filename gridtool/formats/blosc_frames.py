"""Blosc's frames, put together and taken apart by hand, so that Blosc does more in a call or less twice.

Byte planes are every cell's first byte, then every second byte, and so on.
A frame is a header, the offset of each block, and the blocks. Under lz4, each whole block holds one stream
for each byte of a cell, and the short block at the end holds a single stream.
"""

import struct
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import accumulate, chain, pairwise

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
    ends = np.cumsum(np.concatenate([[BLOSC_HEADER.size + lengths.nbytes], lengths + 4]), dtype="<i4")
    header = BLOSC_HEADER.pack(2, 1, _SHUFFLED | _UNSPLIT | _ZLIB, itemsize, out.size, out.shape[1], ends[-1])
    blocks = chain.from_iterable(zip(lengths.view("V4").tolist(), streams, strict=True))
    blosc.decompress(b"".join([header, ends[:-1].tobytes(), *blocks]), out)
    return True


def compress_planes(planes: Values, level: int, shuffle: int) -> list[Buffer]:
    """The very frame that Blosc's lz4 makes of the cells, in runs, without putting those together first."""
    compress = partial(blosc.compress, cname=b"lz4", clevel=level)
    itemsize, nbytes = len(planes), planes.size
    *head, _, block_bytes, _ = _header_for(level, shuffle, itemsize)
    count, stream_bytes = nbytes // block_bytes, block_bytes // itemsize
    body, rest = planes[:, : count * stream_bytes], planes[:, count * stream_bytes :]
    # In the order of the streams, each of which is compressed as a block of single bytes would be.
    streams = body.reshape(itemsize, count, stream_bytes).transpose(1, 0, 2).reshape(-1)
    bits = shuffle if shuffle == blosc.BITSHUFFLE else blosc.NOSHUFFLE
    frame = compress(streams, shuffle=bits, blocksize=stream_bytes, typesize=1)
    edges = _edges(frame, stream_bytes)[::itemsize]
    sizes, runs = [b - a for a, b in pairwise(edges)], [memoryview(frame)[edges[0] :]] if edges else []
    if rest.size:  # Blosc treats it as the last block only after a whole one
        cells = np.zeros(block_bytes + rest.size, np.uint8)
        unshuffle(rest, cells[block_bytes:].reshape(-1, itemsize))
        frame = compress(cells, shuffle=shuffle, typesize=itemsize)
        for start in _edges(frame, block_bytes)[1:2]:
            sizes.append(len(frame) - start)
            runs.append(memoryview(frame)[start:])
    *starts, end = accumulate(sizes, initial=BLOSC_HEADER.size + 4 * len(sizes))
    # Blosc has other ways with cells that hardly shrink.
    if len(sizes) != ceil_div(nbytes, block_bytes) or end > nbytes - block_bytes:
        return [compress(cells_of(planes), shuffle=shuffle, typesize=itemsize)]
    return [
        BLOSC_HEADER.pack(*head, nbytes, block_bytes, end) + struct.pack(f"<{len(starts)}i", *starts),
        *runs,
    ]


def compress_each(chunks: Values, level: int, shuffle: int) -> list[bytes]:
    """The frame that Blosc's lz4 makes of each row, in one call if each is a single block."""
    itemsize, nbytes = chunks.itemsize, chunks[0].nbytes
    *head, _, block_bytes, _ = _header_for(level, shuffle, itemsize)
    start, blocks = BLOSC_HEADER.size + 4, []
    if _SMALLEST_BLOCK_BYTES <= nbytes <= block_bytes:
        frame = blosc.compress(chunks, b"lz4", level, shuffle, nbytes // itemsize)
        blocks = [memoryview(frame)[a:b] for a, b in pairwise(_edges(frame, nbytes))]
    if not blocks or start + max(map(len, blocks)) > nbytes:
        return [blosc.compress(it, b"lz4", level, shuffle) for it in chunks]
    offset = struct.pack("<i", start)
    return [
        b"".join([BLOSC_HEADER.pack(*head, nbytes, nbytes, start + len(it)), offset, it]) for it in blocks
    ]


@lru_cache
def _header_for(level: int, shuffle: int, itemsize: int) -> tuple[int, ...]:
    """As Blosc's lz4 writes it for a long chunk."""
    zeros = bytes(2 * _LARGEST_BLOCK_BYTES)
    return BLOSC_HEADER.unpack_from(blosc.compress(zeros, b"lz4", level, shuffle, typesize=itemsize))


def _edges(frame: bytes, block_bytes: int) -> list[int]:
    """Where each block starts, and the last one ends. Empty, unless it has compressed blocks of that size."""
    _, _, flags, _, nbytes, own_block_bytes, end = BLOSC_HEADER.unpack_from(frame)
    if flags & _UNCOMPRESSED or own_block_bytes != block_bytes:
        return []
    return [*struct.unpack_from(f"<{ceil_div(nbytes, block_bytes)}i", frame, BLOSC_HEADER.size), end]
