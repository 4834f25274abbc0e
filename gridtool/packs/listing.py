"""What goes into a pack: the listing of any source, and that of a folder."""

import os
import shutil
import stat
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path
from typing import Generic, TypeVar

from gridtool.errors import GridtoolError
from gridtool.io.hashing import digest
from gridtool.io.space import ScratchFile, keep
from gridtool.io.stamp import Stamp, is_rewritten
from gridtool.packs.classes import with_classes
from gridtool.packs.decoders import decode_image, library
from gridtool.packs.layout import LARGEST_RECORD_BYTES, Contents, Size, decode_key, runs
from gridtool.packs.screening import fault_of
from gridtool.runtime.machine import usable_cores
from gridtool.runtime.threads import thread_map
from gridtool.sizes import GiB, MiB, format_size

# What Windows and macOS leave in folders and archives, and hide by other means than a leading dot.
HIDDEN_NAMES = {b"Thumbs.db", b"desktop.ini", b"__MACOSX"}
_TASK_BYTES, _TASK_RECORDS = 2 * MiB, 256
_IN_FLIGHT_BYTES = 256 * MiB

OUTSIDE_LINKS = "outside links"

T = TypeVar("T")
Load = Callable[[int], bytes]  # given a record's number


class Listing(ABC, Generic[T]):
    """A source as it was when listed. `T` is what tells where a record is, and in which state."""

    contents: Contents
    class_depth = 0  # of the folder that names a file's class
    has_shelves = False  # whether each key starts with the name of an archive
    _identity: object

    def __init__(self, name: str, resize: Size | None) -> None:
        if resize:
            library("image")
        self.name, self._resize = name, resize
        self.linked: set[Path] = set()  # the folders elsewhere that links lead to
        self.bad: dict[str, str] = {}  # why each file that was left out does not decode, by key
        self.skipped: Counter[str] = Counter()
        self.notes: list[str] = []
        self._origins: list[T] = []
        self._scratch: Path | None = None
        self._resized: dict[bytes, tuple[ScratchFile, range]] = {}  # by key

    @abstractmethod
    def read(self, number: int) -> bytes: ...

    @abstractmethod
    def name_of(self, number: int) -> str: ...

    @property
    def job(self) -> str:
        """Equal for two runs that would write the same bytes."""
        files = list(zip(self.contents.keys, self._origins, strict=True))
        return digest(ascii((self._identity, files, self.contents.classes, self._resize)).encode())

    def remarks(self) -> list[str]:
        return self.notes

    def use_classes(self, classes: list[str]) -> None:
        self.contents = with_classes(self.contents, classes, self.name)

    def drop_bad(self, workers: int | None, scratch: Path | None = None) -> None:
        """Leave out what does not decode. Settled first, so that a resumed run has the same shards.

        Resized images wait in `scratch`, if it has room for them and the pack, to be decoded only once.
        """
        keys, lengths, class_of = self.contents.keys, self.contents.lengths, self.contents.class_of
        if scratch and shutil.disk_usage(scratch).free > 2 * sum(lengths) + GiB:
            self._scratch = scratch
        faults = list(chain.from_iterable(loaded(self.contents, range(len(keys)), self._fault, workers)))
        self.bad = {decode_key(key): it for key, it in zip(keys, faults, strict=True) if it}
        if not any(kept := [not it for it in faults]):
            raise GridtoolError(f"{self.name} holds no file that decodes: {faults[0]}")
        self._origins = list(compress(self._origins, kept))
        self.contents = replace(
            self.contents,
            keys=list(compress(keys, kept)),
            lengths=list(compress(lengths, kept)),
            class_of=class_of and list(compress(class_of, kept)),
        )

    def load(self, number: int, quick: bool = True) -> bytes:
        if self._resized and quick:
            file, span = self._resized[self.contents.keys[number]]
            return bytes(file.read(span.start, len(span)))
        data = self.read(number)
        if not self._resize:
            return data
        try:
            return decode_image(data, self.name_of(number), self._resize, quick).tobytes()
        except GridtoolError as error:
            raise GridtoolError(f"{error}; --skip-bad leaves out such files") from None

    def _fault(self, number: int) -> str | None:
        key, data = self.contents.keys[number], self.read(number)
        if not self._resize:
            return fault_of(key, data)
        try:
            pixels = decode_image(data, decode_key(key), self._resize)
        except GridtoolError as error:
            return str(error)
        if self._scratch:
            self._resized[key] = keep([pixels.tobytes()], self._scratch, self.name)
        return None

    def _lengths(self, sizes: list[int]) -> list[int]:
        return [3 * self._resize[0] * self._resize[1]] * len(sizes) if self._resize else sizes

    def _empty(self) -> GridtoolError:
        cause = f" (skipped: {', '.join(self.skipped)})" if self.skipped else ""
        remedy = "; pass --follow-links to pack what they lead to" * (OUTSIDE_LINKS in self.skipped)
        return GridtoolError(f"{self.name} holds no file to pack{cause}{remedy}")


