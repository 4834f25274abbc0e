"""The grid files that a folder, an archive or a compressed file stands for."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from gridtool.cache.folder import scratch_place
from gridtool.errors import GridtoolError
from gridtool.formats.builtin import PARQUET, TABLE
from gridtool.formats.detect import MARKERS, ContainerError, NotAGridError, format_of
from gridtool.formats.format import GridFormat
from gridtool.formats.references.format import REFERENCES
from gridtool.formats.registry import formats
from gridtool.io.compression import inner_suffix
from gridtool.io.containers.archive import Archive, unpack_all
from gridtool.io.containers.listing import SUFFIXES
from gridtool.io.containers.members import Member, top_of
from gridtool.io.icechunk.markers import MARKERS as REPOSITORY_FILES
from gridtool.io.paths import natural_order
from gridtool.io.places import open_tree, place_of
from gridtool.io.source import Location
from gridtool.runtime.threads import thread_map
from gridtool.store.manifest import MANIFEST, MARKER, SUMS

R = TypeVar("R")

_STORE_FILES = {*MARKERS, MANIFEST, SUMS, MARKER}
# Files that no format need be asked about. An index may quote the start of what it indexes.
_SIDE_SUFFIXES = (".gidx", ".idx", ".index", ".md5", ".sha1", ".sha256", ".sha512")


@dataclass
class Contents:
    paths: list[Location]
    skipped: list[Location] = field(default_factory=list)

    @property
    def notes(self) -> tuple[str, ...]:
        if not (count := len(self.skipped)):
            return ()
        if count == 1:
            return (f"skipped 1 file that is not a grid: {self.skipped[0]}",)
        return (f"skipped {count:,} files that are not grids, such as {self.skipped[0]}",)


def with_contents(
    use: Callable[[Contents], R],
    paths: Sequence[Location],
    scratch: Path | None = None,
    in_full: bool = False,
    workers: int | None = None,
) -> R:
    """Call `use` on the paths or, if it meets a container among them, on their contents.

    So plain files are not looked at twice, which far away would cost requests.
    """
    try:
        return use(Contents(list(paths)))
    except ContainerError:
        pass
    return use(contents_of(paths, scratch, in_full, workers))


def contents_of(
    paths: Sequence[Location],
    scratch: Path | None = None,
    in_full: bool = False,
    workers: int | None = None,
    dest: Location | None = None,
) -> Contents:
    """Each container replaced by the grids in it, at any depth, leaving out `dest`.

    What must be unpacked goes to the folder `scratch`, or else to the cache folder. With `in_full`, all will
    be read, so stored members are checked too.
    """
    skipped: list[Location] = []
    roots = pending = [_Node(path) for path in paths]
    # A level at a time, so that many compressed files are unpacked together.
    while pending:
        slowest = max((place_of(it.path) for it in pending), key=lambda it: it.latency_s)
        list(thread_map(_Node.identify, pending, slowest.workers if slowest.latency_s else 1))
        skipped += [it.path for it in pending if it.is_other]
        opened = [it for it in pending if it.container]
        packed: list[tuple[Archive, list[str]]] = []
        for node in opened:
            assert node.container
            kind = node.container.kind
            top = top_of(node.path, kind, scratch_place(scratch)) if kind else node.path
            keys = sorted(_keys(top, dest), key=natural_order)
            skipped += [top / key for key in keys if _is_side_file(top, key)]
            keys = [key for key in keys if not _is_side_file(top, key)]
            node.inside = [
                _Node(it, True, node.is_named and it == top)
                for it in _files_and_stores(top, keys, node.container)
            ]
            if isinstance(top, Member):
                packed.append((top.archive, keys))
        unpack_all(packed, in_full, workers)
        pending = [it for node in opened for it in node.inside or ()]
    found = [path for root in roots for path in root.grids_or_error()]
    used = set(found)
    return Contents(found, [it for it in skipped if it not in used])


def is_plain_folder(path: Location, dest: Location) -> bool:
    """Whether it stands for its files. Where looking costs requests, only a folder around `dest` is asked."""
    is_likely = path.is_dir() if isinstance(path, Path) else str(dest).startswith(f"{path}/")
    return is_likely and not any((path / name).is_file() for name in _STORE_FILES)


@dataclass
class _Node:
    path: Location
    is_found: bool = False  # in a container, and not given by name
    is_named: bool = True  # given by name, or all that a compressed file so given holds
    container: ContainerError | None = None
    inside: "list[_Node] | None" = None
    is_other: bool = False

    def identify(self) -> None:
        """What was given by name is left for its reader to refuse."""
        try:
            format = format_of(self.path, GridFormat)
            # References mostly lie beside the files that they point at, which would count twice.
            self.is_other = (format.is_tabular and self.is_found) or (
                format is REFERENCES and not self.is_named
            )
        except ContainerError as error:
            self.container = ContainerError(str(error), error.kind)  # with no traceback to keep files open
        except (GridtoolError, FileNotFoundError) as error:
            if not self.is_found:
                return
            # Only a file that could be read, and was none of ours, is sure to be no grid.
            if self._is_named_as_grid() or not (isinstance(error, NotAGridError) or _is_dangling(self.path)):
                raise
            self.is_other = True

    def _is_named_as_grid(self) -> bool:
        suffix = self.path.suffix.lower()
        if inner_suffix(self.path) in (*TABLE.suffixes, ".json", ".jsonl", ".ndjson") and suffix in SUFFIXES:
            return False
        grids = (it for it in formats() if isinstance(it, GridFormat) and not it.is_tabular)
        return suffix in SUFFIXES or any(suffix in it.suffixes for it in grids)

    def grids(self) -> Iterator[Location]:
        if self.inside is not None:
            yield from (path for node in self.inside for path in node.grids())
        elif not self.is_other:
            yield self.path

    def grids_or_error(self) -> list[Location]:
        if found := list(self.grids()):
            return found
        if kind := self.container and self.container.kind:
            is_archive = kind in ("zip", "tar")
            noun = f"{kind} archive" if is_archive else f"{kind} file"
            remedy = "for text or tables, unpack it" if is_archive else "`gridtool index` takes it as text"
            raise GridtoolError(f"{self.path}: this {noun} holds no grid files; {remedy}")
        if parts := self._parquet_parts():
            return parts
        raise GridtoolError(str(self.container))

    def _parquet_parts(self) -> list[Location]:
        """They are told by name, so that a damaged one is not skipped."""
        files = [it.path for it in self.inside or ()]
        parts = [it for it in files if it.suffix.lower() in PARQUET.suffixes]
        # The names of subfolders may be a column, and a log in one may say that parts are out of date.
        if parts and any("/" in str(it).removeprefix(f"{self.path}/") for it in files):
            raise GridtoolError(
                f"{self.path} has subfolders, so it is not read as one Parquet table; "
                "name the parts with a quoted glob"
            )
        return parts


def _is_dangling(path: Location) -> bool:
    if isinstance(path, Member):
        return path.is_file() and path.archive.entries[path.key].link is not None
    return isinstance(path, Path) and not path.exists()


def _keys(top: Location, dest: Location | None) -> list[str]:
    """Of the files in a folder or archive, but for those of `dest`."""
    if isinstance(top, Member):
        return list(top.archive.entries)
    if isinstance(top, Path):
        return list(_local_keys(top, {dest.resolve()} if isinstance(dest, Path) else set()))
    try:
        keys = open_tree(top).sizes()
    except GridtoolError:  # it cannot be listed, and most likely is not there
        return []
    return [key for key in keys if key and not f"{top / key}/".startswith(f"{dest}/")]


def _local_keys(top: Path, seen: set[Path]) -> Iterator[str]:
    """Links are followed, but nothing counts twice. Hidden folders hold unfinished work and caches."""

    def fail(error: OSError) -> None:
        raise error

    def unseen(folder: str, names: list[str]) -> Iterator[str]:
        for name in sorted(names, key=lambda it: os.path.islink(f"{folder}/{it}")):
            if (real := Path(folder, name).resolve()) not in seen:
                seen.add(real)
                yield name

    seen.add(top.resolve())
    for folder, subfolders, names in os.walk(top, onerror=fail, followlinks=True):
        markers = [*_STORE_FILES.intersection(names)]
        subfolders[:] = [] if markers else unseen(folder, [it for it in subfolders if it[0] != "."])
        # Opening a pipe or a device might never end.
        files = [it for it in names if (path := Path(folder, it)).is_file() or not path.exists()]
        for name in markers or unseen(folder, files):
            yield Path(folder, name).relative_to(top).as_posix()


def _is_side_file(top: Location, key: str) -> bool:
    *folders, name = key.split("/")
    # On a disk, a hidden file may be one that is still being copied.
    is_hidden = name.startswith("._" if isinstance(top, Member) else ".") and name not in _STORE_FILES
    return is_hidden or "__MACOSX" in folders or name.endswith(_SIDE_SUFFIXES)


def _files_and_stores(top: Location, keys: list[str], refusal: ContainerError) -> list[Location]:
    """A store stands for all that is in it, and a file for the links to it."""
    stores = {folder for folder, _, name in (key.rpartition("/") for key in keys) if name in _STORE_FILES}
    stores |= {key[: -len(it)].rstrip("/") for key in keys for it in REPOSITORY_FILES if key.endswith(it)}
    if "" in stores and not refusal.kind:
        return []  # a store that lacks its metadata
    found: dict[object, Location] = {}
    for key in keys:
        above = ["", *(key[:at] for at, letter in enumerate(key) if letter == "/")]
        store = next((it for it in above if it in stores), None)
        if store is None:
            same = top.archive.entries[key] if isinstance(top, Member) else key
            found.setdefault(same, top / key if key else top)
        elif store not in found:
            found[store] = top / store if store else top
            if store and not store.endswith(".zarr") and _is_bare_array(found[store]):
                raise GridtoolError(f"{top} holds Zarr arrays, such as {store}, but no zarr.json or .zgroup")
    return list(found.values())


def _is_bare_array(store: Location) -> bool:
    try:
        metadata = json.loads(open_tree(store).read("zarr.json") or "{}")
    except ValueError:
        return False
    return (store / ".zarray").is_file() or (isinstance(metadata, dict) and "shape" in metadata)
