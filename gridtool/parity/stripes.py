"""Where each byte of a dataset lies among the stripes.

The files are laid end to end and cut into cells. Neighbouring cells go to different stripes, in turn, so a
lost run of bytes costs every stripe as little as it can.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

from gridtool.io.source import Tree
from gridtool.parity.codes import DATA_CELLS
from gridtool.sizes import KiB

MAX_CELL_BYTES = 128 * KiB
ALIGNMENT = 64
# With fewer, the cells at a lost file's two ends would be much of what parity can rebuild.
_FEWEST_STRIPES = 32


class Segment(NamedTuple):
    key: str
    offset: int
    length: int


class Stripes:
    def __init__(self, sizes: Mapping[str, int], cell_bytes: int | None = None) -> None:
        self.sizes = sizes
        self._keys = list(sizes)
        self._starts = [0, *accumulate(sizes.values())]
        self._start_of = dict(zip(self._keys, self._starts, strict=False))
        self.total_bytes = self._starts[-1]
        fitting = (self.total_bytes // (DATA_CELLS * _FEWEST_STRIPES * ALIGNMENT) + 1) * ALIGNMENT
        self.cell_bytes = cell_bytes or min(MAX_CELL_BYTES, fitting)
        self.count = max(1, -(-self.total_bytes // (DATA_CELLS * self.cell_bytes)))

    def cells_of(self, key: str, span: range) -> range:
        """The cells that hold these bytes of a file."""
        start, stop = (self._start_of[key] + min(at, self.sizes[key]) for at in (span.start, span.stop))
        return range(start // self.cell_bytes, -(-stop // self.cell_bytes) if stop > start else 0)

    def pieces(self, cell: int) -> Iterator[Segment]:
        at, stop = cell * self.cell_bytes, min((cell + 1) * self.cell_bytes, self.total_bytes)
        while at < stop:
            file = bisect_right(self._starts, at) - 1
            length = min(stop, self._starts[file + 1]) - at
            yield Segment(self._keys[file], at - self._starts[file], length)
            at += length

    def read_into(self, folder: Tree, cell: int, buffer: memoryview) -> None:
        """Fill the start of `buffer`. Bytes that are missing, or past the last file, read as zeros."""
        rest = buffer[: self.cell_bytes]
        for key, offset, length in self.pieces(cell):
            file = folder.open(key)
            present = max(0, min(length, file.size - offset)) if file else 0
            if file:
                file.read_into(offset, rest[:present])
            rest[present:length] = bytes(length - present)
            rest = rest[length:]
        rest[:] = bytes(len(rest))

    def cells_in(self, stripe: int) -> range:
        return range(stripe, DATA_CELLS * self.count, self.count)

    def longest_run(self, cells_each: int) -> int:
        """The most bytes in a row that, wherever they start, take at most `cells_each` of any stripe."""
        return (cells_each * self.count - 1) * self.cell_bytes + 1
