"""The one cache: a memory tier and an optional disk tier, bounded in bytes, safe under threads and fork."""

import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from gridtool.cache.disk_tier import DiskTier
from gridtool.cache.policies import Policy, Recency
from gridtool.io.source import Buffer
from gridtool.runtime.threads import fork_safe_lock

T = TypeVar("T")

# Held only for a few dictionary operations, never while loading, so one serves every cache.
_lock = fork_safe_lock()
_MOST_MET = 1 << 16
_caches: "weakref.WeakSet[Cache]" = weakref.WeakSet()


class Form(Protocol[T]):
    """What a value weighs, and how it goes to disk."""

    def nbytes(self, value: T) -> int: ...

    def to_bytes(self, value: T) -> Buffer: ...

    def from_bytes(self, data: Buffer) -> T: ...


class Entry(Form[T], Protocol[T]):
    """Also how to get a value that is in neither tier."""

    def load(self) -> T: ...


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
    """Keeps the values of one source that its policy prefers. Callers must not change one that it holds."""

    def __init__(
        self, capacity_bytes: int, disk: DiskTier | None = None, policy: Policy | None = None
    ) -> None:
        self.capacity_bytes, self.disk, self.used_bytes = capacity_bytes, disk, 0
        self.policy = policy or Recency()
        self._values: dict[Hashable, tuple[Any, int]] = {}
        self._loading: dict[Hashable, _Load] = {}
        self._met: set[Hashable] = set()
        _caches.add(self)

    def get(
        self, key: Hashable, entry: Entry[T], counts: Counts, is_current: Callable[[T], bool] | None = None
    ) -> T:
        """The value under `key`. Threads that miss together share one load.

        A value from the disk tier that fails `is_current` is loaded again.
        """
        value: T
        own = _Load()
        # Plain locks in `with` blocks are released even if Ctrl-C lands between any two lines.
        with own.lock:
            with _lock:
                self.policy.use(key)
                if held := self._values.get(key):
                    counts.hits += 1
                    value = held[0]
                    return value
                other = self._loading.get(key)
                if other is None or not other.lock.locked():
                    other = self._loading[key] = own
            if other is own:
                try:
                    own.values.append(value := self._load(key, entry, counts, is_current))
                    self._store(key, value, entry.nbytes(value))
                    return value
                finally:
                    self._loading.pop(key, None)
        with other.lock:
            pass
        # After a failure each thread tries for itself, so that one's Ctrl-C is not another's error.
        if not other.values:
            return self.get(key, entry, counts, is_current)
        counts.add(hits=1)
        value = other.values[0]
        return value

    def get_all(self, keys: Sequence[Hashable], counts: Counts) -> list[Any]:
        """Their values if memory has every one, or else none."""
        with _lock:
            try:
                values = [self._values[key][0] for key in keys]
            except KeyError:
                return []
            for key in keys:
                self.policy.use(key)
            counts.hits += len(keys)
        return values

    def find(self, keys: Sequence[Hashable], form: Form[T]) -> dict[Hashable, T]:
        """Those values that either tier has. For callers that load the rest in one read, and `offer` them."""
        with _lock:
            for key in keys:
                self.policy.use(key)
            found = {key: held[0] for key in keys if (held := self._values.get(key))}
        if self.disk:
            for key in keys:
                if key not in found and (data := self.disk.read(key)) is not None:
                    found[key] = value = form.from_bytes(data)
                    self._store(key, value, form.nbytes(value))
        return found

    def offer(self, key: Hashable, value: T, form: Form[T]) -> None:
        if self.disk:
            self.disk.write(key, form.to_bytes(value))
        self._store(key, value, form.nbytes(value))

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

    def _load(
        self, key: Hashable, entry: Entry[T], counts: Counts, is_current: Callable[[T], bool] | None
    ) -> T:
        if self.disk and (data := self.disk.read(key)) is not None:
            value = entry.from_bytes(data)
            if is_current is None or is_current(value):
                counts.add(hits=1)
                return value
        value = entry.load()
        counts.add(misses=1)
        if self.disk:
            self.disk.write(key, entry.to_bytes(value))
        return value

    def _store(self, key: Hashable, value: object, nbytes: int) -> None:
        with _lock:
            if nbytes > self.capacity_bytes or key in self._values:
                return
            while self.used_bytes + nbytes > self.capacity_bytes:
                if not self._values or not self.policy.admits(key):
                    return
                self._evict()
            self.policy.add(key)
            self._values[key] = value, nbytes
            self.used_bytes += nbytes

    def _evict(self) -> None:
        # The policy learns of a key first and forgets it last, so Ctrl-C cannot strand a value.
        self.used_bytes -= self._values.pop(self.policy.victim(), (None, 0))[1]
        self.policy.drop_victim()

    def reserve(self, nbytes: int) -> None:
        """Count memory against the capacity, evicting to make room. A negative amount gives it back."""
        with _lock:
            self.used_bytes += nbytes
            while self.used_bytes > self.capacity_bytes and self._values:
                self._evict()

    def drop(self, keys: Iterable[Hashable]) -> list[Hashable]:
        """Let go of values that will not be wanted, and say which were held. The policy must be `Recency`."""
        assert isinstance(self.policy, Recency)
        with _lock:
            held = [key for key in keys if key in self._values]
            for key in held:
                self.policy.demote(key)
                self._evict()
        return held

    def clear(self) -> None:
        with _lock:
            while self._values:
                self._evict()


def _forget_loads() -> None:
    """The threads that were loading do not exist in a forked child."""
    for cache in _caches:
        cache._loading.clear()


os.register_at_fork(after_in_child=_forget_loads)
