"""The cache's disk tier: one checksummed file an entry, shared safely between processes.

An entry appears by rename and carries a checksum, so no locks are needed and damage is only a miss.
"""

import os
import re
import tempfile
from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import xxhash

from gridtool.errors import GridtoolError
from gridtool.storage.checksums import digest
from gridtool.storage.files import Buffer
from gridtool.storage.paths import PathLike

# The version is part of the signature, so an entry of any other version is a miss.
_SIGNATURE = b"gridtool cache 1"
_HEADER_BYTES = len(_SIGNATURE) + 16
_FOLDER = re.compile(r"gridtool-[0-9a-f]{32}")
_ENTRY = re.compile(r"[0-9a-f]{32}(\.\w+\.partial)?")
_BLOCK_BYTES = 4096


class CachedFile(NamedTuple):
    used_at: float
    nbytes: int
    path: str


class DiskTier:
    """The entries of one source. `capacity_bytes` bounds the whole of `root`, whatever sources are in it."""

    def __init__(self, root: PathLike, identity: str, capacity_bytes: int) -> None:
        self.root, self.capacity_bytes = Path(root).expanduser().absolute(), capacity_bytes
        self.folder = self.root / f"gridtool-{digest(identity.encode())}"
        self._room_bytes = 0  # that may be written before the folder is measured again
        try:
            self._make_folder()
        except OSError as error:
            raise GridtoolError(f"cache_dir {root} cannot be used: {error.strerror}") from None

    def _make_folder(self) -> None:
        # Copies must not be readable by people whom the source keeps out.
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        if self.folder.stat().st_uid != os.geteuid():
            raise PermissionError(0, f"{self.folder.name} in it belongs to another user")

    def read(self, key: Hashable) -> Buffer | None:
        path = self._path(key)
        try:
            data = memoryview(path.read_bytes())
            os.utime(path)
        except OSError:
            return None
        return data[_HEADER_BYTES:] if data[:_HEADER_BYTES] == _header(path, data[_HEADER_BYTES:]) else None

    def write(self, key: Hashable, data: Buffer) -> None:
        nbytes, path = _on_disk(_HEADER_BYTES + len(data)), self._path(key)
        if nbytes > self.capacity_bytes:
            return
        # A full disk, or another process pruning the folder, only costs a later miss.
        with suppress(OSError):
            self._make_room(nbytes)
            self._make_folder()
            with tempfile.NamedTemporaryFile(
                dir=self.folder, prefix=f"{path.name}.", suffix=".partial"
            ) as file:
                file.write(_header(path, data))
                file.write(data)
                file.flush()
                os.replace(file.name, path)

    def _make_room(self, nbytes: int) -> None:
        if self._room_bytes < nbytes:
            # Other processes write here too, so look again after each tenth of the capacity.
            self._room_bytes = max(nbytes, self.capacity_bytes // 10)
            prune(self.root, self.capacity_bytes - self._room_bytes)
        self._room_bytes -= nbytes

    def _path(self, key: Hashable) -> Path:
        return self.folder / digest(repr(key).encode())


def cached_files(root: Path) -> Iterator[CachedFile]:
    """Only what the cache made, whatever else `root` holds."""
    for folder in list(os.scandir(root)):
        if _FOLDER.fullmatch(folder.name) and folder.is_dir(follow_symlinks=False):
            with suppress(OSError):
                for entry in list(os.scandir(folder)):
                    with suppress(FileNotFoundError):
                        if _ENTRY.fullmatch(entry.name):
                            status = entry.stat(follow_symlinks=False)
                            yield CachedFile(status.st_mtime, _on_disk(status.st_size), entry.path)


def prune(root: Path, most_bytes: int) -> None:
    """Remove the entries that were used longest ago, until the rest fit."""
    files = sorted(cached_files(root))
    excess = sum(file.nbytes for file in files) - most_bytes
    for file in files:
        if excess <= 0:
            return
        Path(file.path).unlink(missing_ok=True)
        excess -= file.nbytes


def _header(path: Path, data: Buffer) -> bytes:
    """The checksum covers the entry's name, so one entry cannot pass for another."""
    checksum = xxhash.xxh3_128(f"{path.parent.name}/{path.name}".encode())
    checksum.update(data)
    return _SIGNATURE + checksum.digest()


def _on_disk(nbytes: int) -> int:
    return nbytes + -nbytes % _BLOCK_BYTES
