"""One opening of a dataset, shared by a grid, its variables and its windows."""

import json
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from gridtool.cache.disk_tier import DiskTier
from gridtool.cache.tiers import Cache
from gridtool.errors import ChangedError, GridtoolError
from gridtool.formats.changes import appended_state
from gridtool.formats.index.files import states_of
from gridtool.formats.references.targets import remote_versions
from gridtool.grid.reading.changes import LabelChunks, all_sightings, chunks_among, description_of, digest_of
from gridtool.grid.reading.fetcher import Fetcher, Key, Request
from gridtool.grid.reading.indexing import Selection, advanced_view
from gridtool.grid.reading.prefetch import Prefetcher
from gridtool.io.hashing import digest
from gridtool.io.places import stamp
from gridtool.io.source import Location, Tree
from gridtool.io.stamp import Sighting, changed_error, is_rewritten, note, stamp_of, trace
from gridtool.io.trees import snapshots_among, unsurveyed
from gridtool.lazy import cached_property
from gridtool.model.arrays import Array, InMemory, Values
from gridtool.model.boxes import whole
from gridtool.model.dataset import Dataset
from gridtool.model.parallel import perform, pieces_of, split
from gridtool.model.selected import Selected
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.sources import open_sources
from gridtool.runtime.threads import for_each
from gridtool.version import __version__

R = TypeVar("R")

