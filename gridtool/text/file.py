"""An open text file, and what ties an index to it: its size, its times and hashes of its bytes."""

import os
import stat
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from xxhash import xxh3_64_digest, xxh3_128

from gridtool.errors import DamageError, GridtoolError
from gridtool.io.files import OpenFile
from gridtool.io.stamp import Stamp
from gridtool.runtime.machine import usable_cores
from gridtool.runtime.threads import Progress, thread_map
from gridtool.sizes import KiB
from gridtool.store.typed import Count, Record

R = TypeVar("R")

# The sample is part of the index format.
SAMPLES = 16
SAMPLE_BYTES = 4 * KiB

# Every thread holds a block and its offsets, so the default stops here to keep memory flat on large machines.
MAX_DEFAULT_WORKERS = 4


class StoredStamp(Record, frozen=True):
    """What an index keeps of its text file's `Stamp`."""

    size: Count
    modified_ns: int
    changed_ns: int


class TextFile:
    """Stays open until the last reference goes, so no thread can have it closed under a read."""

    def __init__(self, path: Path) -> None:
        if not stat.S_ISREG(path.stat().st_mode):
            raise GridtoolError(f"{path}: a folder, pipe or device has no records; name a text file")
        self.path = path
        self.absolute_path = path.absolute()
        self.location = os.fsencode(self.absolute_path)  # the fastest form to ask the system about
        self.source = OpenFile(path, str(path), ahead=False)
        self.descriptor, self.size = self.source.fd, self.source.size
        self.adopt(self.source.stamp)

    def adopt(self, stamp: Stamp) -> None:
        """Know the file by this stamp from now on."""
        self.seen, self.stamp = stamp, StoredStamp(*stamp[:3])

    def stamp_now(self) -> StoredStamp:
        return StoredStamp(*self.source.stamp_now()[:3])

    def changed(self) -> GridtoolError:
        return GridtoolError(
            f"{self.path}: changed while it was open; open it again once nothing writes to it"
        )

    def read(self, start: int, stop: int) -> bytes:
        """The bytes from `start` to `stop`, or to the end of the file if that comes first."""
        start = min(start, self.size)
        try:
            return bytes(self.source.read(start, max(0, min(stop, self.size) - start)))
        except DamageError:
            raise self.changed() from None

    def sample(self) -> bytes:
        if not (span := max(0, self.size - SAMPLE_BYTES)):
            return self.read(0, SAMPLE_BYTES) * SAMPLES
        starts = (span * number // (SAMPLES - 1) for number in range(SAMPLES))
        return b"".join(self.read(start, start + SAMPLE_BYTES) for start in starts)


class BlockPass:
    """One pass over a file, on threads, that hashes every block on the way."""

    def __init__(
        self, file: TextFile, block_bytes: int, workers: int | None = None, progress: Progress | None = None
    ) -> None:
        self._file = file
        self._block_bytes = block_bytes
        self._workers = workers or min(usable_cores(), MAX_DEFAULT_WORKERS)
        self._progress = progress
        self._thread = threading.local()
        self._hash = xxh3_128()

    def map(self, function: Callable[[int, memoryview], R]) -> Iterator[R]:
        """Yield `function(offset, block)` in order. The block's memory is reused after the call."""

        def visit(offset: int) -> tuple[int, bytes, R]:
            block = self._read(offset)
            return offset + len(block), xxh3_64_digest(block), function(offset, block)

        offsets = range(0, self._file.size, self._block_bytes)
        workers = self._workers if len(offsets) > 1 else 1
        for done, digest, result in thread_map(visit, offsets, workers, ahead=3 * workers):
            self._hash.update(digest)
            if self._progress:
                self._progress(done, self._file.size)
            yield result

    def full_hash(self) -> str:
        """The hash of the blocks that `map` has yielded."""
        return self._hash.hexdigest()

    def _read(self, offset: int) -> memoryview:
        if not hasattr(self._thread, "buffer"):
            self._thread.buffer = memoryview(bytearray(min(self._block_bytes, self._file.size)))
        block: memoryview = self._thread.buffer[: self._file.size - offset]
        try:
            self._file.source.read_into(offset, block)
        except DamageError:
            raise self._file.changed() from None
        return block


def full_hash(
    file: TextFile, block_bytes: int, workers: int | None = None, progress: Progress | None = None
) -> str:
    blocks = BlockPass(file, block_bytes, workers, progress)
    for _ in blocks.map(lambda offset, block: None):
        pass
    return blocks.full_hash()
