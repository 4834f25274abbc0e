"""One opening of a dataset, shared by a grid, its variables and its windows."""

import json
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.grid.reading.fetcher import Fetcher, Key
from gridtool.grid.reading.indexing import Selection, advanced_view
from gridtool.grid.reading.parallel import Job, pieces_of
from gridtool.grid.reading.prefetch import Prefetcher
from gridtool.grid.recipe import Recipe
from gridtool.grid.selected import Selected
from gridtool.grid.sources import open_sources
from gridtool.lazy import cached_property
from gridtool.model.arrays import InMemory, Values
from gridtool.model.boxes import whole
from gridtool.storage.cache import Cache
from gridtool.storage.checksums import digest
from gridtool.storage.disk_tier import DiskTier
from gridtool.storage.files import stamp
from gridtool.storage.remote.client import usual_workers
from gridtool.storage.remote.url import Location
from gridtool.storage.threads import for_each
from gridtool.version import __version__

_FILES_ALWAYS_CHECKED = 8


@dataclass(frozen=True)
class Settings:
    paths: tuple[Location, ...]
    recipe: Recipe
    cache_bytes: int
    cache_dir: Path | None
    cache_dir_bytes: int
    prefetch: bool
    workers: int | None

    def identity(self) -> str:
        """Changes whenever the values might."""

        return json.dumps([stamp(*self.paths), self.recipe.given(), __version__])

    def label(self) -> str:
        """What `cache status` calls the source. A `Url` cannot hold a secret."""
        first, *others = self.paths
        return f"{first} and {len(others):,} more" if others else str(first)


@dataclass(frozen=True)
class Stats:
    """Counted in chunks or, for what is not cached, in reads of one variable."""

    hits: int  # wanted, and found in the cache or read ahead
    misses: int  # wanted, and read from the source
    prefetched: int  # read from the source before it was wanted
    wait_s: float  # spent inside reads


class Session:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        folder = settings.cache_dir
        disk = (
            DiskTier(folder, settings.identity(), settings.cache_dir_bytes, settings.label())
            if folder
            else None
        )
        self.dataset = open_sources(settings.paths, settings.recipe, workers=settings.workers)
        cache = Cache(settings.cache_bytes, disk)
        self.fetcher = fetcher = Fetcher(
            self.dataset, cache, settings.workers or usual_workers(self.dataset.is_remote)
        )
        looks_ahead = settings.prefetch and settings.cache_bytes
        self._prefetcher = Prefetcher(cache, fetcher.clip, fetcher.load_ahead) if looks_ahead else None
        self._wait_s = self._check_at = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (pickle.dumps(self.settings), self.version)

    @cached_property
    def version(self) -> str:
        return digest(repr([file.version for file in self.dataset.files]).encode())

    def read(
        self, keys: Sequence[Key], selections: Sequence[Selection], outs: Sequence[Values | None]
    ) -> list[Values]:
        started, fetcher = self._begin(), self.fetcher
        prefetcher = self._prefetcher if self._prefetcher and self._prefetcher.is_awake() else None
        read = prefetcher and fetcher.as_read(keys, [selection.positions for selection in selections])
        ready = prefetcher.take(read) if prefetcher and read else None
        results, jobs = [], []
        for number, (key, (positions, shape), out) in enumerate(zip(keys, selections, outs, strict=True)):
            if ready and out is None:
                results.append(ready.arrays[number].reshape(shape))
                continue
            if out is None:
                array = fetcher.variable(key).data
                out = np.empty(shape, array.dtype, array.order)
            full = out.reshape(tuple(map(len, positions)))  # adding axes of length 1 never copies
            jobs.append(
                (InMemory(ready.arrays[number]), whole(full.shape), full)
                if ready
                else fetcher.job(key, positions, full)
            )
            results.append(out)
        if jobs:
            fetcher.run(jobs)
        if prefetcher and read:
            if ready:
                fetcher.asked.add(hits=ready.hits)
            prefetcher.after(read, None if ready else perf_counter() - started)
        self._wait_s += perf_counter() - started
        return results

    def gather(self, key: Key, index: Any) -> Any:
        """The values at any NumPy index."""
        started, array = self._begin(), self.fetcher.array(key)
        if array.is_mappable:
            mapping = array.mapped().values
            values = mapping[index]
            values = values.copy() if np.may_share_memory(values, mapping) else values
        else:
            view, rest = advanced_view(array, index)
            values = np.empty(view.shape, view.dtype)
            self.fetcher.run([(view, whole(view.shape), values)])
            values = values[rest]
        self._wait_s += perf_counter() - started
        return values

    def run(self, jobs: Sequence[Job]) -> None:
        """Fill buffers, for reads that have no pattern to learn from."""
        started = self._begin()
        self.fetcher.run(jobs)
        self._wait_s += perf_counter() - started

    def preheat(self, keys: Sequence[Key], selections: Sequence[Selection]) -> None:
        self._begin()
        views = [
            Selected(self.fetcher.array(key, ahead=True), it.positions)
            for key, it in zip(keys, selections, strict=True)
        ]
        pieces = [(view, box) for view in views for box in pieces_of(view, whole(view.shape))]
        for_each(lambda piece: piece[0].read(piece[1]), pieces, self.fetcher.workers)

    def _begin(self) -> float:
        """Make sure that the source is still what the cache remembers. Many files take 1% of the time."""
        now = perf_counter()
        if now >= self._check_at or len(self.dataset.files) <= _FILES_ALWAYS_CHECKED:
            for file in self.dataset.files:
                file.check()
            self._check_at = now + 100 * (perf_counter() - now)
        return now

    @property
    def stats(self) -> Stats:
        asked = self.fetcher.asked
        return Stats(asked.hits, asked.misses, self.fetcher.ahead.misses, self._wait_s)

    def close(self) -> None:
        if self._prefetcher:
            self._prefetcher.close()
        self.fetcher.cache.clear()
        self.fetcher.buffers.close()
        self.dataset.close()


def _reopened(pickled_settings: bytes, version: str) -> Session:
    """A pickle must mean the values that it was made from, or workers would disagree with their parent."""
    settings = pickle.loads(pickled_settings)
    # Dask unpickles for every task. With no cache there is nothing to keep apart, so one opening serves.
    has_cache = settings.cache_bytes or settings.cache_dir
    session = Session(settings) if has_cache else _shared_session(pickled_settings, version)
    if session.version != version:
        raise GridtoolError(f"{session.dataset.name} has changed since this grid was opened; open it again")
    return session


@lru_cache(maxsize=2)
def _shared_session(pickled_settings: bytes, version: str) -> Session:
    return Session(pickle.loads(pickled_settings))
