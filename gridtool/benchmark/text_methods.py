"""The ways to read lines, or CSV rows as lists of strings. Each gives a function from numbers to records."""

import csv
import gzip
import json
import os
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from gridtool.benchmark.kind import BASELINE, Delivery, Method, Reader, ReadTask
from gridtool.model.arrays import Values
from gridtool.sizes import MiB
from gridtool.text.dialect import DialectOptions
from gridtool.text.reader import Text, open_text

# pandas and PyArrow read a line as a table's only column, so they need a delimiter that no line holds.
DELIMITER = "\x1f"
_CHUNK_RECORDS = 20_000
_PARTITION_BYTES = 8_000_000

# One request: a few numbers in any order, or a range of them.
Numbers = tuple[int, ...] | range
Picked = list[Any]  # lines, or a table's rows in the form that a library gives them
Take = Callable[[Numbers], Picked]


@dataclass(frozen=True)
class TextCopy:
    """The files that all methods read."""

    paths: tuple[Path, ...]
    index_dir: Path
    is_table: bool
    columns: int | None  # None if the rows differ in length
    has_breaks: bool  # whether a field holds a line break

    @property
    def dialect(self) -> DialectOptions:
        """gridtool is told it, as the others are."""
        return {"delimiter": ",", "header": False, "skip_rows": 0, "quotes": True} if self.is_table else {}

    def open_text(self) -> Text[Any, Any]:
        if self.is_table:
            return open_text(self.paths, parse="fields", index_dir=self.index_dir, **self.dialect)
        return open_text(self.paths, index_dir=self.index_dir)

    def files(self) -> Iterator[IO[str]]:
        for path in self.paths:
            with (gzip.open if is_gzip(path) else open)(path, "rt", encoding="utf-8", newline="\n") as file:
                yield file


def is_gzip(path: Path) -> bool:
    return path.suffix == ".gz"


@dataclass(frozen=True)
class Lines(ReadTask):
    """The requests that make up one timed sample."""

    requests: tuple[Numbers, ...]

    def rehearsal(self) -> "Lines":
        return Lines("", 0, ((0,), (0, 0), range(1)))

    def arrays(self, delivery: Delivery) -> list[Values]:
        return [np.frombuffer(json.dumps(records).encode(), np.uint8) for records in delivery.values]


@contextmanager
def taking(open: Callable[..., Take], copy: TextCopy, workers: int) -> Iterator[Take]:
    with ExitStack() as files, long_fields():
        yield open(copy, workers, files)


@contextmanager
def _reader(open: Callable[..., Take], copy: TextCopy, workers: int) -> Iterator[Reader]:
    with taking(open, copy, workers) as take:
        yield lambda lines, delivery: delivery.values.extend(map(take, lines.requests))


@contextmanager
def long_fields(limit: int = sys.maxsize) -> Iterator[None]:
    usual = csv.field_size_limit(limit)
    try:
        yield
    finally:
        csv.field_size_limit(usual)


def _rescanning(copy: TextCopy, workers: int, files: ExitStack) -> Take:
    """Where a row is a line, it splits only the rows that are wanted."""

    def take(numbers: Numbers) -> Picked:
        lines: Iterable[str] = chain.from_iterable(copy.files())
        if copy.has_breaks:
            return list(_rescan(csv.reader(lines), numbers))
        lines = _rescan(iter(lines), numbers)
        return list(csv.reader(lines)) if copy.is_table else [line[:-1] for line in lines]

    return take


def _rescan(records: Iterator[Any], numbers: Numbers) -> Iterable[Any]:
    if isinstance(numbers, range):
        return islice(records, numbers.start, numbers.stop)
    found, position = {}, 0
    for number in sorted(set(numbers)):
        found[number] = next(islice(records, number - position, None))
        position = number + 1
    return [found[number] for number in numbers]


def offsets(copy: TextCopy, workers: int, files: ExitStack) -> Take:
    """Opens each file once and lists where its records start. gzip cannot seek, so its text is kept."""
    readers = [_by_offset(path, files) for path in copy.paths]
    starts = [_record_starts(read, copy.has_breaks) for read in readers]
    firsts = [0, *accumulate(len(it) - 1 for it in starts)]

    def record(number: int) -> str:
        part = bisect_right(firsts, number) - 1
        start = starts[part][at := number - firsts[part]]
        return readers[part](starts[part][at + 1] - start - 1, start).decode()

    def take(numbers: Numbers) -> Picked:
        records = map(record, numbers)
        return list(csv.reader(records) if copy.is_table else records)

    return take


def _by_offset(path: Path, files: ExitStack) -> Callable[[int, int], bytes]:
    """A function of a length and an offset."""
    file = files.enter_context(path.open("rb", buffering=0))
    if not is_gzip(path):
        return partial(os.pread, file.fileno())
    text = gzip.decompress(file.read())
    return lambda length, start: text[start : start + length]


