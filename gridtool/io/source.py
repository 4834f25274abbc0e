"""What the rest of gridtool knows of where bytes lie: a byte source, a tree of them, and their place."""

# ruff: noqa: B027 (hints and watching are optional)

import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any, Self, TypeVar

from gridtool.errors import DamageError, GridtoolError
from gridtool.io.stamp import Sighting, Stamp
from gridtool.lazy import cached_property
from gridtool.runtime.machine import usable_cores

T = TypeVar("T")
R = TypeVar("R")
# Anything with the buffer protocol, which Python 3.11 has no type for.
Buffer = Any


class Address(ABC):
    """A location that is not a local path, with the little of `Path`'s interface that gridtool needs."""

    scheme: str
    key: str

    @property
    def own_place(self) -> "Place":
        return PLACES[self.scheme]

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @abstractmethod
    def is_file(self) -> bool: ...

    @abstractmethod
    def is_dir(self) -> bool: ...

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    @property
    def container(self) -> "Location":
        """The folder or prefix in which its bytes lie."""
        return self

    @property
    def identity(self) -> str:
        """Tells it from every other, and holds no secret."""
        return str(self)

    def matches(self) -> list[Self]:
        """What this means if it is a glob."""
        return [self]

    @property
    def suffix(self) -> str:
        return Path(self.key).suffix

    def absolute(self) -> Self:
        return self

    resolve = absolute


Location = Path | Address


class ByteSource(ABC):
    """One version of a file. Threads can share it, and a read past its end is an error."""

    name: str
    size: int
    stamp: Stamp
    sightings: tuple[Sighting, ...] = ()
    header: Any = None  # for the reader to keep what it parsed from this very version

    @abstractmethod
    def read(self, offset: int, length: int) -> Buffer: ...

    def read_into(self, offset: int, buffer: Buffer) -> None:
        memoryview(buffer)[:] = self.read(offset, len(buffer))

    def check(self) -> None:
        """For one that is part of a watched file: note that file, and raise if it was rewritten."""

    def underlying(self) -> tuple["ByteSource", int]:
        """The outermost file that has these very bytes, and where they start in it."""
        return self, 0

    def announce(self, offset: int, length: int) -> None:
        """A hint that these bytes will be read soon."""

    def preload(self, offset: int, length: int) -> None:
        """A hint that is worth waiting for: much of this large range will be read."""

    def map(self) -> mmap.mmap:
        raise GridtoolError(f"{self.name} must be a local file; download it first")

    @cached_property
    def mapping(self) -> mmap.mmap:
        """One `map` that all readers share."""
        return self.map()

    def _cut(self, size: int, needed: int) -> DamageError:
        return DamageError(f"{self.name} is truncated: it has {size:,} bytes and needs at least {needed:,}")


class Tree(ABC):
    """The byte sources of a store, by key. What is left empty here matters only where files are watched."""

    name: str
    place: "Place"
    local_path: Path | None = None
    can_list = True
    version: tuple[int, ...] = ()  # differs between two openings if the store was replaced in between
    knows_keys = False  # whether `sizes` costs nothing
    opened_as: object = None  # what its manifest held, if it was opened as a grid of ours

    @abstractmethod
    def open(self, key: str) -> ByteSource | None: ...

    @abstractmethod
    def read(self, key: str) -> bytes | None: ...

    @abstractmethod
    def close(self) -> None: ...

    def read_all(self, keys: Iterable[str]) -> Iterator[bytes | None]:
        return self.place.map(self.read, keys)

    def size_of(self, key: str) -> int | None:
        """None where it would take a request to find out. An absent object has no bytes."""
        return None

    @property
    def path(self) -> Path:
        """For work that only a local folder allows."""
        if self.local_path is None:
            raise self.place.refusal(self.name)
        return self.local_path

    # A place that cannot rename is written through these, an object at a time, each whole or not at all.

    def put(self, key: str, data: bytes) -> None:
        raise GridtoolError(f"{self.name}: nothing can be written to {self.place.noun}")

    def delete(self, keys: Iterable[str]) -> None:
        raise self.place.refusal(self.name)

    def sizes(self) -> dict[str, int]:
        """Of all objects, by key."""
        raise self.place.refusal(self.name)

    @property
    def sightings(self) -> tuple[Sighting, ...]:
        return ()

    def watch(self, array: str, keys: Iterable[str]) -> None:
        """Remember the objects that say what an array's bytes mean."""

    def note(self, array: str, keys: Iterable[str] = ()) -> None:
        """Say that this read relies on them, and on `keys` as they are now."""

    def renew(self) -> None:
        """Take the objects as they are now."""

    def drop_if_changed(self, key: str) -> None:
        """So that `open` gives the object as it is now."""

    def check(self) -> None:
        """Raise if the store was replaced."""


class Place(ABC):
    """A kind of storage: how to open what is in it, and how best to work with it."""

    noun: str  # as in "only Zarr can be written to a bucket"
    latency_s = 0.0  # of a request; where there is any, reads are worth overlapping, merging and caching
    requests_at_once = 1  # that it takes to keep it busy
    can_rename = False  # and so replace or extend a dataset in one step
    can_commit = False  # which does the same without renaming
    is_watched = False  # whether reads note sightings; if not, each read must itself refuse a changed file
    is_writable = True
    survives_fork = True

    @abstractmethod
    def parse(self, text: str) -> Location: ...

    @abstractmethod
    def open(self, location: Any) -> ByteSource | None:
        """The file there, if it is one."""

    @abstractmethod
    def tree(self, location: Any) -> Tree: ...

    @abstractmethod
    def stamps(self, location: Any) -> Iterable[tuple[str, Stamp | None]]:
        """The name and stamp of the file there, or else of each below, in a fixed order."""

    def size(self, location: Any) -> int:
        return sum(stamp.size for _, stamp in self.stamps(location) if stamp)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """`map` for calls that read from here. A place may make them all at once, and merge their ranges."""
        return map(function, items)

    def before_forks(self, locations: list[Any]) -> None:
        """Fetch what forked readers should inherit, since they could not hand it back."""

    def requesting(self, name: object) -> AbstractContextManager[None]:
        """Around a library's own reads of `name`, to put their errors in our words."""
        return nullcontext()

    @property
    def workers(self) -> int:
        """How many threads fit a job that mostly reads."""
        return max(usable_cores(), self.requests_at_once)

    def refusal(self, name: object) -> GridtoolError:
        return GridtoolError(f"{name}: only commands that read or convert grids work in {self.noun}")


# The module that registers each scheme. It loads on first use, so that local work does not wait for it.
_HOMES = dict.fromkeys(("s3", "gs", "az"), "remote.objects") | dict.fromkeys(("http", "https"), "web.place")


class _Places(dict[str, Place]):
    """By scheme. That of local paths is empty."""

    def __missing__(self, scheme: str) -> Place:
        import_module(f"gridtool.io.{_HOMES[scheme]}")
        return self[scheme]

    @property
    def schemes(self) -> list[str]:
        """Of those not yet loaded too."""
        return [*(_HOMES | self)]


PLACES = _Places()


def register(place: Place, *schemes: str) -> Place:
    PLACES.update(dict.fromkeys(schemes, place))
    return place
