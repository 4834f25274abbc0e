"""Build a store in a session of an Icechunk repository, and publish it as one commit."""

import json
import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gridtool.io.files import OpenFile, walk
from gridtool.io.icechunk.branch import Branch
from gridtool.io.icechunk.repository import library
from gridtool.io.icechunk.session import Writer
from gridtool.io.lock import Lock
from gridtool.io.source import Location
from gridtool.store.checksums import Extent
from gridtool.store.manifest import MANIFEST, SUMS, Manifest
from gridtool.store.staging import Finished, Staging, TaskOutput

_CHUNK = re.compile(r"/c(/\d+)*$")


@dataclass(frozen=True)
class SessionOutput(TaskOutput):
    dest: Branch = field(kw_only=True)
    # A pickled fork that has all the metadata and no chunks. Each process writes into a copy of it.
    blank: bytes = field(kw_only=True, default=b"")
    forks: list[Any] = field(kw_only=True, default_factory=list)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        # In the root, so that the next run clears what a killed one leaves.
        within = self.root if self.root.is_dir() else None
        with tempfile.TemporaryDirectory(prefix="gridtool-", dir=within) as folder:
            yield Path(folder)

            with self.dest.writing():
                writer = Writer(self.dest.name, self.forks[0])
                for file in walk(Path(folder)):
                    # Mapped, since fresh pages to read it into are slow.
                    writer.put(str(file.relative_to(folder)), OpenFile(str(file), file.name).map())

    @property
    def spill_folder(self) -> Path | None:
        """A worker on another machine has no such folder, and uses its own temporary one."""
        return self.root.parent if self.root.parent.is_dir() else None

    def hand_over(self) -> bytes:
        changes, self.forks[:] = pickle.dumps(self.forks[0]), [pickle.loads(self.blank)]
        return changes


class SessionStaging(Staging):
    output: SessionOutput
    is_transaction = True

    def __init__(self, branch: Location, stand_in: Path, lock: Lock) -> None:
        assert isinstance(branch, Branch)
        super().__init__(stand_in, lock)
        self.branch, self.output = branch, SessionOutput(self.root, dest=branch)

    def begin(self, job: str, names: Iterable[str] = ()) -> None:
        """A session ends with its process, so there is nothing to resume."""
        self.discard()
        super().begin(job)
        self._session = self.branch.writable_session()

    def declare(self, metadata: Mapping[str, bytes], kept: Sequence[Extent]) -> None:
        with self.branch.writing():
            # Icechunk 1 forks no session that has changes, and 2 merges no two forks that delete one array.
            early_fork = self._session.fork() if library().__version__.startswith("1.") else None
            writer = Writer(self.branch.name, early_fork or self._session)
            old = writer.metadata()
            staying = {_CHUNK.sub("/zarr.json", it.key) for it in kept if _CHUNK.search(it.key)}
            staying |= _groups(old) & _groups(metadata)
            for key in sorted(old, key=_depth, reverse=True):
                if key not in staying:
                    writer.delete(key)
                    del old[key]
            for key in sorted(metadata, key=_depth):
                if old.get(key) != metadata[key]:
                    writer.put(key, metadata[key])
            fork = early_fork or self._session.fork()
            self.output = replace(self.output, blank=pickle.dumps(fork), forks=[fork])
        self._is_edit = bool(kept)

    def record(self, task: str, finished: Finished, durable: bool = True) -> None:
        self.lock.check()
        self.done[task] = finished._replace(changes=None)
        if finished.changes:
            with self.branch.writing():
                self._session.merge(pickle.loads(finished.changes))

    def publish(self, key: str = ".") -> None:
        self.lock.check()
        new, old = Manifest.at(self.root), Manifest.at(self.branch) if self._is_edit else None
        assert new
        with self.branch.writing():
            self._session.merge(self.output.forks[0])
            writer = Writer(self.branch.name, self._session)
            for gone in old.objects.keys() - new.objects.keys() - old.metadata.keys() if old else ():
                with suppress(library().IcechunkError, KeyError):  # it went with its array
                    writer.delete(gone)
            # Where only the manifest is new: Icechunk commits no session that has changed nothing.
            if not self._session.has_uncommitted_changes:
                root = writer.metadata()["zarr.json"]
                writer.put("zarr.json", root + b" ")
                writer.put("zarr.json", root)
        records = {it: (self.root / it).read_bytes() for it in (MANIFEST, SUMS)}
        message = "Update with gridtool" if old else "Convert with gridtool"
        self.published = self.branch.commit(self._session, message, records)


def _depth(key: str) -> int:
    return key.count("/")


def _groups(metadata: Mapping[str, bytes]) -> set[str]:
    return {key for key, document in metadata.items() if json.loads(document)["node_type"] == "group"}
