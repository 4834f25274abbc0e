"""The main branch of a repository as a destination: the snapshot that a run builds on, and its commit."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gridtool.errors import GridtoolError
from gridtool.io.atomic import replacing
from gridtool.io.files import LOCAL
from gridtool.io.hashing import digest
from gridtool.io.icechunk.repository import (
    FIRST_SNAPSHOT,
    MAIN,
    RECORDS,
    in_our_words,
    is_inherited,
    is_repository,
    library,
    storage_at,
)
from gridtool.io.icechunk.snapshot import Snapshot, Snapshots
from gridtool.io.places import open_tree
from gridtool.io.remote.objects import BUCKET
from gridtool.io.source import Location, Place


@dataclass(frozen=True)
class Branch(Snapshot):
    """It reads as the branch was when the run began. Until a commit holds a store, it does not exist."""

    @classmethod
    def at(cls, where: Location) -> "Branch":
        library()
        if is_inherited():
            raise GridtoolError(f"{where}: a forked process cannot write to Icechunk; start it with spawn")
        if is_repository(where):
            return cls(where.absolute(), Snapshot.of(where).id, str(where))
        if any(where.iterdir()) if isinstance(where, Path) and where.is_dir() else where.exists():
            raise GridtoolError(f"{where} exists and is not an Icechunk repository; give another DEST")
        return cls(where.absolute(), FIRST_SNAPSHOT, str(where))

    @property
    def own_place(self) -> Place:
        return _LOCAL if isinstance(self.repository, Path) else _REMOTE

    def is_dir(self) -> bool:
        return not self.key and self.id != FIRST_SNAPSHOT

    def writable_session(self) -> Any:
        with self.writing():
            storage = storage_at(self.repository, to_write=True)
            session = library().Repository.open_or_create(storage).writable_session(MAIN)
        if session.snapshot_id != self.id:
            raise self._lost()
        return session

    def commit(self, session: Any, message: str, records: Mapping[str, bytes]) -> "Branch":
        """Icechunk holds only Zarr's own objects, so `records` lie beside them, and the commit names them."""
        names = {key: digest(data) for key, data in records.items()}
        for key, data in records.items():
            self._put(f"{RECORDS}/{names[key]}", data)
        with self.writing():
            return replace(self, id=session.commit(message, {RECORDS: names}), _readers=[])

    def _put(self, key: str, data: bytes) -> None:
        if isinstance(self.repository, Path):
            (self.repository / RECORDS).mkdir(exist_ok=True)
            with replacing(self.repository / key) as file:
                file.write(data)
        else:
            open_tree(self.repository).put(key, data)

    @contextmanager
    def writing(self) -> Iterator[None]:
        with in_our_words(self.name):
            try:
                yield
            except library().ConflictError:
                raise self._lost() from None

    def _lost(self) -> GridtoolError:
        return GridtoolError(
            f"another writer committed to {self} first, so this run changed nothing; run again"
        )


class _Branches(Snapshots):
    noun = "an Icechunk repository"
    is_writable = can_commit = True


_LOCAL, _REMOTE = _Branches(LOCAL), _Branches(BUCKET)
