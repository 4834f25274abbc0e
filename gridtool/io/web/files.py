"""A file on a web server as a byte source: by range, or from a copy where the server has no ranges."""

import hashlib
from collections.abc import Iterator
from functools import partial

import xxhash

from gridtool.io.pool import Handles
from gridtool.io.ranges import Coalescer
from gridtool.io.scratch import cache_folder
from gridtool.io.source import Buffer, ByteSource
from gridtool.io.space import check_room, keep
from gridtool.io.stamp import Stamp, changed_error
from gridtool.io.web.address import WebUrl
from gridtool.io.web.client import PassingError, Reply, Version, get
from gridtool.sizes import KiB

# The request that learns a file's size also brings its start, where most of a header is.
_HEAD_BYTES = 64 * KiB


def _heads() -> int:
    return 128


def stamp_of_version(url: WebUrl, version: Version, is_telling: bool) -> Stamp:
    """Unless the version tells of every change, no other visit gets this stamp, so nothing is reused."""
    digest = hashlib.sha256(ascii((url.query, version)).encode()).digest()
    return Stamp(version.size or 0, 0, 0 if is_telling else url.visit.number, int.from_bytes(digest[:8]))


def open_file(url: WebUrl, head_bytes: int = _HEAD_BYTES) -> "WebFile":
    return get(url, range(head_bytes), partial(_opened, url)) or get(url, None, partial(_copied, url))


def _opened(url: WebUrl, reply: Reply) -> "WebFile | None":
    if reply.span is None:
        return _copied(url, reply)
    if reply.is_encoded or not reply.span or reply.span.start:
        return None  # its ranges are of no use
    return WebFile(url, reply.version, _body(reply))


def _copied(url: WebUrl, reply: Reply) -> "WebFile":
    if reply.span is not None:
        raise reply.partial_error()
    return CopiedFile(url, reply)


def _body(reply: Reply) -> bytes:
    data = b"".join(reply.blocks())
    if len(data) != len(reply.span or ()):
        raise PassingError("the reply kept breaking off")
    return data


class WebFile(ByteSource):
    """Every reply must show the size, ETag and date that the first one did."""

    def __init__(self, url: WebUrl, version: Version, head: bytes = b"") -> None:
        self.url, self.version, self.name, self.size = url, version, str(url), version.size or 0
        self.stamp = stamp_of_version(url, version, bool(version.etag or version.modified))
        self._ranges, self._head = Coalescer(), Handles[bytes](_heads)
        if head:
            self._head.keep("", head)

    def __reduce__(self) -> tuple[object, ...]:
        return WebFile, (self.url, self.version)

    def read(self, offset: int, length: int) -> Buffer:
        stop = offset + length
        if offset < 0 or stop > self.size:
            raise self._cut(self.size, stop)
        return self._read(offset, stop) if length else b""

    def _read(self, start: int, stop: int) -> Buffer:
        if stop <= len(head := self._head.get("", b"")):
            return head[start:stop]
        return self._ranges.read(start, stop, self._fetch)

    def _fetch(self, start: int, stop: int) -> bytes:
        parts = []
        while start < stop:  # a server may send less than it is asked for
            parts.append(get(self.url, span := range(start, stop), partial(self._take, span)))
            start += len(parts[-1])
        return b"".join(parts)

    def _take(self, span: range, reply: Reply) -> bytes:
        if reply.span is None:  # as caches answer before they have the file
            data = _cut_out(reply, span)
        elif reply.version != self.version:
            raise changed_error(self.name)
        elif span.start in reply.span and not reply.is_encoded:
            data = _body(reply)[span.start - reply.span.start : span.stop - reply.span.start]
        else:
            raise PassingError("the server kept sending other bytes than it was asked for")
        if not reply.is_of(self.version):
            raise changed_error(self.name)
        if not data:
            raise PassingError("the reply kept breaking off")
        return data

    def is_current(self) -> bool:
        return get(self.url, range(1), lambda reply: reply.is_of(self.version))


def _cut_out(reply: Reply, span: range) -> bytes:
    parts, at = [], 0
    for block in reply.blocks():
        parts.append(block[max(0, span.start - at) : span.stop - at])
        if (at := at + len(block)) >= span.stop:
            break
    return b"".join(parts)


class CopiedFile(WebFile):
    """One reply held all of it, so it is of one version whatever happens on the server."""

    def __init__(self, url: WebUrl, reply: Reply) -> None:
        # The system's temporary folder may be memory.
        folder, digest = cache_folder(), xxhash.xxh3_128()
        folder.mkdir(parents=True, exist_ok=True)

        def hashed() -> Iterator[bytes]:
            for block in reply.blocks():
                digest.update(block)
                yield block

        check_room(folder, reply.version.size or 0, str(url))
        self._copy, self._span = keep(hashed(), folder, str(url))
        super().__init__(url, Version(len(self._span), digest.hexdigest(), ""))

    def __reduce__(self) -> tuple[object, ...]:
        return _copied_again, (self.url, self.stamp)

    def _read(self, start: int, stop: int) -> Buffer:
        return self._copy.read(self._span.start + start, stop - start)

    def is_current(self) -> bool:
        return True


def _copied_again(url: WebUrl, stamp: Stamp) -> WebFile:
    file = visited(url)
    if file.stamp != stamp:
        raise changed_error(file.name)
    return file


def visited(url: WebUrl) -> WebFile:
    """The file as this visit first found it."""
    if url.target not in (files := url.visit.files):
        files.setdefault(url.target, open_file(url))
    file: WebFile = files[url.target]
    return file