def _record_starts(read: Callable[[int, int], bytes], has_breaks: bool) -> memoryview:
    """And the end of the last. In a table, a line break after an odd number of quotes ends no record."""
    starts, at, quotes = [np.zeros(1, np.int64)], 0, 0
    while (block := np.frombuffer(read(MiB, at), np.uint8)).size:
        ends = np.flatnonzero(block == ord("\n"))
        if has_breaks:
            places = np.flatnonzero(block == ord('"'))
            ends, quotes = ends[(quotes + places.searchsorted(ends)) % 2 == 0], quotes + len(places)
        starts.append(ends + at + 1)
        at += block.size
    return np.concatenate(starts).data


def _pick(chunks: Iterable[Any], numbers: Numbers, select: Callable[[Any, Any], Sequence[Any]]) -> Picked:
    """Go through the chunks only as far as the last record wanted, and make strings only of those wanted."""
    wanted = np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else np.unique(numbers)
    records: Picked = []
    first = 0
    for chunk in chunks:
        inside = wanted[len(records) : np.searchsorted(wanted, first + len(chunk))]
        records += select(chunk, inside - first) if inside.size else ()
        first += len(chunk)
        if len(records) == len(wanted):
            break
    return records if isinstance(numbers, range) else [records[at] for at in np.searchsorted(wanted, numbers)]


def _pandas(copy: TextCopy, workers: int, files: ExitStack) -> Take:
    import pandas

    options: dict[str, Any] = {"header": None, "dtype": object, "na_filter": False}
    options |= {"skip_blank_lines": False} if copy.is_table else {"sep": DELIMITER, "quoting": csv.QUOTE_NONE}

    def select(chunk: Any, rows: Any) -> Any:
        return (chunk.iloc[rows].to_numpy() if copy.is_table else chunk[0].to_numpy()[rows]).tolist()

    def chunks() -> Iterator[Any]:
        for path in copy.paths:
            with pandas.read_csv(path, chunksize=_CHUNK_RECORDS, **options) as reader:
                yield from reader

    return lambda numbers: _pick(chunks(), numbers, select)


def _pyarrow(copy: TextCopy, workers: int, files: ExitStack) -> Take:
    import pyarrow.csv

    pyarrow.set_cpu_count(workers)
    names = list(map(str, range(copy.columns or 1)))
    as_lines = {} if copy.is_table else {"delimiter": DELIMITER, "quote_char": False}

    def select(batch: Any, rows: Any) -> Any:
        columns = [it.to_pylist() for it in batch.take(rows).columns]
        return list(map(list, zip(*columns, strict=True))) if copy.is_table else columns[0]

    def batches() -> Iterator[Any]:
        for path in copy.paths:
            with pyarrow.csv.open_csv(
                path,
                pyarrow.csv.ReadOptions(column_names=names),
                pyarrow.csv.ParseOptions(newlines_in_values=copy.has_breaks, **as_lines),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string())),
            ) as reader:
                yield from reader

    return lambda numbers: _pick(batches(), numbers, select)


def _dask(copy: TextCopy, workers: int, files: ExitStack) -> Take:
    """Counts each partition's lines once, and then computes only the partitions that a request needs."""
    import dask.bag

    bag: Any = dask.bag
    blocksize = None if any(map(is_gzip, copy.paths)) else _PARTITION_BYTES
    lines = bag.read_text(
        list(map(str, copy.paths)), blocksize=blocksize, encoding="utf-8", linedelimiter="\n"
    )
    run = {"scheduler": "threads", "num_workers": workers}
    counts = lines.map_partitions(lambda part: [sum(1 for _ in part)]).compute(**run)
    ends, parts = np.cumsum(counts), lines.to_delayed()

    def take(numbers: Numbers) -> Picked:
        needed = np.unique(np.searchsorted(ends, numbers, "right")).tolist()
        loaded = dict(zip(needed, bag.compute(*(parts[at] for at in needed), **run), strict=True))
        chunks = (loaded.get(at, range(count)) for at, count in enumerate(counts))
        found = _pick(chunks, numbers, lambda chunk, rows: [chunk[row][:-1] for row in rows.tolist()])
        return list(csv.reader(found)) if copy.is_table else found

    return take


def _indexed(copy: TextCopy, workers: int, files: ExitStack) -> Take:
    text = files.enter_context(copy.open_text())

    def take(numbers: Numbers) -> Any:
        if isinstance(numbers, range):
            return text[numbers.start : numbers.stop]
        return [text[numbers[0]]] if len(numbers) == 1 else text.take(numbers)

    return take


METHODS = {
    BASELINE: Method(partial(_reader, _rescanning), "text", is_careful=True),  # as it is for a pass in order
    "offsets": Method(partial(_reader, offsets), "text", is_careful=True),
    "pandas": Method(partial(_reader, _pandas), "columns", is_careful=True),
    "pyarrow": Method(partial(_reader, _pyarrow), "columns", is_careful=True),
    "dask": Method(partial(_reader, _dask), "lines", is_careful=True),
    "mmap": Method(partial(_reader, _indexed), "index"),
}
