"""The local place: byte ranges of files, and folders of them."""

import errno
import mmap
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gridtool.errors import GridtoolError
from gridtool.io.guard import stand_in_for
from gridtool.io.pool import Handles
from gridtool.io.source import Buffer, ByteSource, Place, Tree, register
from gridtool.io.stamp import Sighting, Stamp, note, stamp_of
from gridtool.sizes import GiB, KiB, MiB

# One more system call costs as much as copying this many unwanted bytes.
CALL_BYTES = 16 * KiB


def read_fully(descriptor: int, offset: int, buffer: Buffer) -> bool:
    """Fill a buffer of bytes from `offset`, and say whether the file was long enough."""
    rest = memoryview(buffer)
    while rest and (count := os.preadv(descriptor, [rest[:GiB]], offset)):
        rest, offset = rest[count:], offset + count
    return not rest


class OpenFile(ByteSource):
    """Reads by position, so that forked children can share it too."""

    def __init__(self, path: str | Path, name: str, dir_fd: int | None = None, ahead: bool = True) -> None:
        # Without O_NONBLOCK, opening a named pipe would hang.
        self.fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK, dir_fd=dir_fd)
        weakref.finalize(self, os.close, self.fd)
        self.name, self.stamp = name, self.stamp_now()
        self.size = self.stamp.size
        if ahead and self.size > MiB and hasattr(os, "posix_fadvise"):
            # Doubles the read-ahead, which scattered reads do not set off anyway.
            os.posix_fadvise(self.fd, 0, 0, os.POSIX_FADV_SEQUENTIAL)

    def stamp_now(self) -> Stamp:
        return Stamp.of(os.fstat(self.fd))

    def is_touched(self) -> bool:
        """Whether its stamp has moved on. This is for the hottest reads: any change moves the ctime."""
        status = os.fstat(self.fd)
        return status.st_ctime_ns != self.stamp.changed_ns or status.st_size != self.stamp.size

    def read(self, offset: int, length: int) -> Buffer:
        if offset < 0 or length < 0 or offset + length > self.size:
            raise self._cut(self.stamp_now().size, offset + length)
        if length > GiB:  # past what one system call returns
            self.read_into(offset, buffer := bytearray(length))
            return buffer
        data = os.pread(self.fd, length, offset)
        if len(data) != length:
            raise self._cut(self.stamp_now().size, offset + length)
        return data

    def map(self) -> mmap.mmap:
        return mmap.mmap(self.fd, self.size, access=mmap.ACCESS_READ)

    def read_into(self, offset: int, buffer: Buffer) -> None:
        if len(buffer) and not (0 <= offset <= self.size and read_fully(self.fd, offset, buffer)):
            raise self._cut(self.stamp_now().size, offset + len(buffer))

    def announce(self, offset: int, length: int) -> None:
        if length:  # 0 would mean the rest of the file
            os.posix_fadvise(self.fd, offset, length, os.POSIX_FADV_WILLNEED)

    def preload(self, offset: int, length: int) -> None:
        # This copies nothing, and fills the page cache in large pieces, which WILLNEED does not.
        with suppress(OSError), open(os.devnull, "wb", buffering=0) as nowhere:  # it only saves time
            os.sendfile(nowhere.fileno(), self.fd, offset, length)


