"""A repository at one snapshot, as a location and as a tree. Nothing in it ever changes."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from xxhash import xxh3_64_intdigest

from gridtool.errors import DamageError
from gridtool.io.files import LOCAL
from gridtool.io.icechunk.forks import ServedReader
from gridtool.io.icechunk.markers import is_repository
from gridtool.io.icechunk.repository import MAIN, TRUSTED
from gridtool.io.icechunk.session import Reader
from gridtool.io.places import open_tree, place_of
from gridtool.io.ranges import Coalescer
from gridtool.io.remote.objects import BUCKET
from gridtool.io.source import Address, Buffer, ByteSource, Location, Place, Tree
from gridtool.io.stamp import Stamp
from gridtool.options import names
from gridtool.runtime.forks import is_icechunk_inherited

T = TypeVar("T")
R = TypeVar("R")

# Icechunk holds nothing else, and takes any other key for a mistake.
_KEY = re.compile(r"(.*/)?(zarr\.json|c(/\d+)*)", re.DOTALL)


@dataclass(frozen=True)
class Snapshot(Address):
    repository: Location  # absolute
    id: str
    name: str = field(compare=False)  # of the repository, as it was given
    trusted: tuple[str, ...] = ()
    key: str = ""
    _readers: list[Reader] = field(default_factory=list, compare=False, repr=False)
    scheme = "icechunk"

    @classmethod
    def of(cls, where: Location, ref: str | None = None) -> "Snapshot":
        """Where a branch, tag or snapshot's id points now. A snapshot stays itself."""
        if isinstance(where, Snapshot):
            return where
        opening = where.absolute(), MAIN if ref is None else ref, (trusted := _trusted()), False
        if is_icechunk_inherited():
            return cls(where.absolute(), ServedReader(*opening).snapshot_id(), str(where), trusted)
        reader = Reader.at(*opening)
        return cls(where.absolute(), reader.snapshot_id(), str(where), trusted, _readers=[reader])

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.repository, self.id, self.name, self.trusted, self.key)

    def __str__(self) -> str:
        return f"{self.name}/{self.key}" if self.key else self.name

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=f"{self.key}/{name}" if self.key else name)

    def absolute(self) -> Self:
        return replace(self, name=str(self.repository))

    def resolve(self) -> Self:
        return replace(self, name=str(self.repository.resolve()))

    @property
    def reader(self) -> Any:
        opening = self.repository, self.id, self.trusted, True
        if is_icechunk_inherited():
            return ServedReader(*opening)
        if not self._readers:
            self._readers.append(Reader.at(*opening))
        return self._readers[0]

    @property
    def own_place(self) -> Place:
        return _LOCAL if isinstance(self.repository, Path) else _REMOTE

    @property
    def container(self) -> Location:
        return self.repository

    @property
    def stamp(self) -> Stamp:
        return Stamp(0, 0, 0, xxh3_64_intdigest(self.id.encode()))

    def is_file(self) -> bool:
        return False  # its objects are reached through its tree

    def is_dir(self) -> bool:
        return not self.key and is_repository(self.repository)


def _trusted() -> tuple[str, ...]:
    given = names(os.environ.get(TRUSTED))
    urls = (it if "://" in it else f"file://{os.path.abspath(it)}" for it in given)
    return tuple(it if it.endswith("/") else f"{it}/" for it in urls)


class SnapshotTree(Tree):
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.name, self.place = snapshot, snapshot.name, snapshot.own_place
        self.version = snapshot.stamp.version
        self._shards: dict[str, ByteSource | None] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return SnapshotTree, (self.snapshot,)

    def open(self, key: str) -> ByteSource | None:
        if record := self._record(key):
            return open_tree(self.snapshot.repository).open(record)
        if key not in self._shards:
            size = self.snapshot.reader.size(key) if _KEY.fullmatch(key) else None
            self._shards.setdefault(key, None if size is None else _Object(self.snapshot, key, size))
        return self._shards[key]

    def _record(self, key: str) -> str | None:
        return None if _KEY.fullmatch(key) else self.snapshot.reader.record_name(key)

    def read(self, key: str) -> Buffer:
        if record := self._record(key):
            if (found := open_tree(self.snapshot.repository).read(record)) is None:
                raise DamageError(f"{self.name}/{record} is missing, and the commit names it as its {key}")
            return found
        data = self.snapshot.reader.get(key) if _KEY.fullmatch(key) else None
        return bytes(data) if data is not None and key.endswith(".json") else data

    def names_in(self, folder: str) -> list[str]:
        return list(self.snapshot.reader.names_in(folder))

    def close(self) -> None:
        self._shards = {}


class _Object(ByteSource):
    def __init__(self, snapshot: Snapshot, key: str, size: int) -> None:
        self._snapshot, self._key, self._ranges = snapshot, key, Coalescer()
        self.name, self.size, self.stamp = str(snapshot / key), size, snapshot.stamp

    def read(self, offset: int, length: int) -> Buffer:
        if offset < 0 or offset + length > self.size:
            raise self._cut(self.size, offset + length)
        if not length:
            return b""
        if self._snapshot.own_place.latency_s:
            return self._ranges.read(offset, offset + length, self._fetch)
        return self._fetch(offset, offset + length)

    def _fetch(self, start: int, stop: int) -> Buffer:
        data = self._snapshot.reader.get(self._key, (start, stop))
        if data is None or len(data) != stop - start:
            raise DamageError(f"{self.name} is truncated")
        return data


class Snapshots(Place):
    noun = "an Icechunk snapshot"
    is_writable = survives_fork = False

    def __init__(self, like: Place) -> None:
        self.latency_s, self.requests_at_once = like.latency_s, like.requests_at_once

    def parse(self, text: str) -> Location:
        raise self.refusal(text)

    def open(self, location: Snapshot) -> None:
        return None

    def tree(self, location: Snapshot) -> Tree:
        return SnapshotTree(location)

    def stamps(self, location: Snapshot) -> list[tuple[str, Stamp]]:
        return [(str(location.repository), location.stamp)]

    def size(self, location: Snapshot) -> int:
        """Of the whole history."""
        return place_of(location.repository).size(location.repository)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return (
            BUCKET.map(function, items)
            if self.latency_s and not is_icechunk_inherited()
            else map(function, items)
        )


_LOCAL, _REMOTE = Snapshots(LOCAL), Snapshots(BUCKET)
