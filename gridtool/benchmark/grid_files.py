"""Which of a grid's files are timed, and what each of those holds."""

import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from statistics import fmean

import numpy as np

from gridtool.benchmark.file_steps import Holding, dates, in_order, require_same_order
from gridtool.benchmark.grib import locate_fields
from gridtool.benchmark.kind import BenchSettings, MethodInput, Skip, spread
from gridtool.benchmark.methods import GridFiles, open_with_xarray
from gridtool.benchmark.tiles import locate_tiles
from gridtool.benchmark.workloads import Field, Subject
from gridtool.errors import GridtoolError
from gridtool.formats.builtin import GRIB, NETCDF
from gridtool.formats.contents import is_plain_folder
from gridtool.formats.format import GridFormat
from gridtool.grid.reader import open_grid
from gridtool.io.paths import natural_order
from gridtool.io.places import size_on_disk
from gridtool.recipe.join.combine import MOSAIC_NOTE

# Few enough to open many times.
_BRIEF_FILES = 24
# Files that are split along more than time must all be opened, several times.
_MOST_BRIEF_PARTS = 2000
_SIZED_FILES = 500


def files_in(folder: Path) -> Iterator[Path]:
    """At any depth and in order, but for hidden ones."""
    with os.scandir(folder) as entries:
        found = sorted((it for it in entries if it.name[0] != "."), key=lambda it: natural_order(it.name))
    for it in found:
        yield from files_in(Path(it)) if it.is_dir(follow_symlinks=False) else [Path(it)]


def is_grid_file(path: Path) -> bool:
    return path.suffix.lower() in (*NETCDF.suffixes, *GRIB.suffixes)


def without_folders(paths: list[Path]) -> list[Path]:
    """A plain folder stands for the grid files in it."""
    if not is_plain_folder(paths[0], paths[0]):
        return paths
    return [
        it for path in paths for it in (path.is_dir() and [*filter(is_grid_file, files_in(path))]) or [path]
    ]


@dataclass(frozen=True)
class Leading:
    """The files that are opened."""

    files: list[Path]
    is_mosaic: bool
    all_bytes: int  # of every file; where there are very many, judged by some

    def growth_of(self, part: list[Path]) -> float:
        return max(1, self.all_bytes / size_on_disk(*part))


def leading_files(everything: list[Path], settings: BenchSettings) -> Leading:
    files = everything[: _BRIEF_FILES if settings.is_brief else None]
    files = files[: 1 + bisect_left(list(accumulate(map(size_on_disk, files))), settings.limit_bytes)]
    is_mosaic = len(everything) > 1 and _is_mosaic(everything, files)
    if files != everything and (is_mosaic or _are_split_by_variable(everything)):
        files = everything
        if settings.allowed_s and len(files) > _MOST_BRIEF_PARTS:
            raise GridtoolError(
                f"{files[0]}: all {len(files)} files must be opened, as they are split along more than time;"
                " give those of a shorter period, or pass --limit for a long run"
            )
    rest = everything[len(files) :]
    rest_bytes = len(rest) and len(rest) * fmean(map(size_on_disk, spread(rest, _SIZED_FILES)))
    return Leading(files, is_mosaic, size_on_disk(*files) + round(rest_bytes))


def _are_split_by_variable(paths: list[Path]) -> bool:
    """Then the first files are no leading part. They may be listed a variable or a period at a time."""
    found = set()
    for path in (*paths[:2], paths[-1]):
        # A file past the limit may be one that is still being downloaded.
        with suppress(GridtoolError), open_grid(path, cache=0) as grid:
            found.add(frozenset(grid.fields))
    return len(found) > 1


def _is_mosaic(everything: list[Path], leading: list[Path]) -> bool:
    """Whether files are split along more than time. The leading ones alone may leave holes."""
    for paths in (leading, everything[:_MOST_BRIEF_PARTS])[: 1 + (leading != everything)]:
        with suppress(GridtoolError), open_grid(paths, cache=0) as grid:
            if len(paths) > 1:
                return any(it.startswith(MOSAIC_NOTE) for it in grid.notes)
    return False


