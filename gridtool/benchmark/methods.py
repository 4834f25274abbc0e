"""The ways to read a grid. Each opens a source and yields a reader that fills a delivery."""

import posixpath
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from gridtool.benchmark.grib import read_with_eccodes
from gridtool.benchmark.kind import BASELINE, INDEX, Delivery, Method, Reader
from gridtool.benchmark.workloads import Field, Reads, Request
from gridtool.formats.grib.array import FieldArray
from gridtool.formats.registry import grid_format
from gridtool.grid.reader import open_grid
from gridtool.model.arrays import DType, Values
from gridtool.model.dataset import Attrs

_NO_TIMES: dict[str, Any] = {"decode_times": False, "decode_timedelta": False}
Together = list[tuple[Request, dict[str, Values]]]  # each with the arrays that it fills


@dataclass(frozen=True)
class FileSteps:
    """The steps of one field that one file holds."""

    path: Path
    steps: range
    has_time: bool  # a file of one step may lack the dimension
    offset: int = 0  # where in the file they start


@dataclass(frozen=True)
class Tile:
    """The box of one field that one file holds, where files are split along several dimensions."""

    path: Path
    spans: dict[str, range]
    dims: tuple[str, ...]  # those that it has in the file


@dataclass(frozen=True)
class GridFiles:
    """Only gridtool joins files. Other libraries are told, off the clock, which `pieces` each field has."""

    format: str
    paths: list[Path]
    pieces: dict[str, list[FileSteps]] = field(default_factory=dict)
    overlap: str = "error"
    messages: dict[str, FieldArray] = field(default_factory=dict)  # of GRIB, in place of `pieces`
    tiles: dict[str, list[Tile]] = field(default_factory=dict)  # likewise
    cfgrib_folder: Path = Path()  # where cfgrib keeps its lists of messages, away from the user's files
    encodings: dict[str, tuple[DType, Attrs]] = field(default_factory=dict)  # how each field is stored
    cache_bytes: int = 0  # for the methods that read with gridtool and have no cache of their own


@dataclass(frozen=True)
class _Copy:
    """One read of one file, and where its values belong."""

    path: Path
    name: str
    index: tuple[slice, ...]
    out: Values
    dims: tuple[str, ...] = ()  # of `index`, where a reader may lack some


def _copies(source: GridFiles, dim: str | None, together: Together, steps: range) -> Iterator[_Copy]:
    """What to read from each file for some of the requests' steps."""

    def replaced(field: Field, index: Any, by: list[slice]) -> tuple[slice, ...]:
        axis = field.dims.index(dim)
        return (*index[:axis], *by, *index[axis + 1 :])

    for request, out, each in ((*pair, each) for pair in together for each in pair[0].fields):
        for tile in source.tiles.get(each.name, ()):
            yield from _tile_copies(tile, each, request, {dim: steps} if dim else {}, out[each.name])
        for piece in source.pieces.get(each.name, ()):
            start, stop = max(steps.start, piece.steps.start), min(steps.stop, piece.steps.stop)
            if dim is None:
                yield _Copy(piece.path, each.name, request.index(each), out[each.name], each.dims)
            elif start < stop:
                first, origin = piece.steps.start - piece.offset, request.selection[dim].start
                own = [slice(start - first, stop - first)] if piece.has_time else []
                place = replaced(each, [slice(None)] * len(each.dims), [slice(start - origin, stop - origin)])
                target = out[each.name][place]
                target = target if piece.has_time else target.squeeze(each.dims.index(dim))
                dims = tuple(it for it in each.dims if piece.has_time or it != dim)
                yield _Copy(piece.path, each.name, replaced(each, request.index(each), own), target, dims)


def _tile_copies(
    tile: Tile, field: Field, request: Request, limits: dict[str, range], out: Values
) -> Iterator[_Copy]:
    index: list[slice] = []
    place: list[slice | int] = []
    for dim, length, part in zip(field.dims, field.shape, request.index(field), strict=True):
        wanted, own = range(length)[part], tile.spans[dim]
        spans = (wanted, own, limits.get(dim, own))
        start, stop = max(it.start for it in spans), min(it.stop for it in spans)
        if start >= stop:
            return
        if dim in tile.dims:
            index.append(slice(start - own.start, stop - own.start))
        place.append(
            slice(start - wanted.start, stop - wanted.start) if dim in tile.dims else start - wanted.start
        )
    yield _Copy(tile.path, field.name, tuple(index), out[(*place, ...)])


def _turns(reads: Reads, delivery: Delivery) -> Iterator[tuple[range, Together]]:
    """Requests for the same steps, together. In a rollout, the model runs after each turn."""
    pairs = zip(reads.requests, delivery.values, strict=True)
    for steps, group in groupby(pairs, lambda pair: pair[0].selection.get(reads.time_dim or "")):
        yield range(steps.start, steps.stop) if steps else range(1), list(group)
        if reads.compute_s is not None:
            start = time.perf_counter()
            time.sleep(reads.compute_s)
            delivery.compute_s = (delivery.compute_s or 0) + time.perf_counter() - start


def _traditional(source: GridFiles, workers: int) -> AbstractContextManager[Reader]:
    def read_messages(reads: Reads, delivery: Delivery) -> None:
        for _, together in _turns(reads, delivery):
            for request, out in together:
                for each in request.fields:
                    read_with_eccodes(source.messages[each.name], request.index(each), out[each.name])

    return nullcontext(read_messages) if source.messages else _reopening(source, workers)


