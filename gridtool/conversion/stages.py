"""Where a region's values wait between the source's tiling and the target's."""

import math
import os
import tempfile
from pathlib import Path
from typing import BinaryIO

import numpy as np

from gridtool.conversion.plan import Route
from gridtool.formats.codecs import bytes_of
from gridtool.io.files import read_fully
from gridtool.model.arrays import TEXT, Values
from gridtool.model.boxes import Box, cells_in, shape_of, within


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


class SpillStage:
    """An uncompressed file, cut wherever a block or a slab ends, so each tile is written and read whole."""

    def __init__(self, route: Route, file: BinaryIO) -> None:
        self._route, self._file = route, file

    def begin(self, region: Box) -> None:
        self._region = region
        self._tiling = self._route.blocks(region).refined(self._route.slabs(region))

    def fill(self, block: Box) -> None:
        values = self._route.source.read(block)
        for tile in self._tiling.cropped(block).tiles():
            rest, offset = bytes_of(np.ascontiguousarray(values[within(tile, block)])), self._offset(tile)
            while len(rest):
                count = os.pwrite(self._file.fileno(), rest.data, offset)
                rest, offset = rest[count:], offset + count

    def slab(self, box: Box) -> Values:
        out = np.empty(shape_of(box), self._route.source.dtype)
        for tile in self._tiling.cropped(box).tiles():
            target = out[within(tile, box)]
            values = target if target.flags.c_contiguous else np.empty_like(target, order="C")
            read_fully(self._file.fileno(), self._offset(tile), bytes_of(values))
            if values is not target:
                target[...] = values
        return out

    def _offset(self, tile: Box) -> int:
        """Tiles follow one another in C order, so the cells before one can be counted axis by axis."""
        own, total = shape_of(tile), shape_of(self._region)
        cells = sum(
            (span.start - outer.start) * math.prod(own[:axis]) * math.prod(total[axis + 1 :])
            for axis, (span, outer) in enumerate(zip(tile, self._region, strict=True))
        )
        return int(cells) * self._route.source.dtype.itemsize


Stage = MemoryStage | SpillStage


class StagePool:
    """Lends the same memory, or the same file, to one variable after another: fresh pages are slow."""

    def __init__(self, spill_folder: Path | None) -> None:
        self._folder, self._memory = spill_folder, np.empty(0, np.uint8)
        self._file: BinaryIO | None = None

    def lend(self, route: Route) -> Stage:
        """The stage that was lent before must be out of use."""
        dtype, nbytes = route.source.dtype, route.nbytes(route.region)
        needed = nbytes if route.stage == "memory" and dtype != TEXT else 0
        if len(self._memory) != needed:
            del self._memory
            self._memory = np.empty(needed, np.uint8)
        if route.stage == "spill":
            # It has no name, so it vanishes however the process ends.
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            return SpillStage(route, self._file)
        cells = self._memory.view(dtype) if needed else np.empty(nbytes // route.source.cell_bytes, TEXT)
        return MemoryStage(route, cells)

    def close(self) -> None:
        if self._file:
            self._file.close()
