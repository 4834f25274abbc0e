"""The user's cache folder, and all that gridtool keeps in it. No other module makes a path there."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from gridtool.io.guard import LOCK
from gridtool.io.hashing import digest
from gridtool.io.lock import BusyError, lock_beside, locked
from gridtool.io.scratch import MARK, cache_folder

_BLOCK_BYTES = 4096
_DIGEST = "[0-9a-f]{32}"
SCRATCH_PREFIX = ".gridtool-bench-"


def on_disk(nbytes: int) -> int:
    return nbytes + -nbytes % _BLOCK_BYTES


class CachedFile(NamedTuple):
    """A file, or a folder that is removed as one."""

    used_at: float
    nbytes: int
    path: str


class Section(Struct, frozen=True):
    """One kind of thing in the cache folder. Whatever has another name there is not ours, and is left."""

    name: str
    subfolder: str
    pattern: str  # of its entries' names
    lock_of: Callable[[Path], Path] | None = None  # what a job holds while it writes an entry

    @property
    def folder(self) -> Path:
        return cache_folder() / self.subfolder

    def entry_for(self, subject: object) -> Path:
        """The place for what concerns this path or URL."""
        return self.folder / digest(os.fsencode(str(subject)))

    def entries(self) -> Iterator[CachedFile]:
        with suppress(OSError):
            for path in list(self.folder.iterdir()):
                if re.fullmatch(self.pattern, path.name) and not path.is_symlink():
                    with suppress(OSError):  # its job has just ended
                        yield _measured(path)

    def remove(self, path: Path, is_needed: Callable[[Path], bool]) -> bool:
        """Remove an entry, unless a job is writing it or it is needed. Returns whether it went."""
        lock = self.lock_of(path) if self.lock_of else None
        with suppress(OSError, BusyError):
            if self is SCRATCH and not (path / MARK).exists():
                return False  # it is only just being made
            with locked(lock, path, wait=False) if lock else nullcontext():
                if is_needed(path):
                    return False
                for it in set(path.iterdir()) - {lock} if path.is_dir() else [path]:
                    shutil.rmtree(it) if it.is_dir() and not it.is_symlink() else it.unlink()
            with suppress(OSError):  # it was a file, or a new job has moved in
                path.rmdir()
            return True
        return False


def _measured(path: Path) -> CachedFile:
    files = [path.lstat()] if path.is_file() else []
    for folder, _, names in os.walk(path):
        for name in names:
            with suppress(FileNotFoundError):
                files.append(Path(folder, name).lstat())
    # An index is only read, so its last use shows only in its access time.
    used_at = max((max(it.st_atime, it.st_mtime) for it in files), default=path.stat().st_mtime)
    return CachedFile(used_at, sum(on_disk(it.st_size) for it in files) or _BLOCK_BYTES, str(path))


def _index_lock(path: Path) -> Path:
    return lock_beside(path.with_name(path.name.removeprefix(".").removesuffix(".partial")))


# `disk_tier` lists and prunes the tier file by file, since users may put it elsewhere.
TIER = Section("tier", "tier", f"gridtool-{_DIGEST}")
RECEIPTS = Section("receipts", "receipts", _DIGEST)
CHECK_RECORDS = Section("check records", "verified-1", rf"{_DIGEST}|\.[0-9a-f]+\.partial")
INDEXES = Section("indexes", "indexes", rf"\.?{_DIGEST}(\.private|\.frames)?\.gidx(\.partial)?", _index_lock)
CATALOGUES = Section("shard catalogues", "catalogues-1", rf"{_DIGEST}|\.[0-9a-f]+\.partial")
READ_COUNTS = Section("read counts", "read-counts-1", f"{_DIGEST}-{_DIGEST}")
UPLOADS = Section("upload journals", "uploads", rf"\.{_DIGEST}\.partial", lambda home: home / LOCK)
SCRATCH = Section("scratch", "", re.escape(SCRATCH_PREFIX) + r"\w+", lambda folder: folder / MARK)
BESIDE_TIER = (RECEIPTS, CHECK_RECORDS, INDEXES, CATALOGUES, READ_COUNTS, UPLOADS, SCRATCH)


def scratch_place(preferred: Path | None) -> Path:
    """A folder for temporary files: that one if it can be written. The system's may be memory."""
    if preferred and os.access(preferred, os.W_OK):
        return preferred
    SCRATCH.folder.mkdir(parents=True, exist_ok=True)
    return SCRATCH.folder
