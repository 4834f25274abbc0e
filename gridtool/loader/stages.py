"""Read, transform, cache, augment and batch: what a worker does, always in that order."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from time import thread_time

import numpy as np

from gridtool.cache.tiers import Cache
from gridtool.io.stamp import checking_later, note
from gridtool.loader.samples import (
    Batch,
    Collate,
    Sample,
    SampleForm,
    as_batch,
    as_samples,
    collate,
    cut_up,
    duplicate,
)
from gridtool.loader.skipping import Skipped, Skipping, Spares, attempt, stand_in
from gridtool.loader.source import Columns, Reader, SampleSource, Sighted, is_ours, sighted
from gridtool.loader.stats import LoaderStats
from gridtool.loader.steps import Step, Steps
from gridtool.runtime.permutation import Indices

_FORM = SampleForm()
_FEW_FILES = 4
_MOST_FILES_AT_ONCE = 16  # each batch is checked against all the files of its read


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
    steps: Steps
    cache: Cache | None
    collate: Collate | None
    batch_size: int
    skipping: Skipping | None = None
    runs: Runs = field(default_factory=Runs)

    def batches(
        self, indices: Indices, read: Reader, epoch: int, stats: LoaderStats, spares: Spares = lambda _: ()
    ) -> Iterator[Batch]:
        """A batch from files that gridtool reads is a `SightedBatch`, to be checked when it is handed out.

        A batch of which nothing is left, and for which nothing need stand in, is `Skipped`.
        """
        cuts = [slice(start, start + self.batch_size) for start in range(0, len(indices), self.batch_size)]
        if self._is_plain and self.source.is_array:
            # One gather for many batches, so that the thread seldom needs the interpreter.
            yield from cut_up(self._read(indices, read, stats), cuts)
            return
        # Whether no code of the user's sees a batch before it is handed out.
        is_unseen = self._is_plain and is_ours(it := self.source.dataset) and not isinstance(it, Columns)
        if is_unseen and len(cuts) > 1 and self.source.text_files <= _MOST_FILES_AT_ONCE:
            read = self._at_once(indices, cuts, read, stats)
        for number, cut in enumerate(cuts):
            its_spares = partial(spares, number)
            with checking_later(is_unseen):
                batch = sighted(self._batch, indices[cut], read, epoch, stats, its_spares)
            remake = partial(self._remake, indices[cut], epoch, its_spares)
            yield SightedBatch(batch.value, batch.sightings, remake) if batch.sightings else batch.value

    def _at_once(self, indices: Indices, cuts: list[slice], read: Reader, stats: LoaderStats) -> Reader:
        """A reader of each cut in turn, from one read, since a read of text has a high fixed cost."""
        whole = None
        # After an error the cuts are read apart, so that it comes in its batch's turn.
        with suppress(Exception), checking_later(True):
            whole = sighted(replace(self, skipping=None)._read, indices, read, stats)
        if whole is None:
            return read
        parts = cut_up(whole.value, cuts)

        def next_part(_: Indices) -> Batch:
            note(whole.sightings)
            return next(parts)

        return next_part

    @property
    def _is_plain(self) -> bool:
        return not (self.steps.transform or self.cache or self.steps.augment or self.collate)

    def _batch(
        self,
        indices: Indices,
        read: Reader,
        epoch: int,
        stats: LoaderStats,
        spares: Callable[[], Iterable[int]],
    ) -> Batch:
        join: Callable[[Batch], Batch] = self.collate or collate
        if self._is_plain:
            taken, join = self._read(indices, read, stats), as_batch
        elif self.collate or self.skipping:
            taken = self._samples(indices.tolist(), read, epoch, stats)
        else:  # a process then hands back a few large arrays
            return self._samples(indices.tolist(), read, epoch, stats, "batch")
        if self.skipping and isinstance(taken, list) and any(it is Skipped for it in taken):
            taken = [it for it in taken if it is not Skipped]
            if not taken and self.skipping.keeps_step:
                taken = [stand_in(spares(), partial(self._spare, epoch), stats)]
            if not taken:
                return Skipped
            taken = self.skipping.filled(taken, len(indices), stats)
        with stats.timing("batch"):
            return join(taken)

    def _spare(self, epoch: int, index: int) -> Sample:
        """If it fails, that is counted in its own turn."""
        return self._samples([index], self.source.read, epoch, LoaderStats())[0]

    def _remake(self, indices: Indices, epoch: int, spares: Callable[[], Iterable[int]]) -> Batch:
        """Straight from the dataset, which gives its new values or raises."""
        if self.cache:
            self.cache.clear()
        return replace(self, cache=None)._batch(indices, self.source.read, epoch, LoaderStats(), spares)

    def _samples(
        self, indices: list[int], read: Reader, epoch: int, stats: LoaderStats, *last: Step
    ) -> Batch:
        if not self.cache:
            return self._made(["transform", "augment", *last], read, epoch, stats, indices)
        samples = self._cached(indices, read, epoch, stats)
        return self.steps.run(["augment", *last], indices, samples, epoch, stats)

    def _cached(self, indices: list[int], read: Reader, epoch: int, stats: LoaderStats) -> list[Sample]:
        assert self.cache
        with stats.timing("cache"):
            found = self.cache.find(indices, _FORM)
        missing = [index for index in indices if index not in found]
        stats.hits += len(found)
        stats.misses += len(missing)
        fresh = [
            Sighted(duplicate(sample), run.sightings)
            for run in self.runs.read(partial(self._made, ["transform"], read, epoch, stats), missing)
            for sample in run.value
        ]
        with stats.timing("cache"):
            for index, sample in zip(missing, fresh, strict=True):
                found[index] = sample
                if sample.value is not Skipped:
                    self.cache.offer(index, sample, _FORM)
            for sightings in {it.sightings for it in found.values()}:
                note(sightings)
            return [duplicate(found[index].value) for index in indices]

    def _made(
        self, steps: list[Step], read: Reader, epoch: int, stats: LoaderStats, indices: list[int]
    ) -> Batch:
        samples = as_samples(self._read(np.array(indices), read, stats))
        return self.steps.run(steps, indices, samples, epoch, stats)

    def _read(self, indices: Indices, read: Reader, stats: LoaderStats) -> Batch:
        with self.source.turn, stats.timing("read"):
            start = thread_time()
            try:
                taken = read(indices)
            except Exception:
                if not self.skipping:
                    raise
                # Not through `read`, which may fail for a neighbour in the sample's block.
                taken = [attempt(self._read_one, stats, index, None) for index in indices.tolist()]
            stats.read_cpu_s += thread_time() - start
            return taken

    def _read_one(self, index: int, _: None) -> Sample:
        return as_samples(self.source.read(np.array([index])))[0]
