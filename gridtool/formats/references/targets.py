"""The files that references point at."""

import os
import re
import threading
from pathlib import Path

from gridtool.errors import DamageError, GridtoolError
from gridtool.formats.index.names import refuse_local
from gridtool.io.places import SourceFile, location, place_of
from gridtool.io.source import ByteSource, Location
from gridtool.io.stamp import note, stamp_of
from gridtool.model.dataset import Dataset
from gridtool.runtime.threads import thread_map

# fsspec's other names for our places.
_ALIASES = {"file": "", "local": "", "s3a": "s3://", "gcs": "gs://", "abfs": "az://"}


def mark_of(file: SourceFile) -> list[int]:
    """What shows that a file is not the one that was indexed."""
    stamp = file.stamp
    return [stamp.size, stamp.modified_ns if file.path else stamp.inode]


def resolve(url: str, holder: str) -> Location:
    """Where a URL in the references named `holder` leads."""
    if re.match(r"\w+::", url) or re.search(r"::\w+://", url) or "\0" in url:
        raise GridtoolError(f"{holder} has a chained or garbled URL; only plain paths and URLs are followed")
    scheme, separator, rest = url.partition("://")
    try:
        where = location(_ALIASES[scheme] + rest if separator and scheme in _ALIASES else url)
        os.fsencode(str(where))
    except (GridtoolError, ValueError, RuntimeError) as error:
        raise GridtoolError(f"{holder} points where gridtool cannot read: {error}") from None
    if not isinstance(where, Path):
        return where
    refuse_local(holder, where)
    if where.is_absolute():
        return where
    # fsspec starts from the working folder, though whoever made the file most likely meant its own.
    beside = Path(holder).parent / where
    if not os.path.exists(where):
        return beside
    if os.path.exists(beside) and not beside.samefile(where):
        raise GridtoolError(
            f"{holder} points at {where}, which is both here and beside it; run from its folder"
        )
    return where


class Target(SourceFile):
    """It may be missing until it is read, and a remote one is not asked about until then."""

    _version: tuple[int, ...] = ()

    def __init__(self, where: Location, holder: str, mark: object = None) -> None:
        self.where, self._holder, self._mark = where, holder, mark
        self.name, self.place = str(where), place_of(where)
        self._locks: dict[int, threading.Lock] = {}
        self._is_found = isinstance(where, Path) and os.path.isfile(where)
        if self._is_found:
            super().__init__(where)
            self._version = self._seen.version
        elif isinstance(where, Path):
            self.sightings = ((os.path.abspath(where), None),) if _is_absent(where) else ()

    def open(self) -> ByteSource:
        if not self._is_found:
            self._find()
        file = super().open()
        if self._mark is not None and self._mark != mark_of(self):
            raise DamageError(
                f"{self.name} changed since {self._holder} was written; run `gridtool index` again"
            )
        return file

    def _find(self) -> None:
        if isinstance(self.where, Path):
            note(self.sightings)
            raise DamageError(f"{self.name} is missing or not a file, and {self._holder} points at it")
        with self._locks.setdefault(os.getpid(), threading.Lock()):  # a fork may have left another held
            if not self._is_found:
                super().__init__(self.where)
                self._is_found = True

    def survey(self, may_ask: bool) -> None:
        """Give a remote file a `version`. One that is not known differs every time."""
        self._version = self.asked_version() if may_ask else (*os.urandom(8),)

    def asked_version(self) -> tuple[int, ...]:
        """From now on, only this version is read."""
        try:
            return self.open().stamp.version
        except GridtoolError:  # which matters only if it is read
            return (*os.urandom(8),)

    @property
    def version(self) -> tuple[int, ...]:
        return self._version

    def close(self) -> None:
        if self._is_found:
            super().close()

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_locks": {}}


def _is_absent(path: Path) -> bool:
    try:
        return stamp_of(path) is None
    except OSError:
        return False


def targets_of(dataset: Dataset) -> list[Target]:
    return [it for it in dataset.files if isinstance(it, Target)]


def remote_versions(dataset: Dataset) -> list[tuple[int, ...]]:
    """The references stay as they are when a remote file changes, so this asks about each."""
    remote = [it for it in targets_of(dataset) if not isinstance(it.where, Path)]
    return list(thread_map(Target.asked_version, remote, dataset.place.workers)) if remote else []
