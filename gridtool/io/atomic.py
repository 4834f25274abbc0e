"""Writes that are whole or absent."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gridtool.io.access import Access
from gridtool.io.lock import Lock
from gridtool.io.partials import new_partial

_UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP}
_AT_FDCWD, _SWAP = -100, 2  # Linux's RENAME_EXCHANGE and macOS's RENAME_SWAP are one number


def flush(path: Path, evict: bool = False) -> None:
    """Wait until a file's contents, or a folder's entries, are on disk. `evict` then frees its page cache."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
            if evict and hasattr(os, "posix_fadvise"):
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Some network and FUSE file systems cannot sync a folder, and a drop box cannot be opened.
        if not (error.errno in {*_UNSUPPORTED, errno.EBADF, errno.EACCES, errno.EPERM} and path.is_dir()):
            raise


def exchange(one: Path, other: Path) -> bool:
    """Swap two names in one step. False, with nothing changed, where the system cannot."""
    import ctypes

    libc, first, second = ctypes.CDLL(None), os.fsencode(one), os.fsencode(other)
    if hasattr(libc, "renameat2"):
        return not libc.renameat2(_AT_FDCWD, first, _AT_FDCWD, second, _SWAP)
    return hasattr(libc, "renamex_np") and not libc.renamex_np(first, second, _SWAP)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """A failed write does not say which file it was to, so blame `path`."""
    try:
        yield
    except OSError as error:
        if error.strerror and not error.filename:
            error.filename = str(path)
        raise


@contextmanager
def replacing(
    path: Path, access: Access | None = None, lock: Lock | None = None, durable: bool = True
) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place once it is whole and on disk, by default with the same access.

    What a killed writer left is cleared away. Under a `lock`, nothing is published once that is lost.
    What has checksums and can be made again need not be `durable`, and then nothing waits for the disk.
    """
    partial = path.with_name(f".{path.name}.partial") if lock else new_partial(path.parent)
    access = access or (Access.of(path) if path.is_file() else None)
    if lock:
        lock.check()
        partial.unlink(missing_ok=True)
    try:
        flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
        with naming(path), open(os.open(partial, flags, 0o600 if access else 0o666), "r+b") as file:
            if access:
                access.give_to(file.fileno())
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        if lock:
            lock.check()
        partial.replace(path)
    except BaseException as error:
        if isinstance(error, OSError) and error.filename == str(partial):
            error.filename = str(path)
        if not lock or lock.is_held:
            with suppress(OSError):
                partial.unlink()
        raise
