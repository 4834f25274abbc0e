"""The codecs between a chunk's cells and its stored bytes, both ways, for every format."""

import gzip
import lzma
import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import deflate
import google_crc32c
import numcodecs
import numpy as np
from numcodecs import blosc
from numcodecs.compat import ensure_contiguous_ndarray
from numcodecs.registry import codec_registry, entries

from gridtool.errors import DamageError
from gridtool.formats.blosc_frames import BLOSC_HEADER, inflate_all, unshuffle
from gridtool.io.source import Buffer
from gridtool.lazy import cached_property
from gridtool.model.arrays import TEXT, Values
from gridtool.sizes import KiB
from gridtool.store.typed import Json

# Blosc's own threads make its output vary from run to run, and ours already fill the cores.
blosc.use_threads = False

MAX_CHUNK_BYTES: int = blosc.MAX_BUFFERSIZE
# Up to this size, zlib inflates a chunk about as fast as libdeflate, which takes longer to set itself up.
_TINY_BYTES = 2 * KiB
# The CRC32C of any bytes that end in their own.
_CRC_OF_SOUND = bytes.fromhex("c74b6748")
_PLAIN_ERRORS = (RuntimeError, ValueError, TypeError, IndexError, EOFError, OSError, struct.error)
_ERRORS = (*_PLAIN_ERRORS, zlib.error, lzma.LZMAError, deflate.DeflateError)
# Each HDF5 filter's name in numcodecs, and the names of its settings.
_HDF5_FILTERS = {
    1: ("zlib", "level"),
    2: ("shuffle", "elementsize"),
    3: ("fletcher32",),
    307: ("bz2", "level"),
    32001: ("blosc",),
    32015: ("zstd", "level"),
}


@dataclass
class Codec:
    """One stage, done by numcodecs unless a subclass has a faster way. `codec_of` chooses."""

    config: Json  # the stored form, which is numcodecs' own

    @cached_property
    def _library(self) -> Any:
        return numcodecs.get_codec(self.config)

    def encode(self, data: Buffer) -> list[Buffer]:
        """The stored bytes, in runs, so that adding a checksum copies nothing."""
        return [bytes_of(ensure_contiguous_ndarray(self._library.encode(data)))]

    def decode(self, data: Buffer, most_bytes: int, into: Values | None) -> Buffer:
        """Undo this stage. The last one is offered the chunk's own bytes, `into`, to write to and return."""
        return bytes_of(ensure_contiguous_ndarray(self._library.decode(data)))


def codec_of(name: str, /, **settings: object) -> Codec:
    """By its name in numcodecs or Zarr. A LookupError means that only a format's library can tell more."""
    name = name.removeprefix("numcodecs.")
    refuse_code(config := {"id": name, **settings})
    if name == "blosc" and isinstance(shuffle := config.get("shuffle"), str):  # as Zarr 3 spells it
        config["shuffle"] = ("noshuffle", "shuffle", "bitshuffle").index(shuffle)
    kind = _FAST.get(name) if settings.get("location", "end") == "end" else None
    if name.startswith("vlen-") or not (kind or name in codec_registry or name in entries):
        raise LookupError(name)
    return (kind or Codec)(config)


def refuse_code(config: Json) -> None:
    if "pickle" in config["id"] or config.get("allow_pickle"):
        raise ValueError(f"its codec {config['id']} unpickles, which can run any code")


def hdf5_codec(number: int, settings: Sequence[int]) -> Codec:
    name, *keys = _HDF5_FILTERS[number]
    return codec_of(name, **dict(zip(keys, settings, strict=False)))


def is_hdf5_codec(config: Json) -> bool:
    """Whether `hdf5_codec` could have made it."""
    settings = {key: it for key, it in config.items() if key != "id"}
    is_known = any(
        config.get("id") == name and settings.keys() <= {*keys} for name, *keys in _HDF5_FILTERS.values()
    )
    return is_known and all(isinstance(it, int) for it in settings.values())


