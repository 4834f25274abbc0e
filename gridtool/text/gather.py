"""Joining many ranges of memory, with no Python for each."""

import ctypes
import os
from codecs import utf_8_decode
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

_SHORT_BYTES = 128  # below this, the kernel spends longer on a range than on its bytes
_DECODED_BYTES = 1 << 14
_MOST_RANGES = 1024  # IOV_MAX

# The side that is written from is read as cheaply as by `writev`; `process_vm_readv` would pin every page.
_copy = getattr(ctypes.CDLL(None), "process_vm_writev", None)
if _copy:
    _copy.argtypes = [ctypes.c_int, *[ctypes.c_void_p, ctypes.c_ulong] * 2, ctypes.c_ulong]
    _copy.restype = ctypes.c_ssize_t


def stretches(ascending: NDArray[np.int64], width: int) -> Iterator[slice]:
    """The runs of values that lie between the same two multiples of `width`."""
    edges = np.flatnonzero(np.diff(ascending // width)) + 1
    return (slice(*it) for it in pairwise([0, *edges.tolist(), ascending.size]))


def gathered(
    memory: NDArray[np.uint8], starts: NDArray[np.int64], stops: NDArray[np.int64]
) -> memoryview | None:
    """The ranges, joined by the kernel. None if it will not, or if `memory` maps a file that has been cut."""
    return gathered_at(memory.ctypes.data, starts, stops)


def gathered_at(
    base: int | NDArray[np.int64], starts: NDArray[np.int64], stops: NDArray[np.int64]
) -> memoryview | None:
    """As `gathered`, from an address, or from one for each range."""
    if not _copy:
        return None
    sources = np.empty((starts.size, 2), np.uintp)
    sources[:, 0], sources[:, 1] = starts + base, stops - starts
    firsts = range(0, starts.size, _MOST_RANGES)
    sizes = np.add.reduceat(sources[:, 1], firsts).tolist() if firsts else []
    out = np.empty(sum(sizes), np.uint8)
    process, listed, address = os.getpid(), sources.ctypes.data, out.ctypes.data
    for first, size in zip(firsts, sizes, strict=True):
        count, target = min(_MOST_RANGES, starts.size - first), (ctypes.c_size_t * 2)(address, size)
        if _copy(process, listed + first * sources.strides[0], count, target, 1, 0) != size:
            return None
        address += size
    return out.data


def joined(memory: NDArray[np.uint8], starts: NDArray[np.int64], sizes: NDArray[np.int64]) -> memoryview:
    """Ranges of memory that is safe to touch, joined. None may be empty."""
    ends = sizes.cumsum()
    if ends[-1] > _SHORT_BYTES * sizes.size and (data := gathered(memory, starts, starts + sizes)):
        return data
    out = np.empty(ends[-1], np.uint8)
    order = sizes.astype(np.min_scalar_type(sizes.max())).argsort(kind="stable")
    sources, targets, sizes = starts[order], (ends - sizes)[order], sizes[order]
    for run in stretches(sizes, 1):
        size = int(sizes[run.start])
        _items(out, size)[targets[run]] = _items(memory, size)[sources[run]]
    return out.data


def _items(memory: NDArray[np.uint8], size: int) -> NDArray[np.void]:
    """The `size` bytes at each offset, as one item."""
    return np.ndarray(memory.size - size + 1, f"V{size}", memory, strides=(1,))


def is_utf8(data: bytes) -> bool:
    """In small pieces, since large strings that widen as they are decoded fragment the heap."""
    view, done = memoryview(data), 0
    try:
        while done < len(data):
            stop = done + _DECODED_BYTES
            done += utf_8_decode(view[done:stop], "strict", stop >= len(data))[1]
    except UnicodeError:
        return False
    return True
