"""The one cache: a memory tier and an optional disk tier, bounded in bytes, safe under threads and fork."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from gridtool.storage.disk_tier import DiskTier
from gridtool.storage.files import Buffer
from gridtool.storage.threads import fork_safe_lock

T = TypeVar("T")

# Held only for a few dictionary operations, never while loading, so one serves every cache.
_lock = fork_safe_lock()
_MOST_MET = 1 << 16
_caches: "weakref.WeakSet[Cache]" = weakref.WeakSet()


class Entry(Protocol[T]):
    """How to get a value that is not in memory, and what it weighs."""

    def load(self) -> T: ...

    def nbytes(self, value: T) -> int: ...

    def to_bytes(self, value: T) -> Buffer: ...

    def from_bytes(self, data: Buffer) -> T: ...


@dataclass(slots=True)
class Counts:
    hits: int = 0
    misses: int = 0

    def add(self, hits: int = 0, misses: int = 0) -> None:
        with _lock:
            self.hits += hits
            self.misses += misses


class _Load:
    """Locked while a thread loads a value, which it then leaves here for those that waited."""

    __slots__ = ("lock", "values")

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.values: list[Any] = []


class Cache:
    """Keeps the most recently used values of one source. Callers must not change a value that it holds."""

    def __init__(self, capacity_bytes: int, disk: DiskTier | None = None) -> None:
        self.capacity_bytes, self.disk, self.used_bytes = capacity_bytes, disk, 0
        self._values: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._loading: dict[Hashable, _Load] = {}
        self._met: set[Hashable] = set()
        _caches.add(self)

    def get(self, key: Hashable, entry: Entry[T], counts: Counts) -> T:
        """The value under `key`. Threads that miss together share one load."""
        value: T
        own = _Load()
        # Plain locks in `with` blocks are released even if Ctrl-C lands between any two lines.
        with own.lock:
            with _lock:
                if held := self._values.get(key):
                    self._values.move_to_end(key)
                    counts.hits += 1
                    value = held[0]
                    return value
                other = self._loading.get(key)
                if other is None or not other.lock.locked():
                    other = self._loading[key] = own
            if other is own:
                try:
                    own.values.append(value := self._load(key, entry, counts))
                    self._store(key, value, entry.nbytes(value))
                    return value
                finally:
                    self._loading.pop(key, None)
        with other.lock:
            pass
        # After a failure each thread tries for itself, so that one's Ctrl-C is not another's error.
        if not other.values:
            return self.get(key, entry, counts)
        counts.add(hits=1)
        value = other.values[0]
        return value

    def holds(self, key: Hashable) -> bool:
        return key in self._values or key in self._loading

    def has_met(self, key: Hashable) -> bool:
        """Whether this was asked of the key lately. For callers that keep a value only on second use."""
        with _lock:
            if len(self._met) > _MOST_MET:
                self._met.clear()
            is_known = key in self._met
            self._met.add(key)
            return is_known

    def _load(self, key: Hashable, entry: Entry[T], counts: Counts) -> T:
        if self.disk and (data := self.disk.read(key)) is not None:
            counts.add(hits=1)
            return entry.from_bytes(data)
        value = entry.load()
        counts.add(misses=1)
        if self.disk:
            self.disk.write(key, entry.to_bytes(value))
        return value

    def _store(self, key: Hashable, value: Any, nbytes: int) -> None:
        if nbytes <= self.capacity_bytes:
            with _lock:
                self._values[key] = value, nbytes
                self.reserve(nbytes)

    def reserve(self, nbytes: int) -> None:
        """Count memory against the capacity, evicting to make room. A negative amount gives it back."""
        with _lock:
            self.used_bytes += nbytes
            while self.used_bytes > self.capacity_bytes and self._values:
                self.used_bytes -= self._values.popitem(last=False)[1][1]

    def clear(self) -> None:
        with _lock:
            self.used_bytes -= sum(nbytes for _, nbytes in self._values.values())
            self._values.clear()


def _forget_loads() -> None:
    """The threads that were loading do not exist in a forked child."""
    for cache in _caches:
        cache._loading.clear()


os.register_at_fork(after_in_child=_forget_loads)
