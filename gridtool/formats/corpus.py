"""Whether paths stand for many text files, and not for grids."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gridtool.errors import DamageError
from gridtool.formats.builtin import GRIB, NETCDF, PARQUET, TABLE, TEXT
from gridtool.formats.detect import MARKERS, format_of
from gridtool.formats.format import Format
from gridtool.formats.probe import Probe
from gridtool.io.compression import inner_suffix
from gridtool.io.containers.listing import container_kind
from gridtool.io.paths import PathLike
from gridtool.io.places import size_on_disk
from gridtool.io.source import Address, Location
from gridtool.runtime.threads import Progress
from gridtool.store.manifest import MANIFEST, MARKER, SUMS
from gridtool.store.problems import Problem
from gridtool.store.typed import Json

_STORE_FILES = {*MARKERS, MANIFEST, SUMS, MARKER}


class Corpus(NamedTuple):
    name: str
    files: Sequence[Location]
    notes: list[str]

    @property
    def sizes(self) -> list[int]:
        return [size_on_disk(it) if isinstance(it, Address) else it.stat().st_size for it in self.files]

    def describe(self, workers: int | None, index_dir: PathLike | None) -> Json:
        """Counts are None unless every file has a current index."""
        from gridtool.text.many import map_locations

        each = list(map_locations(partial(_describe, index_dir), self.files, workers, None))
        indexed = sum(it["index"] is not None for it in each)
        totals = {
            key: sum(it[key] for it in each) if key == "bytes" or indexed == len(each) else None
            for key in ("records", "skipped", "bytes", "index_bytes")
        }
        kinds = {key: ", ".join(dict.fromkeys(it[key] for it in each)) for key in ("format", "encoding")}
        facts = {"kind": "text", "path": self.name, "files": len(each), "indexed": indexed}
        return facts | totals | kinds | {"notes": self.notes}

    def problems(
        self, workers: int | None, progress: Progress | None, index_dir: PathLike | None
    ) -> list[Problem]:
        from gridtool.text.many import map_locations

        faults = map_locations(partial(_fault, index_dir), self.files, workers, progress)
        return [Problem(fault) for fault in faults if fault]


def _describe(
    index_dir: PathLike | None, path: Location, workers: int | None, progress: Progress | None
) -> Json:
    from gridtool.text.indexing import describe_text

    return describe_text(path, index_dir)


def _fault(
    index_dir: PathLike | None, path: Location, workers: int | None, progress: Progress | None
) -> str | None:
    from gridtool.text.indexing import find_fault

    try:
        return (fault := find_fault(path, workers, progress, index_dir)) and f"{path}: {fault}"
    except DamageError as error:
        return str(error)


def corpus_of(places: list[Location]) -> Corpus | None:
    """None for one file, for Parquet alone, which is a table, and wherever there is a grid."""
    paths = [it for it in places if isinstance(it, Path)]
    if len(paths) < len(places):
        return _remote_corpus(places)
    if len(paths) == 1 and not paths[0].is_dir():
        return None
    if any(
        (path / name).exists() for path in paths if path.is_dir() for name in (*_STORE_FILES, "snapshots")
    ):
        return None
    from gridtool.text.folders import is_named_as_text, list_folder

    files, notes = [], []
    for path in paths:
        if not path.is_dir():
            if path.suffix != ".gidx" and not is_named_as_text(path.name):
                return None
            files += [path] * (path.suffix != ".gidx")
            continue
        listing = list_folder(path)
        doubtful = [*listing.left_out, *(it for it in listing.texts if not is_named_as_text(it))]
        if not listing.texts or any(map(_may_be_grid, map(Path, doubtful))):
            return None
        files += map(Path, listing.texts)
        notes += listing.notes(path)
    # Tables that are named one by one are described as the one table that they make.
    tables = (*PARQUET.suffixes, *(() if any(map(Path.is_dir, paths)) else TABLE.suffixes))
    if all(it.suffix.lower() in tables for it in files) or _may_be_grid(files[0], packed=False):
        return None
    return Corpus(str(paths[0]) + f" and {len(paths) - 1:,} more" * (len(paths) > 1), files, notes)


def _remote_corpus(places: list[Location]) -> Corpus | None:
    """Names spare a request for each of many grids. Tables are described as the one table that they make."""
    suffixes = set(map(inner_suffix, places))
    is_likely = suffixes <= {".json", ".jsonl", ".ndjson", *TABLE.suffixes} and suffixes - {*TABLE.suffixes}
    if len(places) > 1 and is_likely and format_of(places[0], Format) is TEXT:
        return Corpus(f"{places[0]} and {len(places) - 1:,} more", places, [])
    return None


def _may_be_grid(path: Path, packed: bool = True) -> bool:
    if path.name in _STORE_FILES or path.suffix.lower() in (*NETCDF.suffixes, *GRIB.suffixes):
        return True
    if path.name[0] == "." or not path.is_file():
        return False
    from gridtool.formats.references.format import REFERENCES

    probe = Probe(path)
    return bool(packed and container_kind(probe.head)) or any(
        it.sniff(probe) for it in (NETCDF, GRIB, REFERENCES)
    )
