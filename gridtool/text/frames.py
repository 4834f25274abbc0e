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
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, NamedTuple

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
_BATCH_BYTES = 40 * FRAME_BYTES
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
        for batch, frames in thread_map(_compress, _batches(pieces), workers, ahead=3 * workers):
            text_bytes += len(batch)
            text_hash.update(batch)
            entries = []
            for frame in frames:
                entries.append(_ENTRY.pack(offset, len(frame), xxh3_64_intdigest(frame, seed + number)))
                offset, number = offset + len(frame), number + 1
            out.write(b"".join(frames))
            table.write(b"".join(entries))
        table.seek(0)
        shutil.copyfileobj(table, out)
    source = (is_converted, stamp.size, stamp.modified_ns, stamp.changed_ns, source_hash)
    out.seek(0)
    out.write(FramesHeader(FRAME_BYTES, *source, text_bytes, text_hash.intdigest(), offset).packed())


def _batches(pieces: Iterable[bytes]) -> Iterator[bytes | memoryview]:
    """The same bytes, cut only between frames."""
    rest = b""
    for piece in pieces:
        view = memoryview(piece)
        if rest:
            missing = FRAME_BYTES - len(rest)
            rest, view = rest + view[:missing], view[missing:]
            if len(rest) < FRAME_BYTES:
                continue
            yield rest
        whole = view[: len(view) - len(view) % FRAME_BYTES]
        yield from (whole[start : start + _BATCH_BYTES] for start in range(0, len(whole), _BATCH_BYTES))
        rest = bytes(view[len(whole) :])
    if rest:
        yield rest


def _compress(batch: bytes | memoryview) -> tuple[bytes | memoryview, list[bytes]]:
    import zstandard  # plain text never needs it

    if not hasattr(_thread, "compressor"):
        _thread.compressor = zstandard.ZstdCompressor(_LEVEL)
    texts = (batch[start : start + FRAME_BYTES] for start in range(0, len(batch), FRAME_BYTES))
    return batch, list(map(_thread.compressor.compress, texts))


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
        import zstandard

        if not hasattr(_thread, "inflater"):
            _thread.inflater = zstandard.ZstdDecompressor()
        step, total = self.header.frame_bytes, self.header.text_bytes
        frames, sizes = list(map(self._frame, numbers)), [min(step, total - it * step) for it in numbers]
        with suppress(zstandard.ZstdError):
            # One call lets go of the interpreter once, so threads do not queue for it. It checks the sizes.
            texts = _thread.inflater.multi_decompress_to_buffer(frames, array("Q", sizes))
            return [memoryview(text) for text in texts]
        raise self._damaged()

    def check(self) -> None:
        """Raise unless every frame passes its checksum."""
        for number in range(self._count):
            self._frame(number)

    def _frame(self, number: int) -> bytes:
        descriptor, table_start = self._file.fd, self.header.table_start
        entry = os.pread(descriptor, _ENTRY.size, table_start + number * _ENTRY.size)
        if len(entry) == _ENTRY.size:
            offset, length, checksum = _ENTRY.unpack(entry)
            if offset + length <= table_start and length <= 2 * MiB:
                frame = os.pread(descriptor, length, offset)
                if xxh3_64_intdigest(frame, self._seed + number) == checksum:
                    return frame
        raise self._damaged()

    def _damaged(self) -> DamageError:
        return DamageError(f"{self.path}: is damaged; `gridtool index` rebuilds it")
