"""What a full cache keeps. A policy sees only keys, so a list of accesses can be replayed through one."""

import heapq
from collections import OrderedDict
from collections.abc import Hashable
from itertools import count

_DECAY = 0.5
# A key that is not held is forgotten after it goes unused for about three epochs.
_FAINTEST = 0.2
# Counts of keys that are not held take memory too, so their number follows that of the held ones.
_REMEMBERED_PER_HELD, _FEWEST_REMEMBERED = 3, 1 << 14


class Recency:
    """Least recently used: for reads that come back to what they have just read."""

    def __init__(self) -> None:
        self._held: OrderedDict[Hashable, None] = OrderedDict()

    def use(self, key: Hashable) -> None:
        """The key was asked for, whether or not it is held."""
        if key in self._held:
            self._held.move_to_end(key)

    def add(self, key: Hashable) -> None:
        self._held[key] = None

    def demote(self, key: Hashable) -> None:
        """Make a held key the victim."""
        self._held.move_to_end(key, last=False)

    def admits(self, key: Hashable) -> bool:
        """Whether the key is worth more than the victim."""
        return True

    def victim(self) -> Hashable:
        """The held key that is worth least."""
        return next(iter(self._held))

    def drop_victim(self) -> None:
        self._held.popitem(last=False)


class EpochFrequency:
    """Use counts that halve each epoch: for shuffled passes, where the newest key is the last to return.

    A held key that was used in the last epoch is counted in advance for this one. Otherwise keys whose turn
    has come would push out those whose turn is about to. So equals never displace each other.
    """

    def __init__(self) -> None:
        self._counts: dict[Hashable, float] = {}
        self._used: set[Hashable] = set()  # in this epoch
        self._advanced: set[Hashable] = set()
        # The held keys. Counts only rise within an epoch, so an entry is corrected when it reaches the top.
        self._heap: list[tuple[float, int, Hashable]] = []
        self._serials = count()

    def use(self, key: Hashable) -> None:
        if key in self._advanced:
            self._advanced.remove(key)
        elif key in self._counts:
            self._counts[key] += 1
        elif len(self._counts) < _FEWEST_REMEMBERED + (1 + _REMEMBERED_PER_HELD) * len(self._heap):
            self._counts[key] = 1
        else:
            return
        self._used.add(key)

    def add(self, key: Hashable) -> None:
        self._used.add(key)
        heapq.heappush(self._heap, (self._counts.setdefault(key, 1), next(self._serials), key))

    def admits(self, key: Hashable) -> bool:
        return self._counts.get(key, 1) > self._counts[self.victim()]

    def victim(self) -> Hashable:
        while True:
            listed, serial, key = self._heap[0]
            if listed == self._counts[key]:
                return key
            heapq.heapreplace(self._heap, (self._counts[key], serial, key))

    def drop_victim(self) -> None:
        heapq.heappop(self._heap)

    def next_epoch(self) -> None:
        held = {key for _, _, key in self._heap}
        advanced = held & self._used
        self._counts = {
            key: decayed + (key in advanced)
            for key, uses in self._counts.items()
            if (decayed := (uses - (key in self._advanced)) * _DECAY) >= _FAINTEST or key in held
        }
        self._advanced, self._used = advanced, set()
        self._heap = [(self._counts[key], serial, key) for _, serial, key in self._heap]
        heapq.heapify(self._heap)


Policy = Recency | EpochFrequency
