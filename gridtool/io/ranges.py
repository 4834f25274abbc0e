"""Reads of one remote file that are made at the same moment, merged into fewer requests."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from gridtool.io.source import Buffer
from gridtool.sizes import KiB, MiB

# A request costs as much as a megabyte or more, so a read waits a moment for its neighbours.
_GATHERING_S = 0.004
_BRIDGED_GAP_BYTES, _LONGEST_RUN_BYTES = 128 * KiB, 16 * MiB


@dataclass
class _Run:
    """Neighbouring reads, which the first of their threads to get here fetches for all."""

    start: int
    stop: int
    data: Buffer = None
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass
class _Gathering:
    spans: list[tuple[int, int]] = field(default_factory=list)
    runs: list[_Run] = field(default_factory=list)
    closes_at: float = field(default_factory=lambda: time.monotonic() + _GATHERING_S)


class Coalescer:
    def __init__(self) -> None:
        self._lock, self._process = threading.Lock(), os.getpid()
        self._gathering: _Gathering | None = None

    def read(self, start: int, stop: int, fetch: Callable[[int, int], Buffer]) -> Buffer:
        """These bytes, out of a call of `fetch(start, stop)` that may cover other threads' too."""
        run = self._run_with(start, stop)
        with run.lock:
            if run.data is None:
                run.data = memoryview(fetch(run.start, run.stop))
        return run.data[start - run.start : stop - run.start]

    def _run_with(self, start: int, stop: int) -> _Run:
        if self._process != os.getpid():  # a thread that the fork left behind may hold the lock
            self._lock, self._gathering, self._process = threading.Lock(), None, os.getpid()
        with self._lock:
            gathering = self._gathering = self._gathering or _Gathering()
            gathering.spans.append((start, stop))
        time.sleep(max(0, gathering.closes_at - time.monotonic()))
        with self._lock:
            if self._gathering is gathering:
                self._gathering, gathering.runs = None, _coalesced(gathering.spans)
        return next(run for run in gathering.runs if run.start <= start and stop <= run.stop)


def _coalesced(spans: list[tuple[int, int]]) -> list[_Run]:
    runs: list[_Run] = []
    for start, stop in sorted(spans):
        is_near = runs and start - runs[-1].stop <= _BRIDGED_GAP_BYTES
        if is_near and stop - runs[-1].start <= _LONGEST_RUN_BYTES:
            runs[-1].stop = max(runs[-1].stop, stop)
        else:
            runs.append(_Run(start, stop))
    return runs
