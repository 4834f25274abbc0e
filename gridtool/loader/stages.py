"""Read, transform, cache, augment and batch: what a worker does, always in that order."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from time import perf_counter, thread_time

import numpy as np

from gridtool.cache.tiers import Cache
from gridtool.errors import GridtoolError
from gridtool.io.stamp import checking_later, note
from gridtool.loader.samples import (
    Augment,
    Batch,
    Collate,
    Sample,
    SampleForm,
    Transform,
    as_batch,
    as_samples,
    collate,
    cut_up,
    duplicate,
)
from gridtool.loader.source import Columns, Reader, SampleSource, Sighted, blame, is_ours, sighted
from gridtool.loader.stats import LoaderStats
from gridtool.runtime.permutation import Indices

_FORM = SampleForm()
_FEW_FILES = 4


@dataclass(frozen=True, slots=True)
class SightedBatch(Sighted):
    remake: Callable[[], Batch]


class Runs:
    """Cuts reads into runs that touch about as few files as one sample does.

    A cached sample is checked against all the files of its read, and that must not grow with the dataset.
    """

    def __init__(self) -> None:
        self._length, self._most_files = 1, _FEW_FILES

    def read(self, read: Callable[[list[int]], Batch], indices: list[int]) -> Iterator[Sighted]:
        start = 0
        while run := indices[start : start + self._length]:
            start += len(run)
            yield (samples := sighted(read, run))
            files = len(samples.sightings)
            if len(run) == 1:
                self._most_files = files + max(files, _FEW_FILES)
            if files > self._most_files:
                self._length = max(1, len(run) // 2)
            else:
                self._length = max(self._length, 2 * len(run))


@dataclass(frozen=True)
class Pipeline:
    source: SampleSource
    transform: Transform | None
    cache: Cache | None
    augment: Augment | None
    collate: Collate | None
    batch_size: int
    seed: int
    runs: Runs = field(default_factory=Runs)

    def batches(self, indices: Indices, read: Reader, epoch: int, stats: LoaderStats) -> Iterator[Batch]:
        """A batch from files that gridtool reads is a `SightedBatch`, to be checked when it is handed out."""
        cuts = [slice(start, start + self.batch_size) for start in range(0, len(indices), self.batch_size)]
        if self._is_plain and self.source.is_array:
            # One gather for many batches, so that the thread seldom needs the interpreter.
            yield from cut_up(self._read(indices, read, stats), cuts)
            return
        # Whether no code of the user's sees a batch before it is handed out.
        is_unseen = self._is_plain and is_ours(it := self.source.dataset) and not isinstance(it, Columns)
        for cut in cuts:
            with checking_later(is_unseen):
                batch = sighted(self._batch, indices[cut], read, epoch, stats)
            remake = partial(self._remake, indices[cut], epoch)
            yield SightedBatch(batch.value, batch.sightings, remake) if batch.sightings else batch.value

    @property
    def _is_plain(self) -> bool:
        return not (self.transform or self.cache or self.augment or self.collate)

    def _batch(self, indices: Indices, read: Reader, epoch: int, stats: LoaderStats) -> Batch:
        join: Callable[[Batch], Batch]
        if self._is_plain:
            taken, join = self._read(indices, read, stats), as_batch
        else:
            taken, join = self._samples(indices.tolist(), read, epoch, stats), self.collate or collate
        with _timed(stats, "batch"):
            return join(taken)

    def _remake(self, indices: Indices, epoch: int) -> Batch:
        """Straight from the dataset, which gives its new values or raises."""
        if self.cache:
            self.cache.clear()
        return replace(self, cache=None)._batch(indices, self.source.read, epoch, LoaderStats())

    def _samples(self, indices: list[int], read: Reader, epoch: int, stats: LoaderStats) -> list[Sample]:
        samples = (self._cached if self.cache else self._transformed)(indices, read, stats)
        if not (augment := self.augment):
            return samples

        def augmented(index: int, sample: object) -> Sample:
            seed = np.random.SeedSequence(self.seed, spawn_key=(epoch, index))
            # The sample may be a value that the dataset or the transform keeps.
            return augment(sample if self.cache else duplicate(sample), np.random.default_rng(seed))

        return _each("augment", augmented, indices, samples, stats)

    def _cached(self, indices: list[int], read: Reader, stats: LoaderStats) -> list[Sample]:
        assert self.cache
        with _timed(stats, "cache"):
            found = self.cache.find(indices, _FORM)
        missing = [index for index in indices if index not in found]
        stats.hits += len(found)
        stats.misses += len(missing)
        fresh = [
            Sighted(duplicate(sample), run.sightings)
            for run in self.runs.read(lambda run: self._transformed(run, read, stats), missing)
            for sample in run.value
        ]
        with _timed(stats, "cache"):
            for index, sample in zip(missing, fresh, strict=True):
                found[index] = sample
                self.cache.offer(index, sample, _FORM)
            for sightings in {it.sightings for it in found.values()}:
                note(sightings)
            return [duplicate(found[index].value) for index in indices]

    def _transformed(self, indices: list[int], read: Reader, stats: LoaderStats) -> list[Sample]:
        samples = as_samples(self._read(np.array(indices), read, stats))
        if not (transform := self.transform):
            return samples
        return _each("transform", lambda _, sample: transform(duplicate(sample)), indices, samples, stats)

    def _read(self, indices: Indices, read: Reader, stats: LoaderStats) -> Batch:
        with self.source.turn, _timed(stats, "read"):
            start = thread_time()
            taken = read(indices)
            stats.read_cpu_s += thread_time() - start
            return taken


def _each(
    stage: str, call: Callable[[int, Sample], Sample], indices: list[int], samples: Batch, stats: LoaderStats
) -> list[Sample]:
    results = []
    with _timed(stats, stage):
        for index, sample in zip(indices, samples, strict=True):
            try:
                results.append(call(index, sample))
            except Exception as error:
                blame(error, stage, index)
                raise
            if results[-1] is None:
                raise GridtoolError(f"{stage} returned None for sample {index}; it must return the sample")
    return results


@contextmanager
def _timed(stats: LoaderStats, stage: str) -> Iterator[None]:
    start = perf_counter()
    yield
    stats.stage_s[stage] += perf_counter() - start
