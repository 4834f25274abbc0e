"""`Loader`: its options, and its place in the epochs."""

import operator
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from copy import deepcopy
from dataclasses import astuple, replace
from functools import partial
from time import perf_counter
from typing import Literal

import numpy as np

from gridtool.cache.disk_tier import DiskTier
from gridtool.cache.policies import EpochFrequency
from gridtool.cache.tiers import Cache
from gridtool.errors import GridtoolError
from gridtool.io.paths import PathLike
from gridtool.io.stamp import outdated
from gridtool.lazy import cached_property
from gridtool.loader.order import Share, require_share, shuffled_blocks
from gridtool.loader.prefetch import BatchPrefetcher, Job
from gridtool.loader.samples import Augment, Batch, Collate, Transform
from gridtool.loader.skipping import Skipped, Skipping, all_failed
from gridtool.loader.source import OpenBlocks, SampleSource, is_ours
from gridtool.loader.stages import Pipeline, SightedBatch
from gridtool.loader.state import VERSION, LoaderState, fingerprint, read_state
from gridtool.loader.stats import LoaderStats
from gridtool.loader.steps import Steps
from gridtool.runtime.closing import Closing
from gridtool.runtime.machine import usable_cores
from gridtool.runtime.permutation import shuffled
from gridtool.sizes import parse_size
from gridtool.store.typed import Json, plain

# Python code in a transform runs on one thread at a time, so many more would mostly wait for each other.
_MOST_DEFAULT_WORKERS = 8


