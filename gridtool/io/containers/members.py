"""The place that the inside of an archive is."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Self, TypeVar

from gridtool.io.containers.archive import Archive, open_archive
from gridtool.io.containers.listing import STORED
from gridtool.io.places import SourceFile
from gridtool.io.source import Address, Buffer, ByteSource, Location, Place, Tree
from gridtool.io.stamp import Sighting, Stamp

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Member(Address):
    """A file or folder in an archive. With no key it is the top folder, or what a compressed file holds."""

    archive: Archive
    key: str = ""
    scheme = ""

    def __str__(self) -> str:
        return self.archive.name_of(self.key)

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=f"{self.key}/{name}" if self.key else name)

    def is_file(self) -> bool:
        return self.key in self.archive.entries

    def is_dir(self) -> bool:
        return not self.is_file() and (not self.key or self.key in self.archive.folders)

    @property
    def suffix(self) -> str:
        """That of `a.nc.gz` is `.nc`."""
        name = PurePosixPath(str(self))
        return name.suffix if self.key else PurePosixPath(name.stem).suffix

    @property
    def own_place(self) -> Place:
        entry = self.archive.entries.get(self.key)
        return _Inside(self.archive.file.place, is_unpacked=entry is not None and entry.method != STORED)


def top_of(container: Location, kind: str, scratch_folder: Path) -> Member:
    outer = container.archive if isinstance(container, Member) else None
    return Member(open_archive(SourceFile(container), kind, scratch_folder.absolute(), outer))


class _MemberFile(ByteSource):
    def __init__(self, member: Member) -> None:
        self._archive, self._key, self.name = member.archive, member.key, str(member)
        entry, container = member.archive.entries[member.key], member.archive.file
        self.size = len(self._located()[1]) if entry.size is None or entry.refusal else entry.size
        self.stamp, self.sightings = container.stamp._replace(size=self.size), container.sightings

    def _located(self) -> tuple[ByteSource, range]:
        return self._archive.locate(self._key)

    def _at(self, offset: int, length: int) -> tuple[ByteSource, int]:
        if offset < 0 or offset + length > self.size:
            raise self._cut(self.size, offset + length)
        file, span = self._located()
        return file, span.start + offset

    def read(self, offset: int, length: int) -> Buffer:
        file, start = self._at(offset, length)
        data = file.read(start, length)
        if length == self.size:
            self._archive.check_read(self._key, data)
        return data

    def read_into(self, offset: int, buffer: Buffer) -> None:
        file, start = self._at(offset, len(buffer))
        file.read_into(start, buffer)
        if len(buffer) == self.size:
            self._archive.check_read(self._key, buffer)

    def underlying(self) -> tuple[ByteSource, int]:
        container, start = self._at(0, self.size)
        file, offset = container.underlying()
        return file, offset + start

    def announce(self, offset: int, length: int) -> None:
        file, span = self._located()
        file.announce(span.start + offset, length)

    def check(self) -> None:
        self._archive.file.check()


class _MemberFolder(Tree):
    knows_keys = True

    def __init__(self, top: Member) -> None:
        self._top, self.name, self.place = top, str(top), top.own_place
        self.version = top.archive.file.version
        self._opened: dict[str, ByteSource | None] = {}

    def open(self, key: str) -> ByteSource | None:
        self.check()
        if key not in self._opened:
            self._opened[key] = self._member(key)
        return self._opened[key]

    def read(self, key: str) -> bytes | None:
        file = self._member(key)
        return bytes(file.read(0, file.size)) if file else None

    def _member(self, key: str) -> ByteSource | None:
        file = self.place.open(self._top / key)
        if not file:  # an absent chunk reads as the fill value, and absent attributes as none
            self._top.archive.check_absent((self._top / key).key)
        return file

    def size_of(self, key: str) -> int:
        entry = self._top.archive.entries.get((self._top / key).key)
        return (entry and entry.size) or 0

    def sizes(self) -> dict[str, int]:
        prefix, entries = (self._top / "").key, self._top.archive.entries
        return {key[len(prefix) :]: it.size or 0 for key, it in entries.items() if key.startswith(prefix)}

    @property
    def sightings(self) -> tuple[Sighting, ...]:
        return self._top.archive.file.sightings

    def note(self, array: str, keys: Iterable[str] = ()) -> None:
        self.check()

    def check(self) -> None:
        self._top.archive.file.check()

    def close(self) -> None:
        self._opened.clear()


class _Inside(Place):
    """As slow as the place of the archive, unless the member is unpacked."""

    noun = "an archive"

    def __init__(self, outer: Place, is_unpacked: bool) -> None:
        self._outer, self.is_watched = outer, outer.is_watched
        if not is_unpacked:
            self.latency_s, self.requests_at_once = outer.latency_s, outer.requests_at_once
            self.survives_fork = outer.survives_fork

    def parse(self, text: str) -> Location:
        raise self.refusal(text)

    def open(self, location: Member) -> ByteSource | None:
        return _MemberFile(location) if location.is_file() else None

    def tree(self, location: Member) -> Tree:
        return _MemberFolder(location)

    def stamps(self, location: Member) -> list[tuple[str, Stamp]]:
        file = self.open(location)
        size = file.size if file else sum(self.tree(location).sizes().values())
        return [(str(location), location.archive.file.stamp._replace(size=size))]

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return self._outer.map(function, items) if self.latency_s else map(function, items)
