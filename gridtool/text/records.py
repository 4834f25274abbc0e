"""Reading one file's records by number."""

import mmap
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gridtool.errors import DamageError, GridtoolError
from gridtool.sizes import MiB
from gridtool.storage.threads import Progress
from gridtool.text.dialect import Options
from gridtool.text.file import TextFile, full_hash
from gridtool.text.gidx import PAGE_RECORDS, Header, Index
from gridtool.text.indexing import Indexer

Numbers = NDArray[np.int64]

_RUN_BYTES = 1 * MiB


class RecordFile:
    """An indexed file. Callers keep record numbers in range. Every read checks that it is unchanged."""

    def __init__(self, path: Path, options: Options, progress: Progress | None = None) -> None:
        self._file = TextFile(path)
        self._index = self._ensure(Indexer(self._file, options, progress=progress))
        self.header = self._index.header
        self._encoding = self.header.dialect.encoding
        self._newline = self.header.dialect.newline
        # Then a record ends one or two bytes before the next starts, which NumPy can work out for a batch.
        self._gapless_bytes = not self.header.skipped and self.header.dialect.unit.itemsize == 1

    def record(self, number: int) -> str:
        try:
            start, stop = self._index.span(number)
        except DamageError:
            start, stop = self._rebuild().span(number)
        # The usual case of `read` and `_require_unchanged` is spelled out, to save two calls a record.
        file = self._file
        data = os.pread(file.descriptor, stop - start, start)
        if len(data) < stop - start:
            data = file.read(start, stop)
        status = os.fstat(file.descriptor)
        if (status.st_size, status.st_mtime_ns, status.st_ctime_ns) != file.stamp:
            self._require_unchanged()
        return self._decode(data, number)

    def take(self, numbers: Numbers) -> list[str]:
        starts, stops = self._spans(numbers)
        self._require_unchanged()  # touching the map of a file that has shrunk kills the process
        try:
            return self._cut(self._map, starts, stops, numbers)
        finally:
            self._require_unchanged()

    def run(self, first: int, last: int) -> Iterator[list[str]]:
        """The records from `first` up to `last`, in batches of bounded size."""
        while first < last:
            numbers = np.arange(first, min(first + PAGE_RECORDS, last))
            starts, stops = self._spans(numbers)
            base = int(starts[0])
            count = max(1, int(stops.searchsorted(base + _RUN_BYTES)))
            data = self._file.read(base, int(stops[count - 1]))
            self._require_unchanged()
            yield self._cut(data, starts[:count] - base, stops[:count] - base, numbers[:count])
            first += count

    def require_same(self, header: Header) -> None:
        """Raise unless this holds the records that `header` describes."""
        if (self.header.full_hash, self.header.dialect) != (header.full_hash, header.dialect):
            raise self._file.changed()

    @cached_property
    def _map(self) -> mmap.mmap:
        return mmap.mmap(self._file.descriptor, self._file.size, access=mmap.ACCESS_READ)

    def _spans(self, numbers: Numbers) -> tuple[Numbers, Numbers]:
        try:
            return self._index.spans(numbers)
        except DamageError:
            return self._rebuild().spans(numbers)

    def _cut(self, data: bytes | mmap.mmap, starts: Numbers, stops: Numbers, numbers: Numbers) -> list[str]:
        encoding, newline = self._encoding, self._newline
        try:
            if self._gapless_bytes:
                units = np.frombuffer(data, np.uint8)
                ends = stops - (units[stops - 1] == ord(newline))
                ends -= (units[ends - 1] == ord("\r")) & (ends > starts)
                return [
                    data[a:b].decode(encoding) for a, b in zip(starts.tolist(), ends.tolist(), strict=True)
                ]
            return [
                data[a:b].decode(encoding).partition(newline)[0].removesuffix("\r")
                for a, b in zip(starts.tolist(), stops.tolist(), strict=True)
            ]
        except UnicodeError:  # again one by one, to name the record
            return [
                self._decode(data[a:b], number) for a, b, number in zip(starts, stops, numbers, strict=True)
            ]

    def _decode(self, data: bytes, number: int) -> str:
        try:
            return data.decode(self._encoding).partition(self._newline)[0].removesuffix("\r")
        except UnicodeError:
            raise GridtoolError(
                f"{self._file.path}: record {number} is not valid {self._encoding}; "
                "name the file's encoding with --encoding, such as cp1252"
            ) from None

    def _require_unchanged(self) -> None:
        file = self._file
        stamp = file.stamp_now()
        if stamp == file.stamp:
            return
        # `touch`, `chmod` and `ln` change the times alone.
        if not (
            stamp.size == file.size
            and file.is_at_its_path()
            and full_hash(file, self.header.block_bytes) == self.header.full_hash
        ):
            raise file.changed()
        file.stamp = stamp

    def _rebuild(self) -> Index:
        self._require_unchanged()
        index = self._ensure(Indexer(self._file, self.header.options, thorough=True))
        self.require_same(index.header)
        self._index = index
        return index

    @staticmethod
    def _ensure(indexer: Indexer) -> Index:
        index = indexer.ensure().index
        assert index is not None
        return index
