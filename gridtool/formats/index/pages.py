"""The bytes of a grid index: a header, and a body of blobs in checksummed pages."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from xxhash import xxh3_64_intdigest, xxh3_128_digest

from gridtool.errors import DamageError
from gridtool.formats.index import MAGIC
from gridtool.io.source import Buffer, ByteSource
from gridtool.sizes import KiB, MiB
from gridtool.store.typed import check_version

VERSION = 1
PAGE_BYTES = 64 * KiB

_PREFIX = struct.Struct("<8sIIQ")  # magic, version, header length, header checksum
_SUM = struct.Struct("<Q")
_STRIDE = PAGE_BYTES + _SUM.size
_MOST_HEADER_BYTES = 16 * MiB
_KEPT_PAGES = 64


class Span(NamedTuple):
    """Where a blob lies in the body."""

    offset: int
    length: int


class Body:
    """A body that is being made. Equal blobs are stored once, which is what makes a series small."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._spans: dict[bytes, Span] = {}

    def add(self, blob: bytes) -> Span:
        if (span := self._spans.get(key := xxh3_128_digest(blob))) is None:
            span = self._spans[key] = Span(len(self.data), len(blob))
            self.data += blob
        return span

    def read(self, offset: int, length: int) -> Buffer:
        return bytes(self.data[offset : offset + length])

    def stored(self, header: bytes) -> Iterator[Buffer]:
        """The whole file, in runs."""
        seed = xxh3_64_intdigest(header)
        yield _PREFIX.pack(MAGIC, VERSION, len(header), seed) + header
        for number, start in enumerate(range(0, len(self.data), PAGE_BYTES)):
            page = self.data[start : start + PAGE_BYTES]
            yield page + _checksum(page, seed, number)


class Pages:
    """A page is checked whenever it is fetched, so opening takes the same time at any size."""

    def __init__(self, file: ByteSource) -> None:
        self.file = file
        prefix = bytes(file.read(0, min(file.size, _PREFIX.size))).ljust(_PREFIX.size, b"\0")
        magic, version, length, self.checksum = _PREFIX.unpack(prefix)
        if magic == MAGIC:
            check_version(file.name, version, VERSION, "index format", ", or delete the index")
        self._start = _PREFIX.size + length
        if magic != MAGIC or not version or length > _MOST_HEADER_BYTES or self._start > file.size:
            raise damaged(file.name)
        self.header = bytes(file.read(_PREFIX.size, length))
        if xxh3_64_intdigest(self.header) != self.checksum:
            raise damaged(file.name)
        self.count = -((self._start - file.size) // _STRIDE)
        self.nbytes = file.size - self._start - self.count * _SUM.size
        self._fetch = _Fetcher(file, self._start, self.checksum).fetch
        self._page = lru_cache(_KEPT_PAGES)(self._fetch)

    def read(self, offset: int, length: int) -> Buffer:
        if not 0 <= offset <= offset + length <= self.nbytes:
            raise damaged(self.file.name)
        first, at = divmod(offset, PAGE_BYTES)
        count = -(-(at + length) // PAGE_BYTES)
        if count <= 1:
            return self._page(first)[at : at + length] if length else b""
        return (self._page(first) + self._page(first + 1) if count == 2 else self._fetch(first, count))[
            at : at + length
        ]

    def check(self) -> None:
        for first in range(0, self.count, _KEPT_PAGES):
            self._fetch(first, min(_KEPT_PAGES, self.count - first))


class _Fetcher(NamedTuple):
    file: ByteSource
    start: int
    seed: int

    def fetch(self, first: int, count: int = 1) -> bytes:
        offset = self.start + first * _STRIDE
        data = memoryview(self.file.read(offset, min(count * _STRIDE, self.file.size - offset)))
        pages = [data[at : at + _STRIDE] for at in range(0, len(data), _STRIDE)]
        for number, page in enumerate(pages, first):
            if _checksum(page[: -_SUM.size], self.seed, number) != page[-_SUM.size :]:
                raise damaged(self.file.name)
        return b"".join([page[: -_SUM.size] for page in pages])


def _checksum(page: Buffer, seed: int, number: int) -> bytes:
    return _SUM.pack(xxh3_64_intdigest(page, seed=(seed + number) % 2**64))


def damaged(name: object) -> DamageError:
    return DamageError(f"{name} is damaged; `gridtool index FILE... --out {name}` builds it again")
