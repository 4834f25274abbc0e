"""`Loader`: its options, and its place in the epochs."""

import operator
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import replace
from functools import partial
from threading import Event
from time import perf_counter
from typing import Literal

from gridtool.cache.disk_tier import DiskTier
from gridtool.cache.policies import EpochFrequency
from gridtool.cache.tiers import Cache
from gridtool.errors import GridtoolError
from gridtool.io.paths import PathLike
from gridtool.io.stamp import outdated
from gridtool.lazy import cached_property
from gridtool.loader.order import Share, require_share
from gridtool.loader.prefetch import BatchPrefetcher
from gridtool.loader.sampler import Draw, IndexSampler, Sampler
from gridtool.loader.samples import Augment, Batch, Collate, Transform
from gridtool.loader.skipping import Skipped, Skipping, all_failed
from gridtool.loader.source import SampleSource, is_ours
from gridtool.loader.stages import Pipeline, SightedBatch
from gridtool.loader.stats import LoaderStats
from gridtool.loader.steps import Steps
from gridtool.loader.stream import is_stream
from gridtool.loader.stream_sampler import StreamSampler
from gridtool.runtime.closing import Closing
from gridtool.runtime.machine import usable_cores
from gridtool.sizes import parse_size
from gridtool.store.typed import Json

# Python code in a transform runs on one thread at a time, so many more would mostly wait for each other.
_MOST_DEFAULT_WORKERS = 8
_DEFAULT_BUFFER = 1000
_MOST_FAILURES_IN_A_ROW = 10_000


