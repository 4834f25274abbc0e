"""The place that buckets are: their objects as byte sources, and their prefixes as trees."""

import os
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from typing import Any, TypeVar

from xxhash import xxh3_64_intdigest

from gridtool.errors import GridtoolError, HiddenError, RefusedError
from gridtool.io.ranges import Coalescer
from gridtool.io.remote.client import CONCURRENT_REQUESTS, Url
from gridtool.io.remote.requests import requesting
from gridtool.io.source import Buffer, ByteSource, Place, Tree, register
from gridtool.io.stamp import REMOTE_STAMPS, Sighting, Stamp, note
from gridtool.lazy import cached_property
from gridtool.sizes import MiB

T = TypeVar("T")
R = TypeVar("R")

_SECRET = r"(?i)\?(.*&)?[\w-]*(sig|token|key|secret|credential|pass|auth)[\w-]*="

_MOST_SEEN = 100_000

_noted: dict[str, Stamp | None] = {}
_request_pool = ThreadPoolExecutor(2 * CONCURRENT_REQUESTS, "gridtool-request")


def _stamp(head: dict[str, Any]) -> Stamp:
    return Stamp(head["size"], 0, 0, xxh3_64_intdigest(str(head["e_tag"] or head["last_modified"]).encode()))


class _Object(ByteSource):
    """Every read is on condition that the object has not been replaced."""

    def __init__(self, url: Url, head: dict[str, Any]) -> None:
        self.url, self.name, self.size, self.stamp = url, str(url), head["size"], _stamp(head)
        self._head, self._condition = head, {"if_match": head["e_tag"]} if head["e_tag"] else {}
        self._ranges = Coalescer()

    def __reduce__(self) -> tuple[object, ...]:
        return _Object, (self.url, self._head)

    def read(self, offset: int, length: int) -> Buffer:
        stop = offset + length
        if offset < 0 or stop > self.size:
            raise self._cut(self.size, stop)
        if not length:
            return b""
        with requesting(self.url):
            return self._ranges.read(offset, stop, self._fetch)

    def _fetch(self, start: int, stop: int) -> Buffer:
        return self.url.get(range=(start, stop), **self._condition)[0]


class Prefix(Tree):
    """Nothing here is watched: gridtool never replaces a store in a bucket."""

    def __init__(self, url: Url) -> None:
        self.url, self.name, self.place = url, str(url), BUCKET
        self._objects: dict[str, ByteSource] = {}
        self._opening: dict[str, threading.Lock] = {}
        self._seen: dict[str, Stamp | None] = {}
        self._news: deque[Sighting] | None = None
        self._is_noting, self._chance = False, os.urandom(16).hex()

    def __reduce__(self) -> tuple[object, ...]:
        return Prefix, (self.url,)

    def open(self, key: str) -> ByteSource | None:
        with requesting(self.url), self._opening.setdefault(key, threading.Lock()):
            if key not in self._objects:
                try:
                    found = BUCKET.open(self.url / key)
                except RefusedError:
                    if self._get(key, range=(0, 1)) is not None:  # a reply to HEAD gives no reason
                        raise
                    found = None
                if found:
                    self._objects[key] = found
        found = self._objects.get(key)
        self._saw(key, found.stamp if found else None)
        return found

    def read(self, key: str) -> bytes | None:
        found = self._get(key)
        self._saw(key, _stamp(found[1]) if found else None)
        return bytes(found[0]) if found else None

    def _saw(self, key: str, stamp: Stamp | None) -> None:
        if self._news is not None:
            self._news.append((key, stamp))
        if self._is_noting:
            _noted[name := str(self.url / key)] = stamp
            note([(name, stamp)])
        elif len(self._seen) < _MOST_SEEN:
            self._seen[key] = stamp

    def seen(self) -> list[Sighting]:
        """The objects read so far. Just after opening, those say what the others mean."""
        return sorted(self._seen.items())

    def news(self) -> list[Sighting]:
        """The objects read since the last call."""
        if self._news is None:
            self._news = deque()
            return self.seen()
        return [self._news.popleft() for _ in range(len(self._news))]

    def still_has(self, sighting: Sighting) -> bool:
        found = Prefix(self.url).open(sighting[0])
        return (found.stamp if found else None) == sighting[1]

    def state(self) -> object:
        """Equal for two openings only if the values are. Only our own manifest vouches for every chunk."""
        # Which is the first object that opening reads.
        return next(iter(self._seen.values()), self._chance) if self.opened_as else self._chance

    def note_reads(self) -> None:
        """From now on, so that values kept on disk can each be checked against their own objects."""
        for name in [it for it in list(_noted) if it.startswith(f"{self.url / ''}")]:
            _noted.pop(name, None)
        self._is_noting = True

    def _get(self, key: str, **options: object) -> tuple[Buffer, dict[str, Any]] | None:
        try:
            return (self.url / key).get(**options)
        except FileNotFoundError:
            return None
        except RefusedError as error:
            if error.is_for_listing:  # which S3 asks for only where there is no such key
                return None
            if self.can_list:
                raise
        raise HiddenError(
            f"{self.url / key}: access was refused, or there is no such object; "
            "the store tells which only to those who may list it (s3:ListBucket)"
        )

    @cached_property
    def first_page(self) -> tuple[list[dict[str, Any]], bool] | None:
        """The first objects, and whether they are all. None without the right to list."""
        with suppress(RefusedError):
            return self.url.listing(first_page=True)
        return None

    @property
    def can_list(self) -> bool:  # type: ignore[override]
        return self.first_page is not None

    @property
    def is_surveyed(self) -> bool:
        return bool(self.first_page and self.first_page[1])

    def put(self, key: str, data: bytes) -> None:
        url = self.url / key
        url.write(lambda store: store.put_async(url.key, data, use_multipart=len(data) > 256 * MiB))

    def delete(self, keys: Iterable[str]) -> None:
        if paths := [(self.url / key).key for key in keys]:
            # One needs no bulk request.
            self.url.write(lambda store: store.delete_async(paths if len(paths) > 1 else paths[0]))

    def sizes(self) -> dict[str, int]:
        return {it["path"].removeprefix((self.url / "").key): it["size"] for it in self.url.listing()[0]}

    def close(self) -> None:
        self._objects.clear()


