"""Threads that make batches ahead of the loop, in groups, as far ahead as proves useful."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from time import perf_counter

from gridtool.errors import GridtoolError
from gridtool.loader.samples import Batch, weight
from gridtool.loader.stats import LoaderStats
from gridtool.sizes import MiB

# Handing work to a thread and back costs about 0.1 ms, so cheap batches travel in groups.
_GROUP_S = 0.01
# Larger groups fall out of the processor's cache, and come from the allocator as fresh pages.
_GROUP_BYTES = 4 * MiB
_MOST_GROUPS_A_WORKER = 16
_THREAD_NAME = "gridtool-loader"

Job = Callable[[LoaderStats], Iterator[Batch]]  # makes some batches, and counts its work
# Runs what the jobs call on, for one pass, and gives a way to interrupt it.
Processes = Callable[[], AbstractContextManager[Callable[[], None]]]


@dataclass
class Group:
    batches: list[Batch] = field(default_factory=list)
    work: LoaderStats = field(default_factory=LoaderStats)
    seconds: float = 0
    batch_bytes: int = 0
    error: Exception | None = None  # what came instead of the next batch


class BatchPrefetcher:
    """What it learns of the batches in one epoch serves the next."""

    def __init__(self, workers: int, budget_bytes: int, stats: LoaderStats, processes: Processes) -> None:
        self._processes = processes
        self._workers, self._budget_bytes, self._stats = workers, budget_bytes, stats
        self._depth = workers + 1  # in groups
        self._group_length = 1
        self._batch_bytes = 0  # lately the largest; 0 until one is seen

    def run(self, count: int, plan: Callable[[int, int], Job]) -> Generator[list[Batch], None, None]:
        """Yield `count` batches, in lists. `plan(first, length)` runs in order, on the caller's thread."""
        pool = ThreadPoolExecutor(self._workers, _THREAD_NAME) if self._workers else None
        stop = threading.Event()
        pending: deque[Future[Group]] = deque()
        planned = done = 0
        process = os.getpid()

        def next_job() -> Job:
            nonlocal planned
            first, planned = planned, min(count, planned + self._group_length)
            return plan(first, planned - first)

        def top_up() -> None:
            while pool and planned < count and (not pending or self._has_room(len(pending), planned - done)):
                pending.append(pool.submit(_make, next_job(), stop))
                self._stats.prefetch_depth = max(self._stats.prefetch_depth, planned - done)

        ending = ExitStack()
        interrupt = ending.enter_context(self._processes())  # before there are threads, since it forks
        try:
            while done < count:
                if (pool or self._stats.processes) and os.getpid() != process:
                    raise GridtoolError("a pass's threads do not survive a fork; start a new loop here")
                top_up()
                if done and pending and not pending[0].done():
                    self._depth = min(self._depth + 1, _MOST_GROUPS_A_WORKER * self._workers)
                group = pending.popleft().result() if pool else _make(next_job(), stop)
                self._learn(group)
                if group.error:
                    yield group.batches
                    raise group.error
                top_up()
                yield group.batches
                done += len(group.batches)
        finally:
            with ending:
                if pool and os.getpid() == process:
                    stop.set()
                    interrupt()
                    # The garbage collector may end an abandoned epoch on one of the workers.
                    is_worker = threading.current_thread().name.startswith(_THREAD_NAME)
                    pool.shutdown(wait=not is_worker, cancel_futures=True)

    def _has_room(self, groups: int, batches: int) -> bool:
        needed_bytes = (batches + self._group_length) * self._batch_bytes
        fits = groups < self._depth and 0 < needed_bytes <= self._budget_bytes
        return fits or groups < self._stats.processes  # or large batches would leave all but one idle

    def _learn(self, group: Group) -> None:
        self._stats.add_work(group.work)
        if group.batches:
            self._batch_bytes = max(1, group.batch_bytes, self._batch_bytes * 15 // 16)
            by_time = int(_GROUP_S * len(group.batches) / (group.seconds or 1))
            by_bytes = min(_GROUP_BYTES, self._budget_bytes // (2 * self._workers + 2)) // self._batch_bytes
            # Without workers, nothing is read before it is wanted.
            most = 4 * self._group_length if self._workers else 1
            self._group_length = max(1, min(by_time, by_bytes, most))


def _make(job: Job, stop: threading.Event) -> Group:
    group, start = Group(), perf_counter()
    try:
        for batch in job(group.work):
            group.batches.append(batch)
            if stop.is_set():
                break
    except Exception as error:
        group.error = error
    group.seconds = perf_counter() - start
    group.batch_bytes = max(map(weight, group.batches[:1] + group.batches[1:][-1:]), default=0)
    return group
