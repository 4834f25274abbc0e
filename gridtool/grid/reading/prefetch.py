"""Learn which reads come next, carry them out in the background, and hand each over when it is asked for.

Whole results are read ahead, rather than tiles, so that the caller waits for neither decoding nor copying.
"""

import os
import threading
from collections.abc import Callable, Container, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from threading import Event
from time import perf_counter
from typing import NamedTuple

from gridtool.cache.tiers import Cache
from gridtool.io.stamp import Sighting
from gridtool.model.arrays import Values
from gridtool.runtime.threads import fork_safe_lock

# The lengths of the runs that are remembered. Long ones catch the end of a row of tiles.
_CONTEXTS = (32, 8, 2, 1)
_MOST_REMEMBERED = 4096
_DEEPEST = 32
# Reading ahead pays only if the caller does something between reads, and both outlast the hand-over.
_LEAST_IDLE_SHARE, _HAND_OVER_S = 0.1, 1e-4
_READS_TO_JUDGE_BY = 16
# After this many reads that it did not foresee, it rests long enough that watching costs at most 1.5%.
_PATIENCE, _OBSERVING_S, _MOST_WASTED_SHARE = 16, 25e-6, 0.015

_lock = fork_safe_lock()


class Read(NamedTuple):
    what: Hashable
    positions: tuple[tuple[Hashable, range], ...]  # by dimension


Clip = Callable[[Read], tuple[Read, int] | None]


class _Move(NamedTuple):
    what: Hashable
    shifted: tuple[tuple[Hashable, int, int, int], ...]  # dimension, change of start, count, step


class Predictor:
    """Remembers what followed each recent run of moves: which variables, and how far each dimension shifted.

    That one rule covers strides in either direction, scans over tiles, and variables that are read in turn.
    """

    def __init__(self) -> None:
        self._starts: dict[Hashable, int] = {}
        self._history: tuple[int, ...] = ()  # hashes of moves
        self._last: Hashable = None
        self._followers: dict[Hashable, tuple[_Move, int]] = {}  # with how many times in a row

    def observe(self, read: Read) -> None:
        # A dimension that is met for the first time is taken to stay where it is.
        shifted = [
            (dim, it.start - self._starts.get(dim, it.start), len(it), it.step) for dim, it in read.positions
        ]
        move = _Move(read.what, tuple(shifted))
        if len(self._followers) > _MOST_REMEMBERED:
            self._followers.clear()
        for context in _contexts(self._history, self._last):
            follower, streak = self._followers.get(context, (None, 0))
            self._followers[context] = move, streak + 1 if follower == move else 1
        self._starts.update([(dim, it.start) for dim, it in read.positions])
        self._history, self._last = (*self._history[1 - _CONTEXTS[0] :], hash(move)), read.what

    def upcoming(self, streak: int) -> Iterator[Read]:
        """The next reads, for as long as each has followed its context `streak` times in a row."""
        starts, history, last = dict(self._starts), self._history, self._last
        while True:
            known = (self._followers.get(context) for context in _contexts(history, last))
            move = next((it[0] for it in known if it and it[1] >= streak), None)
            if move is None:
                return
            positions = []
            for dim, change, count, step in move.shifted:
                start = starts[dim] = starts[dim] + change
                positions.append((dim, range(start, start + count * step, step)))
            yield Read(move.what, tuple(positions))
            history, last = (*history[1 - _CONTEXTS[0] :], hash(move)), move.what


def _contexts(history: tuple[int, ...], last: Hashable) -> list[Hashable]:
    """Most telling first. The last is only which variables were read, wherever that was."""
    return [*[history[-length:] for length in _CONTEXTS if length <= len(history)], ("after", last)]


class Ready(NamedTuple):
    arrays: list[Values]
    hits: int  # what handing it over counts as
    sources: set[Sighting]


class _Ahead(NamedTuple):
    nbytes: int
    unwanted: Event
    future: Future[Ready]


@dataclass
class _Pace:
    """Moving averages of how long reads take, and of the pauses between them."""

    reads: int = 0
    read_s: float = 0.0
    idle_s: float = 0.0
    idle_since: float = field(default_factory=perf_counter)

    @property
    def leaves_time(self) -> bool:
        is_worthwhile = min(self.read_s, self.idle_s) > max(_HAND_OVER_S, _LEAST_IDLE_SHARE * self.read_s)
        return is_worthwhile or self.reads < _READS_TO_JUDGE_BY


