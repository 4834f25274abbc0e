"""The .gidx file: a header, the low 32 bits of each record's offset, and a checksum for each page of them.

docs/formats.md specifies the format.
"""

import json
import mmap
import os
import struct
import weakref
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, BinaryIO, ClassVar

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from gridtool.errors import DamageError
from gridtool.io.files import OpenFile
from gridtool.sizes import GiB, MiB
from gridtool.store.typed import Count, check_version, from_json, plain
from gridtool.text.dialect import FORMATS, Dialect, Options, Table, are_stored_options
from gridtool.text.fields import ALIGNED
from gridtool.text.file import StoredStamp

SUFFIX = ".gidx"
MAGIC = b"\x89GIDX\r\n\x1a"
VERSION = 2
PAGE_RECORDS = 4096

_PREFIX = struct.Struct("<8sIIQ")  # magic, version, header length, header checksum
_unpack_pair = struct.Struct("<II").unpack_from
_PAGE_BYTES = 4 * PAGE_RECORDS
_RESIDENT_PAGES = 1024
_MOST_HEADER_BYTES = 16 * MiB


@dataclass(frozen=True)
class Header:
    options: Options
    dialect: Dialect
    stamp: StoredStamp
    sample_hash: str
    block_bytes: Annotated[int, Meta(ge=1, lt=GiB)]
    remembered: Options = field(default_factory=dict)  # what `index` was told, which later calls inherit
    full_hash: str = ""
    records: Count = 0
    skipped: Count = 0
    wraps: list[Count] = field(default_factory=list)  # for each 4 GiB, how many offsets lie below it

    def to_json(self) -> bytes:
        return json.dumps(plain(self), separators=(",", ":")).encode()

    @classmethod
    def from_json(cls, text: bytes) -> "Header":
        header = from_json(text, cls, strict=False)  # what version 1 lacks has a default
        dialect, table = header.dialect, header.dialect.table
        "\n".encode(dialect.encoding)  # raises if there is no such encoding
        if not (
            all(are_stored_options(it) for it in (header.options, header.remembered) if it)
            and dialect.format in FORMATS
            and dialect.newline in ("\n", "\r")
            and (dialect.format == "csv") == (table is not None)
            and (table is None or _has_single_marks(table))
            and max(dialect.start, dialect.stop, header.records) <= header.stamp.size
            and len(header.wraps) == dialect.stop >> 32
        ):
            raise ValueError("the header contradicts itself")
        return header


def _has_single_marks(table: Table) -> bool:
    marks = (table.comment, table.escape, None if table.delimiter == ALIGNED else table.delimiter)
    return all(len(it) == 1 and it.isascii() for it in marks if it is not None)


