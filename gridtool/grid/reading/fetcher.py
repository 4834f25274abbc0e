"""Fetch selections of one dataset's variables, through the cache and on threads."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from threading import Event
from typing import NamedTuple

from gridtool.cache.tiers import Cache, Counts
from gridtool.grid.reading.buffers import Buffers
from gridtool.grid.reading.cached import Cached
from gridtool.grid.reading.changes import FEW_FILES, Held, all_sightings
from gridtool.grid.reading.prefetch import Read, Ready
from gridtool.grid.reading.sweep import Sweep
from gridtool.io.stamp import Sighting, trace
from gridtool.model.arrays import TEXT, Array, InMemory, Values
from gridtool.model.boxes import Box, whole
from gridtool.model.dataset import Dataset, Variable
from gridtool.model.parallel import Job, split
from gridtool.model.physical import physical
from gridtool.model.selected import Positions, Selected
from gridtool.runtime.machine import keep_scratch_memory
from gridtool.runtime.threads import for_each, thread_map
from gridtool.sizes import KiB, MiB

_LIGHT_BYTES = 16 * KiB


class Key(NamedTuple):
    name: str
    decode: bool


# What to read, and a buffer with an axis for each of the variable's. It holds for any opening.
Request = tuple[Key, Sequence[Positions], Values]


class _Views(NamedTuple):
    variable: Variable
    asked: Array  # cached, counting towards hits and misses
    ahead: Array  # cached, counting towards what was prefetched


class Fetcher:
    def __init__(self, dataset: Dataset, cache: Cache, workers: int) -> None:
        self.dataset, self.cache, self.workers = dataset, cache, workers
        keep_scratch_memory()
        self.asked, self.ahead = Counts(), Counts()
        self.buffers = Buffers(spare_bytes=cache.capacity_bytes // 8)
        self._place = dataset.place  # which asks every file
        self._has_many_files = len(dataset.files) > FEW_FILES and self._place.is_watched
        self._views: dict[Key, _Views] = {}
        self._sweeps: defaultdict[Key, Sweep] = defaultdict(Sweep)

    def variable(self, key: Key) -> Variable:
        return (self._views.get(key) or self._open(key)).variable

    def _open(self, key: Key) -> _Views:
        stored = self.dataset.variables[key.name]
        variable = physical(key.name, stored) if key.decode else stored
        arrays = [variable.data] * 2
        # The page cache holds uncompressed values well enough, unless a disk tier is the faster disk.
        is_worthwhile = self.cache.disk or (self.cache.capacity_bytes and variable.data.is_chunked)
        room = max(self.cache.capacity_bytes, self.cache.disk.capacity_bytes if self.cache.disk else 0)
        if isinstance(stored.data, InMemory):
            if variable.dims and self._has_many_files:
                arrays = [Held(variable, self.dataset)] * 2
        elif is_worthwhile and variable.data.tile_bytes <= room and variable.dtype != TEXT:
            arrays = [self.cached(key, variable, counts) for counts in (self.asked, self.ahead)]
        return self._views.setdefault(key, _Views(variable, *arrays))

    def cached(self, key: Key, variable: Variable, counts: Counts) -> Cached:
        return Cached(variable.data, self.cache, tuple(key), counts, self.buffers, self.dataset)

    def array(self, key: Key, ahead: bool = False) -> Array:
        views = self._views.get(key) or self._open(key)
        return views.ahead if ahead else views.asked

    def _plan(self, request: Request, seen: set[Sighting], ahead: bool = False) -> Job:
        key, positions, out = request
        array, box = self.array(key, ahead), _box(positions)
        if isinstance(array, Cached):
            # Windows that do not overlap would fill the cache with tiles that nobody asks for again.
            is_passing = ahead and box is not None and not array.holds_an_end_of(box)
            array = array.for_read_of(out.nbytes if box is None else array.touched_bytes(box), is_passing)
        else:
            (self.ahead if ahead else self.asked).misses += 1
            # Many short runs are gathered faster from a mapping than by a system call each.
            if array.is_mappable and (box is None or array.touched_bytes(box) > 4 * max(out.nbytes, MiB)):
                array = trace(seen, array.mapped)
        return (array, box, out) if box is not None else (Selected(array, positions), whole(out.shape), out)

    def fill(self, requests: Sequence[Request], seen: set[Sighting]) -> None:
        """Every read here adds the files that it relies on to `seen`, for the caller to check."""
        jobs = [self._plan(it, seen) for it in requests if not self._fill_quickly(it, seen)]
        if jobs:
            self.run(jobs, seen)

    def _fill_quickly(self, request: Request, seen: set[Sighting]) -> bool:
        """A small read may take less time than planning it would."""
        key, positions, out = request
        if not isinstance(array := self.array(key), Cached) or not 0 < out.nbytes <= MiB:
            return False
        return bool((box := _box(positions)) and self._traced(seen, array.read_quickly, box, out))

    def run(self, jobs: Sequence[Job], seen: set[Sighting]) -> None:
        pieces = split(jobs, self.workers)
        if len(pieces) == 1 or (not self._place.latency_s and _is_light(pieces)):
            for piece in pieces:
                self.perform(seen, piece)
        elif self._place.latency_s:
            # In order, so that neighbours are wanted at the same moment and share a request.
            list(thread_map(partial(self.perform, seen), pieces, self.workers))
        else:
            # Threads that only copy from a file leave their cores idle while the disk works.
            only_copy = self.workers > 1 and all(array.is_mappable for array, _, _ in jobs)
            for_each(partial(self.perform, seen), pieces, self.workers * (2 if only_copy else 1))

    def perform(self, seen: set[Sighting], piece: Job) -> None:
        self._traced(seen, piece[0].read_into, *piece[1:])

    def _traced(
        self, seen: set[Sighting], read: Callable[[Box, Values], bool | None], box: Box, out: Values
    ) -> bool:
        """`read` may decline, by returning False."""
        own, is_read = set[Sighting](), True
        try:
            is_read = trace(own, read, box, out) is not False
        finally:
            if is_read:  # values that name no file, such as a table's, were made from all of them
                seen.update(own or all_sightings(self.dataset))
        return is_read

    def as_read(self, keys: Sequence[Key], selections: Sequence[Sequence[Positions]]) -> Read | None:
        """The predictor's description of a request, or None for one with index lists."""
        positions: dict[object, range] = {}
        for key, selection in zip(keys, selections, strict=True):
            for dim, own in zip(self.variable(key).dims, selection, strict=True):
                if not isinstance(own, range) or positions.setdefault(dim, own) != own:
                    return None
        return Read(tuple(keys), tuple(positions.items()))

    def clip(self, read: Read) -> tuple[Read, int] | None:
        """Cut a predicted read short at the far end of each dimension, as a slice would be."""
        positions = []
        for dim, own in read.positions:
            length = self.dataset.dims[str(dim)]
            if not own or not 0 <= own.start < length:
                return None
            positions.append((dim, range(own.start, max(-1, min(own.stop, length)), own.step)))
        read = read._replace(positions=tuple(positions))
        cells = [(key, math.prod(map(len, own))) for key, own in self._parts(read)]
        return read, sum(count * self.variable(key).data.cell_bytes for key, count in cells)

    def load_ahead(self, read: Read, unwanted: Event) -> Ready:
        results, jobs, seen = [], [], set[Sighting]()
        for key, own in self._parts(read):
            array = self.variable(key).data
            results.append(out := self.buffers.empty(tuple(map(len, own)), array.dtype, array.order))
            jobs.append(self._plan((key, own, out), seen, ahead=True))
            if isinstance(cached := self.array(key), Cached) and (box := _box(own)):
                self._sweeps[key].advance(cached, box)
        pieces = split(jobs, self.workers)
        for_each(lambda piece: None if unwanted.is_set() else self.perform(seen, piece), pieces, self.workers)
        tiles = (array.tiling.cropped(box).counts if array.is_chunked else () for array, box, _ in jobs)
        return Ready(results, sum(map(math.prod, tiles)), seen)

    def _parts(self, read: Read) -> list[tuple[Key, list[range]]]:
        positions = dict(read.positions)
        keys: tuple[Key, ...] = read.what  # type: ignore[assignment]
        return [(key, [positions[dim] for dim in self.variable(key).dims]) for key in keys]


def _is_light(pieces: Sequence[Job]) -> bool:
    """Whether threads would spend longer handing the interpreter to each other than they save."""
    return all(array.touched_bytes(box) <= _LIGHT_BYTES for array, box, _ in pieces)


def _box(positions: Sequence[Positions]) -> Box | None:
    box = []
    for own in positions:
        if type(own) is not range or own.step != 1:
            return None
        box.append(slice(own.start, own.stop))
    return tuple(box)