class FolderListing(Listing[Stamp]):
    """Files come in the order of their keys' bytes."""

    def __init__(self, folder: Path, resize: Size | None, follow_links: bool = False) -> None:
        if not folder.is_dir():
            raise GridtoolError(f"{folder} is not a folder; give the folder that holds the files")
        super().__init__(str(folder), resize)
        self._follows = follow_links
        self._identity = self._root = os.path.join(bytes(folder.resolve()), b"")
        self._classes: list[bytes] = []
        if not (files := sorted(self._walk(b"", (self._root,)))):
            raise self._empty()
        keys, self._origins = [key for key, _ in files], [stamp for _, stamp in files]
        lengths = self._lengths([it.size for it in self._origins])
        self.contents = Contents(keys, lengths, list(map(decode_key, sorted(self._classes))))

    def name_of(self, number: int) -> str:
        return self._name(self.contents.keys[number])

    def read(self, number: int) -> bytes:
        key, stamp = self.contents.keys[number], self._origins[number]
        descriptor = os.open(os.fsdecode(self._root + key), os.O_RDONLY | os.O_NONBLOCK)
        try:
            data = os.read(descriptor, stamp.size)
            now = Stamp.of(os.fstat(descriptor))
            if now != stamp and not is_rewritten(stamp, now):  # a `chmod`, or an edit that tore the read
                data, stamp = os.pread(descriptor, now.size, 0), now
                now = Stamp.of(os.fstat(descriptor))
            changed = len(data) != stamp.size or now != stamp
        finally:
            os.close(descriptor)
        if changed:
            raise GridtoolError(f"{self._name(key)} changed while it was being packed; run again")
        return data

    def _walk(self, prefix: bytes, ancestors: tuple[bytes, ...]) -> Iterator[tuple[bytes, Stamp]]:
        """`ancestors` are the real paths of the folders that lead here, this one last."""
        with os.scandir(ancestors[-1]) as listing:
            entries = list(listing)
        for entry in entries:
            key, real = prefix + entry.name, entry.path
            if entry.name.startswith(b".") or entry.name in HIDDEN_NAMES:
                self.skipped["hidden"] += 1
                continue
            if entry.is_symlink():
                real = os.path.realpath(real)
                as_folder = os.path.join(real, b"")
                is_outside = not as_folder.startswith(self._root)
                if is_outside and not self._follows:
                    self.skipped[OUTSIDE_LINKS] += 1
                    continue
                if not os.path.exists(real) or any(it.startswith(as_folder) for it in ancestors):
                    self.skipped["broken or circular links"] += 1
                    continue
                if is_outside and entry.is_dir():
                    self.linked.add(Path(os.fsdecode(real)))
            status = entry.stat()
            if stat.S_ISDIR(status.st_mode):
                if not prefix:
                    self._classes.append(key)
                yield from self._walk(key + b"/", (*ancestors, real + b"/"))
            elif not stat.S_ISREG(status.st_mode):
                self.skipped["special files"] += 1
            elif status.st_size > LARGEST_RECORD_BYTES:
                raise too_large(self._name(key), status.st_size)
            else:
                yield key, Stamp.of(status)

    def _name(self, key: bytes) -> str:
        return os.path.join(self.name, decode_key(key))


def too_large(name: str, nbytes: int) -> GridtoolError:
    return GridtoolError(
        f"{name} has {format_size(nbytes)}, and a pack takes files of up to 1 GiB; move it out of the folder"
    )


def loaded(
    contents: Contents, numbers: range, load: Callable[[int], T], workers: int | None
) -> Iterator[list[T]]:
    """The records in order, a few at a time, read on threads within a bound on memory."""
    largest = max(_TASK_BYTES, *contents.lengths[numbers.start : numbers.stop])
    ahead = max(1, min(4 * (workers or usable_cores()), _IN_FLIGHT_BYTES // largest))
    tasks = runs(contents.lengths, numbers, _TASK_BYTES, _TASK_RECORDS)
    yield from thread_map(lambda task: list(map(load, task)), tasks, workers, ahead)