class IndexWriter:
    """Streams offsets to a file. The header goes in last, in room kept for it."""

    def __init__(self, file: BinaryIO, header: Header) -> None:
        self._file = file
        self.header = header  # complete once `finish` has run
        self._count = 0
        self._wraps = [0] * (header.dialect.stop >> 32)
        self._checksums: list[int] = []
        self._unchecked = b""
        most = header.stamp.size + 1
        wraps = [most] * len(self._wraps)
        largest = replace(header, full_hash="0" * 32, records=most, skipped=most, wraps=wraps)
        self._room = -(-len(largest.to_json()) // 8) * 8
        file.seek(_PREFIX.size + self._room)

    def add(self, offsets: NDArray[np.int64]) -> None:
        if not offsets.size:
            return
        for wrap in range(int(offsets[0]) >> 32, len(self._wraps)):
            below = offsets.size if wrap > offsets[-1] >> 32 else int(offsets.searchsorted((wrap + 1) << 32))
            self._wraps[wrap] = self._count + below
        self._count += offsets.size
        low_bits = offsets.astype("<u4").tobytes()
        self._file.write(low_bits)
        pending = memoryview(self._unchecked + low_bits)
        while len(pending) > _PAGE_BYTES:
            self._checksums.append(_page_checksum(pending, len(self._checksums)))
            pending = pending[_PAGE_BYTES:]
        self._unchecked = bytes(pending)

    def finish(self, full_hash: str, skipped: int) -> None:
        header, records = self.header, self._count
        self.add(np.array([header.dialect.stop], np.int64))
        self._checksums.append(_page_checksum(memoryview(self._unchecked), len(self._checksums)))
        self._file.write(np.array(self._checksums, "<u8").tobytes())
        self.header = replace(
            header, full_hash=full_hash, records=records, skipped=skipped, wraps=self._wraps
        )
        text = self.header.to_json().ljust(self._room)
        self._file.seek(0)
        self._file.write(_PREFIX.pack(MAGIC, VERSION, len(text), xxh3_64_intdigest(text)) + text)


class TextIndex:
    """A mapped index. A page is checked when it is first used, so opening takes the same time at any size.

    A file cut short still opens, since its header holds the user's options; see `whole`.
    """

    # A copy of a checked page stays true whatever becomes of the file, so reading it takes no system call.
    # All indexes share this allowance, since copies, unlike the map, are not shared between processes.
    spare_copies: ClassVar[int] = 32 * MiB // _PAGE_BYTES

    def __init__(self, path: Path) -> None:
        self.path = path
        self._copies: dict[int, bytes] = {}
        weakref.finalize(self, _give_back, self._copies)
        self._file = OpenFile(path, str(path), ahead=False)
        self.nbytes = self._file.size
        self.header, self._start = self._read_header()
        self._map = self._file.map()
        self._prefix = self._map[: _PREFIX.size]
        # Version 1 split tables by other rules.
        self.is_outdated = bool(self.header.dialect.table) and _PREFIX.unpack(self._prefix)[1] < VERSION
        self._wraps = self.header.wraps
        pages = self.header.records // PAGE_RECORDS + 1
        self._stop = self._start + 4 * (self.header.records + 1)
        self.whole = self.nbytes == self._stop + 8 * pages
        self._low_bits = np.frombuffer(
            memoryview(self._map)[self._start : self._stop if self.whole else 0], "<u4"
        )
        self._checked = bytearray(pages if self.whole else 0)

    def span(self, number: int) -> tuple[int, int]:
        """Where a record starts, and where the next does."""
        page = number // PAGE_RECORDS
        if copy := self._copies.get(page):
            low_bits = _unpack_pair(copy, number % PAGE_RECORDS * 4)
        else:
            if self._file.is_touched() and not self._is_intact():
                raise self._damaged()
            if not self._checked[page]:
                self._check(page)
            if TextIndex.spare_copies > 0:
                self._copy(page)
            low_bits = _unpack_pair(self._map, self._start + 4 * number)
        if not (wraps := self._wraps):
            return low_bits
        start, stop = low_bits
        return start + (bisect_right(wraps, number) << 32), stop + (bisect_right(wraps, number + 1) << 32)

    def spans(self, numbers: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        if not self._is_intact():
            raise self._damaged()
        pages = numbers // PAGE_RECORDS
        for page in set(pages[~np.frombuffer(self._checked, np.bool_)[pages]].tolist()):
            self._check(page)
        return self._offsets(numbers), self._offsets(numbers + 1)

    def batches(self) -> Iterator[NDArray[np.int64]]:
        """Every record's start, a page at a time."""
        for page in self._every_page():
            first = page * PAGE_RECORDS
            if not self._is_intact():
                raise self._damaged()
            if not self._checked[page]:
                self._check(page)
            yield self._offsets(np.arange(first, min(first + PAGE_RECORDS, self.header.records)))

    def release(self) -> None:
        """Unmap the pages read so far, or the whole index would count as this process's memory."""
        self._map.madvise(mmap.MADV_DONTNEED)

    def is_sound(self) -> bool:
        """Whether every page passes its checksum."""
        if is_sound := self.whole and self._is_intact() and all(map(self._passes, self._every_page())):
            self._checked[:] = b"\1" * len(self._checked)
        return is_sound

    def _copy(self, page: int) -> None:
        start = self._start + page * _PAGE_BYTES
        copy = self._map[start : min(start + _PAGE_BYTES + 4, self._stop)]
        if not self._file.is_touched() and self._copies.setdefault(page, copy) is copy:
            TextIndex.spare_copies -= 1

    def _is_intact(self) -> bool:
        """Touching the map of a file that has been cut would kill the process."""
        if self._file.is_touched():
            now = self._file.stamp_now()
            if now.size != self.nbytes or self._map[: _PREFIX.size] != self._prefix:
                return False
            self._checked[:] = bytes(len(self._checked))
            self._file.stamp = now
        return True

    def _every_page(self) -> Iterator[int]:
        for page in range(len(self._checked)):
            if page % _RESIDENT_PAGES == 0:
                self.release()
            yield page

    def _offsets(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        offsets: NDArray[np.int64] = self._low_bits[numbers].astype(np.int64)
        if self._wraps:
            offsets += np.searchsorted(self._wraps, numbers, "right") << 32
        return offsets

    def _check(self, page: int) -> None:
        if not self._passes(page):
            raise self._damaged()
        self._checked[page] = True

    def _passes(self, page: int) -> bool:
        (stored,) = struct.unpack_from("<Q", self._map, self._stop + 8 * page)
        rest = memoryview(self._map)[self._start + page * _PAGE_BYTES : self._stop]
        return _page_checksum(rest, page) == stored and self._is_in_order(page)

    def _is_in_order(self, page: int) -> bool:
        first, last = page * PAGE_RECORDS, min((page + 1) * PAGE_RECORDS, self.header.records)
        wraps = bisect_right(self._wraps, first)
        offsets: NDArray[np.integer] = self._low_bits[first : last + 1]
        if wraps != bisect_right(self._wraps, last):
            offsets, wraps = self._offsets(np.arange(first, last + 1)), 0
        is_inside = int(offsets[-1]) + (wraps << 32) <= self.header.stamp.size
        return is_inside and not np.count_nonzero(offsets[1:] < offsets[:-1])

    def _read_header(self) -> tuple[Header, int]:
        """The header, and where it ends."""
        prefix = os.pread(self._file.fd, _PREFIX.size, 0)
        magic, version, length, checksum = _PREFIX.unpack(prefix.ljust(_PREFIX.size, b"\0"))
        if magic == MAGIC:
            check_version(self.path, version, VERSION, "index format", ", or delete the index")
        if magic != MAGIC or not version or length > min(self.nbytes, _MOST_HEADER_BYTES):
            raise self._damaged()
        text = os.pread(self._file.fd, length, _PREFIX.size)
        with suppress(ValueError, LookupError):
            if xxh3_64_intdigest(text) == checksum:
                return Header.from_json(text), _PREFIX.size + len(text)
        raise self._damaged()

    def _damaged(self) -> DamageError:
        return DamageError(f"{self.path}: is damaged; `gridtool index` rebuilds it")


def _give_back(copies: dict[int, bytes]) -> None:
    TextIndex.spare_copies += len(copies)


def _page_checksum(offsets_from_page: memoryview, page: int) -> int:
    # It takes in the next page's first offset, which is where this page's last record stops.
    return xxh3_64_intdigest(offsets_from_page[: _PAGE_BYTES + 4], seed=page)
