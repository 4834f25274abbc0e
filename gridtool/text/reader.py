"""Text files as one dataset of records."""

import operator
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, chain, count
from pathlib import Path
from typing import Any, Generic, Literal, SupportsIndex, TypeVar, Unpack, cast, overload

import numpy as np
from numpy.typing import NDArray

from gridtool.errors import GridtoolError
from gridtool.io.paths import PathLike, Paths
from gridtool.io.pool import Handles, indexed_files
from gridtool.io.stamp import note, stamp_of
from gridtool.runtime.closing import Closing
from gridtool.runtime.threads import Progress
from gridtool.text.dialect import DialectOptions, Options, Table, given
from gridtool.text.doubts import HEADERLESS, doubts_on, headerless_shards
from gridtool.text.gidx import Header
from gridtool.text.indexing import text_paths
from gridtool.text.notes import notes_on
from gridtool.text.parsing import PARSERS, FloatRows, Parser
from gridtool.text.records import Numbers, RecordFile

Record = TypeVar("Record")
Batch = TypeVar("Batch")


class ReadOptions(DialectOptions, total=False):
    progress: Progress | None
    index_dir: PathLike | None


@overload
def open_text(
    files: Paths, *, parse: None = None, **options: Unpack[ReadOptions]
) -> "Text[str, list[str]]": ...
@overload
def open_text(
    files: Paths, *, parse: Literal["numbers"], decimal: str | None = None, **options: Unpack[ReadOptions]
) -> "Text[NDArray[np.float32], NDArray[np.float32]]": ...
@overload
def open_text(files: Paths, *, parse: str, **options: Unpack[ReadOptions]) -> "Text[Any, Any]": ...
def open_text(
    files: Paths,
    *,
    parse: str | None = None,
    decimal: str | None = None,
    progress: Progress | None = None,
    index_dir: PathLike | None = None,
    **dialect: Unpack[DialectOptions],
) -> "Text[Any, Any]":
    """A file, a list of files or a glob as one sequence of records. Files are indexed when they need it.

    A record is a `str` without its line ending, or what `parse` makes of it: "fields", "json" or "numbers".
    """
    if parse not in PARSERS:
        raise GridtoolError(f'parse takes "fields", "json" or "numbers", not {parse!r}')
    if decimal is not None and (decimal not in (".", ",") or parse != "numbers"):
        raise GridtoolError('decimal takes "." or ",", and needs parse="numbers"')
    return Text(text_paths(files), given(**dialect), parse, progress, decimal, index_dir)