def open_with_xarray(source: GridFiles, path: Path, fields: Iterable[Field]) -> AbstractContextManager[Any]:
    import xarray

    if source.messages:
        listed = source.cfgrib_folder / f"{source.paths.index(path)}.idx"
        return xarray.open_dataset(path, engine="cfgrib", indexpath=str(listed), errors="raise", **_NO_TIMES)
    if not (engine := grid_format(source.format).xarray_engine):  # raw
        return nullcontext(cache(lambda name: np.load(path / f"{name}.npy", mmap_mode="r")))
    # Physical values keep times as numbers and 64-bit integers as integers.
    decoded = {field.name: field.dtype.kind == "f" for field in fields}
    return xarray.open_dataset(
        path,
        engine=engine,
        group=posixpath.dirname(next(iter(decoded))) or None,
        mask_and_scale={posixpath.basename(name): it for name, it in decoded.items()},
        **_NO_TIMES,
    )


def _fill(dataset: Any, copy: _Copy) -> None:
    if hasattr(dataset, "variables"):
        copy.out[...] = dataset.variables[posixpath.basename(copy.name)][copy.index].values
    else:
        copy.out[...] = dataset(copy.name)[copy.index]


def _fill_from_cfgrib(dataset: Any, copy: _Copy) -> None:
    """cfgrib leaves out axes of length one."""
    variable = dataset.variables[copy.name]
    index = tuple(part for dim, part in zip(copy.dims, copy.index, strict=True) if dim in variable.dims)
    copy.out[...] = variable[index].values.reshape(copy.out.shape)


@contextmanager
def _reopening(source: GridFiles, workers: int) -> Iterator[Reader]:
    def read(reads: Reads, delivery: Delivery) -> None:
        # Requests for the same steps share each opening, as one loop over time would.
        for steps, together in _turns(reads, delivery):
            for step in steps:
                copies = list(_copies(source, reads.time_dim, together, range(step, step + 1)))
                for path in dict.fromkeys(copy.path for copy in copies):
                    with delivery.opening():
                        opened = open_with_xarray(source, path, (it for _, it in reads.parts()))
                    with opened as dataset:
                        for copy in copies:
                            if copy.path == path:
                                _fill(dataset, copy)

    yield read


@contextmanager
def _opened_once(
    open: Callable[[GridFiles, Path, Iterable[Field]], AbstractContextManager[Any]],
    fill: Callable[[Any, _Copy], None],
    source: GridFiles,
    workers: int,
) -> Iterator[Reader]:
    datasets: dict[Path, Any] = {}

    def read(reads: Reads, delivery: Delivery) -> None:
        for steps, together in _turns(reads, delivery):
            for copy in _copies(source, reads.time_dim, together, steps):
                if copy.path not in datasets:
                    with delivery.opening():
                        opened = open(source, copy.path, (it for _, it in reads.parts()))
                        datasets[copy.path] = files.enter_context(opened)
                fill(datasets[copy.path], copy)

    with ExitStack() as files:
        yield read


def _open_with_netcdf4(source: GridFiles, path: Path, fields: Iterable[Field]) -> AbstractContextManager[Any]:
    import netCDF4

    dataset = netCDF4.Dataset(path)
    # netCDF4's own masking is slower, and also hides values outside `valid_range`.
    dataset.set_auto_maskandscale(False)
    return dataset


def _fill_from_netcdf4(dataset: Any, copy: _Copy) -> None:
    variable = dataset[copy.name]
    _unpack(variable[copy.index], vars(variable), copy.out)


def _unpack(stored: Values, attrs: Attrs, out: Values) -> None:
    """Written apart from gridtool's own unpacking, so that each checks the other."""
    kind = {"true": "u", "false": "i"}.get(attrs.get("_Unsigned", "")) if stored.dtype.kind != "f" else None
    out[...] = stored.view(f"{stored.dtype.str[0]}{kind}{stored.itemsize}") if kind else stored
    if out.dtype.kind != "f":
        return
    if "scale_factor" in attrs:
        out *= attrs["scale_factor"]
    if "add_offset" in attrs:
        out += attrs["add_offset"]
    for fill in {*np.ravel(attrs.get("_FillValue", [])), *np.ravel(attrs.get("missing_value", []))}:
        if isinstance(fill, np.number) and not np.isnan(fill):
            out[stored == fill] = np.nan


@contextmanager
def _gridtool(source: GridFiles, workers: int, cache: int | str = 0) -> Iterator[Reader]:
    def read(reads: Reads, delivery: Delivery) -> None:
        before = grid.stats
        for _, together in _turns(reads, delivery):
            for request, out in together:
                if cache and reads.compute_s is not None:  # what was read ahead is handed over uncopied
                    out.update(grid.read(list(out), request.selection))
                else:
                    grid.read(list(out), request.selection, out=out)
        if cache:
            hits, misses = grid.stats.hits - before.hits, grid.stats.misses - before.misses
            delivery.hit_rate = hits / max(hits + misses, 1)

    cache = cache or source.cache_bytes
    with open_grid(source.paths, cache=cache, workers=workers, overlap=source.overlap) as grid:
        yield read


METHODS = {
    BASELINE: Method(_traditional, "source"),
    "netcdf": Method(
        partial(_opened_once, _open_with_netcdf4, _fill_from_netcdf4), "netcdf", is_careful=True
    ),
    "cfgrib": Method(partial(_opened_once, open_with_xarray, _fill_from_cfgrib), "grib", is_careful=True),
    "xarray": Method(partial(_opened_once, open_with_xarray, _fill), "store", is_careful=True),
    "direct": Method(_gridtool, "files"),
    "indexed": Method(_gridtool, INDEX),
    "chunked": Method(_gridtool, "zarr"),
    "small": Method(_gridtool, "small"),
    "mmap": Method(_gridtool, "raw"),
    # The cache keeps a read at first sight if it is at most an eighth as large, as the default limit is.
    "cached": Method(partial(_gridtool, cache="4GB"), "zarr", variant_of="chunked"),
}
