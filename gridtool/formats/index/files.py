"""The files that an index names. Each is held to what the index knows of it when it is first touched."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from gridtool.errors import AbsentError, ChangedError, GridtoolError, UnreachableError
from gridtool.formats.format import GridFormat
from gridtool.formats.index.catalog import Catalog
from gridtool.formats.index.recording import WHOLLY_SAMPLED_BYTES, identity_of, record, sample_of
from gridtool.formats.index.records import Outline
from gridtool.io.files import LOCAL
from gridtool.io.hashing import digest
from gridtool.io.places import SourceFile, map_over, place_of
from gridtool.io.source import PLACES, ByteSource, Location, Place
from gridtool.io.stamp import Sighting, Stamp
from gridtool.store.typed import from_json

R = TypeVar("R")
Formats = dict[str, GridFormat]

# Each file that has been read takes a few kB.
MOST_KEPT_FILES = 4096


class StaleError(ChangedError):
    """A file is not what its index says."""


def present(where: Location) -> SourceFile | None:
    with suppress(FileNotFoundError, NotADirectoryError, AbsentError):
        if isinstance(where, Path) or not place_of(where).is_writable or where.is_file():
            return SourceFile(where)
    return None


class IndexedFile(SourceFile):
    def __init__(self, catalog: Catalog, number: int, formats: Formats) -> None:
        self.catalog, self.number, self.formats, self.row = catalog, number, formats, catalog.row(number)
        self.where = catalog.names.location(self.row.name)
        self.name, self.place = str(self.where), place_of(self.where)
        self.path = self.name if isinstance(self.where, Path) else ""
        self._found: SourceFile | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return IndexedFile, (self.catalog, self.number, self.formats)

    def open(self) -> ByteSource:
        return self._using(SourceFile.open)

    def check(self, descriptor: int | None = None) -> None:
        self._using(SourceFile.check)

    def close(self) -> None:
        if self._found:
            self._found.close()

    @property
    def sightings(self) -> tuple[Sighting, ...]:  # type: ignore[override]
        return self._using(lambda it: it.sightings)

    @property
    def stamp(self) -> Stamp:
        return self._using(lambda it: it.stamp)

    @property
    def version(self) -> tuple[int, ...]:
        return self.stamp.version

    def _using(self, use: Callable[[SourceFile], R]) -> R:
        if self._found:
            with suppress(GridtoolError):  # it has been written since, though perhaps with the same bytes
                return use(self._found)
        found = present(self.where)
        if not found or not self.is_same(found):
            command = f"gridtool index {shlex.quote(self.catalog.name)}"
            cause = "has changed since it was indexed" if found else "is missing"
            raise StaleError(f"{self.name} {cause}; run `{command}`")
        self._found = found
        return use(found)

    def is_untouched(self, found: SourceFile) -> bool:
        known = self.row.identity
        is_telling = self.path or not found.stamp.changed_ns  # a web server may give no ETag and no date
        return bool(is_telling) and identity_of(self.where, found.stamp, known.sample) == known

    @property
    def is_known_whole(self) -> bool:
        """Whether `is_same` compares every byte."""
        return bool(self.row.identity.sample) and self.row.identity.size <= WHOLLY_SAMPLED_BYTES

    def is_same(self, found: SourceFile) -> bool:
        """A copy has other times, so the bytes decide: all of a small file's, or else its header's."""
        if self.is_untouched(found):
            return True
        known, now = self.row.identity, identity_of(self.where, found.stamp)
        if now.size != known.size or (known.sample and sample_of(found) != known.sample):
            return False
        if self.is_known_whole:
            return True
        is_rewritten = (now.modified_ns, now.tag) != (known.modified_ns, known.tag)
        if is_rewritten and (not self.catalog.is_copy or "://" in self.row.name):
            return False
        blobs = self.catalog.blobs(self.row)
        with self.catalog.parsing():
            format = self.formats[from_json(blobs[0], Outline).format]
        try:
            return record(format, self.where, self.number == 0).blobs == blobs
        except UnreachableError:
            raise
        except GridtoolError:
            return False


class IndexedFiles(Sequence[IndexedFile]):
    """All of them, each made when asked for. As a dataset's `Origin`, this costs nothing for each file."""

    sightings: tuple[Sighting, ...] = ()  # an open index stays true, whatever takes its name

    def __init__(self, catalog: Catalog, formats: Formats) -> None:
        self.catalog, self.formats = catalog, formats
        self.version: tuple[int, ...] = (int(digest(ascii(catalog.header.digest).encode()), 16),)
        self._made: dict[int, IndexedFile] = {}
        schemes = [it for it in catalog.header.places if it in PLACES.schemes]
        places = (PLACES[it] if it else place_of(catalog.where) for it in schemes)
        self.place: Place = max(places, key=lambda it: it.latency_s, default=LOCAL)

    def __reduce__(self) -> tuple[object, ...]:
        return IndexedFiles, (self.catalog, self.formats)

    def __len__(self) -> int:
        return self.catalog.count

    def __getitem__(self, number: Any) -> Any:
        if (file := self._made.get(number)) is None:
            if len(self._made) >= MOST_KEPT_FILES:
                self._made.clear()
            file = self._made[number] = IndexedFile(self.catalog, number, self.formats)
        return file

    def __iter__(self) -> Iterator[IndexedFile]:
        return map(self.__getitem__, range(len(self)))

    def locations(self) -> list[Location]:
        return [self.catalog.names.location(self.catalog.row(n).name) for n in range(len(self))]

    def state(self) -> str:
        """Changes whenever any of the files does. It looks at them all."""
        return digest(
            ascii([self.version, *(it and it.stamp for it in map_over(present, self.locations()))]).encode()
        )

    def check(self) -> None:
        """Each read checks its own files."""

    def close(self) -> None:
        for file in list(self._made.values()):
            file.close()


def states_of(files: Sequence[object]) -> list[str]:
    """Of the indexes among a dataset's origins, whose own stamps say nothing of their files."""
    return [it.state() for it in indexes_among(files)]


def indexes_among(files: Sequence[object]) -> list[IndexedFiles]:
    return [it for it in files if isinstance(it, IndexedFiles)]
