"""The one cache: bounded in bytes, safe under threads and fork."""

import os
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

from gridtool.storage.threads import fork_safe_lock

T = TypeVar("T")

# Held only for a few dictionary operations, so one serves every cache.
_lock = fork_safe_lock()
_caches: "weakref.WeakSet[Cache]" = weakref.WeakSet()


class Cache:
    """Keeps the most recently used values. Callers must not change a value that it holds."""

    def __init__(self, capacity_bytes: int) -> None:
        self.capacity_bytes, self.used_bytes = capacity_bytes, 0
        self.hits = self.misses = 0
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._loading: dict[Hashable, Future[Any]] = {}
        _caches.add(self)

    def get(self, key: Hashable, load: Callable[[], T], nbytes: int) -> T:
        """The value under `key`, from `load()` if need be. Threads that miss together share one load."""
        with _lock:
            if entry := self._entries.get(key):
                self._entries.move_to_end(key)
                self.hits += 1
                return entry[0]  # type: ignore[no-any-return]
            other = self._loading.get(key)
            if other is None:
                self.misses += 1
                own = self._loading[key] = Future()
        if other is not None:
            with _lock:
                self.hits += 1
            return other.result()  # type: ignore[no-any-return]
        try:
            value = load()
            own.set_result(value)
            self._store(key, value, nbytes)
        except BaseException as error:
            if not own.done():
                own.set_exception(error)
            raise
        finally:
            self._loading.pop(key, None)
        return value

    def _store(self, key: Hashable, value: Any, nbytes: int) -> None:
        if nbytes > self.capacity_bytes:
            return
        with _lock:
            self._entries[key] = value, nbytes
            self.used_bytes += nbytes
            while self.used_bytes > self.capacity_bytes:
                self.used_bytes -= self._entries.popitem(last=False)[1][1]

    def clear(self) -> None:
        with _lock:
            self._entries.clear()
            self.used_bytes = 0


def _forget_loads() -> None:
    """The threads that were loading do not exist in a forked child."""
    for cache in _caches:
        cache._loading.clear()


os.register_at_fork(after_in_child=_forget_loads)
