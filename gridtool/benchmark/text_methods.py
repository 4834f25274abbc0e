"""The ways to read the lines of a text file. Each yields a function from record numbers to records."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridtool.benchmark.kind import BASELINE, Delivery, Method, Reader
from gridtool.text.reader import Text, open_text

# pandas and PyArrow read a line as a table's only column, so they need a delimiter that no line holds.
DELIMITER = "\x1f"
CHUNK_RECORDS = 20_000
_PARTITION_BYTES = 8_000_000

# One request: a few numbers in any order, or a range of them.
Numbers = tuple[int, ...] | range
Take = Callable[[Numbers], list[Any]]


@dataclass(frozen=True)
class Lines:
    """The requests that make up one timed sample."""

    description: str
    nbytes: int
    requests: tuple[Numbers, ...]

    def rehearsal(self) -> "Lines":
        return Lines("", 0, ((0,), (0, 0), range(1)))

    def blank(self, last: Delivery | None) -> Delivery:
        return Delivery([])

    def arrays(self, delivery: Delivery) -> list[NDArray[Any]]:
        return [np.frombuffer(json.dumps(records).encode(), np.uint8) for records in delivery.values]


@contextmanager
def reader(
    open: Callable[[Any, int], AbstractContextManager[Take]], source: Any, workers: int, keep: bool = False
) -> Iterator[Reader]:
    def read(lines: Lines, delivery: Delivery) -> None:
        hits = kept.cache_info().hits
        delivery.values += map(kept if keep else take, lines.requests)
        if keep:
            delivery.hit_rate = (kept.cache_info().hits - hits) / len(lines.requests)

    with open(source, workers) as take:
        kept = cache(take)
        yield read


@contextmanager
def _rescanning(path: Path, workers: int) -> Iterator[Take]:
    def take(numbers: Numbers) -> list[str]:
        with path.open(encoding="utf-8", newline="\n") as file:
            if isinstance(numbers, range):
                return [line[:-1] for line in islice(file, numbers.start, numbers.stop)]
            return [line[:-1] for line in rescan(file, numbers)]

    yield take


def rescan(records: Iterator[Any], numbers: Numbers) -> list[Any]:
    found, position = {}, 0
    for number in sorted(set(numbers)):
        found[number] = next(islice(records, number - position, None))
        position = number + 1
    return [found[number] for number in numbers]


def pick(chunks: Iterable[Any], numbers: Numbers, select: Callable[[Any, Any], Sequence[Any]]) -> list[Any]:
    """Go through the chunks only as far as the last record wanted, and make strings only of those wanted."""
    wanted = np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else np.unique(numbers)
    records: list[Any] = []
    first = 0
    for chunk in chunks:
        inside = wanted[len(records) : np.searchsorted(wanted, first + len(chunk))]
        records += select(chunk, inside - first) if inside.size else ()
        first += len(chunk)
        if len(records) == len(wanted):
            break
    return records if isinstance(numbers, range) else [records[at] for at in np.searchsorted(wanted, numbers)]


@contextmanager
def _pandas(path: Path, workers: int) -> Iterator[Take]:
    import pandas

    def take(numbers: Numbers) -> list[str]:
        with pandas.read_csv(
            path,
            sep=DELIMITER,
            header=None,
            dtype=object,
            na_filter=False,
            quoting=csv.QUOTE_NONE,
            chunksize=CHUNK_RECORDS,
        ) as chunks:
            return pick(chunks, numbers, lambda chunk, rows: chunk[0].to_numpy()[rows].tolist())

    yield take


@contextmanager
def _pyarrow(path: Path, workers: int) -> Iterator[Take]:
    import pyarrow.csv

    pyarrow.set_cpu_count(workers)

    def take(numbers: Numbers) -> list[str]:
        with pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(column_names=["line"]),
            pyarrow.csv.ParseOptions(delimiter=DELIMITER, quote_char=False),
            pyarrow.csv.ConvertOptions(column_types={"line": pyarrow.string()}),
        ) as batches:
            return pick(batches, numbers, lambda batch, rows: batch[0].take(rows).to_pylist())

    yield take


@contextmanager
def bagged(path: Path, workers: int) -> Iterator[Take]:
    """Counts each partition's lines once, and then computes only the partitions that a request needs."""
    import dask.bag

    bag: Any = dask.bag
    lines = bag.read_text(str(path), blocksize=_PARTITION_BYTES, encoding="utf-8", linedelimiter="\n")
    run = {"scheduler": "threads", "num_workers": workers}
    counts = lines.map_partitions(lambda part: [sum(1 for _ in part)]).compute(**run)
    ends, parts = np.cumsum(counts), lines.to_delayed()

    def take(numbers: Numbers) -> list[str]:
        needed = np.unique(np.searchsorted(ends, numbers, "right")).tolist()
        loaded = dict(zip(needed, bag.compute(*(parts[at] for at in needed), **run), strict=True))
        chunks = (loaded.get(at, range(count)) for at, count in enumerate(counts))
        return pick(chunks, numbers, lambda chunk, rows: [chunk[row][:-1] for row in rows.tolist()])

    yield take


def taker(text: Text[Any, Any]) -> Take:
    def take(numbers: Numbers) -> Any:
        if isinstance(numbers, range):
            return text[numbers.start : numbers.stop]
        return [text[numbers[0]]] if len(numbers) == 1 else text.take(numbers)

    return take


@contextmanager
def _indexed(path: Path, workers: int) -> Iterator[Take]:
    with open_text(path) as text:
        yield taker(text)


METHODS = {
    BASELINE: Method(partial(reader, _rescanning), "text"),
    "pandas": Method(partial(reader, _pandas), "column"),
    "pyarrow": Method(partial(reader, _pyarrow), "column"),
    "dask": Method(partial(reader, bagged), "text"),
    "mmap": Method(partial(reader, _indexed), "index"),
    "cached": Method(partial(reader, _indexed, keep=True), "index"),
}
