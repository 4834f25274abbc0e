"""The files of a folder that go into a pack."""

import os
import stat
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from gridtool.errors import GridtoolError
from gridtool.io.hashing import digest
from gridtool.io.stamp import Stamp, is_rewritten
from gridtool.packs.decoders import decode_image, library
from gridtool.packs.layout import LARGEST_RECORD_BYTES, Contents, Size, decode_key, runs
from gridtool.runtime.machine import usable_cores
from gridtool.runtime.threads import thread_map
from gridtool.sizes import MiB, format_size

# What Windows and macOS leave in folders and archives, and hide by other means than a leading dot.
_HIDDEN = {b"Thumbs.db", b"desktop.ini", b"__MACOSX"}
_TASK_BYTES, _TASK_RECORDS = 2 * MiB, 256
_IN_FLIGHT_BYTES = 256 * MiB

Load = Callable[[int], bytes]  # given a record's number


class FolderListing:
    """A folder as it was when listed. Files come in the order of their keys' bytes."""

    def __init__(self, folder: Path, resize: Size | None) -> None:
        if not folder.is_dir():
            raise GridtoolError(f"{folder} is not a folder; give the folder that holds the files")
        if resize:
            library("image")
        self._folder, self._resize = folder, resize
        self._root = os.path.join(bytes(folder.resolve()), b"")
        self._classes: list[bytes] = []
        self.skipped: Counter[str] = Counter()
        files = sorted(self._walk(b"", (self._root,)))
        if not files:
            cause = f" (skipped: {', '.join(self.skipped)})" if self.skipped else ""
            raise GridtoolError(f"{folder} holds no file to pack{cause}")
        keys, self._stamps = [key for key, _ in files], [stamp for _, stamp in files]
        lengths = [3 * resize[0] * resize[1] if resize else it.size for it in self._stamps]
        self.contents = Contents(keys, lengths, list(map(decode_key, sorted(self._classes))))
        # Equal for two runs that would write the same bytes.
        self.job = digest(ascii((self._root, files, self.contents.classes, resize)).encode())

    def load(self, number: int) -> bytes:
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
        return decode_image(data, self._name(key), self._resize).tobytes() if self._resize else data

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
                if not (real + b"/").startswith(self._root):
                    self.skipped["outside links"] += 1
                    continue
                if not os.path.exists(real) or any(it.startswith(real + b"/") for it in ancestors):
                    self.skipped["broken or circular links"] += 1
                    continue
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


def loaded(contents: Contents, numbers: range, load: Load, workers: int | None) -> Iterator[list[bytes]]:
    """The records in order, a few at a time, read on threads within a bound on memory."""
    largest = max(_TASK_BYTES, *contents.lengths[numbers.start : numbers.stop])
    ahead = max(1, min(4 * (workers or usable_cores()), _IN_FLIGHT_BYTES // largest))
    tasks = runs(contents.lengths, numbers, _TASK_BYTES, _TASK_RECORDS)
    yield from thread_map(lambda task: list(map(load, task)), tasks, workers, ahead)
