"""A map over forked processes, for work that threads cannot share, such as reading NetCDF headers."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from gridtool.runtime.machine import usable_cores
from gridtool.runtime.memory_cap import forks_that_fit

T = TypeVar("T")
R = TypeVar("R")

# Past this, the parent cannot take in the results any faster.
_MOST_PROCESSES = 8


def process_map(function: Callable[[T], R], items: Sequence[T], workers: int | None = None) -> Iterator[R]:
    """`map`, on other processes where there are several items and forking is safe."""
    count = forks_that_fit(min(workers or usable_cores(), len(items), _MOST_PROCESSES))
    if count < 2 or not _may_fork():
        yield from map(function, items)
        return
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), initializer=_serve_parent)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
            results = pool.map(function, items)
        yield from results
    finally:
        pool.shutdown(cancel_futures=True)


def _may_fork() -> bool:
    """Our own threads hold only locks that a fork waits for. Anyone else's might hold any."""
    import multiprocessing

    others = [thread for thread in threading.enumerate() if not thread.name.startswith("gridtool")]
    return sys.platform == "linux" and len(others) == 1 and not multiprocessing.current_process().daemon


def _serve_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it, however it ends."""
    from multiprocessing import parent_process

    def outlive_nobody() -> None:
        parent = parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=outlive_nobody, daemon=True).start()
