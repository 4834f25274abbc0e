"""The main branch of a repository as a destination: the snapshot that a run builds on, and its commit."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gridtool.errors import GridtoolError
from gridtool.io.atomic import replacing
from gridtool.io.files import LOCAL, walk
from gridtool.io.hashing import digest
from gridtool.io.icechunk.markers import FIRST_SNAPSHOT, is_repository
from gridtool.io.icechunk.repository import (
    MAIN,
    RECORDS,
    in_our_words,
    library,
    storage_at,
)
from gridtool.io.icechunk.snapshot import Snapshot, Snapshots
from gridtool.io.places import open_tree
from gridtool.io.remote.objects import BUCKET
from gridtool.io.source import Location, Place
from gridtool.runtime.forks import is_icechunk_inherited

# What Icechunk writes before a repository exists. A file that is still being written ends in `#1`.
_BEGINNING = re.compile(
    rf"(snapshots|transactions)/{FIRST_SNAPSHOT}(#\d+)?|(repo|refs/branch.main/ref.json)#\d+"
)


@dataclass(frozen=True)
class Branch(Snapshot):
    """It reads as the branch was when the run began. Until a commit holds a store, it does not exist."""

    @classmethod
    def at(cls, where: Location) -> "Branch":
        library()
        if is_icechunk_inherited():
            raise GridtoolError(f"{where}: a forked process cannot write to Icechunk; start it with spawn")
        try:
            if is_repository(where):
                return cls(where.absolute(), Snapshot.of(where).id, str(where))
            if where.exists():
                raise GridtoolError(f"{where} exists and is not an Icechunk repository; give another DEST")
        except GridtoolError:
            if where.is_file() or not all(map(_BEGINNING.fullmatch, _keys(where))):
                raise
        return cls(where.absolute(), FIRST_SNAPSHOT, str(where))

    @property
    def own_place(self) -> Place:
        return _LOCAL if isinstance(self.repository, Path) else _REMOTE

    def is_dir(self) -> bool:
        return not self.key and self.id != FIRST_SNAPSHOT

    def writable_session(self) -> Any:
        with self.writing():
            session = self._open_or_create().writable_session(MAIN)
        if session.snapshot_id != self.id:
            raise self._lost()
        return session

    def _open_or_create(self) -> Any:
        """Icechunk can neither open a repository whose creation was cut short, nor create one over it."""
        where, leftovers = self.repository, {}
        storage = storage_at(where, to_write=True)
        if self.id == FIRST_SNAPSHOT and all(map(_BEGINNING.fullmatch, keys := list(_keys(where)))):
            if isinstance(where, Path):
                for key in keys:
                    (where / key).unlink()
            else:
                leftovers = {key: open_tree(where).read(key) for key in keys}
                open_tree(where).delete(keys)
        try:
            return library().Repository.open_or_create(storage)
        except library().IcechunkError as error:
            # A bucket has no lock, so they may belong to a writer that is alive.
            for key, data in leftovers.items():
                if data is not None:
                    self._put(key, bytes(data))
            if re.search("conflict|clean prefix|already exists|updated by other", str(error)):
                raise self._lost() from None
            raise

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
        return GridtoolError(f"another writer got to {self} first, so this run changed nothing; run again")


def _keys(where: Location) -> Iterable[str]:
    if isinstance(where, Path):
        return (str(it.relative_to(where)) for it in walk(where)) if where.exists() else ()
    return open_tree(where).sizes()


class _Branches(Snapshots):
    noun = "an Icechunk repository"
    is_writable = can_commit = True


_LOCAL, _REMOTE = _Branches(LOCAL), _Branches(BUCKET)
