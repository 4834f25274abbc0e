"""The ways to read. Each opens a path and yields a reader that fills the caller's arrays."""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gridtool.benchmark.workloads import Reads
from gridtool.grid.reader import open_grid

# For each request, an array for each of its fields.
Buffers = list[dict[str, NDArray[Any]]]
Reader = Callable[[Reads, Buffers], None]


@dataclass(frozen=True)
class Method:
    open: Callable[[Path, int | None], AbstractContextManager[Reader]]  # given the path and the workers
    layout: Literal["netcdf", "zarr", "raw"]


@contextmanager
def _reopening_xarray(path: Path, workers: int | None) -> Iterator[Reader]:
    import xarray

    def read(reads: Reads, buffers: Buffers) -> None:
        # Physical values keep times as numbers and 64-bit integers as integers.
        decoded = {posixpath.basename(field.name): field.dtype.kind == "f" for _, field in reads.parts()}
        reopen = partial(
            xarray.open_dataset,
            path,
            engine="netcdf4",
            group=posixpath.dirname(reads.requests[0].fields[0].name),
            mask_and_scale=decoded,
            decode_times=False,
            decode_timedelta=False,
        )
        # Requests for the same steps share each opening, as one loop over time would.
        pairs = zip(reads.requests, buffers, strict=True)
        for steps, group in groupby(pairs, lambda pair: pair[0].selection.get(reads.time_dim or "")):
            together = list(group)
            for row, step in enumerate(range(steps.start, steps.stop) if steps else [0]):
                with reopen() as dataset:
                    for request, out in together:
                        for field in request.fields:
                            index, place = list(request.index(field)), [slice(None)] * len(field.dims)
                            if reads.time_dim:
                                axis = field.dims.index(reads.time_dim)
                                index[axis], place[axis] = slice(step, step + 1), slice(row, row + 1)
                            variable = dataset.variables[posixpath.basename(field.name)]
                            out[field.name][*place] = variable[*index].values

    yield read


@contextmanager
def _netcdf4(path: Path, workers: int | None) -> Iterator[Reader]:
    import netCDF4

    def read(reads: Reads, buffers: Buffers) -> None:
        for request, out in zip(reads.requests, buffers, strict=True):
            for field in request.fields:
                variable = dataset[field.name]
                _unpack(variable[request.index(field)], vars(variable), out[field.name])

    with netCDF4.Dataset(path) as dataset:
        # netCDF4's own masking is slower, and also hides values outside `valid_range`.
        dataset.set_auto_maskandscale(False)
        yield read


def _unpack(stored: NDArray[Any], attrs: dict[str, Any], out: NDArray[Any]) -> None:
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
def _gridtool(path: Path, workers: int | None, cache: int | str = 0) -> Iterator[Reader]:
    def read(reads: Reads, buffers: Buffers) -> None:
        for request, out in zip(reads.requests, buffers, strict=True):
            grid.read(list(out), request.selection, out=out)

    with open_grid(path, cache=cache, workers=workers) as grid:
        yield read


BASELINE = "traditional"
METHODS = {
    BASELINE: Method(_reopening_xarray, "netcdf"),
    "netcdf": Method(_netcdf4, "netcdf"),
    "direct": Method(_gridtool, "netcdf"),
    "chunked": Method(_gridtool, "zarr"),
    "mmap": Method(_gridtool, "raw"),
    "cached": Method(partial(_gridtool, cache="2GB"), "zarr"),
}
