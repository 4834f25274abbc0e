"""Values for another process, in shared memory that has no name and so goes with its last holder."""

import io
import os
import pickle
import sys
import tempfile
from contextlib import suppress
from typing import Any

import numpy as np

# Smaller arrays are quicker inside the pickle than with system calls of their own.
_LEAST_APART_BYTES = 16_384


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A tensor goes as an array. Its own way is slow, and takes along all that it is a view of."""
        torch = sys.modules.get("torch")
        if type(value) is getattr(torch, "Tensor", None):
            with suppress(TypeError, RuntimeError):  # NumPy has no such array
                return _tensor, (value.numpy(),)
        return NotImplemented


def _tensor(array: object) -> object:
    import importlib

    return importlib.import_module("torch").from_numpy(array)


class Mailbox:
    """Holds one value. A fork shares it, and the two sides must take turns."""

    def __init__(self) -> None:
        if sys.platform == "linux" and hasattr(os, "memfd_create"):
            self._file = io.FileIO(os.memfd_create("gridtool"), "r+")
        else:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

    def put(self, value: object) -> None:
        arrays: list[memoryview] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if not (is_small := buffer.raw().nbytes < _LEAST_APART_BYTES):
                arrays.append(buffer.raw())
            return is_small

        _Pickler(rest := io.BytesIO(), 5, buffer_callback=stays_inside).dump(value)
        parts = [rest.getbuffer(), *arrays]
        sizes = np.array([len(parts), *map(len, parts)], np.int64)
        self._file.seek(0)
        for part in sizes.data.cast("B"), *parts:
            while part:
                part = part[self._file.write(part) :]

    def get(self) -> Any:
        """The value owns its memory, so it outlasts the next one."""
        self._file.seek(0)
        (count,) = self._read(8).cast("q")
        rest, *arrays = map(self._read, self._read(8 * count).cast("q"))
        return pickle.loads(rest, buffers=arrays)

    def close(self) -> None:
        self._file.close()

    def _read(self, size: int) -> memoryview:
        whole = part = np.empty(size, np.uint8).data
        while part:
            part = part[self._file.readinto(part) :]
        return whole
