"""The threads that every layer shares."""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from gridtool.runtime.machine import usable_cores

T = TypeVar("T")
R = TypeVar("R")

# Called with the work done so far and the total, in bytes unless the caller says otherwise.
Progress = Callable[[int, int], None]

_pools: dict[int, ThreadPoolExecutor] = {}
_this_thread = threading.local()
_interrupted: set[object] = set()  # the calls that Ctrl-C is waiting for

# Threads do not survive a fork, so a child starts pools of its own.
os.register_at_fork(after_in_child=_pools.clear)


def thread_map(
    function: Callable[[T], R], items: Iterable[T], workers: int | None = None, ahead: int | None = None
) -> Generator[R, None, None]:
    """Yield `function(item)` in order, computed on `workers` threads.

    At most `ahead` results exist before the consumer takes them, which bounds memory. Once the generator
    fails or is closed, no call is still running.
    """
    workers = workers or usable_cores()

    if workers == 1 or _is_alone():
        yield from map(function, items)
        return
    pool = _pool(workers)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= (ahead or 4 * workers):
                yield _take_first(pending)
        while pending:
            yield _take_first(pending)
    finally:
        _finish(pending)


def for_each(function: Callable[[T], object], items: Sequence[T], workers: int | None = None) -> None:
    """Call `function` on every item, in no fixed order, with the calling thread as one of the workers.

    Each thread walks its own run of neighbouring items, which keeps the kernel's read-ahead working, and
    then helps with the far end of the longest run left.
    """
    workers = workers or usable_cores()
    count = 1 if _is_alone() else max(1, min(workers, len(items)))
    runs = [deque(items[len(items) * n // count : len(items) * (n + 1) // count]) for n in range(count)]

    def walk(own: deque[T]) -> None:
        try:
            while True:
                try:
                    item = own.popleft() if own else max(runs, key=len).pop()
                except IndexError:
                    if any(runs):
                        continue
                    return
                function(item)
        except BaseException:
            for run in runs:
                run.clear()
            raise

    helpers = [_pool(workers).submit(walk, run) for run in runs[1:]]
    try:
        walk(runs[0])
    finally:
        started = _finish(helpers)
    for future in started:
        future.result()


def check_interrupt() -> None:
    """For a thread that may wait long. Only the main thread gets Ctrl-C, and it then waits for the others."""
    if _interrupted:
        raise KeyboardInterrupt


def _finish(futures: Iterable[Future[R]]) -> list[Future[R]]:
    """Cancel those that have not started, and wait for the others."""
    started = [future for future in futures if not future.cancel()]
    try:
        if _follows_interrupt(sys.exception()):
            _interrupted.update(started)
        wait(started)
    except KeyboardInterrupt:
        _interrupted.update(started)
        wait(started)
        raise
    finally:
        _interrupted.difference_update(started)
    return started


def _follows_interrupt(error: BaseException | None) -> bool:
    """Where Ctrl-C meets the consumer of a generator, the generator sees only that it is being closed."""
    return error is not None and (
        isinstance(error, KeyboardInterrupt) or _follows_interrupt(error.__context__)
    )


def _is_alone() -> bool:
    """A pool's thread could wait for its own pool for ever, and pools close with the main thread."""
    return getattr(_this_thread, "in_pool", False) or not threading.main_thread().is_alive()


def _take_first(pending: deque[Future[R]]) -> R:
    # The future stays listed while we wait, so that Ctrl-C waits for it too.
    result = pending[0].result()
    pending.popleft()
    return result


def _pool(workers: int) -> ThreadPoolExecutor:
    if workers not in _pools:
        mark = (_this_thread, "in_pool", True)
        _pools[workers] = ThreadPoolExecutor(workers, "gridtool", initializer=setattr, initargs=mark)
    return _pools[workers]


def fork_safe_lock() -> threading.RLock:
    """A lock for the life of the process. A fork waits for it, so no child inherits half-changed state."""
    lock = threading.RLock()
    hold_during_forks(lock)
    return lock


def hold_during_forks(lock: threading.RLock) -> None:
    """A fork takes the locks in the reverse order of these calls."""
    renew = lock._at_fork_reinit  # type: ignore[attr-defined]
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=renew)
