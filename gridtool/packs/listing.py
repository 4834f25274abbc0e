"""The files of a folder that go into a pack."""

import os
import stat
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path
from typing import TypeVar

from gridtool.errors import GridtoolError
from gridtool.io.hashing import digest
from gridtool.io.stamp import Stamp, is_rewritten
from gridtool.packs.classes import with_classes
from gridtool.packs.decoders import decode_image, library
from gridtool.packs.layout import LARGEST_RECORD_BYTES, Contents, Size, decode_key, runs
from gridtool.packs.screening import fault_of
from gridtool.runtime.machine import usable_cores
from gridtool.runtime.threads import thread_map
from gridtool.sizes import MiB, format_size

# What Windows and macOS leave in folders and archives, and hide by other means than a leading dot.
_HIDDEN = {b"Thumbs.db", b"desktop.ini", b"__MACOSX"}
_TASK_BYTES, _TASK_RECORDS = 2 * MiB, 256
_IN_FLIGHT_BYTES = 256 * MiB

OUTSIDE_LINKS = "outside links"

T = TypeVar("T")
Load = Callable[[int], bytes]  # given a record's number


class FolderListing:
    """A folder as it was when listed. Files come in the order of their keys' bytes."""

    def __init__(self, folder: Path, resize: Size | None, follow_links: bool = False) -> None:
        if not folder.is_dir():
            raise GridtoolError(f"{folder} is not a folder; give the folder that holds the files")
        if resize:
            library("image")
        self._folder, self._resize, self._follows = folder, resize, follow_links
        self.linked: set[Path] = set()  # the folders elsewhere that links lead to
        self.bad: dict[str, str] = {}  # why each file that was left out does not decode, by key
        self._root = os.path.join(bytes(folder.resolve()), b"")
        self._classes: list[bytes] = []
        self.skipped: Counter[str] = Counter()
        files = sorted(self._walk(b"", (self._root,)))
        if not files:
            cause = f" (skipped: {', '.join(self.skipped)})" if self.skipped else ""
            remedy = "; pass --follow-links to pack what they lead to" * (OUTSIDE_LINKS in self.skipped)
            raise GridtoolError(f"{folder} holds no file to pack{cause}{remedy}")
        keys, self._stamps = [key for key, _ in files], [stamp for _, stamp in files]
        lengths = [3 * resize[0] * resize[1] if resize else it.size for it in self._stamps]
        self.contents = Contents(keys, lengths, list(map(decode_key, sorted(self._classes))))

    @property
    def job(self) -> str:
        """Equal for two runs that would write the same bytes."""
        files = list(zip(self.contents.keys, self._stamps, strict=True))
        return digest(ascii((self._root, files, self.contents.classes, self._resize)).encode())

    def use_classes(self, classes: list[str]) -> None:
        self.contents = with_classes(self.contents, classes, self._folder)

    def drop_bad(self, workers: int | None) -> None:
        """Leave out what does not decode. Settled first, so that a resumed run has the same shards."""
        keys, lengths = self.contents.keys, self.contents.lengths

        def fault(number: int) -> str | None:
            return fault_of(keys[number], self._read(number), self._resize)

        faults = list(chain.from_iterable(loaded(self.contents, range(len(keys)), fault, workers)))
        self.bad = {decode_key(key): it for key, it in zip(keys, faults, strict=True) if it}
        if not any(kept := [not it for it in faults]):
            raise GridtoolError(f"{self._folder} holds no file that decodes: {faults[0]}")
        self._stamps = list(compress(self._stamps, kept))
        self.contents = replace(
            self.contents, keys=list(compress(keys, kept)), lengths=list(compress(lengths, kept))
        )

    def load(self, number: int, quick: bool = True) -> bytes:
        data = self._read(number)
        if not self._resize:
            return data
        name = self._name(self.contents.keys[number])
        try:
            return decode_image(data, name, self._resize, quick).tobytes()
        except GridtoolError as error:
            raise GridtoolError(f"{error}; --skip-bad leaves out such files") from None

    def _read(self, number: int) -> bytes:
        key, stamp = self.contents.keys[number], self._stamps[number]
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
            if entry.name.startswith(b".") or entry.name in _HIDDEN:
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
                raise GridtoolError(
                    f"{self._name(key)} has {format_size(status.st_size)}, and a pack takes files of up to "
                    "1 GiB; move it out of the folder"
                )
            else:
                yield key, Stamp.of(status)

    def _name(self, key: bytes) -> str:
        return os.path.join(self._folder, decode_key(key))


def loaded(
    contents: Contents, numbers: range, load: Callable[[int], T], workers: int | None
) -> Iterator[list[T]]:
    """The records in order, a few at a time, read on threads within a bound on memory."""
    largest = max(_TASK_BYTES, *contents.lengths[numbers.start : numbers.stop])
    ahead = max(1, min(4 * (workers or usable_cores()), _IN_FLIGHT_BYTES // largest))
    tasks = runs(contents.lengths, numbers, _TASK_BYTES, _TASK_RECORDS)
    yield from thread_map(lambda task: list(map(load, task)), tasks, workers, ahead)
