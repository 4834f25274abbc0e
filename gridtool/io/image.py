"""A byte source as a file object and as memory, for libraries that read no other way."""

import io
import mmap
import tempfile
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby

from gridtool.io.files import OpenFile
from gridtool.io.source import Buffer, ByteSource, Place
from gridtool.sizes import KiB

_BLOCK_BYTES = 64 * KiB
_MOST_REHEARSALS = 24


class NotFetchedError(OSError):
    """What a read gets in a rehearsal, in place of a wait."""


class Image(io.RawIOBase):
    """A file object that keeps the blocks it fetches in `memory`, each at its own offset."""

    memory: Buffer

    def __init__(self, source: ByteSource, place: Place) -> None:
        self._place = place
        with tempfile.TemporaryFile() as sparse:
            sparse.truncate(source.size)
            self.memory = mmap.mmap(sparse.fileno(), source.size)
        self._source, self._position, self.has_header = source, 0, False
        self._fetched: set[int] = set()
        self._wanted: set[int] | None = None  # during a rehearsal

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._source.size)[whence]
        return self._position

    def readinto(self, buffer: Buffer) -> int:
        start = self._position
        stop = max(start, min(start + len(buffer), self._source.size))
        blocks = range(start // _BLOCK_BYTES, -(-stop // _BLOCK_BYTES))
        if lacking := [block for block in blocks if block not in self._fetched]:
            if self._wanted is not None:
                self._wanted.update(lacking)
                raise NotFetchedError
            self._fetch(range(lacking[0], lacking[-1] + 1))
        memoryview(buffer)[: stop - start] = self.memory[start:stop]
        self._position = stop
        return stop - start

    def load(self, offset: int, length: int) -> None:
        self.seek(offset)
        self.readinto(bytearray(length))

    def rehearse(self, work: Callable[[], object]) -> bool:
        """Repeat `work`, and fetch between the tries what it lacked, so that it never waits inside a lock.

        Says whether a try went through. Any error is left for the real run to meet.
        """
        for _ in range(_MOST_REHEARSALS):
            wanted = self._wanted = set()
            is_through = False
            with suppress(Exception):
                work()
                is_through = True
            self._wanted = None
            if not wanted:
                return is_through
            neighbours = groupby(enumerate(sorted(wanted)), lambda it: it[1] - it[0])
            runs = [[block for _, block in run] for _, run in neighbours]
            list(self._place.map(self._fetch, [range(it[0], it[-1] + 1) for it in runs]))
        return False

    def _fetch(self, blocks: range) -> None:
        low, high = blocks.start * _BLOCK_BYTES, min(blocks.stop * _BLOCK_BYTES, self._source.size)
        self.memory[low:high] = self._source.read(low, high - low)
        self._fetched.update(blocks)


class _MappedImage(Image):
    """Of a part of a local file, such as an archive's member. All of it is in `memory` from the start."""

    def __init__(self, source: ByteSource, file: OpenFile, start: int) -> None:
        lead = start % mmap.ALLOCATIONGRANULARITY
        file.read(start + source.size, 0)  # which refuses a cut file
        mapping = mmap.mmap(file.fd, lead + source.size, access=mmap.ACCESS_READ, offset=start - lead)
        self.memory, self._file, self._start = memoryview(mapping)[lead:], file, start
        self._source, self._position, self.has_header = source, 0, True

    def readinto(self, buffer: Buffer) -> int:
        count = max(0, min(len(buffer), self._source.size - self._position))
        self._file.read_into(self._start + self._position, memoryview(buffer)[:count])
        self._position += count
        return count


def image_of(source: ByteSource, place: Place) -> Image:
    file, start = source.underlying()
    return _MappedImage(source, file, start) if isinstance(file, OpenFile) else Image(source, place)


def forget_pages(memory: Buffer) -> None:
    """Of a mapping or an image's `memory`, which would otherwise count as our own memory."""
    mapping: Buffer = memoryview(memory).obj
    mapping.madvise(mmap.MADV_DONTNEED)
