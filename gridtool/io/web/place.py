"""The place that web servers are, and their stores as trees."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import TypeVar

from gridtool.errors import AbsentError, GridtoolError
from gridtool.io.hashing import digest
from gridtool.io.signatures import STORE_MARKERS
from gridtool.io.source import ByteSource, Place, Tree, register
from gridtool.io.stamp import Stamp, changed_error
from gridtool.io.web.address import WebUrl
from gridtool.io.web.client import CONCURRENT_REQUESTS, Reply, Version, WithheldError, get
from gridtool.io.web.files import CopiedFile, open_file, stamp_of_version, visited

T = TypeVar("T")
R = TypeVar("R")


def _body(reply: Reply) -> bytes:
    if reply.span is not None:
        raise reply.partial_error()
    return b"".join(reply.blocks())


def _version(reply: Reply) -> Version:
    next(reply.blocks(), None)  # which refuses a web page
    return reply.version


def _is_still(before: Version | str, url: WebUrl) -> bool:
    """By what the server says of it or, where it says nothing, by the digest of its content."""
    if isinstance(before, str):
        return digest(get(url, None, _body)) == before
    return get(url, range(1), lambda reply: reply.is_of(before))


class _Store(Tree):
    """Each read ends by asking whether the metadata that was read first is still the same."""

    can_list = False

    def __init__(self, url: WebUrl, marker: tuple[str, Version | str] | None = None) -> None:
        self.url, self.name, self.place, self._marker = url, str(url), WEB, marker
        self._files: dict[str, ByteSource] = {}
        self._locks: dict[tuple[int, str], threading.Lock] = {}
        self._checked_at = 0.0

    def __reduce__(self) -> tuple[object, ...]:
        return _Store, (self.url, self._marker)

    def _lock(self, key: str) -> threading.Lock:
        return self._locks.setdefault((os.getpid(), key), threading.Lock())

    def _unless_absent(self, key: str, ask: Callable[[WebUrl], R]) -> R | None:
        try:
            return ask(self.url / key)
        except AbsentError:
            return None
        except WithheldError:
            # A chunk that is refused may well exist, and must not be taken for fill values.
            if re.search(r"[a-z]{2}[^/]*$", key):
                return None
            raise

    def open(self, key: str) -> ByteSource | None:
        with self._lock(key):
            if key not in self._files and (found := self._unless_absent(key, lambda it: open_file(it, 1))):
                self._files[key] = found
        return self._files.get(key)

    def read(self, key: str) -> bytes | None:
        def take(reply: Reply) -> bytes:
            data = _body(reply)
            if key in STORE_MARKERS and not self._marker:
                is_telling = reply.version.size and (reply.version.etag or reply.version.modified)
                self._marker = key, reply.version if is_telling else digest(data)
            return data

        return self._unless_absent(key, lambda url: get(url, None, take))

    def note(self, array: str, keys: Iterable[str] = ()) -> None:
        self.check()

    def check(self) -> None:
        asked_at = time.monotonic()
        with self._lock(""):
            if self._marker and self._checked_at < asked_at:  # else another thread has asked since
                started = time.monotonic()
                if not self._unless_absent(self._marker[0], partial(_is_still, self._marker[1])):
                    raise changed_error(self.name)
                self._checked_at = started

    def close(self) -> None:
        self._files.clear()


@cache
def _request_pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(2 * CONCURRENT_REQUESTS, "gridtool-web")


class _Web(Place):
    noun = "a web server"
    latency_s = 0.03
    requests_at_once = CONCURRENT_REQUESTS
    is_writable = False

    def parse(self, text: str) -> WebUrl:
        return WebUrl.parse(text)

    def version_of(self, url: WebUrl) -> Version | None:
        """None where there is no file."""
        with suppress(AbsentError, WithheldError):
            return get(url, range(1024), _version)
        return None

    def open(self, location: WebUrl) -> ByteSource | None:
        """Where there is neither a file nor a store, the server's answer is the error."""
        if location.suffix == ".zarr" and location.is_dir():
            return None
        try:
            return visited(location)
        except (AbsentError, WithheldError):
            if location.is_dir():
                return None
            raise

    def before_forks(self, locations: list[WebUrl]) -> None:
        """The files of servers without ranges, which one file of each host shows."""
        samples = {url.host: url for url in reversed(locations)}
        files = zip(samples, self.map(self.open, samples.values()), strict=True)
        rangeless = {host for host, file in files if isinstance(file, CopiedFile)}
        list(self.map(self.open, [url for url in locations if url.host in rangeless]))

    def tree(self, location: WebUrl) -> Tree:
        return _Store(location)

    def stamps(self, location: WebUrl) -> list[tuple[str, Stamp]]:
        is_new = location.target not in location.visit.files
        if self.open(location):
            if not is_new and not visited(location).is_current():
                raise changed_error(str(location))
            return [(str(location), visited(location).stamp)]
        markers = [location / it for it in STORE_MARKERS]
        found = zip(markers, self.map(self.version_of, markers), strict=True)
        versions = {url: version for url, version in found if version}
        # Only our own manifest changes with every chunk, and there is no listing to show the rest.
        is_telling = (own := versions.get(markers[0])) is not None and bool(own.etag or own.modified)
        return [(str(url), stamp_of_version(url, it, is_telling)) for url, it in versions.items()]

    def size(self, location: WebUrl) -> int:
        """That of a store is not known."""
        return file.size if (file := self.open(location)) else 0

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        is_nested = threading.current_thread().name.startswith("gridtool-web")
        return map(function, items) if is_nested else _request_pool(os.getpid()).map(function, items)

    def refusal(self, name: object) -> GridtoolError:
        return GridtoolError(f"{name} is on a web server, and this needs a local path")


WEB = register(_Web(), "http", "https")
