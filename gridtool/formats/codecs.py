"""The codec chain between a chunk's cells and its stored bytes, for HDF5 and Zarr alike."""

import gzip
import struct
import zlib
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass

import deflate
import google_crc32c
import numcodecs
import numpy as np
from numcodecs import blosc

from gridtool.errors import DamageError
from gridtool.io.files import Buffer
from gridtool.model.arrays import TEXT, Values
from gridtool.sizes import KiB

# Blosc's own threads make its output vary from run to run, and ours already fill the cores.
blosc.use_threads = False

MAX_CHUNK_BYTES: int = blosc.MAX_BUFFERSIZE
# Version, compressor's version, flags, item size, bytes of cells, bytes in a block, bytes stored.
_BLOSC_HEADER = struct.Struct("<BBBBIII")
_DECODING_ERRORS = (
    RuntimeError,
    ValueError,
    EOFError,
    struct.error,
    zlib.error,
    gzip.BadGzipFile,
    deflate.DeflateError,
)


class Codec(ABC):
    @abstractmethod
    def decode(self, data: Buffer, most_bytes: int, into: Values | None) -> Buffer:
        """Undo this stage. The last one is offered the chunk's own bytes, `into`, to write to and return."""


Chain = tuple[Codec, ...]


def decode(chain: Chain, data: Buffer, out: Values) -> None:
    """Fill the C-contiguous `out` from a chunk's stored bytes."""
    into = None if out.dtype == TEXT else bytes_of(out)
    # Checksums inside the compression add a few bytes, and a codec under another adds a header.
    most_bytes = MAX_CHUNK_BYTES if into is None else into.size + KiB
    try:
        for stage in range(len(chain) - 1, -1, -1):
            data = chain[stage].decode(data, most_bytes, None if stage else into)
        if into is None:
            out[...] = numcodecs.VLenUTF8().decode(data).reshape(out.shape)
        elif data is not into:
            if len(data) != into.size:
                raise DamageError(f"it holds {len(data):,} bytes instead of {into.size:,}")
            into[:] = np.frombuffer(data, np.uint8)
    except _DECODING_ERRORS as error:
        raise DamageError(f"it does not decompress ({error})") from None


def copies_to_decode(chain: Chain) -> int:
    """The most buffers of a chunk's size that `decode` holds at once, besides its input and output."""
    in_place = isinstance(chain[0], Blosc | Shuffle) if chain else False
    return min(2, sum(not isinstance(codec, Crc32c | Fletcher32) for codec in chain[in_place:]))


def bytes_of(values: Values) -> Values:
    """The memory of a C-contiguous array, as bytes."""
    return values.reshape(-1).view(np.uint8)


@dataclass(frozen=True)
class Blosc(Codec):
    def decode(self, data: Buffer, most_bytes: int, into: Values | None) -> Buffer:
        *_, nbytes, _, stored_bytes = _BLOSC_HEADER.unpack_from(data)
        if stored_bytes > len(data) or nbytes > most_bytes:
            raise DamageError("its Blosc header does not fit it")
        if into is None or nbytes != into.size:
            return blosc.decompress(data)
        blosc.decompress(data, into)
        return into


@dataclass(frozen=True)
class Zlib(Codec):
    level: int = 1

    def decode(self, data: Buffer, most_bytes: int, into: Values | None) -> Buffer:
        return deflate.zlib_decompress(data, most_bytes)


@dataclass(frozen=True)
class Gzip(Codec):
    def decode(self, data: Buffer, most_bytes: int, into: Values | None) -> Buffer:
        # libdeflate is twice as fast, but stops after the first member.
        with suppress(deflate.DeflateError):
            if into is not None and len(first := deflate.gzip_decompress(data, into.size)) == into.size:
                return first
        return gzip.decompress(data)


@dataclass(frozen=True)
class Zstd(Codec):
    def decode(self, data: Buffer, most_bytes: int, into: Values | None) -> Buffer:
        return numcodecs.Zstd().decode(data)


@dataclass(frozen=True)
class Crc32c(Codec):
    @staticmethod
    def of(data: Buffer) -> bytes:
        return int(google_crc32c.value(np.frombuffer(data, np.uint8))).to_bytes(4, "little")

    def decode(self, data: Buffer, most_bytes: int, into: Values | None) -> Buffer:
        view = memoryview(data)
        if self.of(view[:-4]) != view[-4:]:
            raise DamageError("it fails its CRC32C")
        return view[:-4]


@dataclass(frozen=True)
class Fletcher32(Codec):
    def decode(self, data: Buffer, most_bytes: int, into: Values | None) -> Buffer:
        return numcodecs.Fletcher32().decode(data)


@dataclass(frozen=True)
class Shuffle(Codec):
    """HDF5's byte shuffle: every cell's first byte, then every second byte, and so on."""

    itemsize: int

    def decode(self, data: Buffer, most_bytes: int, into: Values | None) -> Buffer:
        source = np.frombuffer(data, np.uint8)
        out = into if into is not None and into.size == source.size else np.empty_like(source)
        body = source.size - source.size % self.itemsize
        out[body:] = source[body:]
        planes, cells = source[:body].reshape(self.itemsize, -1), out[:body].reshape(-1, self.itemsize)
        step = 256 * KiB // self.itemsize  # stays in the processor's cache between the two copies
        for start in range(0, len(cells), step):
            blosc.decompress(_blosc_frame(planes[:, start : start + step]), cells[start : start + step])
        return out


def _blosc_frame(planes: Values) -> Values:
    """Byte planes dressed as a Blosc frame of one uncompressed, shuffled block.

    Blosc's vectorised unshuffle is four times as fast as NumPy's, and this is the only door to it.
    """
    itemsize, nbytes, start = len(planes), planes.size, _BLOSC_HEADER.size + 8
    shuffled_unsplit_lz4 = 0x01 | 0x10 | 0x20
    header = _BLOSC_HEADER.pack(2, 1, shuffled_unsplit_lz4, itemsize, nbytes, nbytes, start + nbytes)
    frame = np.empty(start + nbytes, np.uint8)
    frame[:start] = np.frombuffer(header + struct.pack("<II", start - 4, nbytes), np.uint8)
    frame[start:].reshape(planes.shape)[...] = planes
    return frame
