"""Reading one file's records by number."""

from collections.abc import Iterator
from contextlib import suppress
from os import pread, stat
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridtool.cache.sidecars import places_for
from gridtool.errors import DamageError, GridtoolError
from gridtool.io.paths import PathLike
from gridtool.io.source import Location
from gridtool.io.stamp import Stamp
from gridtool.runtime.threads import Progress, thread_map
from gridtool.sizes import KiB
from gridtool.text.dialect import Options
from gridtool.text.fields import split_rows
from gridtool.text.file import TextFile
from gridtool.text.framed import FramedFile, Origin, open_file
from gridtool.text.frames import Frames
from gridtool.text.gather import is_utf8, stretches
from gridtool.text.gidx import PAGE_RECORDS, Header, TextIndex
from gridtool.text.indexing import Indexer
from gridtool.text.inference.header import is_formats
from gridtool.text.snapshot import EarlierIndex, Watch, earlier_index
from gridtool.text.table_scanner import lines_at

Numbers = NDArray[np.int64]

_SWEPT_RECORDS = 1 << 20  # how much of the index is in memory at a time
_RUN_BYTES = 256 * KiB  # so that a batch stays in the processor's cache
_GATHERED_BYTES = 512 * KiB  # larger buffers come from the allocator as fresh pages
_SHORT_RECORD_BYTES = 200  # longer ones are sliced faster than `str.split` can search them
_LONG_RECORD_BYTES = 1 * KiB  # from here on, a pass over the bytes costs more than a call


class EncodingError(GridtoolError):
    number: int | None = None  # of the record, unless it is the header


class CopiedIndex(NamedTuple):
    """What a catalogue says of a plain file with this stamp."""

    path: Path
    header: Header
    stamp: Stamp
    offsets: NDArray[np.uint32]

    def span(self, number: int) -> tuple[int, int]:
        return int(self.offsets[number]), int(self.offsets[number + 1])

    def spans(self, numbers: Numbers) -> tuple[Numbers, Numbers]:
        return self.offsets[numbers].astype(np.int64), self.offsets[numbers + 1].astype(np.int64)

    def release(self) -> None:
        """It maps nothing."""


