"""CCSDS data as integers, from the libaec that ecCodes has loaded. Scaling them in NumPy saves a third."""

import ctypes
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from gridtool.formats.grib.library import eccodes
from gridtool.model.arrays import Values

# Options that say only how samples lie in memory, which we choose.
_THREE_BYTES, _BIG_ENDIAN = 2, 4


class _Stream(ctypes.Structure):
    _fields_ = (
        ("next_in", ctypes.c_void_p),
        ("avail_in", ctypes.c_size_t),
        ("total_in", ctypes.c_size_t),
        ("next_out", ctypes.c_void_p),
        ("avail_out", ctypes.c_size_t),
        ("total_out", ctypes.c_size_t),
        ("bits_per_sample", ctypes.c_uint),
        ("block_size", ctypes.c_uint),
        ("rsi", ctypes.c_uint),
        ("flags", ctypes.c_uint),
        ("state", ctypes.c_void_p),
    )


@cache
def buffer_decode() -> Any:
    """libaec's function, or None where ecCodes was built without it or hides it."""
    eccodes()
    return getattr(ctypes.CDLL(import_module("gribapi.bindings").library_path), "aec_buffer_decode", None)


def decompress(data: Values, count: int, bits: int, flags: int, block: int, interval: int) -> Values | None:
    """A row of `count` integers for each row of bytes, or None if any does not hold so many."""
    out = np.empty((len(data), count), "<u1" if bits <= 8 else "<u2" if bits <= 16 else "<u4")
    flags &= ~(_THREE_BYTES | _BIG_ENDIAN)
    for source, target in zip(data, out, strict=True):
        buffers = source.ctypes.data, source.nbytes, 0, target.ctypes.data, target.nbytes, 0
        stream = _Stream(*buffers, bits, block, interval, flags)
        if buffer_decode()(ctypes.byref(stream)) or stream.total_out != target.nbytes:
            return None
    return out
