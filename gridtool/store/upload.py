"""Build a Zarr store in a bucket, which cannot rename: data goes first, and metadata last.

A marker object says that the prefix holds an unfinished store of ours. The journal and any spill stay in the
user's cache folder.
"""

import posixpath
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gridtool.errors import GridtoolError
from gridtool.io.files import walk
from gridtool.io.hashing import digest
from gridtool.io.lock import Lock
from gridtool.io.places import open_tree
from gridtool.io.source import Address
from gridtool.runtime.machine import cache_folder
from gridtool.runtime.threads import for_each
from gridtool.store.manifest import MANIFEST, MARKER, SUMS
from gridtool.store.staging import Finished, Staging, TaskOutput

# What makes the store open, for other tools and then for gridtool.
_LAST = ("zarr.json", ".zgroup", ".zmetadata", SUMS, MANIFEST)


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
        with tempfile.TemporaryDirectory(prefix="gridtool-", dir=self.spill_folder) as folder:
            yield Path(folder)

            self.check_is_current()
            for file in walk(Path(folder)):
                open_tree(self.dest).put(str(file.relative_to(folder)), file.read_bytes())

    @property
    def spill_folder(self) -> Path | None:
        """A worker on another machine has no such folder, and uses its own temporary one."""
        return self.root.parent if self.root.parent.is_dir() else None


class RemoteStaging(Staging):
    output: BucketOutput

    def __init__(self, url: Address, stand_in: Path, lock: Lock) -> None:
        super().__init__(stand_in, lock)
        self.url, self.output = url, BucketOutput(self.root, dest=url)
        self._tree = open_tree(url)

    def begin(self, job: str) -> None:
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
        folders = {key: posixpath.dirname(key) for key in keys}
        stores = tuple(
            f"{it}/" for key, it in folders.items() if it and (it.endswith(".zarr") or _is_mark(key))
        )
        self._tree.delete(key for key in keys if _is_zarr_key(key) and not key.startswith(stores))

    def _intact(self, tasks: list[tuple[str, Finished]]) -> list[tuple[str, Finished]]:
        """An upload is whole or absent, so the listing is proof enough."""
        sizes = self._tree.sizes()
        return [it for it in tasks if all(sizes.get(extent.key) == extent.length for extent in it[1].extents)]

    def record(self, task: str, finished: Finished, durable: bool = True) -> None:
        super().record(task, finished, durable=False)

    def check_distinct(self, names: object) -> None:
        """A bucket tells `T` from `t`."""

    def publish(self, key: str = ".") -> None:
        sizes = self._tree.sizes()
        is_whole = all(sizes.get(extent.key) == extent.length for extent in self.extents)
        self.lock.check()
        self.output.check_is_current(is_whole)
        metadata = [str(file.relative_to(self.root)) for file in walk(self.root)]

        def upload(key: str) -> None:
            self._tree.put(key, (self.root / key).read_bytes())

        for_each(upload, [key for key in metadata if key not in _LAST], self._tree.place.workers)
        for key in filter(metadata.__contains__, _LAST):
            upload(key)
        self._tree.delete([MARKER])


def stand_in(url: Address) -> Path:
    """A local path to lock and journal beside, in the bucket's stead."""
    return cache_folder() / "uploads" / digest(str(url).encode())


def is_unfinished(url: Address) -> bool:
    """The manifest goes last, so beside it a marker is only one that could not be deleted."""
    return (url / MARKER).is_file() and not (url / MANIFEST).is_file()


def _is_mark(key: str) -> bool:
    return posixpath.basename(key) in (MANIFEST, MARKER)


def _is_zarr_key(key: str) -> bool:
    name = key.rpartition("/")[2]
    return name in (*_LAST, ".zarray", ".zattrs", "c") or name.replace(".", "").isdigit()
