"""From a location to what is there, in whichever place."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import xxhash

from gridtool.errors import GridtoolError
from gridtool.io.files import LOCAL, OpenFile
from gridtool.io.pool import Handles
from gridtool.io.source import PLACES, Address, ByteSource, Location, Place, Tree
from gridtool.io.stamp import Sighting, Stamp, changed_error, is_rewritten, note, stamp_of
from gridtool.runtime.threads import thread_map

R = TypeVar("R")


def location(given: str | os.PathLike[str] | Address) -> Location:
    if isinstance(given, Address):
        return given
    scheme = found[1] if isinstance(given, str) and (found := re.match(r"(\w+)://", given)) else ""
    if scheme and scheme not in PLACES.schemes:
        *some, last = "a local path", *(f"{it}://" for it in PLACES.schemes if it)
        raise GridtoolError(f"{scheme}:// is not supported; use {', '.join(some)} or {last}")
    return PLACES[scheme].parse(os.fspath(given))


def place_of(where: Location) -> Place:
    return where.own_place if isinstance(where, Address) else LOCAL


def container_of(where: Location) -> Location:
    return where.container if isinstance(where, Address) else where


def open_tree(where: Location) -> Tree:
    return place_of(where).tree(where)


def map_over(function: Callable[[Location], R], paths: Sequence[Location]) -> Iterator[R]:
    """`map`, on many threads where the calls would mostly wait for requests."""
    workers = max((place_of(path).requests_at_once for path in paths), default=1)
    return thread_map(function, paths, workers if len(paths) > 1 else 1)


def before_forks(paths: Sequence[Location]) -> None:
    remote = [path for path in paths if isinstance(path, Address) and path.scheme]
    for place in dict.fromkeys(map(place_of, remote)):
        place.before_forks([path for path in remote if place_of(path) is place])


def stamp(*paths: Location) -> str:
    """Changes whenever any of the files, or any file in the folders, is written, replaced or moved."""
    return stamp_and_version(*paths)[0]


def stamp_and_version(*paths: Location) -> tuple[str, str]:
    """For the version, a new ctime alone does not count, so equal versions prove nothing."""
    strict, lenient = xxhash.xxh3_128(), xxhash.xxh3_128()
    for stamps in map_over(lambda path: place_of(path).stamps(path), paths):
        for name, found in stamps:
            strict.update(ascii((name, found and (*found,))).encode())
            lenient.update(ascii((name, found and found.version)).encode())
    return strict.hexdigest(), lenient.hexdigest()


def size_on_disk(*paths: Location) -> int:
    return sum(map_over(lambda path: place_of(path).size(path), paths))


class SourceFile:
    """A file that must stay as it was when first seen, however often the pool lets go of it.

    A new ctime alone, as after `chmod`, stops no read. Whoever keeps or publishes values checks `sightings`.
    """

    path = ""  # the local one, if it has one
    sightings: tuple[Sighting, ...] = ()
    _held: ByteSource | None = None  # a source that is not watched, and so checks its own reads

    def __init__(self, where: Location) -> None:
        self.name, self.place = str(where), place_of(where)
        self._handles: Handles[OpenFile] = Handles()
        if isinstance(where, Path):
            self.path, self._seen = os.path.abspath(where), Stamp.of(os.stat(where))
            self.sightings = ((self.path, self._seen),)
        elif held := self.place.open(where):
            self._held, self._seen, self.sightings = held, held.stamp, held.sightings
        else:
            raise GridtoolError(f"{where}: no such object")

    def open(self) -> ByteSource:
        if self._held:
            return self._held
        file = self._handles.get("")
        if file is None:
            self.check()
            file = self._handles.keep("", OpenFile(self.path, self.name))
        self.check(file.fd)
        return file

    def check(self, descriptor: int | None = None) -> None:
        if self.path:
            note(self.sightings)
            now = stamp_of(self.path if descriptor is None else descriptor)
            if now != self._seen and is_rewritten(self._seen, now):
                raise changed_error(self.name)
        elif self._held:
            self._held.check()

    def close(self) -> None:
        self._handles.clear()

    @property
    def stamp(self) -> Stamp:
        return self._seen

    @property
    def version(self) -> tuple[int, ...]:
        return self._seen.version