class Loader(Closing):
    """Batches of a dataset. Each pass is the next epoch.

    The stages are fixed: shuffled read, `transform(sample)`, cache, `augment(sample, rng)`, batch, prefetch.
    So `transform` must be deterministic, and whatever is random belongs in `augment`.
    """

    def __init__(
        self,
        dataset: object,
        batch_size: int = 1,
        *,
        shuffle: bool | Literal["blocks"] = False,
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
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            kind = type(dataset).__name__
            raise GridtoolError(f"a dataset needs __len__ and __getitem__, which a {kind} lacks")
        if isinstance(dataset, str):
            raise GridtoolError(f"{dataset!r} is no dataset; open it with open_text, open_grid or open_pack")
        if shuffle not in (True, False, "blocks"):
            raise GridtoolError(f'shuffle takes True, False or "blocks", not {shuffle!r}')
        if on_error not in ("raise", "skip"):
            raise GridtoolError(f'on_error takes "raise" or "skip", not {on_error!r}')
        workers = None if workers is None else _whole("workers", workers, 0)
        processes = _whole("processes", processes or 0, 0)
        source = SampleSource(dataset, is_thread_safe=(workers or 0) > 1)
        self.dataset, self.drop_last, self._length = dataset, drop_last, len(source.dataset)
        self.shuffle = shuffle if shuffle == "blocks" else bool(shuffle)
        self.batch_size, self.seed = _whole("batch_size", batch_size, 1), _whole("seed", seed, 0)
        require_share(rank, world_size)
        rank, world_size = 0 if rank is None else rank, 1 if world_size is None else world_size
        self.rank, self.world_size = _whole("rank", rank, 0), _whole("world_size", world_size, 1)
        if rank >= world_size:
            raise GridtoolError(f"rank must be below world_size, which is {world_size}, but is {rank}")
        block_length = None if block_length is None else _whole("block_length", block_length, 1)
        self.blocks = source.find_blocks(block_length, on_error == "skip") if shuffle == "blocks" else None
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
        self._has_begun = False
        self._go_to(0, 0)

    def __len__(self) -> int:
        """Batches in a whole epoch. Every rank has as many."""
        return self._share_from(0).batches

    def __iter__(self) -> Iterator[Batch]:
        if self._has_begun:
            self._go_to(self.epoch + 1, 0)
        self._match_cache()
        self._stages.source.begin_pass()
        self._has_begun = True
        self._policy.next_epoch()
        batches = self._batches()
        # Held weakly, so that leaving a loop ends its threads at once.
        self._pass = weakref.ref(batches)
        return _all_of(batches, self._share, self._stats)

    @property
    def padding(self) -> int:
        """Samples that this rank repeats in this epoch, to have as many batches as the others: 0 or 1."""
        return self._share.padding

    @property
    def stats(self) -> LoaderStats:
        return deepcopy(self._stats)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A state that was just loaded for the same epoch keeps its place."""
        if epoch != self.epoch or self._has_begun:
            self._go_to(_whole("epoch", epoch, 0), 0)

    def state_dict(self) -> Json:
        """The place after the last batch that was handed out, as plain JSON, the same on every rank."""
        position = self._share.position_after(self._delivered) if self._delivered else self._share.start
        epoch, position = (self.epoch + 1, 0) if position == self._length > 0 else (self.epoch, position)
        state: Json = plain(self._state_at(epoch, position, self._fingerprint))
        return state

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Make the next pass the rest of the saved epoch."""
        saved = read_state(state)
        saved.check_fits(self._state_at(0, 0, self._fingerprint if saved.dataset else None))
        self._go_to(saved.epoch, saved.position)

    def close(self) -> None:
        """End the threads and release the cached samples."""
        self._end_pass()
        if self._stages.cache:
            self._stages.cache.clear()

    @cached_property
    def _fingerprint(self) -> dict[str, str]:
        with self._stages.source.turn:
            return fingerprint(self._stages.source)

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

    def _batches(self) -> Generator[Batch, None, None]:
        stats, asked_at = self._stats, perf_counter()
        with closing(self._prefetcher.run(self._share.batches, self._planner())) as groups:
            for group in groups:
                ready_at = perf_counter()
                stats.wait_s += ready_at - asked_at
                try:
                    for batch in group:
                        if type(batch) is SightedBatch:
                            batch = batch.remake() if outdated(batch.sightings) else batch.value
                        self._delivered += 1
                        stats.batches += batch is not Skipped
                        yield batch
                finally:
                    asked_at = perf_counter()
                    stats.consumer_s += asked_at - ready_at

    def _planner(self) -> Callable[[int, int], Job]:
        share, epoch, stages, source = self._share, self.epoch, self._stages, self._stages.source
        if self.blocks:
            order = shuffled_blocks(self._length, self.blocks, self.seed, epoch)
        else:
            order = shuffled(self._length, self.seed, epoch) if self.shuffle else np.asarray
        # An array's pages are the kernel's to keep.
        blocks = OpenBlocks(source, self.blocks) if self.blocks and not source.is_array else None

        def plan(first: int, count: int) -> Job:
            def spares(batch: int) -> Iterator[int]:
                return (order(np.array([it])).item() for it in share.neighbours(first + batch))

            if not blocks:  # then the order too is worked out on the worker
                return lambda it: stages.batches(
                    order(share.positions(first, count)), source.read, epoch, it, spares
                )
            indices = order(share.positions(first, count))
            return partial(stages.batches, indices, blocks.reader_for(indices), epoch, spares=spares)

        return plan

    def _state_at(self, epoch: int, position: int, dataset: dict[str, str] | None) -> LoaderState:
        blocks = list(astuple(self.blocks)) if self.blocks else None
        return LoaderState(VERSION, epoch, position, self._length, self.seed, self.shuffle, blocks, dataset)

    def _share_from(self, position: int) -> Share:
        return Share(self._length, position, self.batch_size, self.rank, self.world_size, self.drop_last)

    def _go_to(self, epoch: int, position: int) -> None:
        self._end_pass()
        self.epoch, self._share = epoch, self._share_from(position)
        self._delivered, self._has_begun = 0, False

    def _end_pass(self) -> None:
        if self._pass and (batches := self._pass()):
            batches.close()


def _all_of(batches: Generator[Batch, None, None], share: Share, stats: LoaderStats) -> Iterator[Batch]:
    """A pass that was closed from outside would look as if its epoch were complete."""
    count, skipped = share.batches, 0
    with closing(batches):
        for batch in batches:
            count -= 1
            if batch is Skipped:
                skipped += 1
            else:
                yield batch
    if skipped == share.batches > 0 and not share.start:
        raise all_failed(stats, "every sample of the epoch failed")
    if count:
        raise GridtoolError(
            "this pass was ended by another loop over the same Loader, or by set_epoch, load_state_dict or "
            "close; use a second Loader"
        )


def _whole(name: str, value: int, least: int) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise GridtoolError(f"{name} must be a whole number of at least {least}, but is {value!r}")
    return operator.index(value)
