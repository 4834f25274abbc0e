"""Copying many small ranges of a file at once.

Touching the memory map of a file that has just been truncated kills the process with SIGBUS. So the kernel
does the copying, and reports an error instead. Where it cannot, each range is read on its own.
"""

import ctypes
import os
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gridtool.text.file import TextFile

_MOST_RANGES = 1024  # IOV_MAX

# The side that is written from is read as cheaply as by `writev`; `process_vm_readv` would pin every page.
_copy = getattr(ctypes.CDLL(None), "process_vm_writev", None)
if _copy:
    _copy.argtypes = [ctypes.c_int, *[ctypes.c_void_p, ctypes.c_ulong] * 2, ctypes.c_ulong]
    _copy.restype = ctypes.c_ssize_t


class Gatherer:
    def __init__(self, file: TextFile) -> None:
        self._file = file

    def read(self, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> bytes:
        """The ranges, joined."""
        parts = (slice(first, first + _MOST_RANGES) for first in range(0, starts.size, _MOST_RANGES))
        return b"".join([self._read(starts[part], stops[part]) for part in parts])

    def _read(self, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> bytes | memoryview:
        if _copy and self._map is not None:
            sources = np.empty((starts.size, 2), np.uintp)
            sources[:, 0], sources[:, 1] = starts + self._map.ctypes.data, stops - starts
            out = np.empty(int(sources[:, 1].sum()), np.uint8)
            target = (ctypes.c_size_t * 2)(out.ctypes.data, out.size)
            if _copy(os.getpid(), sources.ctypes.data, starts.size, target, 1, 0) == out.size:
                return out.data
        return b"".join(map(self._file.read, starts.tolist(), stops.tolist()))

    @cached_property
    def _map(self) -> NDArray[np.uint8] | None:
        try:
            return np.frombuffer(self._file.source.map(), "u1")
        except (ValueError, OSError):  # the file has shrunk, or its file system has no maps
            return None
