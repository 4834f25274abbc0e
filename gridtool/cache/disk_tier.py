"""The cache's disk tier: one checksummed file an entry, shared safely between processes.

An entry appears by rename and carries a checksum, so no locks are needed and damage is only a miss.
"""

import math
import os
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

import xxhash

from gridtool.cache.folder import TIER, CachedFile, on_disk
from gridtool.errors import GridtoolError
from gridtool.io.atomic import replacing
from gridtool.io.hashing import digest
from gridtool.io.paths import PathLike, local_path
from gridtool.io.source import Buffer

# The version is part of the signature, so an entry of any other version is a miss.
_SIGNATURE = b"gridtool cache 1"
_HEADER_BYTES = len(_SIGNATURE) + 16
_FOLDER = re.compile(TIER.pattern)
_ENTRY = re.compile(r"[0-9a-f]{32}(\.\w+\.partial)?|\.[0-9a-f]{32}\.partial")
_BUFFER_BYTES = 8192  # saying so spares `open` a system call
_LABEL = "gridtool.label"

# True means the default folder.
CacheDir = PathLike | Literal[True]


def tier_root(cache_dir: CacheDir) -> Path:
    return TIER.folder if cache_dir is True else local_path(cache_dir).absolute()


class DiskTier:
    """The entries of one source. `capacity_bytes` bounds the whole of `root`, whatever sources are in it."""

    def __init__(self, root: CacheDir, identity: str, capacity_bytes: int, label: str = "") -> None:
        self.root, self.capacity_bytes, self._label = tier_root(root), capacity_bytes, label
        self.failure: OSError | None = None  # why an entry was last not written
        self.folder = self.root / f"gridtool-{digest(identity.encode())}"
        self._room_bytes = 0  # that may be written before the folder is measured again
        try:
            self._make_folder()
        except OSError as error:
            raise GridtoolError(f"cache_dir {self.root} cannot be used: {error.strerror}") from None

    def _make_folder(self) -> None:
        # Copies must not be readable by people whom the source keeps out.
        if not self.folder.is_dir():
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
        if self.folder.stat().st_uid != os.geteuid():
            raise PermissionError(0, f"{self.folder.name} in it belongs to another user")

    def read(self, key: Hashable) -> Buffer | None:
        path = self._path(key)
        try:
            with open(path, "rb", buffering=0) as file:
                data = memoryview(file.readall())
                os.utime(file.fileno())
        except OSError:
            return None
        return data[_HEADER_BYTES:] if data[:_HEADER_BYTES] == _header(path, data[_HEADER_BYTES:]) else None

    def write(self, key: Hashable, data: Buffer) -> None:
        nbytes, path = entry_bytes(len(data)), self._path(key)
        if nbytes > self.capacity_bytes:
            return
        try:
            if self._room_bytes < nbytes:
                # Other processes write here too, so look again after each tenth of the capacity.
                self._room_bytes = max(nbytes, self.capacity_bytes - assured_bytes(self.capacity_bytes))
                prune(self.root, self.capacity_bytes - self._room_bytes)
            self._room_bytes -= nbytes
            self._make_folder()
            if self._label and not (self.folder / _LABEL).exists():
                with replacing(self.folder / _LABEL, durable=False) as file:
                    file.write(os.fsencode(self._label))
            _publish(path, data)
        except OSError as error:
            # A full disk, or another process pruning the folder, only costs a later miss.
            self.failure = error

    def _path(self, key: Hashable) -> str:
        """As text, since making a Path takes as long as reading a small entry."""
        return f"{self.folder}/{digest(repr(key).encode())}"


def assured_bytes(capacity_bytes: int) -> int:
    """How much of what was used last a tier always keeps."""
    return capacity_bytes - capacity_bytes // 10


def entry_bytes(payload_bytes: int) -> int:
    return on_disk(_HEADER_BYTES + payload_bytes)


def _publish(path: str, data: Buffer) -> None:
    partial = f"{path}.{os.urandom(8).hex()}.partial"
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb", _BUFFER_BYTES) as file:
            file.write(_header(path, data))
            file.write(data)
        os.replace(partial, path)
    except BaseException:
        Path(partial).unlink(missing_ok=True)
        raise


def source_folders(root: Path) -> list[Path]:
    """Only what the cache made, whatever else `root` holds."""
    entries = os.scandir(root) if root.exists() else ()
    return [Path(it) for it in entries if _FOLDER.fullmatch(it.name) and it.is_dir(follow_symlinks=False)]


def cached_files(folder: Path) -> Iterator[CachedFile]:
    with suppress(OSError):
        for entry in list(os.scandir(folder)):
            with suppress(FileNotFoundError):
                if _ENTRY.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    status = entry.stat(follow_symlinks=False)
                    yield CachedFile(status.st_mtime, on_disk(status.st_size), entry.path)


def label_of(folder: Path) -> str | None:
    try:
        return os.fsdecode((folder / _LABEL).read_bytes())
    except FileNotFoundError:
        return None


def prune(
    root: Path,
    most_bytes: float = math.inf,
    used_since: float = -math.inf,
    others: Mapping[CachedFile, Callable[[], bool]] | None = None,
) -> list[CachedFile]:
    """Remove the entries that were used longest ago, until the rest are recent and fit. Gives those.

    `others` share the room. Each has a function that tries to remove it.
    """
    others = others or {}
    files = sorted([*others, *(file for folder in source_folders(root) for file in cached_files(folder))])
    excess, removed = sum(file.nbytes for file in files) - most_bytes, []
    for file in files:
        if excess <= 0 and file.used_at >= used_since:
            break
        if file not in others:
            Path(file.path).unlink(missing_ok=True)
        elif not others[file]():
            continue
        excess -= file.nbytes
        removed.append(file)
    for folder in {Path(file.path).parent for file in removed if file not in others}:
        with suppress(OSError):
            if set(os.listdir(folder)) <= {_LABEL}:
                (folder / _LABEL).unlink(missing_ok=True)
                folder.rmdir()
    return removed


def _header(path: str, data: Buffer) -> bytes:
    """The checksum covers the entry's name, so one entry cannot pass for another."""
    checksum = xxhash.xxh3_128("/".join(path.split("/")[-2:]).encode())
    checksum.update(data)
    return _SIGNATURE + checksum.digest()
