"""An open text file, and what ties an index to it: its size, its times and hashes of its bytes."""

import copy
import mmap
import os
import stat
import threading
from collections import deque
from collections.abc import Callable, Iterator
from itertools import repeat
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest, xxh3_128_hexdigest

from gridtool.errors import ChangedError, DamageError, GridtoolError
from gridtool.io.files import OpenFile
from gridtool.io.source import Buffer, ByteSource, Location
from gridtool.io.stamp import Stamp
from gridtool.lazy import cached_property
from gridtool.runtime.machine import usable_cores
from gridtool.runtime.threads import Progress, thread_map
from gridtool.sizes import KiB, MiB
from gridtool.store.typed import Count, Record
from gridtool.text.gather import gathered, stretches

R = TypeVar("R")

# The sample is part of the index format.
SAMPLES = 16
SAMPLE_BYTES = 4 * KiB

# Every thread holds a block and its offsets, so the default stops here to keep memory flat on large machines.
MAX_DEFAULT_WORKERS = 4

_SPARSE_BYTES = 8 * KiB  # ranges this far apart are read faster than the pages between them are mapped
_STRETCH_BYTES = 8 * MiB


class StoredStamp(Record, frozen=True):
    """What an index keeps of its text file's `Stamp`."""

    size: Count
    modified_ns: int
    changed_ns: int


class TextFile:
    """Stays open until the last reference goes, so no thread can have it closed under a read."""

    path: Location
    absolute_path: Location
    source: ByteSource
    is_framed = False  # whether its text is read from frames, not from `descriptor`

    def __init__(self, path: Path, index_dir: Path | None = None) -> None:
        if not stat.S_ISREG(path.stat().st_mode):
            raise GridtoolError(f"{path}: a folder, pipe or device has no records; name a text file")
        self.path, self.suffix = path, path.suffix.lower()
        self.index_dir = index_dir and index_dir.expanduser().absolute()
        self.absolute_path = path.absolute()
        self.location = os.fsencode(self.absolute_path)  # the fastest form to ask the system about
        self.source = OpenFile(path, str(path), ahead=False)
        self.descriptor, self.size = self.source.fd, self.source.size
        self.adopt(self.source.stamp)

    def adopt(self, stamp: Stamp) -> None:
        """Know the file by this stamp from now on."""
        self.seen, self.stamp = stamp, StoredStamp(*stamp[:3])

    def up_to(self, size: int) -> Self:
        """The file as it was before it grew past `size`."""
        earlier = copy.copy(self)
        earlier.size, earlier.seen = size, self.seen._replace(size=size)
        return earlier

    def catch_up(self) -> bool:
        """Take in what has been added since it was opened, and say whether there was any."""
        if self.is_framed:
            return False
        now = Stamp.of(os.fstat(self.descriptor))
        if has_grown := now.size > self.seen.size:
            self.size = self.source.size = now.size
            self.adopt(now)
        return has_grown

    def changed(self) -> GridtoolError:
        return ChangedError(
            f"{self.path}: changed while it was open; open it again once nothing writes to it"
        )

    def read(self, start: int, stop: int) -> bytes:
        """The bytes from `start` to `stop`, or to the end of the file if that comes first."""
        start = min(start, self.size)
        try:
            return bytes(self.source.read(start, max(0, min(stop, self.size) - start)))
        except DamageError:
            raise self.changed() from None

    def read_into(self, offset: int, buffer: Buffer) -> None:
        try:
            self.source.read_into(offset, buffer)
        except DamageError:
            raise self.changed() from None

    def require_unwritten(self) -> None:
        if Stamp.of(os.fstat(self.descriptor))[:3] != self.seen[:3]:
            raise self.changed()

    def gather(self, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> bytes | memoryview:
        """Many small ranges, joined."""
        # The kernel copies from the map, since touching that of a file just cut would kill the process.
        if self._map is not None and (data := gathered(np.frombuffer(self._map, "u1"), starts, stops)):
            return data
        return b"".join(map(self.read, starts.tolist(), stops.tolist()))

    def sweep(self, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> bytes:
        """As `gather`, for ascending ranges. It leaves none of the file in this process's memory."""
        if stops[-1] - starts[0] > _SPARSE_BYTES * starts.size:
            sizes = stops - starts
            data = b"".join(map(os.pread, repeat(self.descriptor), sizes.tolist(), starts.tolist()))
            if len(data) == sizes.sum():
                return data
        pieces = []
        for run in stretches(starts, _STRETCH_BYTES):
            pieces.append(self.gather(starts[run], stops[run]))
            if mapped := self._map:
                first = int(starts[run.start]) // _STRETCH_BYTES * _STRETCH_BYTES
                last = -(-int(stops[run.stop - 1]) // _STRETCH_BYTES) * _STRETCH_BYTES
                mapped.madvise(mmap.MADV_DONTNEED, first, last - first)
        return b"".join(pieces)

    @cached_property
    def _map(self) -> mmap.mmap | None:
        try:
            return self.source.map()
        except (ValueError, OSError):  # the file has shrunk, or its file system has no maps
            return None

    def sample(self) -> bytes:
        if (span := self.size - SAMPLE_BYTES) <= 0:
            return self.read(0, SAMPLE_BYTES) * SAMPLES
        starts = (span * number // (SAMPLES - 1) for number in range(SAMPLES))
        return b"".join(self.read(start, start + SAMPLE_BYTES) for start in starts)


def default_workers() -> int:
    return min(usable_cores(), MAX_DEFAULT_WORKERS)


class BlockPass:
    """One pass over a file, on threads, that hashes every block on the way."""

    def __init__(
        self,
        file: TextFile,
        block_bytes: int,
        workers: int | None = None,
        progress: Progress | None = None,
        start: int = 0,
    ) -> None:
        self._file, self._start = file, start
        self._block_bytes = block_bytes
        self._workers = workers or default_workers()
        self._progress = progress
        self.digests: list[bytes] = []  # of the blocks that `map` has yielded

    def map(self, function: Callable[[int, memoryview], R]) -> Iterator[R]:
        """Yield `function(offset, block)` in order. The block's memory is reused after the call."""
        file, thread = self._file, threading.local()

        def visit(offset: int) -> tuple[int, bytes, R]:
            if not hasattr(thread, "buffer"):
                thread.buffer = memoryview(bytearray(min(self._block_bytes, file.size)))
            block = thread.buffer[: file.size - offset]
            file.read_into(offset, block)
            return offset + len(block), xxh3_64_digest(block), function(offset, block)

        offsets = range(self._start, file.size, self._block_bytes)
        workers = self._workers if len(offsets) > 1 else 1
        for done, digest, result in thread_map(visit, offsets, workers, ahead=3 * workers):
            self.digests.append(digest)
            if self._progress:
                self._progress(done, file.size)
            yield result

    def full_hash(self) -> str:
        """The hash of the blocks that `map` has yielded."""
        return xxh3_128_hexdigest(b"".join(self.digests))


def full_hash(
    file: TextFile, block_bytes: int, workers: int | None = None, progress: Progress | None = None
) -> str:
    blocks = BlockPass(file, block_bytes, workers, progress)
    deque(blocks.map(lambda offset, block: None), 0)
    return blocks.full_hash()
