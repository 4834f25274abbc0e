"""Objects in a bucket, read like local files."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from gridtool.errors import DamageError
from gridtool.io.files import Buffer, Folder, OpenFile
from gridtool.io.remote.client import CONCURRENT_REQUESTS, requesting
from gridtool.io.remote.url import Location, Url
from gridtool.sizes import KiB, MiB

T = TypeVar("T")
R = TypeVar("R")

# A request costs as much as a megabyte or more, so a read waits a moment for its neighbours.
_GATHERING_S = 0.004
_BRIDGED_GAP_BYTES, _LONGEST_RUN_BYTES = 128 * KiB, 16 * MiB


@cache
def _request_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(2 * CONCURRENT_REQUESTS, "gridtool-request")


def all_at_once(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` for calls that make requests, from any thread but one of its own."""
    with requesting("the object store"):  # a forked child has lost the pool's threads
        return _request_pool().map(function, items)


@dataclass
class _Run:
    """Neighbouring reads, which the first of their threads to get here fetches for all."""

    start: int
    stop: int
    data: Buffer = None
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass
class _Gathering:
    spans: list[tuple[int, int]] = field(default_factory=list)
    runs: list[_Run] = field(default_factory=list)
    closes_at: float = field(default_factory=lambda: time.monotonic() + _GATHERING_S)


class RemoteObject(OpenFile):
    """One version of an object: every read is on condition that it has not been replaced."""

    def __init__(self, url: Url, head: dict[str, Any]) -> None:
        self.url, self.name, self.size, self.e_tag, self.header = (
            url,
            str(url),
            head["size"],
            head["e_tag"],
            None,
        )
        self._lock = threading.Lock()
        self._gathering: _Gathering | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteObject, (self.url, {"size": self.size, "e_tag": self.e_tag})

    def read(self, offset: int, length: int) -> Buffer:
        stop = offset + length
        if offset < 0 or stop > self.size:
            raise DamageError(
                f"{self.name} is truncated: it has {self.size:,} bytes and needs at least {stop:,}"
            )
        if not length:
            return b""
        with requesting(self.url):
            run = self._run_with(offset, stop)
            with run.lock:
                if run.data is None:
                    options = {
                        "range": (run.start, run.stop),
                        **({"if_match": self.e_tag} if self.e_tag else {}),
                    }
                    run.data = memoryview(self.url.store.get(self.url.key, options=options).bytes())
        return run.data[offset - run.start : stop - run.start]

    def read_into(self, offset: int, buffer: Buffer) -> None:
        memoryview(buffer)[:] = self.read(offset, len(buffer))

    def _run_with(self, start: int, stop: int) -> _Run:
        with self._lock:
            gathering = self._gathering = self._gathering or _Gathering()
            gathering.spans.append((start, stop))
        time.sleep(max(0, gathering.closes_at - time.monotonic()))
        with self._lock:
            if self._gathering is gathering:
                self._gathering, gathering.runs = None, _coalesced(gathering.spans)
        return next(run for run in gathering.runs if run.start <= start and stop <= run.stop)


def _coalesced(spans: list[tuple[int, int]]) -> list[_Run]:
    runs: list[_Run] = []
    for start, stop in sorted(spans):
        if (
            runs
            and start - runs[-1].stop <= _BRIDGED_GAP_BYTES
            and stop - runs[-1].start <= _LONGEST_RUN_BYTES
        ):
            runs[-1].stop = max(runs[-1].stop, stop)
        else:
            runs.append(_Run(start, stop))
    return runs


class RemoteFolder(Folder):
    is_remote = True

    def __init__(self, url: Url) -> None:
        self.url, self.name = url, str(url)
        self._objects: dict[str, RemoteObject] = {}
        self._opening: dict[str, threading.Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteFolder, (self.url,)

    def open(self, key: str) -> OpenFile | None:
        with requesting(self.url), self._opening.setdefault(key, threading.Lock()):
            if key not in self._objects and (head := (self.url / key).head()):
                self._objects[key] = RemoteObject(self.url / key, head)
        return self._objects.get(key)

    def read(self, key: str) -> bytes | None:
        url = self.url / key
        try:
            with requesting(url):
                return bytes(url.store.get(url.key).bytes())
        except FileNotFoundError:
            return None

    def read_all(self, keys: Iterable[str]) -> Iterator[bytes | None]:
        return all_at_once(self.read, keys)

    def watch(self, array: str, keys: Iterable[str]) -> None:
        """Nothing to do: an object in a bucket has no stamp."""

    def note_metadata(self, array: str) -> None:
        pass

    def renew(self) -> None:
        pass

    def check(self) -> None:
        """Nothing to do: gridtool never replaces a store in a bucket."""

    def close(self) -> None:
        self._objects.clear()

    @property
    def version(self) -> tuple[int, ...]:
        return ()


def open_folder(place: Location) -> Folder:
    return RemoteFolder(place) if isinstance(place, Url) else Folder(place)
