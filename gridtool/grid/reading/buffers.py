"""Memory for decoded values."""

import math
import weakref
from contextlib import suppress

import numpy as np

from gridtool.model.arrays import TEXT, DType, Values
from gridtool.model.boxes import Order, Shape
from gridtool.sizes import MiB


class Buffers:
    """Memory that is reused once nothing refers to it: fresh pages cost as much as decoding."""

    def __init__(self, spare_bytes: int) -> None:
        self._spare_bytes = spare_bytes
        # No lock: a finalizer may run anywhere, so each use of this is one atomic operation.
        self._spare: dict[int, Values] = {}

    def empty(self, shape: Shape, dtype: DType, order: Order = "C") -> Values:
        nbytes = math.prod(shape) * dtype.itemsize
        if nbytes < MiB or dtype == TEXT:
            return np.empty(shape, dtype, order)
        memory = self._take(nbytes)
        # Made from a memoryview, this array is the base of all its views, and so outlives them.
        values = np.frombuffer(memory.data, dtype)
        weakref.finalize(values, self._give_back, memory).atexit = False
        return values.reshape(shape, order=order)

    def _take(self, nbytes: int) -> Values:
        for key, memory in self._spare.copy().items():
            if len(memory) == nbytes and self._spare.pop(key, None) is not None:
                return memory
        return np.empty(nbytes, np.uint8)

    def _give_back(self, memory: Values) -> None:
        self._spare[id(memory)] = memory
        with suppress(KeyError):
            while sum(map(len, (spare := self._spare.copy()).values())) > self._spare_bytes:
                del self._spare[next(iter(spare))]

    def close(self) -> None:
        self._spare_bytes = 0
        self._spare.clear()