class Text(Closing, Generic[Record, Batch]):
    """Records by number. Safe across threads, forks and pickling."""

    def __init__(
        self,
        paths: list[Path],
        options: Options,
        parse: str | None,
        progress: Progress | None,
        decimal: str | None,
        index_dir: PathLike | None = None,
    ) -> None:
        self.index_dir = index_dir = Path(index_dir).expanduser().absolute() if index_dir else None
        self.paths = [path.absolute() for path in paths]
        self.name = str(self.paths[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
        self._parse = parse
        self._open: Handles[RecordFile] = Handles(indexed_files)
        self._headers: list[Header] = []
        self._parsers: list[Parser] = []
        tops: list[tuple[list[str] | None, Table | None]] = [(None, None)] * len(paths)
        for part, path in enumerate(paths):
            file = self._open.keep(str(part), RecordFile(path, options, progress, index_dir=index_dir))
            self._headers.append(file.header)
            self._parsers.append(PARSERS[parse](file, decimal))
            if len(paths) > 1:
                with suppress(GridtoolError):  # a header need decode only when it is asked for
                    tops[part] = file.names(), file.header.dialect.table
        self._headerless = headerless_shards(tops)
        if self._headerless:
            self._open = Handles(indexed_files)
        for part in self._headerless:
            file = self._open.keep(
                str(part), RecordFile(paths[part], options | {"header": False}, progress, index_dir=index_dir)
            )
            self._headers[part], self._parsers[part] = file.header, PARSERS[parse](file, decimal)
        self._firsts = [0, *accumulate(header.records for header in self._headers)]
        self._filled = [part for part, header in enumerate(self._headers) if header.records] or [0]
        self._plain_records = 0 if parse else self._firsts[1]
        if parse in ("fields", "numbers") and len(self._filled) > 1:
            self._require_same_columns()

    @property
    def notes(self) -> list[str]:
        """Of each table, what was skipped, and which records may not be data."""
        notes, first = [f"{self.paths[part]}: {HEADERLESS}" for part in self._headerless], None
        for part, header in enumerate(self._headers):
            if header.dialect.table:
                file = self._part(part)
                notes += notes_on(file.path, header)
                doubts = doubts_on(file)
                notes += filter(None, (doubts.units, doubts.total))
                first = first or file
                if file.names() and file.names() != first.names():
                    notes.append(f"{file.path}: its first row is taken as a header, unlike {first.path}'s")
        return notes

    @property
    def names(self) -> list[str] | None:
        """The columns' names, if there is a header."""
        self._require_same_columns()
        return self._part(self._filled[0]).names()

    @property
    def header(self) -> str | None:
        """The header as it is written, if there is one."""
        self._require_same_columns()
        return self._part(self._filled[0]).header_row()

    def fingerprint(self) -> object:
        """What a Loader's state knows this by. A full hash would depend on how the index was built."""
        return [(it.records, it.stamp.size, it.sample_hash) for it in self._headers if it.records]

    def __len__(self) -> int:
        return self._firsts[-1]

    @overload
    def __getitem__(self, key: SupportsIndex) -> Record: ...
    @overload
    def __getitem__(self, key: slice) -> Batch: ...
    def __getitem__(self, key: SupportsIndex | slice) -> Any:
        if type(key) is int and 0 <= key < self._plain_records and (file := self._open.get("0")):
            return file.record(key)  # the usual case, spared the work below
        firsts = self._firsts
        if isinstance(key, slice):
            start, stop, step = key.indices(firsts[-1])
            if step == 1 and not self._parse:
                return list(self.between(start, stop))
            return self.take(np.arange(start, stop, step))
        number = operator.index(key)
        if not 0 <= number < firsts[-1]:
            if not -firsts[-1] <= number < 0:
                raise self._out_of_range(number)
            number += firsts[-1]
        part = bisect_right(firsts, number) - 1
        number -= firsts[part]
        return self._parsers[part].parse([self._part(part).record(number)], [number])[0]

    def take(self, indices: Iterable[SupportsIndex]) -> Batch:
        """The records at `indices`, in that order. Much faster than asking for each."""
        numbers = self._numbers(indices)
        if len(self.paths) == 1 or not numbers.size:
            return self._take(0 if numbers.size else self._filled[0], numbers)
        parts = np.searchsorted(self._firsts, numbers, "right") - 1
        order = parts.argsort()
        batches: list[Any] = []
        for places in np.split(order, np.flatnonzero(np.diff(parts[order])) + 1):
            part = int(parts[places[0]])
            batches.append(self._take(part, numbers[places] - self._firsts[part]))
        if self._parse == "numbers":
            return cast(Batch, np.concatenate(batches)[order.argsort()])
        records = list(chain.from_iterable(batches))
        return cast(Batch, [records[place] for place in order.argsort().tolist()])

    __getitems__ = take  # the name under which PyTorch's DataLoader looks for a batched read

    def between(self, start: int | None = None, stop: int | None = None) -> Iterator[Record]:
        """The records of `text[start:stop]`, streamed in flat memory."""
        start, stop, _ = slice(start, stop).indices(len(self))
        return chain.from_iterable(self._batches(start, stop))

    def __iter__(self) -> Iterator[Record]:
        return self.between()

    def close(self) -> None:
        """Let go of the files. A later read opens them again."""
        self._open.clear()

    def __repr__(self) -> str:
        return f"<gridtool text: {len(self):,} records in {self.name}>"

    def _take(self, part: int, numbers: Numbers) -> Batch:
        note((str(it), stamp_of(it)) for it in [self.paths[part]])  # lazy, since usually nobody listens
        records = self._part(part).take(numbers) if numbers.size else []
        batch: Batch = self._parsers[part].parse(records, numbers)
        return batch

    def _require_same_columns(self) -> None:
        def columns(part: int) -> object:
            parser = self._parsers[part]
            return self._part(part).names(), isinstance(parser, FloatRows) and parser.width

        first, *others = self._filled
        expected = others and columns(first)
        for part in others:
            if columns(part) != expected:
                raise GridtoolError(
                    f"{self.paths[part]}: its columns differ from those of {self.paths[first]}; "
                    "`gridtool convert` joins tables by name"
                )

    def _batches(self, start: int, stop: int) -> Iterator[Iterable[Record]]:
        while start < stop:
            part = bisect_right(self._firsts, start) - 1
            first, end = self._firsts[part], min(stop, self._firsts[part + 1])
            for records in self._part(part).run(start - first, end - first):
                yield self._parsers[part].stream(records, count(start - first))
                start += len(records)

    def _numbers(self, indices: Iterable[SupportsIndex]) -> Numbers:
        numbers = np.asarray(indices if hasattr(indices, "__array__") else list(indices))
        if not numbers.size:
            return np.empty(0, np.int64)
        if numbers.ndim != 1 or numbers.dtype.kind not in "iu":
            raise TypeError(f"take needs a flat list of record numbers, not {numbers.ndim}-D {numbers.dtype}")
        lowest, highest = int(numbers.min()), int(numbers.max())
        if lowest < -len(self) or highest >= len(self):
            raise self._out_of_range(highest if highest >= len(self) else lowest)
        numbers = numbers.astype(np.int64, copy=False)
        return numbers % len(self) if lowest < 0 else numbers

    def _part(self, part: int) -> RecordFile:
        if file := self._open.get(str(part)):
            return file
        header = self._headers[part]
        return self._open.keep(
            str(part),
            RecordFile(self.paths[part], header.options, index_dir=self.index_dir, was=header),
        )

    def _out_of_range(self, number: int) -> IndexError:
        return IndexError(f"{self.name}: no record {number}; there are {len(self):,}, numbered from 0")