def locate(format: GridFormat, files: list[Path], subject: Subject, is_mosaic: bool) -> GridFiles:
    if format is not GRIB:
        return _in_pieces(format.name, files, subject, is_mosaic)
    try:
        source = GridFiles(GRIB.name, files, messages=locate_fields(files, "error"))
    except GridtoolError:  # fields repeat
        source = GridFiles(GRIB.name, files, overlap="first", messages=locate_fields(files, "first"))
    return replace(source, encodings={name: (it.dtype, {}) for name, it in source.messages.items()})


def _in_pieces(format: str, files: list[Path], subject: Subject, is_mosaic: bool) -> GridFiles:
    dim, source = subject.time_dim, GridFiles(format, files)
    holdings: dict[str, list[Holding]] = defaultdict(list)
    sides = sorted({*subject.lengths} - {dim or ""})
    orders: dict[str, tuple[Path, bytes]] = {}
    for path in files:
        with open_grid(path, cache=0, decode=False) as grid:
            times = dates(grid, dim) if len(files) > 1 else []
            require_same_order(path, grid, [] if is_mosaic else sides, orders)
            for name in (field.name for field in subject.fields if field.name in grid):
                variable = grid[name]
                steps = variable.shape[variable.dims.index(dim)] if dim in variable.dims else None
                holdings[name].append(Holding(path, steps, times))
                if name not in source.encodings or "scale_factor" in variable.attrs:
                    source.encodings[name] = variable.dtype, variable.attrs
    if is_mosaic:
        return replace(source, tiles=locate_tiles(files, subject))
    pieces = {name: in_order(held) for name, held in holdings.items()}
    repeats = any(pieces[name][-1].steps.stop < sum(map(len, held)) for name, held in holdings.items())
    return replace(source, pieces=pieces, overlap="first" if repeats else "error")


def holding_files(source: GridFiles, subject: Subject) -> list[Path]:
    """Those that hold any of the timed steps. Compressed files hold more values than their size says."""
    dim, steps = subject.time_dim, subject.steps
    if dim is None:
        return source.paths
    held = {it.path for each in source.pieces.values() for it in each if it.steps.start < steps}
    held |= {it.path for each in source.tiles.values() for it in each if it.spans[dim].start < steps}
    for field in subject.fields if source.messages else ():
        array = source.messages[field.name]
        entries = np.asarray(array.table[tuple(map(slice, field.shape[: array.table.ndim]))])
        held |= {source.paths[it] for it in np.unique(entries["file"][entries["length"] > 0])}
    return [it for it in source.paths if it in held]


def for_cfgrib(source: GridFiles, subject: Subject, folder: Path) -> MethodInput | Skip:
    if not find_spec("cfgrib"):
        return Skip("not installed; pip install cfgrib")
    if source.overlap == "first" or any(it.backward_rows for it in source.messages.values()):
        return Skip("it has its own rules for repeated fields and alternating rows")
    folder.mkdir(exist_ok=True)
    source = replace(source, cfgrib_folder=folder)
    if not all(_cfgrib_agrees(source, path, subject) for path in source.paths):
        return Skip("it cannot open these messages as the same arrays")
    pieces = _in_pieces(source.format, source.paths, subject, is_mosaic=False).pieces
    return MethodInput(replace(source, pieces=pieces), [*source.paths, folder])


def _cfgrib_agrees(source: GridFiles, path: Path, subject: Subject) -> bool:
    """Whether cfgrib gives one file's fields the axes that all files have together, time apart."""

    def agrees(field: Field) -> bool:
        own = dict(zip(ours[field.name].dims, ours[field.name].shape, strict=True))
        sides = [
            (dim, own.get(dim, 1) if dim == subject.time_dim else size)
            for dim, size in zip(field.dims, source.messages[field.name].shape, strict=True)
        ]
        found = theirs[field.name].sizes
        return list(found.items()) == [
            (dim, size) for dim, size in sides if size > 1 or dim in found
        ] and all(
            np.allclose(theirs[dim], ours[dim][...])
            for dim in found
            if dim != subject.time_dim and dim in ours and dim in theirs.coords
        )

    try:
        with open_with_xarray(source, path, ()) as theirs, open_grid(path, cache=0, decode=False) as ours:
            return all(map(agrees, subject.fields))
    except Exception:  # cfgrib refuses mixed files with errors of many kinds
        return False
