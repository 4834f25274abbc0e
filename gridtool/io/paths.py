"""From what users type to the files they mean."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from gridtool.errors import GridtoolError
from gridtool.io.guard import restore, restore_matches
from gridtool.io.icechunk.markers import is_repository
from gridtool.io.places import container_of, location, place_of
from gridtool.io.source import Location

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]


def expand(paths: Paths) -> list[Path]:
    """`locate`, for what must be local."""
    return [path for given in listed(paths) for path in _local_matches(given)]


def locate(paths: Paths, ref: str | None = None, must_ask: bool = False) -> list[Location]:
    """The places in the order given, each glob replaced by its matches, with `part2` before `part10`.

    An Icechunk repository is replaced by its snapshot at `ref`, so that all that follows sees the same one.
    """
    found: list[Location] = []
    for given in listed(paths):
        if isinstance(place := location(given), Path):
            found += _local_matches(given)
        elif matches := place.matches():
            found += sorted(matches, key=lambda url: natural_order(url.key))
        else:
            raise GridtoolError(f"{place}: matches no object")
    pinned = [_snapshot_at(it, ref, must_ask) for it in found]
    if ref is not None and not any(pinned):
        raise GridtoolError(f"{found[0]} is not an Icechunk repository; leave out --ref")
    return [snapshot or it for snapshot, it in zip(pinned, found, strict=True)]


def _snapshot_at(path: Location, ref: str | None, must_ask: bool) -> Location | None:
    """In a bucket, a repository of another name is found only once it is opened, or by `must_ask`."""
    if isinstance(path, Path):
        is_likely = os.path.isdir(f"{path}/snapshots")
    else:
        is_likely = (must_ask and place_of(path).is_writable) or ref is not None or path.suffix == ".icechunk"
    if not is_likely:
        return None
    from gridtool.io.icechunk.snapshot import Snapshot

    return Snapshot.of(path, ref) if is_repository(path) else None


def locate_one(path: PathLike, command: str, ref: str | None = None) -> Location:
    place, *others = locate(path, ref)
    if others:
        raise GridtoolError(f"{others[0]}: {command} takes one dataset at a time")
    return place


def as_shown(given: Iterable[str]) -> list[str]:
    """As they were typed, but for the secrets in URLs."""
    return [it if isinstance(place := location(it), Path) else str(place) for it in given]


def listed(paths: Paths) -> list[PathLike]:
    if not (each := [paths] if isinstance(paths, str | os.PathLike) else list(paths)):
        raise GridtoolError("no source was given")
    return each


def local_path(given: PathLike) -> Path:
    """Taken for a path, `s3://bucket` would become a folder named `s3:`."""
    if not isinstance(place := location(given), Path):
        raise place_of(place).refusal(place)
    restore(place)
    return place


def local_folder(place: Location, action: str) -> Path:
    if container_of(place) is not place:
        raise GridtoolError(f"{place} is {place_of(place).noun}, which {action} does not take")
    if not isinstance(place, Path):
        raise GridtoolError(
            f"{place} is in {place_of(place).noun}, and {action} works on local datasets only"
        )
    if not place.is_dir():
        raise GridtoolError(f"{place} is a file, and {action} needs a Zarr store, raw store or pack")
    return place


def _local_matches(given: PathLike) -> list[Path]:
    local_path(given)
    text = os.path.expanduser(given)
    if glob.has_magic(text):
        restore_matches(text)
    matches = [Path(text)] if os.path.exists(text) else glob_matches(text)
    if not matches:
        cause = "matches no file" if glob.has_magic(text) else "no such file or folder"
        raise GridtoolError(f"{text}: {cause}")
    return matches


def glob_matches(pattern: str) -> list[Path]:
    matches = sorted(glob.glob(pattern, recursive=True), key=natural_order)
    if dangling := next((it for it in matches if not os.path.exists(it) and os.path.islink(it)), None):
        raise GridtoolError(f"{dangling} is a link to nothing; mend it or remove it")
    return list(map(Path, matches))


def natural_order(text: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text), text