class Loader(Closing):
    """Batches of a dataset or a stream. Each pass is the next epoch.

    The stages are fixed: shuffled read, `transform(sample)`, cache, `augment(sample, rng)`, batch, prefetch.
    So `transform` must be deterministic, and whatever is random belongs in `augment`.
    """

    def __init__(
        self,
        dataset: object,
        batch_size: int = 1,
        *,
        shuffle: bool | Literal["blocks"] = False,
        buffer: int | None = None,
        seed: int = 0,
        transform: Transform | None = None,
        cache: int | str | None = None,
        cache_dir: PathLike | None = None,
        cache_dir_size: int | str = "20GB",
        cache_key: str | None = None,
        augment: Augment | None = None,
        collate: Collate | None = None,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        workers: int | None = None,
        processes: int = 0,
        on_error: Literal["raise", "skip"] = "raise",
        prefetch: int | str = "256MB",
        block_length: int | None = None,
    ) -> None:
        streams = is_stream(dataset)
        if not streams and not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            kind = type(dataset).__name__
            raise GridtoolError(
                f"a dataset needs __len__ and __getitem__, which a {kind} lacks, or is a stream"
            )
        if isinstance(dataset, str):
            raise GridtoolError(f"{dataset!r} is no dataset; open it with open_text, open_grid or open_pack")
        if shuffle not in (True, False, "blocks"):
            raise GridtoolError(f'shuffle takes True, False or "blocks", not {shuffle!r}')
        if on_error not in ("raise", "skip"):
            raise GridtoolError(f'on_error takes "raise" or "skip", not {on_error!r}')
        workers = None if workers is None else _whole("workers", workers, 0)
        processes = _whole("processes", processes or 0, 0)
        if streams and (shuffle == "blocks" or cache or cache_dir is not None):
            raise GridtoolError('a stream cannot be read by number, which a cache and shuffle="blocks" need')
        if buffer is not None and not streams:
            raise GridtoolError(
                "buffer is for streams; a dataset with a length is shuffled whole, without one"
            )
        # A stream's samples come with each job.
        source = SampleSource([] if streams else dataset, is_thread_safe=(workers or 0) > 1)
        self.dataset, self.drop_last = dataset, drop_last
        self.shuffle = shuffle if shuffle == "blocks" else bool(shuffle)
        self.batch_size, self.seed = _whole("batch_size", batch_size, 1), _whole("seed", seed, 0)
        require_share(rank, world_size)
        rank, world_size = 0 if rank is None else rank, 1 if world_size is None else world_size
        self.rank, self.world_size = _whole("rank", rank, 0), _whole("world_size", world_size, 1)
        if rank >= world_size:
            raise GridtoolError(f"rank must be below world_size, which is {world_size}, but is {rank}")
        block_length = None if block_length is None else _whole("block_length", block_length, 1)
        self.blocks = source.find_blocks(block_length, on_error == "skip") if shuffle == "blocks" else None
        whole = Share(len(source.dataset), 0, self.batch_size, self.rank, self.world_size, drop_last)
        self._sampler: Sampler
        if streams:
            buffer = _whole("buffer", _DEFAULT_BUFFER if buffer is None else buffer, 1)
            self._sampler = StreamSampler(
                dataset, whole, self.seed, buffer if shuffle else 0, on_error == "skip"
            )
        else:
            self._sampler = IndexSampler(source, whole, self.shuffle, self.seed, self.blocks)
        self._cache_bytes, self._policy = parse_size(cache or 0), EpochFrequency()
        self._cache_dir, self._cache_dir_bytes = cache_dir, parse_size(cache_dir_size)
        self._cache_key, self._identity = cache_key, ""
        kept = Cache(self._cache_bytes, None, self._policy) if self._cache_bytes else None
        skipping = Skipping(self.world_size > 1, drop_last) if on_error == "skip" else None
        steps = Steps(transform, augment, self.seed, bool(kept or cache_dir), bool(skipping), processes)
        self._stages = Pipeline(source, steps, kept, collate, self.batch_size, skipping)
        self._match_cache()
        workers = min(usable_cores(), _MOST_DEFAULT_WORKERS) if workers is None else workers
        # While one thread waits for a process, another reads its next batch.
        workers, budget_bytes = max(workers, 2 * processes), parse_size(prefetch or 0)
        self._stats = LoaderStats(workers if budget_bytes else 0, processes=processes)
        self._prefetcher = BatchPrefetcher(self._stats.workers, budget_bytes, self._stats, steps.running)
        self._pass: weakref.ref[Generator[Batch, None, None]] | None = None
        self._delivered, self._has_begun = 0, False

    def __len__(self) -> int:
        """Batches in a whole epoch. Every rank has as many."""
        return len(self._sampler)

    def __bool__(self) -> bool:
        return isinstance(self._sampler, StreamSampler) or len(self) > 0

    def __iter__(self) -> Iterator[Batch]:
        if self._has_begun:
            self.set_epoch(self.epoch + 1)
        self._match_cache()
        self._stages.source.begin_pass()
        self._has_begun = True
        self._policy.next_epoch()
        whole = Event()
        batches = self._batches(whole)
        # Held weakly, so that leaving a loop ends its threads at once.
        self._pass = weakref.ref(batches)
        return _all_of(batches, whole)

    @property
    def epoch(self) -> int:
        return self._sampler.epoch

    @property
    def padding(self) -> int:
        """Samples that this rank repeats in this epoch, to have as many batches as the others: 0 or 1."""
        return self._sampler.padding

    @property
    def stats(self) -> LoaderStats:
        return deepcopy(self._stats)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A state that was just loaded for the same epoch keeps its place."""
        if epoch != self.epoch or self._has_begun:
            self._move(partial(self._sampler.go_to, _whole("epoch", epoch, 0)))

    def state_dict(self) -> Json:
        """The place after the last batch that was handed out, as plain JSON, the same on every rank."""
        return self._sampler.state(self._delivered)

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Make the next pass the rest of the saved epoch."""
        self._move(self._sampler.check(state))

    def close(self) -> None:
        """End the threads and release the cached samples."""
        self._end_pass()
        if self._stages.cache:
            self._stages.cache.clear()

    @cached_property
    def _cache_name(self) -> Callable[[], str]:
        from gridtool.loader.cache_name import cache_namer  # which loads the readers of grids

        transform, key = (self._stages.steps.transform, self._cache_key) if self._cache_dir else (None, "")
        return cache_namer(self._stages.source, transform, key)

    def _match_cache(self) -> None:
        """Before every pass, since a file, an array or a setting of the transform may have changed."""
        if self._cache_dir is None and not (self._stages.cache and is_ours(self.dataset)):
            return
        if (name := self._cache_name()) != self._identity:
            if self._stages.cache:
                self._stages.cache.clear()
            disk = DiskTier(self._cache_dir, name, self._cache_dir_bytes) if self._cache_dir else None
            self._identity, self._policy = name, EpochFrequency()
            self._stages = replace(self._stages, cache=Cache(self._cache_bytes, disk, self._policy))

    def _batches(self, whole: Event) -> Generator[Batch, None, None]:
        """Sets `whole` if it hands out all of the epoch."""
        stats, sampler, asked_at = self._stats, self._sampler, perf_counter()
        job = partial(_job, self._stages, self.epoch)
        handed_before, is_from_start = stats.batches, sampler.is_at_start
        failed = 0
        # The sampler closes first, since the workers may be waiting for it.
        with ExitStack() as later, sampler.open(reads_ahead=stats.workers > 0) as plan:
            later.callback(lambda: whole.set() if self._delivered == sampler.left else None)
            groups = self._prefetcher.run(sampler.left, lambda *run: partial(job, plan(*run)))
            for group in later.enter_context(closing(groups)):
                ready_at = perf_counter()
                stats.wait_s += ready_at - asked_at
                try:
                    for batch in group:
                        if type(batch) is SightedBatch:
                            batch = batch.remake() if outdated(batch.sightings) else batch.value
                        self._delivered += 1
                        if batch is not Skipped:
                            stats.batches += 1
                            failed = 0
                            yield batch
                        else:
                            self._limit_failures(failed := failed + self.batch_size)
                finally:
                    asked_at = perf_counter()
                    stats.consumer_s += asked_at - ready_at
                if self._delivered == sampler.left:
                    break
                sampler.delivered(self._delivered)
        if is_from_start and self._delivered and stats.batches == handed_before:
            raise all_failed(stats, "every sample of the epoch failed")

    def _limit_failures(self, failed: int) -> None:
        """A stream may have no end at which to find that every sample failed."""
        may_go_on = isinstance(self._sampler, StreamSampler) and self._delivered != self._sampler.left
        if may_go_on and failed >= _MOST_FAILURES_IN_A_ROW:
            raise all_failed(self._stats, f"{failed:,} samples in a row failed")

    def _move(self, to_place: Callable[[], None]) -> None:
        self._end_pass()
        to_place()
        self._delivered, self._has_begun = 0, False

    def _end_pass(self) -> None:
        if self._pass and (batches := self._pass()):
            batches.close()


def _job(stages: Pipeline, epoch: int, draw: Draw, stats: LoaderStats) -> Iterator[Batch]:
    for it in draw(stats):
        yield from replace(stages, source=it.source).batches(it.indices, it.read, epoch, stats, it.spares)


def _all_of(batches: Generator[Batch, None, None], whole: Event) -> Iterator[Batch]:
    """A pass that was closed from outside would look as if its epoch were complete."""
    yield from batches
    if not whole.is_set():
        raise GridtoolError(
            "this pass was ended by another loop over the same Loader, or by set_epoch, load_state_dict or "
            "close; use a second Loader"
        )


def _whole(name: str, value: int, least: int) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise GridtoolError(f"{name} must be a whole number of at least {least}, but is {value!r}")
    return operator.index(value)
