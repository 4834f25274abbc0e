"""Where a region's values wait between the source's tiling and the target's."""

import math
import os
import tempfile
from pathlib import Path
from typing import Protocol

import numpy as np

from gridtool.conversion.plan import Route
from gridtool.formats.codecs import bytes_of
from gridtool.model.arrays import Values
from gridtool.model.boxes import Box, cells_in, shape_of, within
from gridtool.storage.files import read_fully


class Stage(Protocol):
    def begin(self, region: Box) -> None: ...

    def fill(self, block: Box) -> None: ...

    def slab(self, box: Box) -> Values: ...

    def close(self) -> None: ...


class MemoryStage:
    def __init__(self, route: Route, memory: Values) -> None:
        self._source, self._memory = route.source, memory

    def begin(self, region: Box) -> None:
        self._region = region
        self._values = self._memory[: cells_in(region)].reshape(shape_of(region))

    def fill(self, block: Box) -> None:
        self._source.read_into(block, self.slab(block))

    def slab(self, box: Box) -> Values:
        return self._values[within(box, self._region)]

    def close(self) -> None:
        self._values = self._memory = np.empty(0)


class SpillStage:
    """An uncompressed file, cut wherever a block or a slab ends, so each piece is written and read whole.

    It has no name, so it vanishes however the process ends.
    """

    def __init__(self, route: Route, folder: Path | None) -> None:
        self._route = route
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115

    def begin(self, region: Box) -> None:
        self._region = region
        self._pieces = self._route.blocks(region).refined(self._route.slabs(region))

    def fill(self, block: Box) -> None:
        values = self._route.source.read(block)
        for piece in self._pieces.cropped(block).tiles():
            rest, offset = bytes_of(np.ascontiguousarray(values[within(piece, block)])), self._offset(piece)
            while len(rest):
                count = os.pwrite(self._file.fileno(), rest.data, offset)
                rest, offset = rest[count:], offset + count

    def slab(self, box: Box) -> Values:
        out = np.empty(shape_of(box), self._route.source.dtype)
        for piece in self._pieces.cropped(box).tiles():
            target = out[within(piece, box)]
            values = target if target.flags.c_contiguous else np.empty_like(target, order="C")
            read_fully(self._file.fileno(), self._offset(piece), bytes_of(values))
            if values is not target:
                target[...] = values
        return out

    def _offset(self, piece: Box) -> int:
        """Pieces follow one another in C order, so the cells before one can be counted axis by axis."""
        own, total = shape_of(piece), shape_of(self._region)
        cells = sum(
            (span.start - outer.start) * math.prod(own[:axis]) * math.prod(total[axis + 1 :])
            for axis, (span, outer) in enumerate(zip(piece, self._region, strict=True))
        )
        return int(cells) * self._route.source.dtype.itemsize

    def close(self) -> None:
        self._file.close()
