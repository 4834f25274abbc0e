"""Learn from the reads so far which ones come next.

Each read is described by its move: which variables, and how far each dimension shifted since the read before.
The predictor remembers what followed each recent run of moves. That one rule covers strides in either
direction, scans over tiles, and variables that are read one after another.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

# The lengths of the runs that are remembered. Long ones catch the end of a row of tiles.
_CONTEXTS = (32, 8, 2, 1)
_MOST_REMEMBERED = 4096


class Read(NamedTuple):
    what: Hashable
    positions: tuple[tuple[Hashable, range], ...]  # by dimension


class _Move(NamedTuple):
    what: Hashable
    shifted: tuple[tuple[Hashable, int, int, int], ...]  # dimension, change of start, count, step


class Predictor:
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
