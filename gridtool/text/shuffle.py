"""Records in random order, in flat memory.

The seed alone sets the order. A window of it is read in the order of the files, so that records share pages,
frames and open files, and is then put in order in memory.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridtool.runtime.machine import usable_cores
from gridtool.runtime.permutation import shuffled
from gridtool.runtime.threads import thread_map
from gridtool.sizes import MiB
from gridtool.text.file import MAX_DEFAULT_WORKERS
from gridtool.text.gather import joined, stretches
from gridtool.text.reader import Text
from gridtool.text.records import Numbers
from gridtool.text.unpacked import Unpacked

Block = tuple[memoryview, Numbers]  # records in UTF-8, each ended by LF, and their sizes

_WINDOW_BYTES = 112 * MiB
_BYTES_BESIDE_RECORD = 16  # its number and place in the order, and its start and size in the window
_FILL = 0.97  # of a window, to allow for records longer than those before
_FIRST_WINDOW, _GROWTH = 256, 32  # the first records come at once, for `head`
_PLACE_BITS = (_WINDOW_BYTES // _BYTES_BESIDE_RECORD).bit_length()
_STEP_RECORDS, _STEP_BYTES = 1 << 15, MiB  # so that a step stays in the processor's cache


class Shuffled:
    """The records in `ranges`."""

    def __init__(self, text: Text[Any, Any], ranges: Sequence[range], seed: int) -> None:
        self._text = text
        self._firsts = np.cumsum([0, *map(len, ranges)])
        self._shifts = np.array([it.start for it in ranges]) - self._firsts[:-1]
        self._length = int(self._firsts[-1])
        self._order = shuffled(self._length, seed, "rows")
        self._unpacked = Unpacked(text)
        self._workers = min(usable_cores(), MAX_DEFAULT_WORKERS)

    def blocks(self) -> Iterator[Block]:
        window = np.empty(_WINDOW_BYTES, np.uint8)
        first, count = 0, _FIRST_WINDOW
        while first < self._length:
            count = min(count, self._length - first, window.size // _BYTES_BESIDE_RECORD)
            self._unpacked.expect(count, self._length - first)
            if count == 1:  # which may be longer than a window
                yield from map(_read, self._steps(self._numbers(first, 1)))
                first, count = first + 1, 2
            elif (spans := self._fill(window, first, count)) is None:
                count //= 2
            else:
                yield from self._empty(window, spans)
                each = spans[:, 1].mean() + _BYTES_BESIDE_RECORD
                first, count = first + count, max(1, min(_GROWTH * count, int(_FILL * window.size / each)))

    def _numbers(self, first: int, count: int) -> Numbers:
        numbers = self._order(np.arange(first, first + count))
        which = self._firsts.searchsorted(numbers, "right") - 1 if self._shifts.size > 1 else 0
        return np.asarray(numbers + self._shifts[which])

    def _fill(self, window: NDArray[np.uint8], first: int, count: int) -> NDArray[np.int32] | None:
        """Read the records at these positions. Gives each one's start and size, or None if they overflow."""
        # These lie in the window too, since arrays made anew for each would fragment the heap.
        window, beside = np.split(window, [window.size - count * _BYTES_BESIDE_RECORD])
        keys, spans = beside.view(np.int64).reshape(2, count)
        for at in range(0, count, _STEP_RECORDS):
            places = np.arange(at, min(at + _STEP_RECORDS, count))
            keys[at : at + places.size] = self._numbers(first + at, places.size) << _PLACE_BITS | places
        keys.sort()  # far faster than `argsort`
        done = used = 0
        steps = chain.from_iterable(
            self._steps(keys[at : at + _STEP_RECORDS] >> _PLACE_BITS) for at in range(0, count, _STEP_RECORDS)
        )
        with closing(thread_map(_read, steps, self._workers, self._workers + 1)) as blocks:
            for data, sizes in blocks:
                if used + len(data) > window.size:
                    return None
                window[used : used + len(data)] = data
                pairs = np.empty((sizes.size, 2), np.int32)
                pairs[:, 0], pairs[:, 1] = sizes.cumsum() - sizes + used, sizes
                spans[keys[done : done + sizes.size] & (1 << _PLACE_BITS) - 1] = pairs.view(np.int64)[:, 0]
                done, used = done + sizes.size, used + len(data)
        return spans.view(np.int32).reshape(count, 2)

    def _steps(self, ascending: Numbers) -> Iterator[Callable[[], tuple[bytes, Numbers]]]:
        firsts = self._text.first_numbers
        edges = ascending.searchsorted(firsts)
        for part in np.flatnonzero(np.diff(edges)).tolist():
            file, copy = self._text._part_in_passing(part), self._unpacked.places.get(part)
            numbers = ascending[edges[part] : edges[part + 1]] - firsts[part]
            starts, stops = file.sweep_spans(numbers)
            for step in stretches((stops - starts).cumsum(), _STEP_BYTES):
                yield partial(file.sweep, numbers[step], starts[step], stops[step], copy)

    def _empty(self, window: NDArray[np.uint8], spans: NDArray[np.int32]) -> Iterator[Block]:
        def join(step: NDArray[np.int32]) -> Block:
            starts, sizes = step.T.astype(np.int64)
            return joined(window, starts, sizes), sizes

        runs = (spans[at : at + _STEP_RECORDS] for at in range(0, len(spans), _STEP_RECORDS))
        steps = (run[step] for run in runs for step in stretches(run[:, 1].cumsum(), _STEP_BYTES))
        return thread_map(join, steps, self._workers, self._workers + 1)


def _read(step: Callable[[], tuple[bytes, Numbers]]) -> Block:
    data, sizes = step()
    return memoryview(data), sizes


def decoded(block: Block) -> list[str]:
    data, sizes = block
    records = str(data[:-1], "utf-8").split("\n")
    if len(records) == sizes.size:
        return records
    return [str(data[a : b - 1], "utf-8") for a, b in pairwise([0, *sizes.cumsum().tolist()])]