def _noted_stamp(name: str) -> Stamp | None:
    """Each object is asked about once for each opening of its store."""
    if (stamp := _noted.get(name, False)) is False:
        url = BUCKET.parse(name)
        assert isinstance(url, Url)
        found = Prefix(replace(url, key="")).open(url.key)
        stamp = _noted[name] = found.stamp if found else None
    return stamp  # type: ignore[return-value]


class _Bucket(Place):
    noun = "a bucket"
    latency_s = 0.03
    requests_at_once = CONCURRENT_REQUESTS
    survives_fork = False
    requesting = staticmethod(requesting)

    def parse(self, text: str) -> Url:
        scheme, _, rest = text.partition("://")
        bucket, _, key = rest.partition("/")
        # The URL is not repeated, since this is where people put secrets.
        if not re.fullmatch(r"[\w.-]+", bucket) or re.search(_SECRET, key):
            raise GridtoolError(f"write {scheme}://bucket/key, and put credentials in the environment")
        return Url(scheme, bucket, key.strip("/"))

    def open(self, location: Url) -> ByteSource | None:
        return _Object(location, head) if (head := location.head()) else None

    def tree(self, location: Url) -> Tree:
        return Prefix(location)

    def stamps(self, location: Url) -> list[tuple[str, Stamp]]:
        return sorted(
            (str(replace(location, key=it["path"])), _stamp(it)) for it in self._survey(location)[0]
        )

    def size(self, location: Url) -> int:
        """0 where it would take a long listing."""
        heads, is_all = self._survey(location)
        return sum(it["size"] for it in heads) if is_all else 0

    def _survey(self, location: Url) -> tuple[list[dict[str, Any]], bool]:
        with suppress(RefusedError):
            if found := location.head():
                return [found], True
        return Prefix(location).first_page or ([], False)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Not to be called from one of its own threads."""
        context = copy_context()  # for reads to note what they rely on
        with requesting("the object store"):  # a forked child has lost the pool's threads
            return _request_pool.map(lambda it: context.copy().run(function, it), items)


BUCKET = register(_Bucket(), "s3", "gs", "az")
REMOTE_STAMPS.update(dict.fromkeys(("s3", "gs", "az"), _noted_stamp))