# How often a read is tried before its source counts as being written to.
_ATTEMPTS = 4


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
        return json.dumps([stamp(*self.paths), self.recipe.given, __version__])

    def label(self) -> str:
        """What `cache status` calls the source. An `Address` cannot hold a secret."""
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
    """Every read ends by checking the files that its values came from, and is repeated if one has changed."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._wait_s = 0.0
        self._labels = LabelChunks({})
        self._choices: dict[tuple[Callable[..., Values], tuple[object, ...]], str] = {}
        self._adopt(*self._open())

    def _open(self) -> tuple[Dataset, DiskTier | None]:
        settings = self.settings
        before = settings.identity() if settings.cache_dir else ""
        dataset = self._relying_on(
            lambda: open_sources(settings.paths, settings.recipe, workers=settings.workers)
        )
        snapshots = {it.repository: it for it in snapshots_among(dataset.files)}
        if snapshots.keys() & settings.paths:  # repositories that only opening showed to be such
            self.settings = replace(settings, paths=tuple(snapshots.get(it, it) for it in settings.paths))
            before = self.settings.identity()
        if not settings.cache_dir:
            return dataset, None
        # The sources may have changed since `before`, so their sightings are in the name too.
        targets, stores = remote_versions(dataset), unsurveyed(dataset.files)
        name = json.dumps(
            [
                before,
                *(it.id for it in snapshots.values()),
                *targets,
                all_sightings(dataset),
                *(it.seen() for it in stores),
                *states_of(dataset.files),
            ]
        )
        for store in stores:
            if not store.opened_as:  # our own manifest changes with any chunk
                store.note_reads()
        return dataset, DiskTier(settings.cache_dir, name, settings.cache_dir_bytes, settings.label())

    def _adopt(self, dataset: Dataset, disk: DiskTier | None) -> None:
        settings = self.settings
        cache = Cache(settings.cache_bytes, disk)
        fetcher = Fetcher(dataset, cache, settings.workers or dataset.place.workers)
        looks_ahead = settings.prefetch and settings.cache_bytes
        self._prefetcher = Prefetcher(cache, fetcher.clip, fetcher.load_ahead) if looks_ahead else None
        self.dataset, self.fetcher = dataset, fetcher

    def choose(self, decide: Callable[..., Values], *arguments: object) -> Values:
        """`decide(dataset, *arguments)`, which must come out the same whenever the source is opened anew."""
        values = self._relying_on(lambda: decide(self.dataset, *arguments))
        self._choices = {(decide, arguments): digest_of(values)} | self._choices
        return values

    def _relying_on(self, decide: Callable[[], R]) -> R:
        """Make a choice by a store's coordinates, which from then on must not be rewritten."""
        result = trace(seen := set[Sighting](), decide)
        self._labels = LabelChunks(dict(chunks_among(seen, self.settings.paths)) | self._labels.stamps)
        return result

    def __reduce__(self) -> tuple[object, ...]:
        return _reopened, (pickle.dumps(self.settings), self.version)

    @cached_property
    def version(self) -> str:
        versions = [file.version for file in self.dataset.files]
        return digest(repr([versions, description_of(self.dataset)]).encode())

    def state(self) -> str:
        """A name for the values as they are now. It looks at every file."""
        targets = remote_versions(self.dataset)
        stamps = [stamp_of(path) for path, _ in all_sightings(self.dataset)]  # a file may name others
        stores = [it.state() for it in unsurveyed(self.dataset.files)]
        return digest(
            json.dumps(
                [
                    self.settings.identity(),
                    self.version,
                    stamps,
                    *targets,
                    *stores,
                    *states_of(self.dataset.files),
                ]
            ).encode()
        )

    def read(
        self, keys: Sequence[Key], selections: Sequence[Selection], outs: Sequence[Values | None]
    ) -> list[Values]:
        def attempt(fetcher: Fetcher, seen: set[Sighting]) -> list[Values]:
            started = perf_counter()
            sequel.clear()
            prefetcher = self._prefetcher if self._prefetcher and self._prefetcher.is_awake() else None
            read = prefetcher and fetcher.as_read(keys, [selection.positions for selection in selections])
            ready = prefetcher.take(read) if prefetcher and read else None
            results, requests, copies = [], [], []
            for number, (key, (positions, shape), out) in enumerate(zip(keys, selections, outs, strict=True)):
                if ready and out is None:
                    results.append(ready.arrays[number].reshape(shape))
                    continue
                if out is None:
                    array = fetcher.variable(key).data
                    out = np.empty(shape, array.dtype, array.order)
                full = out.reshape(tuple(map(len, positions)))  # adding axes of length 1 never copies
                if ready:
                    copies.append((InMemory(ready.arrays[number]), whole(full.shape), full))
                else:
                    requests.append((key, positions, full))
                results.append(out)
            if ready:
                seen |= ready.sources
                fetcher.asked.add(hits=ready.hits)
                if copies:
                    for_each(perform, split(copies, fetcher.workers), fetcher.workers)
            else:
                fetcher.fill(requests, seen)
            if prefetcher and read:
                sequel.append(partial(prefetcher.after, read, None if ready else perf_counter() - started))
            return results

        sequel: list[Callable[[], None]] = []
        return self._checked(attempt, sequel)

    def gather(self, key: Key, index: Any) -> Any:
        """The values at any NumPy index."""

        def attempt(fetcher: Fetcher, seen: set[Sighting]) -> Any:
            array = fetcher.array(key)
            if array.is_mappable:
                mapping = trace(seen, array.mapped).values
                values = mapping[index]
                return values.copy() if np.may_share_memory(values, mapping) else values
            view, rest = advanced_view(array, index)
            values = np.empty(view.shape, view.dtype)
            fetcher.run([(view, whole(view.shape), values)], seen)
            return values[rest]

        return self._checked(attempt)

    def read_views(self, views: Sequence[tuple[Key, Callable[[Array], Array]]]) -> list[Values]:
        """All of what each function makes of its variable."""

        def attempt(fetcher: Fetcher, seen: set[Sighting]) -> list[Values]:
            arrays = [view(fetcher.array(key)) for key, view in views]
            jobs = [(it, whole(it.shape), np.empty(it.shape, it.dtype)) for it in arrays]
            fetcher.run(jobs, seen)
            return [values for _, _, values in jobs]

        return self._checked(attempt)

    def run(self, requests: Sequence[Request]) -> None:
        """Fill buffers, for reads that have no pattern to learn from."""
        self._checked(lambda fetcher, seen: fetcher.fill(requests, seen))

    def preheat(self, keys: Sequence[Key], selections: Sequence[Selection]) -> None:
        def attempt(fetcher: Fetcher, seen: set[Sighting]) -> None:
            arrays = (fetcher.array(key, ahead=True) for key in keys)
            views = [Selected(array, it.positions) for array, it in zip(arrays, selections, strict=True)]
            reads = [partial(view.read, box) for view in views for box in pieces_of(view, whole(view.shape))]
            for_each(partial(trace, seen), reads, fetcher.workers)

        waited_s = self._wait_s
        self._checked(attempt)
        self._wait_s = waited_s

    def _checked(
        self, read: Callable[[Fetcher, set[Sighting]], R], sequel: Sequence[Callable[[], None]] = ()
    ) -> R:
        started, attempts = perf_counter(), 0
        appended: list[str] = []
        while True:
            fetcher, seen = self.fetcher, set[Sighting]()
            try:
                result = read(fetcher, seen)
            except (GridtoolError, OSError):
                # What looks like damage may be a change.
                if attempts == _ATTEMPTS or not (stale := self._labels.outdated_with(seen)):
                    raise
            else:
                if not (stale := self._labels.outdated_with(seen)):
                    break
                # An append keeps writing for a while, but leaves the old cells alone.
                if appended and ((now := self._appended()) != appended or "appending" in now) and now:
                    break
            if attempts == _ATTEMPTS:
                raise changed_error(stale[0][0])
            attempts += 1
            if fetcher is self.fetcher:  # or another thread has caught up already
                appended = self._catch_up()
        # Last, or a thread that it wakes would take the interpreter from us at the next system call.
        for step in sequel:
            step()
        self._wait_s += perf_counter() - started
        note(seen)  # for a caller that keeps the values
        return result

    def _appended(self) -> list[str]:
        return [state for it in self.dataset.files if isinstance(it, Tree) and (state := appended_state(it))]

    def _catch_up(self) -> list[str]:
        """Drop all that was read, or raise if the source is no longer the dataset that was opened."""
        old, prefetcher = self.fetcher, self._prefetcher
        for file in old.dataset.files:
            file.check()
        labels = {path: stamp_of(path) for path in self._labels.stamps}
        if appended := self._appended():
            for file in old.dataset.files:
                if isinstance(file, Tree):
                    file.renew()
            self._adopt(old.dataset, old.cache.disk)
        else:
            if any(is_rewritten(self._labels.stamps[path], now) for path, now in labels.items()):
                raise changed_error(old.dataset.name)
            dataset, disk = self._open()
            if description_of(dataset) != description_of(old.dataset) or any(
                digest_of(decide(dataset, *arguments)) != made
                for (decide, arguments), made in self._choices.items()
            ):
                raise changed_error(old.dataset.name)
            for file in old.dataset.files:  # an update may have come in between
                file.check()
            self._adopt(dataset, disk)
        self._labels = LabelChunks(self._labels.stamps | labels)
        self.fetcher.asked, self.fetcher.ahead = old.asked, old.ahead
        if prefetcher:
            prefetcher.discard()
        old.cache.clear()
        return appended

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
        raise ChangedError(f"{session.dataset.name} has changed since this grid was opened; open it again")
    return session


@lru_cache(maxsize=2)
def _shared_session(pickled_settings: bytes, version: str) -> Session:
    return Session(pickle.loads(pickled_settings))
