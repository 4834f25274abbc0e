"""Block checksums of stored objects: made while writing, kept in one binary file, checked on demand."""

import os
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import xxhash

from gridtool.errors import DamageError
from gridtool.io.source import Buffer, ByteSource
from gridtool.runtime.closing import Closing
from gridtool.sizes import MiB

BLOCK_BYTES = MiB
_SUM_BYTES = 8
_MOST_FOLDERS = 256
_RECORD = struct.Struct("<HQQ")  # bytes in the key, offset, length


@dataclass(frozen=True, order=True, slots=True)
class Extent:
    """A run of an object's bytes that one writer wrote, with the XXH3 of each block from its start."""

    key: str
    offset: int
    length: int
    sums: bytes

    @property
    def stop(self) -> int:
        return self.offset + self.length

    def damaged_blocks(self, file: ByteSource) -> Iterator[range]:
        """The byte ranges of `file` that are missing or differ from what was written."""
        for number, start in enumerate(range(self.offset, self.stop, BLOCK_BYTES)):
            block = range(start, min(start + BLOCK_BYTES, self.stop))
            expected = self.sums[number * _SUM_BYTES : (number + 1) * _SUM_BYTES]
            if block.stop > file.size or xxhash.xxh3_64_digest(file.read(start, len(block))) != expected:
                yield block


class ExtentWriter(Closing):
    """Writes one extent from start to end. Without an `offset`, it is the whole object."""

    def __init__(self, root: Path, key: str, offset: int | None = None) -> None:
        self._path = root / key
        self._path.parent.mkdir(parents=True, exist_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if offset is None else 0)
        # Only small writes are buffered; the rest go straight to the file.
        self._file = open(os.open(self._path, flags, 0o666), "wb", buffering=MiB // 4)  # noqa: SIM115
        self._key, self._offset, self.length = key, self._file.seek(offset or 0), 0
        self._sums, self._block = bytearray(), xxhash.xxh3_64()

    def write(self, data: Buffer) -> None:
        rest = memoryview(data).cast("B")
        self._file.write(rest)
        while rest:
            piece = rest[: BLOCK_BYTES - self.length % BLOCK_BYTES]
            self._block.update(piece)
            self.length += len(piece)
            rest = rest[len(piece) :]
            if self.length % BLOCK_BYTES == 0:
                self._sums += self._block.digest()
                self._block.reset()

    @property
    def extent(self) -> Extent:
        last = self._block.digest() if self.length % BLOCK_BYTES else b""
        return Extent(self._key, self._offset, self.length, bytes(self._sums) + last)

    def close(self) -> None:
        self._file.close()


def write_extent(root: Path, key: str, data: Buffer, offset: int | None = None) -> Extent:
    with ExtentWriter(root, key, offset) as writer:
        writer.write(data)
    return writer.extent


def block_sums(data: Buffer) -> bytes:
    view = memoryview(data)
    blocks = (view[at : at + BLOCK_BYTES] for at in range(0, len(view), BLOCK_BYTES))
    return b"".join(map(xxhash.xxh3_64_digest, blocks))


def pack_extents(extents: Iterable[Extent]) -> bytes:
    records = []
    for extent in extents:
        key = extent.key.encode()
        records += [_RECORD.pack(len(key), extent.offset, extent.length), key, extent.sums]
    return b"".join(records)


def unpack_extents(data: bytes) -> list[Extent]:
    extents, position = [], 0
    while position < len(data):
        try:
            key_bytes, offset, length = _RECORD.unpack_from(data, position)
            sums_at = position + _RECORD.size + key_bytes
            key = data[sums_at - key_bytes : sums_at].decode()
        except (struct.error, UnicodeDecodeError):
            raise DamageError("a checksum record is garbled") from None
        position = sums_at + -(-length // BLOCK_BYTES) * _SUM_BYTES
        if position > len(data) or not is_inside(key):
            raise DamageError(f"the checksum record of {key[:80]!r} is garbled")
        extents.append(Extent(key, offset, length, data[sums_at:position]))
    return extents


def is_inside(key: object) -> bool:
    """Whether a key names something inside its store, and no deeper than the limit."""
    if not isinstance(key, str) or "\0" in key:
        return False
    names = key.split("/")
    return len(names) <= _MOST_FOLDERS and not {"", ".", ".."} & set(names)
