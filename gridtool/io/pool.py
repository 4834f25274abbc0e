"""The one pool of whatever is kept open, which lets go of the oldest when there are too many."""

import resource
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
# How many handles of one kind the whole process may keep.
Allowance = Callable[[], int]

_pool: defaultdict[Allowance, deque[tuple[weakref.ref[Any], str]]] = defaultdict(deque)


def descriptors() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def plain_files() -> int:
    return max(8, min(descriptors() // 4, 1024))


def indexed_files() -> int:
    """Each takes up to four descriptors and two memory maps, and most of both belong to the caller."""
    return max(1, min(descriptors() // 8, 16_384))


class Handles(dict[str, T]):
    """One owner's part of the pool.

    A handle closes with its last reference, so letting go never disturbs a thread that is reading.
    """

    __slots__ = ("__weakref__", "_allowance")

    def __init__(self, allowance: Allowance = plain_files) -> None:
        self._allowance = allowance

    def keep(self, key: str, handle: T) -> T:
        self[key] = handle
        opened, most = _pool[self._allowance], self._allowance()
        opened.append((weakref.ref(self), key))
        with suppress(IndexError):  # other threads let go too
            while len(opened) > most:
                reference, oldest = opened.popleft()
                if (owner := reference()) is not None:
                    owner.pop(oldest, None)
        return handle

    def __reduce__(self) -> tuple[object, ...]:
        return Handles, (self._allowance,)
