"""Change a store's own folder, file by file, in such a way that a rerun can finish the job.

The manifest first lists the objects that are about to change, and still describes the old dataset. Then data
arrives, then metadata, then the new manifest. Every step can be repeated.
"""

import os
import shutil
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from gridtool.io.access import Access, Precedents
from gridtool.io.atomic import flush
from gridtool.io.files import Folder, check_unlinked
from gridtool.io.lock import Lock
from gridtool.sizes import MiB
from gridtool.store.manifest import MANIFEST, SUMS, Appending, Manifest, write_document

_ANNOUNCEMENT = ".announcement"


class Journal:
    """What is staged in `root`, on its way into the store `dest`."""

    def __init__(self, root: Path, dest: Path, lock: Lock) -> None:
        self.root, self.dest, self._lock = root, dest, lock
        self._precedents = Precedents(dest)

    def announce(self, old: Manifest, change: Appending) -> None:
        (announcement := self.root / _ANNOUNCEMENT).mkdir(exist_ok=True)
        write_document(announcement, old.announcing(change))
        self._move_in(announcement / MANIFEST, MANIFEST)
        flush(self.dest)

    def can_resume(self, change: Appending) -> bool:
        """Whether what is still staged is as it was written. The checksums move last but for the manifest."""
        if not os.path.exists(self.root / MANIFEST):
            return False
        with closing(Folder(self.root)) as folder:
            if not (new := Manifest.read(folder)) or new.sums != change.sums:
                return False
            for key in [*change.extended, *change.replaced] if folder.open(SUMS) else ():
                staged = new.objects[key]
                if key in change.extended:
                    spans = _spans(change, key, staged[-1].stop)
                    staged = [it for it in staged if any(a < it.stop and it.offset < b for a, b in spans)]
                if (file := folder.open(key)) and any(any(it.damaged_blocks(file)) for it in staged):
                    return False
        return True

    def carry_out(self, change: Appending) -> None:
        root, dest = self.root, self.dest
        check_unlinked(dest, [*change.removed, *change.extended, *change.replaced])
        self._lock.check()
        for key in change.removed:
            if (dest / key).is_file():
                (dest / key).unlink()
        for key in change.extended:
            self._lock.check()
            size = max((root / key).stat().st_size, change.extended[key][1])
            _patch(root / key, dest / key, _spans(change, key, size), size)
        for key in [*change.replaced, SUMS]:
            if (root / key).exists():
                self._move_in(root / key, key)
        emptied = {folder for key in change.removed for folder in Path(key).parents[:-1]}
        for folder in sorted(emptied, reverse=True):
            with suppress(OSError):  # it holds something else
                (dest / folder).rmdir()
        for folder in {folder for key in change.replaced for folder in Path(key).parents}:
            flush(dest / folder)
        self._move_in(root / MANIFEST, MANIFEST)
        flush(dest)

    def _move_in(self, staged: Path, key: str) -> None:
        self._precedents.file(key).give_to(staged)
        self._lock.check()
        self._precedents.make_folders(Path(key).parent, self.root)
        staged.replace(self.dest / key)


def _spans(change: Appending, key: str, size: int) -> list[tuple[int, int]]:
    """The staged bytes of a file. Its header comes last, since it may say that the file is longer."""
    header_bytes, tail_offset = change.extended[key]
    return [*(change.patched or {}).get(key, [(tail_offset, size)]), (0, header_bytes)]


def _patch(staged: Path, stored: Path, spans: Sequence[tuple[int, int]], size: int) -> None:
    # A hard-linked snapshot of the store must stay as it is, and another user's file can only be replaced.
    if stored.stat().st_nlink > 1 or not os.access(stored, os.W_OK):
        access, copy = Access.of(stored), staged.with_suffix(".copy")
        copy.unlink(missing_ok=True)
        _copy_spans(staged, shutil.copyfile(stored, copy), spans, size)
        access.give_to(copy)
        copy.replace(stored)
    else:
        _copy_spans(staged, stored, spans, size)


def _copy_spans(staged: Path, stored: Path, spans: Sequence[tuple[int, int]], size: int) -> None:
    with staged.open("rb") as source, stored.open("r+b") as target:
        for group in (spans[:-1], spans[-1:]):
            for start, stop in group:
                target.seek(source.seek(start))
                for at in range(start, stop, 4 * MiB):
                    target.write(source.read(min(4 * MiB, stop - at)))
            target.truncate(size)
            os.fsync(target.fileno())
