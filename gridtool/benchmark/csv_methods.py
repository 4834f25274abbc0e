"""The ways to read the rows of a CSV file. Each delivers a row as a list of its fields, all strings."""

import csv
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from gridtool.benchmark.kind import BASELINE, Method
from gridtool.benchmark.text_methods import CHUNK_RECORDS, Numbers, Take, bagged, pick, reader, rescan, taker
from gridtool.text.dialect import DialectOptions
from gridtool.text.reader import open_text

# That of the copy which all methods read. The others are told it too.
DIALECT = DialectOptions(delimiter=",", header=False, skip_rows=0, quotes=True)


@dataclass(frozen=True)
class CsvFile:
    path: Path
    columns: int | None  # None if the rows differ in length
    has_breaks: bool  # whether a field holds a line break


@contextmanager
def long_fields(limit: int = sys.maxsize) -> Iterator[None]:
    usual = csv.field_size_limit(limit)
    try:
        yield
    finally:
        csv.field_size_limit(usual)


@contextmanager
def _rescanning(table: CsvFile, workers: int) -> Iterator[Take]:
    """Where a row is a line, it splits only the rows that are wanted."""

    def take(numbers: Numbers) -> list[Any]:
        with table.path.open(encoding="utf-8", newline="\n") as file:
            if isinstance(numbers, range):
                return list(islice(csv.reader(file), numbers.start, numbers.stop))
            if table.has_breaks:
                return rescan(csv.reader(file), numbers)
            return list(csv.reader(rescan(file, numbers)))

    with long_fields():
        yield take


@contextmanager
def _pandas(table: CsvFile, workers: int) -> Iterator[Take]:
    import pandas

    def take(numbers: Numbers) -> list[Any]:
        options: dict[str, Any] = {"dtype": object, "na_filter": False, "skip_blank_lines": False}
        with pandas.read_csv(table.path, header=None, chunksize=CHUNK_RECORDS, **options) as chunks:
            return pick(chunks, numbers, lambda chunk, rows: chunk.iloc[rows].to_numpy().tolist())

    yield take


@contextmanager
def _pyarrow(table: CsvFile, workers: int) -> Iterator[Take]:
    import pyarrow.csv

    pyarrow.set_cpu_count(workers)
    names = list(map(str, range(table.columns or 0)))

    def select(batch: Any, rows: Any) -> list[Any]:
        return list(map(list, zip(*(it.to_pylist() for it in batch.take(rows).columns), strict=True)))

    def take(numbers: Numbers) -> list[Any]:
        with pyarrow.csv.open_csv(
            table.path,
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(newlines_in_values=table.has_breaks),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string())),
        ) as batches:
            return pick(batches, numbers, select)

    yield take


@contextmanager
def _dask(table: CsvFile, workers: int) -> Iterator[Take]:
    with long_fields(), bagged(table.path, workers) as lines:
        yield lambda numbers: list(csv.reader(lines(numbers)))


@contextmanager
def _indexed(table: CsvFile, workers: int) -> Iterator[Take]:
    with open_text(table.path, parse="fields", **DIALECT) as text:
        yield taker(text)


METHODS = {
    BASELINE: Method(partial(reader, _rescanning), "text"),
    "pandas": Method(partial(reader, _pandas), "columns"),
    "pyarrow": Method(partial(reader, _pyarrow), "columns"),
    "dask": Method(partial(reader, _dask), "lines"),
    "mmap": Method(partial(reader, _indexed), "index"),
    "cached": Method(partial(reader, _indexed, keep=True), "index"),
}