class Folder(Tree):
    """It keeps to the folder that it first opened, even if that is replaced."""

    def __init__(self, path: Path) -> None:
        self.name, self.local_path, self.place = str(path), path.absolute(), LOCAL
        self._prefix = os.path.join(self.path, "")
        self._metadata: dict[str, list[Sighting]] = {}
        self._handles: Handles[OpenFile] = Handles()
        self._root: OpenFile | None = OpenFile(path, self.name)
        self._seen = os.fstat(self._root.fd)
        self.version = _folder_version(self._root)
        self._aside = stand_in_for(real if (real := Path(os.path.realpath(path))).name else real / "root")
        # If this is an edit's stand-in, the store's own folder is about to come back.
        self._twin: OpenFile | None = None
        with suppress(OSError):
            self._twin = OpenFile(self._aside, self.name)
        self._guard: Callable[[], None] | None = None
        self._guarded_ns = 0

    def guard_with(self, check: Callable[[], None]) -> None:
        self._guard = check

    @property
    def is_being_edited(self) -> bool:
        return os.path.exists(self._aside)

    def open(self, key: str) -> OpenFile | None:
        file = self._handles.get(key) or self._open(key)
        note(file.sightings if file else [(self._prefix + key, None)])
        return file

    @property
    def sightings(self) -> tuple[Sighting, ...]:
        return tuple(it for each in self._metadata.values() for it in each)

    def watch(self, array: str, keys: Iterable[str]) -> None:
        self._metadata[array] = [it for it in map(self._sighting, keys) if it[1]]

    def note(self, array: str, keys: Iterable[str] = ()) -> None:
        if keys:
            note(map(self._sighting, keys))
        note(self._metadata[array])

    def _sighting(self, key: str) -> Sighting:
        return self._prefix + key, stamp_of(self._prefix + key)

    def renew(self) -> None:
        self._handles.clear()
        for array, seen in self._metadata.items():
            self._metadata[array] = [(path, stamp_of(path)) for path, _ in seen]

    def drop_if_changed(self, key: str) -> None:
        if (file := self._handles.get(key)) and file.is_touched():
            self.check()
            self._handles.pop(key, None)

    def _open(self, key: str) -> OpenFile | None:
        if not (root := self._root):
            root = OpenFile(self.path, self.name)
            # While it was closed, another folder may have been given its inode.
            if _folder_version(root) != self.version:
                raise self._replaced()
            self._root = root
        try:
            file = OpenFile(key, f"{self.name}/{key}", root.fd)
            file.sightings = ((self._prefix + key, file.stamp),)
            # An edit changes the folder before any file in it.
            if self._guard and (changed_ns := os.fstat(root.fd).st_ctime_ns) != self._guarded_ns:
                self._guard()
                self._guarded_ns = changed_ns
            return self._handles.keep(key, file)
        except (FileNotFoundError, NotADirectoryError):
            self.check()
            return None if self._root in (root, None) else self._open(key)
        except OSError as error:
            error.filename = f"{self.name}/{key}"
            raise

    def check(self) -> None:
        if (twin := self._twin) and _is_at(self.path, seen := os.fstat(twin.fd)):
            self._root, self._twin, self._seen = twin, self._root, seen
        # It may come back from its place aside between one look and the next.
        if not any(_is_at(path, self._seen) for path in (self.path, self._aside, self.path)):
            raise self._replaced()
        if self._guard:
            self._guard()

    def read(self, key: str) -> bytes | None:
        file = self.open(key)
        self._handles.pop(key, None)
        return file.read(0, file.size) if file else None

    def size_of(self, key: str) -> int:
        file = self.open(key)
        self._handles.pop(key, None)
        return file.size if file else 0

    def close(self) -> None:
        self._handles.clear()
        self._root = None

    def _replaced(self) -> GridtoolError:
        return GridtoolError(f"{self.name} was replaced or removed while it was being read; open it again")

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_root": None, "_twin": None}


def _is_at(path: Path, seen: os.stat_result) -> bool:
    with suppress(FileNotFoundError, PermissionError):
        return os.path.samestat(os.stat(path), seen)
    return False


def _folder_version(root: OpenFile) -> tuple[int, ...]:
    """Replacing a store, or appending to it, changes its folder."""
    return root.stamp.inode, root.stamp.modified_ns


def check_unlinked(root: Path, keys: Iterable[str]) -> None:
    """Refuse to change objects that a symbolic link puts outside their dataset."""
    inside = os.path.realpath(root)
    for key in keys:
        if not Path(os.path.realpath(root / key)).is_relative_to(inside):
            raise GridtoolError(f"{root / key} leads outside the dataset, so nothing was changed")


def walk(path: Path) -> Iterator[Path]:
    """Every file in a folder, or the file itself, in a fixed order."""
    return map(Path, _walk(str(path)))


def _walk(path: str, followed: set[str] | None = None) -> Iterator[str]:
    """Given `followed`, also what each link leads to, once. A store may have a folder for every chunk."""
    try:
        with os.scandir(path) as listing:
            entries = sorted(listing, key=lambda it: it.name)
    except OSError:
        if not os.path.isdir(path):
            yield path
        return
    for entry in entries:
        if not entry.is_dir(follow_symlinks=False):
            yield entry.path
            if followed is None or not (entry.is_symlink() and os.path.isdir(entry)):
                continue
            if (linked := os.path.realpath(entry)) not in followed:
                followed.add(linked)
                yield from _walk(linked, followed)
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(entry.path, followed)


def _stamp_if_there(file: str) -> Stamp | None:
    """In a folder, a link may lead nowhere or in a circle, and an edit may have moved a file."""
    try:
        return stamp_of(file)
    except OSError as error:
        if error.errno == errno.ELOOP:
            return None
        raise


class _Local(Place):
    noun = "a local folder"
    can_rename = is_watched = True

    def parse(self, text: str) -> Path:
        return Path(text).expanduser()

    def open(self, location: Path) -> OpenFile | None:
        return None if location.is_dir() else OpenFile(location, str(location))

    def tree(self, location: Path) -> Folder:
        return Folder(location)

    def stamps(self, location: Path) -> Iterator[Sighting]:
        top = str(location.resolve())
        for file in _walk(top, {top}):
            if not (found := _stamp_if_there(file)) and file == top:
                os.lstat(file)
            yield file, found

    def size(self, location: Path) -> int:
        """What a linked folder holds takes no room here."""
        return sum(found.size for file in _walk(str(location)) if (found := _stamp_if_there(file)))


LOCAL = register(_Local(), "")