class Prefetcher:
    """`clip` fits a read to the variables and gives its bytes, or None if it lies outside them."""

    def __init__(self, cache: Cache, clip: Clip, load: Callable[[Read, Event], Ready]) -> None:
        self._cache, self._clip, self._load = cache, clip, load
        self._predictor, self._pace = Predictor(), _Pace()
        self._ahead: dict[Read, _Ahead] = {}
        self._thread: tuple[int, ThreadPoolExecutor] | None = None  # and the process that it lives in
        self._depth, self._doubt, self._had_slack = 1, 0, False
        self._fruitless = self._resting = 0

    def is_awake(self) -> bool:
        """Whether to be told of this read. Under random access it looks only now and then."""
        self._resting -= 1
        return self._resting < 0

    def take(self, read: Read) -> Ready | None:
        """The result, if it was read ahead. After a failure, the caller is left to try for itself."""
        with _lock:
            self._pace.idle_s += (perf_counter() - self._pace.idle_since - self._pace.idle_s) / 4
            self._forget_parent()
            ahead = self._ahead.pop(read, None)
            if ahead is None:
                if self._ahead:
                    self._depth, self._doubt = 1, min(self._doubt + 2, 8)
                    self._keep_only([])
                return None
            self._cache.reserve(-ahead.nbytes)
            self._doubt = max(self._doubt - 1, min(self._doubt, 1))
            # Going deeper helps only a thread that has had time to spare, and otherwise just takes memory.
            if ahead.future.done():
                self._had_slack |= all(other.future.done() for other in self._ahead.values())
            elif self._had_slack:
                self._depth, self._had_slack = min(2 * self._depth, _DEEPEST), False
        return None if ahead.future.exception() else ahead.future.result()

    def after(self, read: Read, read_s: float | None) -> None:
        """Note a read, and how long it took if it was not read ahead. Then start on the ones to come."""
        with _lock:
            self._pace.reads += 1
            if read_s is not None:
                self._pace.read_s += (read_s - self._pace.read_s) / 4
            self._fruitless = 0 if read_s is None else self._fruitless + 1
            if self._fruitless > _PATIENCE and not self._ahead:
                share = _OBSERVING_S / max(self._pace.read_s, _OBSERVING_S)
                self._fruitless, self._resting = 0, min(int(_PATIENCE * share / _MOST_WASTED_SHARE), 1000)
            self._predictor.observe(read)
            # Once the main thread has ended, Python starts no more work on pools.
            if self._pace.leaves_time and threading.main_thread().is_alive():
                self._keep_only(wanted := self._upcoming())
                for upcoming, nbytes in wanted.items():
                    self._ahead[upcoming] = self._ahead.get(upcoming) or self._start(upcoming, nbytes)
            self._pace.idle_since = perf_counter()

    def _upcoming(self) -> dict[Read, int]:
        """As many as the depth asks for and half of the cache holds. Wrong guesses call for more evidence."""
        wanted: dict[Read, int] = {}
        room = self._cache.capacity_bytes // 2
        for guess in islice(self._predictor.upcoming(streak=1 + (self._doubt + 3) // 4), self._depth):
            clipped = self._clip(guess)
            if clipped is None or (room := room - clipped[1]) < 0:
                break
            wanted.setdefault(*clipped)
        return wanted

    def _start(self, read: Read, nbytes: int) -> _Ahead:
        self._thread = self._thread or (os.getpid(), ThreadPoolExecutor(1, "gridtool-prefetch"))
        self._cache.reserve(nbytes)
        unwanted = Event()
        return _Ahead(nbytes, unwanted, self._thread[1].submit(self._load, read, unwanted))

    def _keep_only(self, wanted: Container[Read]) -> None:
        for read in [read for read in self._ahead if read not in wanted]:
            ahead = self._ahead.pop(read)
            ahead.unwanted.set()
            ahead.future.cancel()
            self._cache.reserve(-ahead.nbytes)

    def discard(self) -> None:
        """Give up what was read ahead."""
        with _lock:
            self._forget_parent()
            self._keep_only([])

    def _forget_parent(self) -> None:
        """After a fork, the thread is gone and its locks may be held for ever."""
        if self._thread and self._thread[0] != os.getpid():
            self._cache.reserve(-sum(ahead.nbytes for ahead in self._ahead.values()))
            self._ahead, self._thread = {}, None

    def close(self) -> None:
        with _lock:
            self.discard()
            thread, self._thread = self._thread, None
        if thread:
            thread[1].shutdown()
