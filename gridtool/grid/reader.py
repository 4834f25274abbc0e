"""`open_grid`: physical values from NetCDF, Zarr or raw, read on threads."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Self

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.grid.cached import Cached
from gridtool.grid.indexing import basic_positions
from gridtool.grid.parallel import Job, fill
from gridtool.grid.physical import physical
from gridtool.grid.selected import Selected
from gridtool.grid.sources import open_sources
from gridtool.model import roles
from gridtool.model.arrays import Values
from gridtool.model.boxes import whole
from gridtool.model.dataset import Dataset, base_name, listing
from gridtool.sizes import parse_size
from gridtool.storage.cache import Cache
from gridtool.storage.paths import Paths, expand


@dataclass(frozen=True)
class Stats:
    hits: int
    misses: int
    prefetched: int
    wait_s: float


def open_grid(path: Paths, *, cache: int | str = "256MB", workers: int | None = None) -> "Grid":
    """Open a NetCDF file, a Zarr store or a raw folder. `cache` bounds the decoded chunks kept in memory."""
    return Grid(open_sources(expand(path)), Cache(parse_size(cache)), workers)


class GridVariable:
    def __init__(self, grid: "Grid", name: str) -> None:
        variable = physical(name, grid._dataset.variables[name])
        self.name, self.shape, self.dtype, self.attrs = name, variable.shape, variable.dtype, variable.attrs
        self.dims = tuple(map(base_name, variable.dims))
        self._grid, self._data = grid, variable.data
        if self._data.is_chunked and grid._cache.capacity_bytes:
            self._data = Cached(self._data, grid._cache, name)

    def __getitem__(self, key: Any) -> Any:
        result, job = self._job(key, None)
        self._grid._fill([job])
        return result[()] if not result.ndim else result

    def _job(self, key: Any, out: Values | None) -> tuple[Values, Job]:
        positions, shape = basic_positions(key, self.shape)
        if out is None:
            out = np.empty(shape, self.dtype)
        elif (out.shape, out.dtype) != (shape, self.dtype):
            raise GridtoolError(f"out[{self.name!r}] must be {self.dtype} of shape {shape}")
        view = Selected(self._data, positions)
        return out, (view, whole(view.shape), out.reshape(view.shape, copy=False))


class Grid:
    def __init__(self, dataset: Dataset, cache: Cache, workers: int | None) -> None:
        self._dataset, self._cache, self._workers, self._wait_s = dataset, cache, workers, 0.0
        self.variables = {name: GridVariable(self, name) for name in dataset.variables}
        self.fields = roles.fields(dataset)
        self.time_dim = next(map(base_name, roles.time_dims(dataset)), None)

    def __getitem__(self, name: str) -> GridVariable:
        if name not in self.variables:
            raise KeyError(f"{self._dataset.name} has no variable {name!r}; it has {listing(self.variables)}")
        return self.variables[name]

    def read(
        self, names: Iterable[str], *, out: Mapping[str, Values] | None = None, **indexers: Any
    ) -> dict[str, Values]:
        results, jobs = {}, []
        for name in names:
            key = tuple(indexers.get(dim, slice(None)) for dim in self[name].dims)
            results[name], job = self[name]._job(key, (out or {}).get(name))
            jobs.append(job)
        self._fill(jobs)
        return results

    def _fill(self, jobs: list[Job]) -> None:
        start = perf_counter()
        fill(jobs, self._workers)
        self._wait_s += perf_counter() - start

    @property
    def stats(self) -> Stats:
        return Stats(self._cache.hits, self._cache.misses, 0, self._wait_s)

    def close(self) -> None:
        self._cache.clear()
        self._dataset.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
