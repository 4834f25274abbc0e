"""Which files an index is to hold, and what has become of those that it holds."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gridtool.errors import GridtoolError, UnreachableError
from gridtool.formats.contents import Contents, contents_of
from gridtool.formats.index import SUFFIX
from gridtool.formats.index.catalog import Catalog
from gridtool.formats.index.files import IndexedFile, present
from gridtool.formats.index.names import Names, without_secrets
from gridtool.formats.index.recording import Recording, identity_of
from gridtool.formats.index.source import GridIndex
from gridtool.io.containers.members import Member
from gridtool.io.paths import PathLike, glob_matches, locate, natural_order
from gridtool.io.places import location, map_over
from gridtool.io.source import Location
from gridtool.store.typed import from_json


def remembered_sources(catalog: Catalog) -> list[str]:
    with catalog.parsing():
        return from_json(catalog.blob(catalog.header.sources), list[str])


def found_again(names: Names, sources: Sequence[str]) -> list[Location]:
    """What an index's own sources match now. What has gone is left out."""
    found: list[Location] = []
    for name in sources:
        if not isinstance(where := names.location(name), Path):
            matches = names.location(name, is_glob=True).matches()  # type: ignore[union-attr]
            found += sorted(matches, key=lambda it: natural_order(it.key))
        elif where.exists():
            found.append(where)
        else:
            pattern = os.fspath(str(names.location(name, is_glob=True)))
            found += glob_matches(pattern)
    are_there = map_over(lambda it: isinstance(it, Path) or it.exists(), found)
    return [it for it, is_there in zip(found, are_there, strict=True) if is_there]


def found_as_given(given: Sequence[PathLike], may_lack: bool) -> list[Location]:
    """With `may_lack`, a local name that matches nothing is a file that was removed."""
    found: list[Location] = []
    for it in given:
        try:
            found += locate(it)
        except GridtoolError:
            if not (may_lack and isinstance(location(it), Path)) or glob_matches(os.path.expanduser(it)):
                raise
    return list(map_over(_public, found))


def _public(where: Location) -> Location:
    """An index holds no secret, so its files must be reachable without."""
    if (bare := without_secrets(where)) == where:
        return where
    with suppress(UnreachableError, GridtoolError):
        ours, theirs = present(where), present(bare)
        if ours and theirs and getattr(ours.open(), "version", 0) == getattr(theirs.open(), "version", 1):
            return bare
    raise GridtoolError(
        f"{where} needs its query or password, which an index never holds; "
        "put the login in ~/.netrc, or download the files first"
    )


def grid_files(paths: list[Location], out: Location, has_folders: bool) -> Contents:
    paths = [it for it in paths if it.suffix != SUFFIX and it != out]
    if not has_folders and not any(isinstance(it, Path) and it.is_dir() for it in paths):
        return Contents(paths)
    found = contents_of(paths, dest=out)
    if member := next((it for it in found.paths if isinstance(it, Member)), None):
        raise GridtoolError(f"{member} is in an archive or is compressed, and cannot be indexed; unpack it")
    return found


@dataclass
class Changes:
    """By the names that an index gives the files."""

    kept: dict[str, IndexedFile] = field(default_factory=dict)
    touched: dict[str, Recording] = field(default_factory=dict)  # alike, with other times
    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    is_reordered: bool = False

    @property
    def unconfirmed(self) -> list[str]:
        """Their headers are the same, and nothing shows whether their values are."""
        return sorted((it for it in self.touched if not self.kept[it].is_known_whole), key=natural_order)

    @property
    def any(self) -> bool:
        return bool(self.added or self.changed or self.removed or self.is_reordered)


def changes_since(old: GridIndex | None, files: dict[str, Location]) -> Changes:
    known = {it.row.name: it for it in old.files} if old else {}
    changes = Changes(removed=[it for it in known if it not in files], is_reordered=[*known] != [*files])
    changes.added = [it for it in files if it not in known]
    shared = {where: known[name] for name, where in files.items() if name in known}

    def compare(where: Location) -> None:
        file, found = shared[where], present(where)
        if found is None:
            changes.removed.append(file.row.name)
        elif file.is_untouched(found):
            changes.kept[file.row.name] = file
        elif file.is_same(found):
            identity = identity_of(where, found.stamp, file.row.identity.sample)
            changes.touched[file.row.name] = Recording(identity, file.catalog.blobs(file.row))
            changes.kept[file.row.name] = file
        else:
            changes.changed.append(file.row.name)
        if found:
            found.close()

    list(map_over(compare, list(shared)))
    changes.changed.sort(key=natural_order)
    return changes
