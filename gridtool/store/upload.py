"""Build a store in a bucket, which cannot rename: data goes first, and metadata last.

A marker object says that the prefix holds an unfinished store of ours. The journal and any spill stay in the
user's cache folder.
"""

import posixpath
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from gridtool.cache.folder import UPLOADS
from gridtool.errors import GridtoolError, UnreachableError
from gridtool.io.files import walk
from gridtool.io.lock import Lock
from gridtool.io.places import container_of, open_tree
from gridtool.io.source import Address, Location
from gridtool.runtime.threads import for_each
from gridtool.store.file_names import FileNames
from gridtool.store.manifest import MANIFEST, MARKER, SUMS
from gridtool.store.staging import Finished, Staging, TaskOutput


@dataclass(frozen=True)
class BucketOutput(TaskOutput):
    dest: Address = field(kw_only=True)

    def check_is_current(self, is_whole: bool = True) -> None:
        if not is_whole or open_tree(self.dest).read(MARKER) != self.job:
            raise GridtoolError(
                f"{self.dest} was changed by another run while it was being written; run again"
            )

    @contextmanager
    def folder(self) -> Iterator[Path]:
        # By this name, `discard` removes one that a kill has left.
        with tempfile.TemporaryDirectory(prefix="new-gridtool-", dir=self.spill_folder) as folder:
            yield Path(folder)

            self.check_is_current()
            for file in walk(Path(folder)):
                open_tree(self.dest).put(str(file.relative_to(folder)), file.read_bytes())

    @property
    def spill_folder(self) -> Path | None:
        """A worker on another machine has no such folder, and uses its own temporary one."""
        return self.root.parent if self.root.parent.is_dir() else None


class BucketStaging(Staging):
    output: BucketOutput

    def __init__(self, url: Address, names: FileNames | None, stand_in: Path, lock: Lock) -> None:
        assert names
        super().__init__(stand_in, lock)
        self.url, self.output = url, BucketOutput(self.root, dest=url)
        # What makes the store open, for other tools and then for gridtool.
        self._names, self._last = names, (*names.last, SUMS, MANIFEST)
        self._tree = open_tree(url)
        if self.holds_earlier_work and (url / MANIFEST).is_file():  # that run ended just before its last step
            with suppress(UnreachableError):
                self._tree.delete([MARKER])

    def begin(self, job: str, names: Iterable[str] = ()) -> None:
        """A bucket tells `T` from `t`, so any `names` will do."""
        self.output = BucketOutput(self.root, job.encode(), dest=self.url)
        if (earlier := self._tree.read(MARKER)) != self.output.job:
            self.discard()
            if earlier is not None:
                self._clear()
            self._tree.put(MARKER, self.output.job)
        super().begin(job)

    def _clear(self) -> None:
        """What an abandoned run with other options left behind would be taken for data."""
        keys = self._tree.sizes()
        inner_stores = tuple(
            f"{folder}/"
            for folder, name in map(posixpath.split, keys)
            if folder and (folder.endswith(self._names.suffix) or name in (MANIFEST, MARKER))
        )
        ours = (key for key in keys if key in self._last or self._names.has(key))
        self._tree.delete(key for key in ours if not key.startswith(inner_stores))

    def _intact(self, tasks: list[tuple[str, Finished]]) -> list[tuple[str, Finished]]:
        """An upload is whole or absent, so the listing is proof enough."""
        sizes = self._tree.sizes()
        return [it for it in tasks if all(sizes.get(extent.key) == extent.length for extent in it[1].extents)]

    def record(self, task: str, finished: Finished, durable: bool = True) -> None:
        super().record(task, finished, durable=False)

    def publish(self, key: str = ".") -> None:
        is_whole = len(self._intact(list(self.done.items()))) == len(self.done)
        self.lock.check()
        self.output.check_is_current(is_whole)
        metadata = [str(file.relative_to(self.root)) for file in walk(self.root)]

        def upload(key: str) -> None:
            self._tree.put(key, (self.root / key).read_bytes())

        for_each(upload, [key for key in metadata if key not in self._last], self._tree.place.workers)
        for key in filter(metadata.__contains__, self._last):
            upload(key)
        self._tree.delete([MARKER])


def local_place(dest: Location) -> Path:
    """The path to lock and journal beside: `dest` or, for a bucket, one that stands in for it."""
    place = container_of(dest)
    return UPLOADS.entry_for(place) if isinstance(place, Address) else place


def is_unfinished(dest: Location) -> bool:
    """The manifest goes last, so beside it a marker is only one that could not be deleted."""
    return isinstance(dest, Address) and (dest / MARKER).is_file() and not (dest / MANIFEST).is_file()
