"""Taking files out of the operating system's page cache, and proving it."""

import ctypes
import mmap
import os
from contextlib import suppress
from pathlib import Path

import numpy as np


def evict(path: Path) -> bool:
    """Drop a file, or every file in a folder, from the page cache. True if no page of them is left."""
    files = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
    if hasattr(os, "posix_fadvise"):
        for file in files:
            with file.open("rb") as opened:
                with suppress(OSError):  # a read-only file system has nothing to flush, and may say so
                    os.fdatasync(opened)
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return not any(map(resident_pages, files))


def resident_pages(file: Path) -> int:
    """Linux reports every page as resident to a user who neither owns the file nor may write it."""
    size = file.stat().st_size
    if not size:
        return 0
    flags = np.zeros(-(-size // mmap.PAGESIZE), np.uint8)
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        address = ctypes.c_void_p(np.frombuffer(mapped, np.uint8).ctypes.data)
        if ctypes.CDLL(None, use_errno=True).mincore(address, ctypes.c_size_t(size), flags.ctypes):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(file))
    return int(np.count_nonzero(flags & 1))
