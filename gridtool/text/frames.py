"""The .frames.gidx file: decoded text in small zstd frames, each with a checksum.

docs/formats.md specifies the format.
"""

import os
import shutil
import struct
import threading
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, BinaryIO, NamedTuple

from xxhash import xxh3_64, xxh3_64_intdigest

from gridtool.errors import DamageError
from gridtool.io.files import OpenFile
from gridtool.runtime.threads import thread_map
from gridtool.sizes import KiB, MiB
from gridtool.store.typed import check_version
from gridtool.text.file import StoredStamp

TAG = ".frames"
MAGIC = b"\x89GFRM\r\n\x1a"
VERSION = 1
# A random read inflates a whole frame, and smaller ones compress worse.
FRAME_BYTES = 28 * KiB

_LEVEL = 3
_BATCH_FRAMES = 40
_NEAR_FRAMES = 200  # reading this many entries costs as much as another call
_FIELDS = struct.Struct("<8sIIQQqq16sQQQ")  # magic, version, then `FramesHeader`
_HEADER_BYTES = _FIELDS.size + 8
_ENTRY = struct.Struct("<QIQ")  # a frame's offset, length and checksum
_thread = threading.local()


class FramesHeader(NamedTuple):
    frame_bytes: int
    is_converted: int  # 1 if the text is JSONL that was made from another form
    source_bytes: int
    modified_ns: int
    changed_ns: int
    source_hash: bytes
    text_bytes: int
    text_hash: int
    table_start: int

    @property
    def stamp(self) -> StoredStamp:
        return StoredStamp(self.source_bytes, self.modified_ns, self.changed_ns)

    def packed(self) -> bytes:
        fields = _FIELDS.pack(MAGIC, VERSION, *self)
        return fields + xxh3_64_intdigest(fields).to_bytes(8, "little")


def write_frames(
    out: BinaryIO,
    pieces: Iterable[bytes],
    stamp: StoredStamp,
    source_hash: bytes,
    is_converted: bool,
    workers: int,
) -> None:
    """The calling thread decodes the pieces while the others compress."""
    text_bytes, text_hash, offset, number = 0, xxh3_64(), _HEADER_BYTES, 0
    seed = _seed(source_hash)
    out.seek(offset)
    with SpooledTemporaryFile(8 * MiB) as table:
        for texts, frames in thread_map(_compress, _batches(pieces), workers, ahead=3 * workers):
            entries = []
            for text, frame in zip(texts, frames, strict=True):
                text_bytes += len(text)
                text_hash.update(text)
                entries.append(_ENTRY.pack(offset, len(frame), xxh3_64_intdigest(frame, seed + number)))
                offset, number = offset + len(frame), number + 1
            out.write(b"".join(frames))
            table.write(b"".join(entries))
        table.seek(0)
        shutil.copyfileobj(table, out)
    source = (is_converted, stamp.size, stamp.modified_ns, stamp.changed_ns, source_hash)
    out.seek(0)
    out.write(FramesHeader(FRAME_BYTES, *source, text_bytes, text_hash.intdigest(), offset).packed())


def _batches(pieces: Iterable[bytes]) -> Iterator[list[memoryview]]:
    texts = _cut(pieces)
    while batch := list(islice(texts, _BATCH_FRAMES)):
        yield batch


def _cut(pieces: Iterable[bytes]) -> Iterator[memoryview]:
    """The text of each frame."""
    rest = b""
    for piece in pieces:
        view = memoryview(piece)
        if rest:
            missing = FRAME_BYTES - len(rest)
            rest, view = rest + view[:missing], view[missing:]
            if len(rest) < FRAME_BYTES:
                continue
            yield memoryview(rest)
        whole = len(view) - len(view) % FRAME_BYTES
        yield from (view[start : start + FRAME_BYTES] for start in range(0, whole, FRAME_BYTES))
        rest = bytes(view[whole:])
    if rest:
        yield memoryview(rest)


def _compress(texts: list[memoryview]) -> tuple[list[memoryview], list[memoryview]]:
    import zstandard  # plain text never needs it

    # One call lets go of the interpreter once, so threads do not queue for it.
    frames: Any = zstandard.ZstdCompressor(_LEVEL).multi_compress_to_buffer(texts)  # type: ignore[arg-type]
    return texts, [memoryview(frame) for frame in frames]


def _seed(source_hash: bytes) -> int:
    """With the frame's number added, it tells a frame from one of another place or another file."""
    return int.from_bytes(source_hash[:7], "little")


class Frames:
    """Reads by position and checks every frame, so nothing that befalls the file can give wrong text."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = OpenFile(path, str(path), ahead=False)
        self.nbytes = self._file.size
        stored = os.pread(self._file.fd, _HEADER_BYTES, 0)
        magic, version, *fields = _FIELDS.unpack_from(stored.ljust(_HEADER_BYTES, b"\0"))
        if magic == MAGIC:
            check_version(path, version, VERSION, "frames format", ", or delete the file")
        self.header = header = FramesHeader(*fields)
        if header.packed() != stored or not 0 < header.frame_bytes <= MiB:
            raise self._damaged()
        self._count = -(-header.text_bytes // header.frame_bytes)
        if self.nbytes != header.table_start + self._count * _ENTRY.size:
            raise self._damaged()
        self._seed = _seed(header.source_hash)

    def texts(self, numbers: Sequence[int]) -> list[memoryview]:
        return self.inflate(numbers, self.stored(numbers))

    def stored(self, numbers: Sequence[int]) -> list[bytes]:
        """The frames, checked but still compressed."""
        descriptor, table_start, frames = self._file.fd, self.header.table_start, []
        for number, (offset, length, checksum) in zip(numbers, self._entries(numbers), strict=True):
            if offset + length > table_start or length > 2 * MiB:
                raise self._damaged()
            frames.append(frame := os.pread(descriptor, length, offset))
            if xxh3_64_intdigest(frame, self._seed + number) != checksum:
                raise self._damaged()
        return frames

    def inflate(self, numbers: Sequence[int], frames: list[bytes]) -> list[memoryview]:
        import zstandard

        if not hasattr(_thread, "inflater"):
            _thread.inflater = zstandard.ZstdDecompressor()
        step, total = self.header.frame_bytes, self.header.text_bytes
        sizes = array("Q", [min(step, total - it * step) for it in numbers])
        with suppress(zstandard.ZstdError):  # it checks the sizes
            return [memoryview(it) for it in _thread.inflater.multi_decompress_to_buffer(frames, sizes)]
        raise self._damaged()

    def check(self) -> None:
        """Raise unless every frame passes its checksum."""
        for first in range(0, self._count, _BATCH_FRAMES):
            self.stored(range(first, min(first + _BATCH_FRAMES, self._count)))

    def _entries(self, numbers: Sequence[int]) -> list[tuple[int, int, int]]:
        first, size = min(numbers), _ENTRY.size
        count = max(numbers) + 1 - first
        if count > _NEAR_FRAMES * len(numbers):
            return [_ENTRY.unpack(self._table(number, 1)) for number in numbers]
        table = self._table(first, count)
        return [_ENTRY.unpack_from(table, (number - first) * size) for number in numbers]

    def _table(self, first: int, count: int) -> bytes:
        table = os.pread(self._file.fd, count * _ENTRY.size, self.header.table_start + first * _ENTRY.size)
        if len(table) < count * _ENTRY.size:
            raise self._damaged()
        return table

    def _damaged(self) -> DamageError:
        return DamageError(f"{self.path}: is damaged; `gridtool index` rebuilds it")
