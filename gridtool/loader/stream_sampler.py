"""The sampler for streams. Every rank reads the whole stream, and keeps the samples that are dealt to it."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from time import perf_counter, thread_time

import numpy as np
from msgspec import Struct

from gridtool.errors import GridtoolError
from gridtool.loader.order import Share
from gridtool.loader.probes import digest
from gridtool.loader.sampler import Draw, Drawn, Plan
from gridtool.loader.samples import Sample, UserDataset, duplicate
from gridtool.loader.source import SampleSource
from gridtool.loader.state import STREAM_VERSION, StreamState, read_stream_state
from gridtool.loader.stats import LoaderStats
from gridtool.loader.stream import Item, Mark, Stream, through_buffer
from gridtool.runtime.permutation import Indices
from gridtool.store.typed import Json, plain

_MARKS_A_BUFFER = 4
_SPARES = 64  # for each rank, on each side of a batch
# The prefetcher does not wait for its threads from one whose name starts like theirs.
_THREAD_NAME = "gridtool-loader-stream"


class NoLengthError(GridtoolError, TypeError):
    """As a TypeError, it tells `list` and progress bars to do without."""


Numbered = list[tuple[int, Sample]]


class _Dealt(Struct, frozen=True):
    own: Numbered
    spares: Numbered


class _Held:
    """Samples that have left their stream, by their numbers in it."""

    def __init__(self, batches: list[_Dealt]) -> None:
        self._samples = {number: sample for it in batches for number, sample in it.own + it.spares}
        self._are_shared = any(it.spares for it in batches)

    def __getitem__(self, number: int) -> Sample:
        return self._samples[number]

    def take(self, numbers: Indices) -> list[Sample]:
        samples = [self._samples[it] for it in numbers.tolist()]
        return duplicate(samples) if self._are_shared else samples


class StreamSampler:
    def __init__(self, source: UserDataset, dealing: Share, seed: int, buffer: int, skips: bool) -> None:
        """A `buffer` of 0 keeps the stream's order. The length of `dealing` is not used."""
        self._source, self._stream = source, Stream(source)
        self._dealing, self._seed, self._buffer = dealing, seed, buffer
        self._step = dealing.batch_size * dealing.world_size
        self._spares = _SPARES * dealing.world_size if skips and dealing.world_size > 1 else 0
        self.go_to(0)

    @property
    def is_at_start(self) -> bool:
        return not self._start

    def __len__(self) -> int:
        if isinstance(self._source, type) or not hasattr(self._source, "__len__"):
            raise NoLengthError("a Loader over a stream has no length; count the batches as they come")
        return replace(self._dealing, length=len(self._source)).batches

    def go_to(
        self, epoch: int, position: int = 0, mark: Mark | None = None, first: str | None = None
    ) -> None:
        self.epoch, self._start, self._first_digest = epoch, position, first
        self.left, self.padding = sys.maxsize, 0
        # By batches of this pass, from the last that was handed out to the last that was read ahead.
        self._marks, self._forgotten = {0: mark or Mark()}, 0

    @contextmanager
    def open(self, reads_ahead: bool) -> Iterator[Plan]:
        # One thread, since a stream may hold a connection that only its maker can use.
        pool = ThreadPoolExecutor(1, _THREAD_NAME) if reads_ahead else None
        stop, process = threading.Event(), os.getpid()
        batches = self._batches(stop)

        def take(count: int) -> tuple[list[_Dealt], Exception | None, LoaderStats]:
            taken: list[_Dealt] = []
            failure, work, start, cpu_start = None, LoaderStats(), perf_counter(), thread_time()
            try:
                taken.extend(islice(batches, count))
            except Exception as error:
                failure = error
            work.stage_s["read"], work.read_cpu_s = perf_counter() - start, thread_time() - cpu_start
            return taken, failure, work

        def plan(_: int, count: int) -> Draw:
            future = pool.submit(take, count) if pool else None

            def draw(stats: LoaderStats) -> Iterator[Drawn]:
                taken, error, work = future.result() if future else take(count)
                stats.add_work(work)
                if taken:
                    source = SampleSource(_Held(taken), is_thread_safe=True)
                    numbers = np.array([number for it in taken for number, _ in it.own])
                    yield Drawn(numbers, source.read, source, lambda n: (it for it, _ in taken[n].spares))
                if error:
                    raise error

            return draw

        try:
            yield plan
        finally:
            stop.set()
            if not pool:
                batches.close()
            elif os.getpid() == process and threading.main_thread().is_alive():
                pool.submit(batches.close)
                pool.shutdown(wait=not threading.current_thread().name.startswith(_THREAD_NAME))

    def state(self, delivered: int) -> Json:
        if delivered == self.left > 0 or self.left == 0:
            epoch, position, mark, first = self.epoch + 1, 0, Mark(), None
        else:
            epoch, position, mark = self.epoch, self._start + delivered * self._step, self._marks[delivered]
            first = self._first_digest if position else None
        own = StreamState(
            STREAM_VERSION, epoch, position, self._seed, self._buffer, mark.read, mark.last, first
        )
        return {**plain(own), "stream": deepcopy(mark.state)}

    def delivered(self, batches: int) -> None:
        while self._forgotten < batches:
            del self._marks[self._forgotten]
            self._forgotten += 1

    def check(self, state: Mapping[str, object]) -> Callable[[], None]:
        saved = read_stream_state(state)
        saved.check_fits(self._seed, self._buffer)
        mark = Mark(saved.read, deepcopy(state["stream"]), saved.last)
        return lambda: self.go_to(saved.epoch, saved.position, mark, saved.dataset)

    def _batches(self, stop: threading.Event) -> Generator[_Dealt, None, None]:
        """This rank's. A batch goes out only once it is known whether another follows."""
        step, marks, rank, ranks = self._step, self._marks, self._dealing.rank, self._dealing.world_size
        least = step if self._dealing.drop_last else 1
        window = step + max(least, self._spares)
        spacing = max(step, self._buffer // _MARKS_A_BUFFER)
        ahead: list[Item] = []
        behind: deque[Item] = deque(maxlen=self._spares)
        done, failure = 0, None
        with closing(self._stream.read(self.epoch, marks[0], spacing, stop)) as read:
            items = self._from_start(read, marks[0], behind)
            while True:
                try:
                    ahead.extend(islice(items, 0 if failure else window - len(ahead)))
                except Exception as error:
                    failure = error
                if failure and len(ahead) < step:
                    raise failure
                if len(ahead) < least:
                    self.left = done
                    return
                dealt, ahead, done = ahead[:step], ahead[step:], done + 1
                earlier = [*reversed(behind)][ranks - 1 - rank :: ranks]
                behind.extend(dealt)
                marks[done] = (behind or ahead or dealt)[0][2]  # a resumed pass needs the same spares
                if not failure and len(ahead) < least:
                    self.left, self.padding = done, int(len(dealt) <= rank)
                own = [it[:2] for it in dealt[rank::ranks] or dealt[:1]]
                spares = ahead[rank::ranks] + earlier + dealt if self._spares else []
                yield _Dealt(own, [it[:2] for it in spares])

    def _from_start(self, read: Iterator[Item], mark: Mark, behind: deque[Item]) -> Iterator[Item]:
        """The epoch's order, from this pass's position. What comes before it passes through `behind`."""
        order: Iterator[Item | None] = self._recognised(read) if mark.state is None else read
        position = mark.read
        if self._buffer:
            order = through_buffer(order, self._buffer, mark.read, self._seed, self.epoch)  # type: ignore[arg-type]
            position = max(0, mark.read - self._buffer)
        for item in islice(order, self._start - position):
            position += 1
            if item:
                behind.append(item)
        if position < self._start:
            raise GridtoolError(f"the state's position, {self._start}, is past the end of the stream")
        return filter(None, order)

    def _recognised(self, read: Iterator[Item]) -> Iterator[Item]:
        """Replay is right only if the stream gives the same samples again."""
        for item in islice(read, 1):
            if item[2].state is None:
                if self._first_digest not in (None, first := digest(item[1])):
                    raise GridtoolError(
                        "the state was saved with a stream that began with another sample; seed the stream, "
                        'or, to resume at its position all the same, delete the state\'s "dataset"'
                    )
                self._first_digest = first
            yield item
        yield from read
