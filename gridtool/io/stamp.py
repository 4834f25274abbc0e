"""What "changed" means for a file, and how a read learns which files its values came from.

A source notes each file that it is about to read, with the stamp that it knows it by. Whoever keeps the
values keeps those sightings too, and the values hold for as long as the sightings do.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import wraps
from typing import NamedTuple, ParamSpec, TypeVar, TypeVarTuple

from gridtool.errors import ChangedError, GridtoolError

Arguments = TypeVarTuple("Arguments")
P = ParamSpec("P")
R = TypeVar("R")

_REPEATS = 3
_FEW_FILES = 8


class Stamp(NamedTuple):
    """What its place says of a file. Unlike `modified_ns`, `changed_ns` cannot be set back."""

    size: int
    modified_ns: int
    changed_ns: int
    inode: int  # or what else tells this file from another that takes its name, such as a hash of its ETag

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        # This takes half as long as calling the class.
        return tuple.__new__(cls, (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))

    @property
    def version(self) -> tuple[int, int, int]:
        """What a `chmod` or a new link leaves alone. So does an edit whose time was put back."""
        return self.size, self.modified_ns, self.inode


# By scheme, for places whose reads note URLs.
REMOTE_STAMPS: dict[str, Callable[[str], Stamp | None]] = {}


def stamp_of(file: str | bytes | os.PathLike[str] | int) -> Stamp | None:
    """The stamp of a path or a descriptor, or None where there is no file."""
    try:
        status = os.stat(file)
    except (FileNotFoundError, NotADirectoryError):
        remote = REMOTE_STAMPS.get(str(file).partition("://")[0]) if "://" in str(file) else None
        return remote(str(file)) if remote else None
    # Every read comes here, so `Stamp.of` is spelled out.
    return tuple.__new__(Stamp, (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))


def visible_stamp(path: os.PathLike[str]) -> Stamp | None:
    """Also None where the file may not be looked at."""
    with suppress(OSError):
        return stamp_of(path)
    return None


def is_rewritten(before: Stamp | None, now: Stamp | None) -> bool:
    """Whether the file surely changed. If its stamps differ in any other way, it must be read anew."""
    return (before and before.version) != (now and now.version)


class TouchedError(GridtoolError):
    """Only a ctime moved during a job. That is most likely harmless, but only a new run can show it."""


def again_if_touched(job: Callable[P, R]) -> Callable[P, R]:
    @wraps(job)
    def repeated(*arguments: P.args, **options: P.kwargs) -> R:
        for _ in range(_REPEATS):
            with suppress(TouchedError):
                return job(*arguments, **options)
        return job(*arguments, **options)

    return repeated


def changed_error(name: str) -> GridtoolError:
    return ChangedError(f"{name} changed while it was being read; open it again")


# An absolute path, and the stamp that was found there.
Sighting = tuple[str, Stamp | None]

_noting: ContextVar[Callable[[Iterable[Sighting]], None] | None] = ContextVar("noting", default=None)
is_checked_later = ContextVar("is_checked_later", default=False)


def outdated(sightings: Iterable[Sighting]) -> list[Sighting]:
    if isinstance(sightings, list | frozenset) and len(sightings) > _FEW_FILES:
        from gridtool.io.statx import surely_hold

        if surely_hold(sightings):
            return []
    return [it for it in sightings if stamp_of(it[0]) != it[1]]


def note(sightings: Iterable[Sighting]) -> None:
    """Say that the read on this thread relies on these files."""
    if listener := _noting.get():
        listener(sightings)


@contextmanager
def checking_later(promised: bool) -> Iterator[None]:
    """The caller promises to check what is noted, before anyone sees the values."""
    token = is_checked_later.set(promised)
    try:
        yield
    finally:
        is_checked_later.reset(token)


def trace(seen: set[Sighting], read: Callable[[*Arguments], R], *arguments: *Arguments) -> R:
    """Call `read`, and add the files that it relies on to `seen`, even if it fails."""
    token = _noting.set(seen.update)
    try:
        return read(*arguments)
    finally:
        _noting.reset(token)


class _SightedError(Exception):
    pass


def first_sightings(read: Callable[[], object]) -> set[Sighting]:
    """What `read` would turn to first. It is stopped there, so this costs no I/O."""
    seen: set[Sighting] = set()

    def stop(sightings: Iterable[Sighting]) -> None:
        seen.update(sightings)
        raise _SightedError

    context = copy_context()
    context.run(_noting.set, stop)
    with suppress(_SightedError):
        context.run(read)
    return seen
