"""Writes that are whole or absent, and locks between processes."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def flush(path: Path, evict: bool = False) -> None:
    """Wait until a file's contents, or a folder's entries, are on disk. `evict` then frees its page cache."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if evict and hasattr(os, "posix_fadvise"):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    finally:
        os.close(descriptor)


def share_no_further(target: Path | int, than: Path) -> None:
    """Take from the group and from others the permissions that they lack on `than`."""
    mode = stat.S_IMODE(os.stat(target).st_mode)
    if closed := mode & 0o077 & ~than.stat().st_mode:
        os.chmod(target, mode & ~closed)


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
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place once it is whole and on disk. Writers of one path take turns."""
    partial = path.with_name(f".{path.name}.partial")
    with naming(path), locked(partial) as file:
        try:
            file.truncate(0)
            yield file
            file.flush()
            os.fsync(file.fileno())
        except BaseException:
            partial.unlink()
            raise
        partial.replace(path)


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[BinaryIO]:
    """Hold the file `path`, creating it if need be. Without `wait`, a held one raises BlockingIOError.

    The holder may remove or rename the file. The lock ends with its process, however that dies.
    """
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            if _still_named(file, path):
                yield file
                return


def _still_named(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False