class Chain(tuple[Codec, ...]):
    """Codecs in the order of encoding."""

    def without(self, skipped: int) -> "Chain":
        """Less the stages whose bits are set."""
        return Chain(it for stage, it in enumerate(self) if not skipped >> stage & 1) if skipped else self

    def encode(self, cells: Values) -> list[Buffer]:
        """The stored bytes of a C-contiguous chunk, in runs."""
        runs: list[Buffer] = [cells if self and cells.dtype != TEXT else plain_bytes(cells)]
        for codec in self:
            runs = codec.encode(runs[0] if len(runs) == 1 else np.frombuffer(b"".join(runs), np.uint8))
        return runs

    def decode(self, data: Buffer, out: Values) -> None:
        """Fill the C-contiguous `out` from a chunk's stored bytes."""
        into = None if out.dtype == TEXT else bytes_of(out)
        most_bytes = MAX_CHUNK_BYTES if into is None else into.size * self._growth + KiB
        try:
            for stage in range(len(self) - 1, -1, -1):
                data = self[stage].decode(data, most_bytes, None if stage else into)
            if into is None:
                out[...] = numcodecs.VLenUTF8().decode(data).reshape(out.shape)
            elif data is not into:
                if len(data) != into.size:
                    raise DamageError(f"it holds {len(data):,} bytes instead of {into.size:,}")
                into[:] = np.frombuffer(data, np.uint8)
        except _ERRORS as error:
            raise DamageError(f"it does not decompress ({error})") from None

    def planes(self, data: Buffer, nbytes: int) -> Values | None:
        """A chunk's bytes with every stage undone but the first, a shuffle. None if it is not sound."""
        try:
            for codec in self[:0:-1]:
                data = codec.decode(data, nbytes * self._growth + KiB, None)
        except (DamageError, *_ERRORS):
            return None
        return np.frombuffer(data, np.uint8) if len(data) == nbytes else None

    def decode_many(self, stored: Sequence[Buffer], out: Values) -> bool:
        """Fill `out` with chunks end to end, a stage at a time. Say whether all were sound."""
        rows = bytes_of(out).reshape(len(stored), -1)
        nbytes, itemsize = rows.shape[1], out.itemsize
        is_shuffled = self[:1] == (hdf5_codec(2, [itemsize]),)
        most_bytes = nbytes * self._growth + KiB
        is_deflated = [type(it) for it in self[is_shuffled:]] == [_Zlib] and itemsize <= blosc.MAX_TYPESIZE
        try:
            if (
                is_deflated
                and nbytes <= _TINY_BYTES
                and inflate_all(stored, itemsize if is_shuffled else 1, rows)
            ):
                return True
            for stage in reversed(range(is_shuffled, len(self))):
                pairs = zip(stored, [None] * len(stored) if stage else rows, strict=True)
                stored = [self[stage].decode(data, most_bytes, row) for data, row in pairs]
        except (DamageError, *_ERRORS):
            return False
        if set(map(len, stored)) != {nbytes}:
            return False
        joined = np.frombuffer(b"".join(stored), np.uint8)
        if is_shuffled:  # all at once, which is most of the gain
            planes = joined.reshape(len(stored), itemsize, -1).transpose(1, 0, 2).copy()
            self[0].decode(planes, most_bytes, bytes_of(out))
        else:
            bytes_of(out)[:] = joined
        return True

    @cached_property
    def _growth(self) -> int:
        """How many times its cells' bytes a chunk may take between stages: a filter can widen them."""
        return 16 if any(type(it) is Codec and not _is_checksum(it) for it in self[:-1]) else 1

    @property
    def copies_to_decode(self) -> int:
        """The most buffers of a chunk's size that `decode` holds at once, besides its input and output."""
        in_place = bool(self) and isinstance(self[0], _Blosc | _Shuffle)
        return min(2, sum(not _is_checksum(it) for it in self[in_place:]))


