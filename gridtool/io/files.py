"""Byte ranges of local files, through a bounded number of descriptors."""

import mmap
import os
import resource
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from gridtool.errors import DamageError, GridtoolError
from gridtool.io.remote.url import Location, Url
from gridtool.io.stamp import Sighting, changed_error, is_rewritten, note, stamp_of
from gridtool.lazy import cached_property
from gridtool.sizes import GiB, MiB

T = TypeVar("T")
# Anything with the buffer protocol, which Python 3.11 has no type for.
Buffer = Any


class Handles(dict[str, T]):
    """One source's open files. Across all sources, the oldest is let go when too many are open.

    A handle closes with its last reference, so letting go never disturbs a thread that is reading.
    """

    limit: ClassVar[int] = max(8, min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4, 1024))
    opened: ClassVar[deque[tuple[weakref.ref[Any], str]]] = deque()

    def keep(self, key: str, handle: T) -> T:
        self[key] = handle
        self.opened.append((weakref.ref(self), key))
        if len(self.opened) > self.limit:
            reference, oldest = self.opened.popleft()
            if (owner := reference()) is not None:
                owner.pop(oldest, None)
        return handle

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


def read_fully(descriptor: int, offset: int, buffer: Buffer) -> bool:
    """Fill a buffer of bytes from `offset`, and say whether the file was long enough."""
    rest = memoryview(buffer)
    while rest and (count := os.preadv(descriptor, [rest[:GiB]], offset)):
        rest, offset = rest[count:], offset + count
    return not rest


class Descriptor:
    def __init__(self, path: str | Path, dir_fd: int | None = None) -> None:
        # Without O_NONBLOCK, opening a named pipe would hang.
        self.fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK, dir_fd=dir_fd)
        weakref.finalize(self, os.close, self.fd)
        stamp = stamp_of(self.fd)
        assert stamp
        self.stamp = stamp

    def is_touched(self) -> bool:
        """Whether its stamp has moved on. This is for the hottest reads: any change moves the ctime."""
        status = os.fstat(self.fd)
        return status.st_ctime_ns != self.stamp.changed_ns or status.st_size != self.stamp.size


class OpenFile(Descriptor):
    """Reads by position, so threads and forked children can share it, and a cut file is an error."""

    sightings: tuple[Sighting, ...] = ()

    def __init__(self, path: str | Path, name: str, dir_fd: int | None = None) -> None:
        super().__init__(path, dir_fd)
        self.name = name
        self.size = self.stamp.size
        if self.size > MiB and hasattr(os, "posix_fadvise"):
            # Doubles the read-ahead, which scattered reads do not set off anyway.
            os.posix_fadvise(self.fd, 0, 0, os.POSIX_FADV_SEQUENTIAL)
        self.header: Any = None  # for the reader to keep what it parsed from this very file

    def read(self, offset: int, length: int) -> Buffer:
        if offset < 0 or offset + length > self.size:
            raise self._cut(offset + length)
        if length > GiB:  # past what one system call returns
            self.read_into(offset, buffer := bytearray(length))
            return buffer
        data = os.pread(self.fd, length, offset)
        if len(data) != length:
            raise self._cut(offset + length)
        return data

    @cached_property
    def mapping(self) -> mmap.mmap:
        return mmap.mmap(self.fd, self.size, access=mmap.ACCESS_READ)

    def read_into(self, offset: int, buffer: Buffer) -> None:
        if not read_fully(self.fd, offset, buffer):
            raise self._cut(offset + len(buffer))

    def _cut(self, needed: int) -> DamageError:
        size = os.fstat(self.fd).st_size
        return DamageError(f"{self.name} is truncated: it has {size:,} bytes and needs at least {needed:,}")


class SourceFile:
    """A file that must stay as it was when first seen.

    A new ctime alone, as after `chmod`, stops no read. Whoever keeps or publishes values checks `sightings`.
    """

    is_remote = False

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self.path = os.path.abspath(path)
        os.stat(path)  # so that a missing file is reported as one
        self._seen = stamp_of(path)
        self.sightings: tuple[Sighting, ...] = ((self.path, self._seen),)
        self._handles: Handles[OpenFile] = Handles()

    def open(self) -> OpenFile:
        note(self.sightings)
        file = self._handles.get("")
        if file is None:
            self.check()
            file = self._handles.keep("", OpenFile(self.path, self.name))
        self.check(file.fd)
        return file

    def check(self, descriptor: int | None = None) -> None:
        note(self.sightings)
        now = stamp_of(self.path if descriptor is None else descriptor)
        if now != self._seen and is_rewritten(self._seen, now):
            raise changed_error(self.name)

    def close(self) -> None:
        self._handles.clear()

    @property
    def version(self) -> tuple[int, ...]:
        return self._seen.version if self._seen else ()


