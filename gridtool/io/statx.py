"""Checking the stamps of many files without letting go of the interpreter.

`os.stat` hands it to another thread and then queues for it, which costs several times the look itself.
"""

import ctypes
import os
import struct
from collections.abc import Collection
from functools import lru_cache
from time import perf_counter

_statx = getattr(ctypes.PyDLL(None), "statx", None)
_AT_FDCWD, _BASIC_STATS = -100, 0x7FF
# The inode, size, ctime and mtime. Unlike `struct stat`, this is the same on every processor.
_unpack = struct.Struct("=32xQQ48xqI4xqI").unpack_from
_Buffer = ctypes.c_uint64 * 32
_LONGEST_HOLD_S = 0.005  # past this a server is being asked, and other threads should run meanwhile

Seen = tuple[str, tuple[int, int, int, int] | None]


def surely_hold(sightings: Collection[Seen]) -> bool:
    """False says nothing: the caller must then look for itself."""
    if not _statx:
        return False
    buffer = _Buffer()
    pointer, deadline = ctypes.byref(buffer), perf_counter() + _LONGEST_HOLD_S
    for path, expected in map(_prepared, sightings):
        if _statx(_AT_FDCWD, path, 0, _BASIC_STATS, pointer) or _unpack(buffer) != expected:
            return False
        if perf_counter() > deadline:
            return False
    return True


@lru_cache(1 << 15)
def _prepared(sighting: Seen) -> tuple[bytes, object]:
    path, stamp = sighting
    if not stamp:
        return os.fsencode(path), None
    size, modified_ns, changed_ns, inode = stamp
    return os.fsencode(path), (inode, size, *divmod(changed_ns, 10**9), *divmod(modified_ns, 10**9))
