"""The text files that a folder stands for."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gridtool.errors import GridtoolError
from gridtool.io.paths import Paths, expand, listed, locate, natural_order
from gridtool.io.places import location
from gridtool.io.signatures import HEAD_BYTES, binary_kind, looks_binary
from gridtool.io.source import Location

_PACKED = r"(\.(gz|gzip|zst|zstd|xz|bz2))?"
_DATA = re.compile(rf"\.(jsonl?|ndjson|csv|tsv|tab|psv|rdb|txt|text|parquet|pq){_PACKED}$", re.IGNORECASE)
# What publishers and their tools put beside the data.
_ABOUT_DATA = re.compile(
    r"(readme|licen[cs]e|copying|notice|citation|changelog|authors)([-_.].*\.(md|rst|txt)|\.(md|rst|txt|cff))?"
    r"|licen[cs]e-[^.]*|(md5|sha\d+|check)sums?(\.txt)?|.*\.(md5|sha\d+|crc|idx)|requirements\.txt"
    r"|(dataset_infos?|dataset_dict|datapackage|dataset-metadata|state|metadata|manifest|croissant)\.json"
    r"|_(success|started_.*|committed_.*|metadata|common_metadata)",
    re.IGNORECASE,
)
_GRID = re.compile(rf"[^.].*\.(nc4?|gri?b2?){_PACKED}", re.IGNORECASE)
_STORE_FILES = {"zarr.json", ".zgroup", ".zarray", "gridtool.json"}
_MOST_NAMED = 5


class Listing(NamedTuple):
    """Both in natural order. Indexes are in neither."""

    texts: list[str]
    left_out: list[str]

    @property
    def grid(self) -> str | None:
        """A file that is named as a grid, or as part of a store."""
        names = ((it, os.path.basename(it)) for it in self.left_out)
        return next((it for it, name in names if name in _STORE_FILES or _GRID.fullmatch(name)), None)

    def notes(self, folder: Path) -> list[str]:
        if not self.left_out:
            return []
        names = [os.path.relpath(it, folder) for it in self.left_out[:_MOST_NAMED]]
        more = len(self.left_out) - len(names)
        return [f"{folder}: left out {', '.join(names)}" + f" and {more:,} more" * bool(more)]


def is_named_as_text(name: str) -> bool:
    return bool(_DATA.search(name))


def list_folder(folder: Path) -> Listing:
    """Those that are named as data or, if none is, all that are not binary."""
    candidates: list[str] = []
    left_out: list[str] = []
    for entry, is_wanted in _entries(str(folder), {os.path.realpath(folder)}):
        (candidates if is_wanted and not _ABOUT_DATA.fullmatch(entry.name) else left_out).append(entry.path)
    texts = [*filter(_DATA.search, candidates)] or [*filter(_holds_text, candidates)]
    # Shards such as `part-00000` are data, whatever lies beside them.
    bare = [it for it in {*candidates} - {*texts} if re.fullmatch(r"[^.]*\d", os.path.basename(it))]
    texts += filter(_holds_text, bare)
    left_out += {*candidates} - {*texts}
    return Listing(sorted(texts, key=natural_order), sorted(left_out, key=natural_order))


def with_folders_opened(files: Paths, notes: list[str]) -> list[Location]:
    """Adds what was left out to `notes`. What is named as a text file is not asked whether it is one."""
    found: list[Location] = []
    for given in listed(files):
        if not isinstance(location(given), Path):
            found += locate([given])
            continue
        paths = expand(given)
        if "**" in str(given):  # it has matched what lies in the folders too
            paths = [it for it in paths if is_named_as_text(it.name) or not it.is_dir()] or paths[:1]
        for path in paths:
            is_folder = (
                len(paths) == 1 or not (is_named_as_text(path.name) or path.suffix == ".gidx")
            ) and path.is_dir()
            found += _texts_below(path, notes) if is_folder else [path]
    return found


def _texts_below(folder: Path, notes: list[str]) -> list[Path]:
    listing = list_folder(folder)
    if grid := listing.grid:
        raise GridtoolError(f"{folder}: holds grids, such as {grid}; to read text in it, name the files")
    if not listing.texts:
        raise GridtoolError(f"{folder}: this folder holds no text files; name a text file")
    notes += listing.notes(folder)
    return list(map(Path, listing.texts))


def _entries(folder: str, seen: set[str]) -> Iterator[tuple[os.DirEntry[str], bool]]:
    """Links are followed, but no folder counts twice. A broken link is kept, so that it is an error."""
    with os.scandir(folder) as scan:
        entries = [it for it in scan if not it.name.endswith(".gidx")]
    is_store = any(it.name in _STORE_FILES for it in entries)
    subfolders = []
    for entry in entries:
        if is_store or entry.name[0] == "." or entry.name in ("__MACOSX", "__pycache__", "_temporary"):
            yield entry, False
        elif entry.is_dir():
            subfolders.append(entry)
        else:
            yield entry, entry.is_file() or not os.path.exists(entry)
    for entry in sorted(subfolders, key=lambda it: (it.is_symlink(), it.name)):
        if (real := os.path.realpath(entry)) not in seen:
            seen.add(real)
            yield from _entries(entry.path, seen)


def _holds_text(path: str) -> bool:
    if re.search(r"\.(gz|zst|xz|bz2)$", path):
        return not re.search(r"\.(tar|nc4?|gri?b2?)\.\w+$", path)
    with open(path, "rb") as file:
        head = file.read(HEAD_BYTES)
    return not (binary_kind(head) or looks_binary(head))
