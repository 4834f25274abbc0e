"""Reading a stream: from its start or from a mark, and through a shuffle buffer.

Saved states name a position in this order, so a change to it needs a new state version.
"""

import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Set
from concurrent.futures import CancelledError
from copy import deepcopy
from dataclasses import dataclass
from itertools import count
from typing import TypeAlias

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.loader.probes import digest
from gridtool.loader.samples import Sample, UserDataset, duplicate
from gridtool.loader.source import blame
from gridtool.runtime.permutation import scramble, seed_key, shuffled

_SLOTS_AT_A_TIME = 4096


@dataclass(frozen=True, slots=True)
class Mark:
    """The stream's own state after `read` samples. With None, only its start can be found again."""

    read: int = 0
    state: object = None
    # A digest of the last of them. A generator that counts after its `yield` gives that one again.
    last: str | None = None


# A sample's number in the stream, the sample, and a mark from which it and all later items can be read.
Item: TypeAlias = tuple[int, Sample, Mark]


def is_stream(value: object) -> bool:
    # PyTorch's has a __getitem__ that only raises.
    is_declared = any(it.__name__ == "IterableDataset" for it in type(value).__mro__)
    if isinstance(value, type) or is_declared:
        return True
    is_indexed = hasattr(value, "__len__") and hasattr(value, "__getitem__")
    # A set's order differs from one process to the next.
    return not (is_indexed or isinstance(value, Set)) and (isinstance(value, Iterable) or callable(value))


class Stream:
    """A function that returns an iterator, or an iterable."""

    def __init__(self, source: UserDataset) -> None:
        self._source = source
        self._is_function = isinstance(source, type) or not isinstance(source, Iterable)
        self._last: Iterator[Sample] | None = None
        self._keeper: object = None  # what last had a state
        self._first_state: object = None
        self._had_samples = False

    def read(
        self, epoch: int, mark: Mark, spacing: int, stop: threading.Event
    ) -> Generator[Item, None, None]:
        """From the mark on, with a new one every `spacing` samples."""
        iterator, keeper = self._open(epoch, mark)
        if keeper is not None and mark.state is None and not mark.read:
            mark = Mark(0, self._first_state)
        number = first = mark.read
        last = None
        try:
            for number in count(first):
                if stop.is_set():
                    raise CancelledError
                if last:
                    state = deepcopy(keeper.state_dict())
                try:
                    sample = next(iterator)
                    if number == first and mark.last and digest(sample) == mark.last:
                        sample = next(iterator)
                except StopIteration:
                    break
                except Exception as error:
                    blame(error, "the read", number)
                    raise
                if last:
                    mark = Mark(number, state, None if digest(sample) == last else last)
                last = digest(sample) if keeper is not None and (number + 1 - first) % spacing == 0 else None
                self._had_samples = True
                yield number, duplicate(sample), mark  # the stream may fill it again
        finally:
            if isinstance(iterator, Generator) and iterator is not self._source:
                iterator.close()
        if number == 0 and self._had_samples:
            raise self._spent()

    def _open(self, epoch: int, mark: Mark) -> tuple[Iterator[Sample], UserDataset]:
        """An iterator at the mark, and what keeps its state, if anything does."""
        made = self._source() if self._is_function else self._source
        if not isinstance(made, Iterable):
            raise GridtoolError(f"a stream's function must return an iterator, not a {type(made).__name__}")
        is_kept = self._restore(made, mark)
        if hasattr(made, "set_epoch"):
            made.set_epoch(epoch)
            if is_kept and mark.read:  # which set_epoch may have reset
                self._restore(made, mark)
        iterator = iter(made)
        keeper = made if is_kept else iterator if self._restore(iterator, mark) else None
        if keeper is None and mark.read:
            raise GridtoolError("the state was saved with a stream that has load_state_dict; this has none")
        if keeper is None and iterator is self._last and not _may_start_again(made, iterator):
            raise self._spent()
        self._last = iterator
        return iterator, keeper

    def _restore(self, keeper: UserDataset, mark: Mark) -> bool:
        """Where the last pass left it depends on how far that had read ahead, so it is always put back."""
        if not (hasattr(keeper, "state_dict") and hasattr(keeper, "load_state_dict")):
            return False
        if is_new := keeper is not self._keeper:
            self._keeper, self._first_state = keeper, deepcopy(keeper.state_dict())
        if mark.state is not None or not is_new:
            keeper.load_state_dict(deepcopy(self._first_state if mark.state is None else mark.state))
        return True

    def _spent(self) -> GridtoolError:
        return GridtoolError(
            f"this stream, a {type(self._last).__name__}, can be read only once, and has been; "
            "for more epochs, pass a function that returns a new iterator each time"
        )


def _may_start_again(iterable: Iterable[Sample], iterator: Iterator[Sample]) -> bool:
    """Whether its `__iter__` does more than return itself."""
    code = getattr(type(iterable).__iter__, "__code__", None)
    return bool(code and code.co_names) and not isinstance(iterator, Generator)


def through_buffer(items: Iterator[Item], size: int, read: int, *seed: object) -> Iterator[Item | None]:
    """Each new item takes the place of a random one. What is left at the end comes in random order.

    `items` starts after `read` samples, and the result at position `max(0, read - size)`. None stands for
    those earlier samples. Since a mark lies before all that the buffer holds, a state needs none of them.
    """
    held: list[Item | None] = [None] * min(read, size)
    marks: deque[Mark] = deque()  # of the items from the oldest held one on
    oldest, gone = read, set[int]()

    def release(item: Item | None) -> Item | None:
        nonlocal oldest
        if item is None:
            return None
        mark = marks[0]
        gone.add(item[0])
        while oldest in gone:
            gone.remove(oldest)
            marks.popleft()
            oldest += 1
        return item[0], item[1], mark

    slots = _slots(size, max(0, read - size), seed_key(*seed, "slots"))
    for item in items:
        marks.append(item[2])
        if len(held) < size:
            held.append(item)
        else:
            slot = next(slots)
            leaving, held[slot] = held[slot], item
            yield release(leaving)
    for slot in shuffled(len(held), *seed, "rest")(np.arange(len(held))).tolist():
        leaving, held[slot] = held[slot], None
        yield release(leaving)


def _slots(size: int, position: int, key: int) -> Iterator[int]:
    for first in count(position, _SLOTS_AT_A_TIME):
        yield from (scramble(np.arange(first, first + _SLOTS_AT_A_TIME), key) % size).tolist()
