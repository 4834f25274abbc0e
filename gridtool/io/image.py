"""A byte source as a file object and as memory, for libraries that read no other way."""

import io
import mmap
import tempfile

from gridtool.io.source import Buffer, ByteSource
from gridtool.sizes import KiB

_BLOCK_BYTES = 64 * KiB


class Image(io.RawIOBase):
    """A file object that keeps the blocks it fetches in `memory`, each at its own offset."""

    def __init__(self, source: ByteSource) -> None:
        with tempfile.TemporaryFile() as sparse:
            sparse.truncate(source.size)
            self.memory = mmap.mmap(sparse.fileno(), source.size)
        self._source, self._position, self.has_header = source, 0, False
        self._fetched: set[int] = set()

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._source.size)[whence]
        return self._position

    def readinto(self, buffer: Buffer) -> int:
        start = self._position
        stop = max(start, min(start + len(buffer), self._source.size))
        blocks = range(start // _BLOCK_BYTES, -(-stop // _BLOCK_BYTES))
        if lacking := [block for block in blocks if block not in self._fetched]:
            low, high = lacking[0] * _BLOCK_BYTES, min((lacking[-1] + 1) * _BLOCK_BYTES, self._source.size)
            self.memory[low:high] = self._source.read(low, high - low)
            self._fetched.update(lacking)
        memoryview(buffer)[: stop - start] = self.memory[start:stop]
        self._position = stop
        return stop - start
