"""Parsing every record, to name the bad ones."""

import csv
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from gridtool.runtime.processes import process_map
from gridtool.runtime.threads import Progress
from gridtool.sizes import MiB
from gridtool.store.typed import Json
from gridtool.text.dialect import Dialect, Table
from gridtool.text.fields import ALIGNED, closes_in_mid_field
from gridtool.text.reader import Text
from gridtool.text.records import EncodingError, RecordFile

MOST_LISTED = 1000
_TASK_BYTES = 8 * MiB

Fault = tuple[int, str]  # a record's number, and what is wrong with it

_texts: dict[int, Text[Any, Any]] = {}  # forked workers find them here, which spares pickling every header
_decode_json = msgspec.json.Decoder().decode


def validation(text: Text[Any, Any], workers: int | None, progress: Progress | None) -> Json:
    """How many records there are, how many are `bad`, and the `first` of those."""
    tasks, listed, bad = list(_tasks(text)), list[Json](), 0
    found: dict[int, list[Fault]] = {}
    _texts[id(text)] = text
    try:
        total, done = sum(task[-1] for task in tasks), 0
        results = process_map(partial(_check, id(text)), tasks, workers if total > _TASK_BYTES else 1)
        for (part, *_, nbytes), (count, faults) in zip(tasks, results, strict=True):
            if kept := faults[: max(0, MOST_LISTED - bad)]:
                found.setdefault(part, []).extend(kept)
            bad, done = bad + count, done + nbytes
            if progress:
                progress(done, total)
    finally:
        del _texts[id(text)]
    for part, faults in found.items():
        file = text.record_file(part)
        table = file.header.dialect.table
        above = (table and table.header_start) or 0
        lines = file.lines_at([above if number < 0 else file.offset(number) for number, _ in faults])
        listed += [
            {"path": str(file.path), "line": line, "record": None if number < 0 else number, "problem": why}
            for line, (number, why) in zip(lines, faults, strict=True)
        ]
    return {"records": len(text), "bad": bad, "first": listed}


def _tasks(text: Text[Any, Any]) -> Iterator[tuple[int, int, int, int]]:
    """A file, a run of its records, and about how many bytes those are."""
    for part in range(len(text.paths)):
        header = text.record_file(part).header
        count = max(1, min(header.records, header.dialect.stop // _TASK_BYTES))
        for at in range(count):
            first, last = (header.records * it // count for it in (at, at + 1))
            yield part, first, last, header.dialect.stop // count


def _check(key: int, task: tuple[int, int, int, int]) -> tuple[int, list[Fault]]:
    part, first, last, _ = task
    count, faults = 0, []
    for count, fault in enumerate(_faults(_texts[key].record_file(part), first, last), 1):
        if count <= MOST_LISTED:
            faults.append(fault)
    return count, faults


def _faults(file: RecordFile, first: int, last: int) -> Iterator[Fault]:
    dialect = file.header.dialect
    undecoded = f"is not valid {dialect.encoding}"
    if first == 0:
        try:
            file.header_row()
        except EncodingError:
            yield -1, f"the header {undecoded}"
    while first < last:
        try:
            for records in file.run(first, last):
                yield from ((first + at, why) for at, why in _problems(records, dialect))
                first += len(records)
        except EncodingError as error:
            assert error.number is not None
            # The others that were read with it may be bad too, so go on singly for a while.
            stop = min(last, int(error.number) + 1024)
            for number in range(first, stop):
                try:
                    yield from ((number, why) for _, why in _problems([file.record(number)], dialect))
                except EncodingError:
                    yield number, undecoded
            first = stop


def _problems(records: list[str], dialect: Dialect) -> Iterator[Fault]:
    if dialect.table:
        return _row_problems(records, dialect.table)
    return _json_problems(records) if dialect.format == "jsonl" else iter(())


def _json_problems(records: list[str]) -> Iterator[Fault]:
    for at, record in enumerate(records):
        try:
            _decode_json(record)
        except (msgspec.DecodeError, ValueError, RecursionError):
            try:  # `json` is slower, but has the last word: it also takes NaN and lone surrogates
                json.loads(record)
            except json.JSONDecodeError as error:
                yield at, f"is not JSON: {error.msg.removesuffix(' at')} at column {error.pos + 1}"
            except (ValueError, RecursionError) as error:
                yield at, f"is not JSON: {error}"


def _row_problems(rows: list[str], table: Table) -> Iterator[Fault]:
    if _are_plainly_sound(rows, table):
        return
    for at, (row, fields) in enumerate(zip(rows, table.split_all(rows), strict=True)):
        if table.quoted and '"' in row and closes_in_mid_field(row, table.delimiter, table.escape):
            yield at, "has text after a closing quote"
        elif (width := len(fields)) != table.columns:
            yield at, f"has {width} field{'s' * (width != 1)}, not {table.columns}"


def _are_plainly_sound(rows: list[str], table: Table) -> bool:
    """The usual case, settled in C."""
    if table.delimiter == ALIGNED or table.escape:
        return False
    if not (table.quoted and '"' in "".join(rows)):
        return {row.count(table.delimiter) for row in rows} == {table.columns - 1}
    with suppress(csv.Error):
        return set(map(len, csv.reader(rows, delimiter=table.delimiter, strict=True))) == {table.columns}
    return False
