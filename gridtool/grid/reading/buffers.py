"""Memory for chunks and results, reused once nothing refers to it: fresh pages cost as much as decoding."""

import math
import mmap
import weakref
from contextlib import suppress

import numpy as np

from gridtool.model.arrays import TEXT, DType, Values
from gridtool.model.boxes import Order, Shape
from gridtool.sizes import MiB

# Getting all the pages in one call is faster than one fault each.
_POPULATE = getattr(mmap, "MAP_POPULATE", 0)


class Buffers:
    def __init__(self, spare_bytes: int) -> None:
        self._spare_bytes = spare_bytes
        self._spare: list[mmap.mmap] = []  # each use of it is one atomic list operation

    def empty(self, shape: Shape, dtype: DType, order: Order = "C") -> Values:
        cells = math.prod(shape)
        nbytes = cells * dtype.itemsize
        if nbytes < MiB or dtype == TEXT:
            return np.empty(shape, dtype, order)
        memory = self._take(nbytes)
        # Every view of this array keeps it alive.
        values = np.frombuffer(memory, dtype, cells)
        weakref.finalize(values, self._give_back, memory).atexit = False
        return values.reshape(shape, order=order)

    def _take(self, nbytes: int) -> mmap.mmap:
        for memory in self._spare.copy():
            with suppress(ValueError):  # another thread took it
                if len(memory) == nbytes:
                    self._spare.remove(memory)
                    return memory
        return mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE | _POPULATE)

    def _give_back(self, memory: mmap.mmap) -> None:
        self._spare.append(memory)
        with suppress(IndexError):
            while sum(map(len, self._spare.copy())) > self._spare_bytes:
                del self._spare[0]

    def close(self) -> None:
        self._spare_bytes = 0
        self._spare.clear()