def _is_checksum(codec: Codec) -> bool:
    return codec.config["id"] in ("crc32c", "fletcher32")


def bytes_of(values: Values) -> Values:
    """The memory of a C-contiguous array, as bytes."""
    return values.reshape(-1).view(np.uint8)


def plain_bytes(cells: Values) -> Values:
    """A C-contiguous chunk as no codec would store it."""
    is_text = cells.dtype == TEXT
    return np.frombuffer(numcodecs.VLenUTF8().encode(cells), np.uint8) if is_text else bytes_of(cells)


class _Blosc(Codec):
    def encode(self, data: Buffer) -> list[Buffer]:
        cname, level, shuffle = (self.config[key] for key in ("cname", "clevel", "shuffle"))
        itemsize = self.config.get("typesize") or memoryview(data).itemsize
        source = np.frombuffer(data, np.uint8)
        return [blosc.compress(source, cname.encode(), level, shuffle, typesize=itemsize)]

    def decode(self, data: Buffer, most_bytes: int, into: Values | None) -> Buffer:
        *_, nbytes, _, stored_bytes = BLOSC_HEADER.unpack_from(data)
        if stored_bytes > len(data) or nbytes > most_bytes:
            raise DamageError("its Blosc header does not fit it")
        if into is None or nbytes != into.size:
            return blosc.decompress(data)
        blosc.decompress(data, into)
        return into


class _Zlib(Codec):
    def encode(self, data: Buffer) -> list[Buffer]:
        return [deflate.zlib_compress(data, self.config.get("level", 1))]

    def decode(self, data: Buffer, most_bytes: int, into: Values | None) -> Buffer:
        return deflate.zlib_decompress(data, most_bytes)


class _Gzip(Codec):
    def decode(self, data: Buffer, most_bytes: int, into: Values | None) -> Buffer:
        # libdeflate is twice as fast, but stops after the first member.
        with suppress(deflate.DeflateError):
            if into is not None and len(first := deflate.gzip_decompress(data, into.size)) == into.size:
                return first
        return gzip.decompress(data)


class Crc32c(Codec):
    @staticmethod
    def of(*runs: Buffer) -> bytes:
        crc = 0
        for run in runs:
            # Only for `bytes` does the library let go of the interpreter's lock.
            crc = google_crc32c.extend(crc, run if type(run) is bytes else np.frombuffer(run, np.uint8))
        return crc.to_bytes(4, "little")

    def encode(self, data: Buffer) -> list[Buffer]:
        return [data if type(data) is bytes else np.frombuffer(data, np.uint8), self.of(data)]

    def decode(self, data: Buffer, most_bytes: int = 0, into: Values | None = None) -> Buffer:
        if self.of(data) != _CRC_OF_SOUND:
            raise DamageError("it fails its CRC32C")
        return memoryview(data)[:-4]


class _Shuffle(Codec):
    """Every cell's first byte, then every second byte, and so on."""

    @cached_property
    def _itemsize(self) -> int:
        return max(1, int(self.config.get("elementsize", 4)))

    def encode(self, data: Buffer) -> list[Buffer]:
        return [np.frombuffer(data, np.uint8).reshape(-1, self._itemsize).T.flatten()]

    def decode(self, data: Buffer, most_bytes: int, into: Values | None) -> Buffer:
        source, itemsize = np.frombuffer(data, np.uint8), self._itemsize
        out = into if into is not None and into.size == source.size else np.empty_like(source)
        body = source.size - source.size % itemsize
        out[body:] = source[body:]
        unshuffle(source[:body].reshape(itemsize, -1), out[:body].reshape(-1, itemsize))
        return out


_FAST = {"blosc": _Blosc, "zlib": _Zlib, "gzip": _Gzip, "crc32c": Crc32c, "shuffle": _Shuffle}
CRC32C = Crc32c({"id": "crc32c"})