class Folder:
    """The objects of a store. It keeps to the folder that it first opened, even if that is replaced."""

    is_remote = False
    opened_as: object = None  # what its manifest held, if it was opened as a grid of ours

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self.path = path.absolute()
        self._prefix = os.path.join(self.path, "")
        self._metadata: dict[str, list[Sighting]] = {}
        self._handles: Handles[OpenFile] = Handles()
        self._root: Descriptor | None = Descriptor(path)
        self._seen = os.fstat(self._root.fd)

    def open(self, key: str) -> OpenFile | None:
        """The object, or None where there is none."""
        file = self._handles.get(key) or self._open(key)
        note(file.sightings if file else [(self._prefix + key, None)])
        return file

    def sighting(self, key: str) -> Sighting:
        """An object as it is now."""
        return self._prefix + key, stamp_of(self._prefix + key)

    @property
    def sightings(self) -> tuple[Sighting, ...]:
        return tuple(it for each in self._metadata.values() for it in each)

    def watch(self, array: str, keys: Iterable[str]) -> None:
        """Remember the objects that say what an array's bytes mean."""
        self._metadata[array] = [it for it in map(self.sighting, keys) if it[1]]

    def note_metadata(self, array: str) -> None:
        note(self._metadata[array])

    def renew(self) -> None:
        """Take the objects as they are now."""
        self._handles.clear()
        for array, seen in self._metadata.items():
            self._metadata[array] = [(path, stamp_of(path)) for path, _ in seen]

    def drop_if_changed(self, key: str) -> None:
        """So that `open` gives the object as it is now."""
        if (file := self._handles.get(key)) and file.is_touched():
            self.check()
            self._handles.pop(key, None)

    def _open(self, key: str) -> OpenFile | None:
        root = self._root = self._root or self._reopen()
        try:
            file = OpenFile(key, f"{self.name}/{key}", root.fd)
            file.sightings = ((self._prefix + key, file.stamp),)
            return self._handles.keep(key, file)
        except (FileNotFoundError, NotADirectoryError):
            self.check()
            return None
        except OSError as error:
            error.filename = f"{self.name}/{key}"
            raise

    def check(self) -> None:
        with suppress(FileNotFoundError):
            if os.path.samestat(os.stat(self.path), self._seen):
                return
        raise self._replaced()

    def read(self, key: str) -> bytes | None:
        file = self.open(key)
        self._handles.pop(key, None)
        return file.read(0, file.size) if file else None

    def size_of(self, key: str) -> int:
        """An absent object has no bytes."""
        file = self.open(key)
        self._handles.pop(key, None)
        return file.size if file else 0

    def read_all(self, keys: Iterable[str]) -> Iterator[bytes | None]:
        return map(self.read, keys)

    def close(self) -> None:
        self._handles.clear()
        self._root = None

    @property
    def version(self) -> tuple[int, ...]:
        """Replacing a store, or appending to it, changes its folder."""
        return self._seen.st_ino, self._seen.st_mtime_ns

    def _reopen(self) -> Descriptor:
        root = Descriptor(self.path)
        status = os.fstat(root.fd)
        # While it was closed, another folder may have been given its inode.
        if (status.st_ino, status.st_mtime_ns) != (self._seen.st_ino, self._seen.st_mtime_ns):
            raise self._replaced()
        return root

    def _replaced(self) -> GridtoolError:
        return GridtoolError(f"{self.name} was replaced or removed while it was being read; open it again")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_root": None}


def check_unlinked(root: Path, keys: Iterable[str]) -> None:
    """Refuse to change objects that a symbolic link puts outside their dataset."""
    inside = os.path.realpath(root)
    for key in keys:
        if not Path(os.path.realpath(root / key)).is_relative_to(inside):
            raise GridtoolError(f"{root / key} leads outside the dataset, so nothing was changed")


def walk(path: Path) -> Iterator[Path]:
    """Every file in a folder, or the file itself, in a fixed order."""
    if not path.is_dir():
        yield path
    for folder, subfolders, names in os.walk(path):
        subfolders.sort()
        links = [name for name in subfolders if os.path.islink(os.path.join(folder, name))]
        yield from (Path(folder, name) for name in sorted(names + links))


def _walk_through_links(path: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(path)
    for file in walk(path):
        yield file
        if file.is_dir() and (linked := file.resolve()) not in seen:
            yield from _walk_through_links(linked, seen)


def stamp(*paths: Location, lenient: bool = False) -> str:
    """Changes whenever any of the files, or any file in the folders, is written, replaced or moved.

    With `lenient`, a new ctime alone does not count, so equal stamps prove nothing.
    """
    import xxhash

    digest = xxhash.xxh3_128()
    for path in paths:
        if isinstance(path, Url):
            digest.update(
                ascii([str(path), [(it["path"], it["size"], it["e_tag"]) for it in path.objects()]]).encode()
            )
            continue
        for file in _walk_through_links(path.resolve(), set()):
            found = stamp_of(file) if file.exists() else None
            if found is None:
                file.lstat()  # only a link may lead nowhere
            digest.update(ascii((str(file), found and (found.version if lenient else (*found,)))).encode())
    return digest.hexdigest()


def size_on_disk(*paths: Location) -> int:
    return sum(
        sum(it["size"] for it in path.objects())
        if isinstance(path, Url)
        else sum(file.stat().st_size for file in walk(path) if file.exists())
        for path in paths
    )