class RecordFile:
    """An indexed file. Callers keep numbers in range. Every read checks that its bytes are unchanged."""

    def __init__(
        self,
        path: Location,
        options: Options,
        progress: Progress | None = None,
        private: bool = False,
        index_dir: PathLike | None = None,
        is_one_of_many: bool = False,
        was: Header | None = None,
        origin: Origin | None = None,
        copied: CopiedIndex | None = None,
    ) -> None:
        """`was` is the header of an earlier opening, whose records these must be."""
        self.path, self._private = path, private
        self._index: TextIndex | EarlierIndex | CopiedIndex
        if copied and isinstance(path, Path) and (plain := TextFile(path)).seen == copied.stamp:
            self._file, self._index = plain, copied
        else:
            self._file = FramedFile(*origin) if origin else open_file(path, index_dir, options.get("format"))
            indexer = Indexer(
                self._file, options, progress=progress, private=private, is_one_of_many=is_one_of_many
            )
            self._index = _reopen(indexer, was) if was else indexer.open()
        self.header = self._index.header
        if self._file.size > (size := self.header.stamp.size):
            self._file = self._file.up_to(size)
        self._watch = Watch(self._file, self.header)
        dialect = self.header.dialect
        self._encoding, self._newline, self._table = dialect.encoding, dialect.newline, dialect.table
        # Then a record ends one or two bytes before the next starts, which NumPy can work out for a batch.
        self._gapless_bytes = not self.header.skipped and dialect.unit.itemsize == 1
        self._is_utf8_lines = self._gapless_bytes and (self._encoding, self._newline) == ("utf-8", "\n")

    @property
    def index_path(self) -> Path:
        return self._index.path

    @property
    def index_places(self) -> set[Path]:
        """That of its index, and those where one may come to remember options."""
        return {self.index_path, *places_for(self._file.absolute_path, self._file.index_dir)}

    @property
    def stamp(self) -> Stamp:
        return self._file.seen

    @property
    def origin(self) -> Origin | None:
        """Of a remote file: what opens it again without a request."""
        file = self._file
        return (
            (file.packed, file.form)
            if isinstance(file, FramedFile) and not isinstance(self.path, Path)
            else None
        )

    @property
    def frames(self) -> Frames | None:
        return self._file.frames if isinstance(self._file, FramedFile) else None

    def record(self, number: int) -> str:
        try:
            start, stop = self._index.span(number)
        except DamageError:
            start, stop = self._rebuild().span(number)
        # The usual case of `read`, `Watch.require` and `_decode` is spelled out, to save three calls.
        file = self._file
        if file.is_framed:
            return self._decode(self._read(start, stop), number)
        data = pread(file.descriptor, stop - start, start)
        try:
            status = stat(file.location)
        except (FileNotFoundError, NotADirectoryError):
            raise file.changed() from None
        if (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino) != file.seen:
            self._watch.require([(start, stop)])
        if len(data) < stop - start:
            return self.take(np.array([number]))[0]
        if self._gapless_bytes and data[-1] == 10 and 13 not in data:
            try:
                return data.decode(self._encoding)[:-1]
            except UnicodeError:
                pass
        return self._decode(data, number)

    def take(self, numbers: Numbers) -> list[str]:
        starts, stops = self._spans(numbers)
        ends = np.cumsum(stops - starts)
        total = int(ends[-1]) if ends.size else 0
        if total > _RUN_BYTES * numbers.size:  # joining would only copy them twice more
            return [next(self.run(number, number + 1))[0] for number in numbers.tolist()]
        # Pieces would inflate a frame, or wait for a server, again and again.
        if total <= _GATHERED_BYTES or self._file.is_framed or not isinstance(self._file.path, Path):
            return self._gathered(starts, stops, numbers)
        records: list[str] = []
        for run in stretches(ends, _GATHERED_BYTES):
            records += self._gathered(starts[run], stops[run], numbers[run])
        return records

    def _gathered(self, starts: Numbers, stops: Numbers, numbers: Numbers) -> list[str]:
        data = self._file.gather(starts, stops)
        self._watch.require(zip(starts, stops, strict=True))
        ends = np.cumsum(sizes := stops - starts)
        return self.cut(data, ends - sizes, ends, numbers)

    def header_row(self) -> str | None:
        table = self._table
        return self._row_above(table.header_start, table.units_start) if table else None

    def names(self) -> list[str] | None:
        if not self._table or (row := self.header_row()) is None:
            return None
        names = self._table.split(row)
        is_short = len(names) == self._table.columns - 1  # R gives the column of row names none
        return ["", *names] if is_short else names

    def units(self) -> list[str]:
        """The cells of the row of units, if there is one."""
        table = self._table
        if not table or not (rows := self._row_above(table.units_start)):
            return []
        cells = table.split(next(split_rows(rows, table.delimiter, table.quoted, table.escape))[0])
        return [] if is_formats(cells) else cells

    def _row_above(self, start: int | None, stop: int | None = None) -> str | None:
        if start is None:
            return None
        return self._decode(self._read(start, stop or self.header.dialect.start), None)

    def _read(self, start: int, stop: int) -> bytes:
        data = self._file.read(start, stop)
        self._watch.require([(start, stop)])
        return data

    def offset(self, number: int) -> int:
        """Where a record starts. The number after the last gives where the records stop."""
        if number == self.header.records:
            return self.header.dialect.stop
        return int(self._spans(np.array([number]))[0][0])

    def offsets(self) -> Numbers:
        """Every `offset`."""
        return np.append(self._spans(np.arange(self.header.records))[0], self.header.dialect.stop)

    def line_number(self, number: int) -> int:
        return self.lines_at([self.offset(number)])[0]

    def lines_at(self, offsets: list[int]) -> list[int]:
        return list(lines_at(self._file, self.header.dialect, offsets))

    def sweep_spans(self, ascending: Numbers) -> tuple[Numbers, Numbers]:
        """Where these records start and stop. It leaves none of the index in this process's memory."""
        starts, stops = np.empty_like(ascending), np.empty_like(ascending)
        for run in stretches(ascending, _SWEPT_RECORDS):
            starts[run], stops[run] = self._spans(ascending[run])
            self._index.release()
        return starts, stops

    def read_into(self, offset: int, buffer: bytearray) -> None:
        """The text as it lies, for a copy that `sweep` can read."""
        self._file.read_into(offset, buffer)

    def sweep(
        self, ascending: Numbers, starts: Numbers, stops: Numbers, copy: tuple[TextFile, int] | None = None
    ) -> tuple[bytes, Numbers]:
        """The records in UTF-8, each ended by LF, and their sizes. `copy` is where else the text starts."""
        file, base = copy or (self._file, 0)
        data, sizes = file.sweep(starts + base, stops + base), stops - starts
        self._watch.require(zip(starts, stops, strict=True))
        ends = sizes.cumsum()
        is_plain = self._gapless_bytes and self._encoding == "utf-8" and b"\r" not in data
        if is_plain and np.all(np.frombuffer(data, "u1")[ends - 1] == 10) and is_utf8(data):
            return data, sizes
        records = list(map(str.encode, self.cut(data, ends - sizes, ends, ascending)))
        return b"\n".join([*records, b""]), np.fromiter(map(len, records), np.int64) + 1

    def block(self, first: int, last: int) -> bytes:
        """A table's records from `first` up to `last` in UTF-8, each ended by LF."""
        if self._gapless_bytes and self._encoding == "utf-8":
            data = self._read(self.offset(first), self.offset(last))
            if b"\r" in data and b'"' not in data and not self._escapes_return(data):
                data = _without_paired_returns(data).replace(b"\r", b"\n")
            with suppress(UnicodeError):  # the way below names the record
                if b"\r" not in data and (data.isascii() or data.decode()):
                    return data if data.endswith(b"\n") else data + b"\n"
        return b"".join(self.lines(first, last))

    def run(self, first: int, last: int) -> Iterator[list[str]]:
        """The records from `first` up to `last`, in batches of bounded size."""
        for numbers, start, stop in self._runs(first, last, PAGE_RECORDS):
            data = self._read(start, stop)
            yield self._plain_lines(data, len(numbers)) or self._cut_run(data, numbers)

    def lines(self, first: int, last: int, workers: int = 1) -> Iterator[bytes]:
        """As `run`, but each batch is UTF-8, with each record ended by LF."""
        workers = workers if self._file.is_framed else 1  # only inflating is worth threads
        return thread_map(self._lines_of, self._runs(first, last, _RUN_BYTES // 8), workers)

    def _lines_of(self, run: tuple[range, int, int]) -> bytes:
        numbers, start, stop = run
        plain = data = self._read(start, stop)
        if b"\r" in data and not self._escapes_return(data) and _count_feeds(data) == len(numbers):
            plain = _without_paired_returns(data)
        is_plain = self._has_plain_endings(plain) and (plain.isascii() or is_utf8(plain))
        return plain if is_plain else as_lines(self._cut_run(data, numbers))

    def _runs(self, first: int, last: int, most: int) -> Iterator[tuple[range, int, int]]:
        """It looks up only where each run stops, and guesses its length from the one before."""
        start, count, size = self.offset(first), self.header.records, self.header.dialect.stop
        while first < last:
            count = max(1, min(most, last - first, count * _RUN_BYTES // max(1, size)))
            size = self.offset(first + count) - start
            if count == 1 or size <= 2 * _RUN_BYTES:
                yield range(first, first + count), start, start + size
                first, start = first + count, start + size

    def _has_plain_endings(self, data: bytes) -> bool:
        """Whether each of the records that fill `data` is followed by LF, and by nothing else."""
        return self._is_utf8_lines and data.endswith(b"\n") and b"\r" not in data

    def _plain_lines(self, data: bytes, count: int) -> list[str] | None:
        """The records, if they are short lines that need no offsets."""
        if len(data) < _SHORT_RECORD_BYTES * count and self._has_plain_endings(data):
            with suppress(UnicodeError):
                if not self._table or b'"' not in data or _count_feeds(data) == count:
                    records = data.decode().split("\n")
                    del records[-1]
                    return records if len(records) == count else None
        return None

    def _cut_run(self, data: bytes, run: range) -> list[str]:
        starts, stops = self._spans(numbers := np.arange(run.start, run.stop))
        return self.cut(data, starts - starts[0], stops - starts[0], numbers)

    def _spans(self, numbers: Numbers) -> tuple[Numbers, Numbers]:
        try:
            return self._index.spans(numbers)
        except DamageError:
            return self._rebuild().spans(numbers)

    def cut(self, data: bytes | memoryview, starts: Numbers, stops: Numbers, numbers: Numbers) -> list[str]:
        """The records in `data`, which they fill."""
        encoding = self._encoding
        with suppress(UnicodeError):  # the way below names the record
            if self._gapless_bytes and not self._escapes_return(data):
                units = np.frombuffer(data, np.uint8)
                ends = stops - (units[stops - 1] == ord("\n" if self._table else self._newline))
                is_long = len(data) > _LONG_RECORD_BYTES * starts.size
                if is_long or b"\r" in (data := bytes(data)):
                    ends -= (units[ends - 1] == ord("\r")) & (ends > starts)
                if is_long:  # decoded where they lie, with no other copy
                    view, spans = memoryview(data), zip(starts.tolist(), ends.tolist(), strict=True)
                    return [str(view[a:b], encoding) for a, b in spans]
                data = bytes(data)
                is_short = len(data) < _SHORT_RECORD_BYTES * starts.size
                if encoding == "utf-8" and is_short and (records := _split(data, stops - ends)):
                    return records
                spans = zip(starts.tolist(), ends.tolist(), strict=True)
                if encoding == "utf-8" and data.isascii():
                    text = data.decode()
                    return [text[a:b] for a, b in spans]
                return [data[a:b].decode(encoding) for a, b in spans]
            spans = zip(starts.tolist(), stops.tolist(), strict=True)
            return [self._trim(str(data[a:b], encoding)) for a, b in spans]
        return [self._decode(bytes(data[a:b]), n) for a, b, n in zip(starts, stops, numbers, strict=True)]

    def _escapes_return(self, data: bytes | memoryview) -> bool:
        return bool(self._table and self._table.escape and f"{self._table.escape}\r".encode() in bytes(data))

    def _trim(self, text: str) -> str:
        if self._table:
            return self._table.first_row(text)
        return text.partition(self._newline)[0].removesuffix("\r")

    def _decode(self, data: bytes, number: int | None) -> str:
        try:
            return self._trim(data.decode(self._encoding))
        except UnicodeError:
            what = "the header" if number is None else f"record {number}"
            error = EncodingError(
                f"{self.path}: {what} is not valid {self._encoding}; "
                "name the file's encoding with --encoding, such as cp1252"
            )
            error.number = number
            raise error from None

    def _rebuild(self) -> TextIndex | EarlierIndex:
        options = self.header.options
        file = open_file(self._file.absolute_path, self._file.index_dir, options.get("format"))
        indexer = Indexer(file, options, thorough=True, private=self._private)
        self._index = _reopen(indexer, self.header)
        return self._index


def as_lines(records: list[str]) -> bytes:
    return "\n".join([*records, ""]).encode()


def _count_feeds(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def _without_paired_returns(data: bytes) -> bytes:
    """CRLF as LF. Deleting one byte is several times faster than searching for two."""
    units = np.frombuffer(data, np.uint8)
    if data.endswith(b"\r") or ((units[:-1] == ord("\r")) & (units[1:] != ord("\n"))).any():
        return data.replace(b"\r\n", b"\n")
    return data.replace(b"\r", b"")


def _reopen(indexer: Indexer, was: Header) -> TextIndex | EarlierIndex:
    file = indexer.file
    if file.is_framed or file.size == was.stamp.size:
        index = indexer.open()
        if index.header.full_hash == was.full_hash:  # though it may have been given other options since
            return index if index.header.dialect == was.dialect else earlier_index(file, was, [], False)
    if file.is_framed or file.size <= was.stamp.size:  # by now it may have caught up with a growth
        raise file.changed()
    return earlier_index(file, was, indexer.places, indexer.thorough)


def _split(data: bytes, ending_bytes: Numbers) -> list[str] | None:
    """The records, if all end alike and none holds a line ending."""
    width = int(ending_bytes[0])
    if not width or (ending_bytes != width).any() or (width == 1 and b"\r" in data):
        return None
    if _count_feeds(data) != ending_bytes.size:
        return None
    records = data.decode().split("\r\n"[-width:])
    return records if not records.pop() and len(records) == ending_bytes.size else None
