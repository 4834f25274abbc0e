"""Rows at a table's edges that are records, but may not be data."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.text.fields import split_fields
from gridtool.text.inference.header import is_units, may_be_record
from gridtool.text.inference.totals import rows_from_total
from gridtool.text.records import RecordFile

_EDGE_ROWS = 30


class Doubts(NamedTuple):
    header: str | None = None
    units: str | None = None
    total: str | None = None
    dash: str | None = None  # what fills a row of units that would otherwise pass for missing values


def doubts_on(file: RecordFile) -> Doubts:
    table, count = file.header.dialect.table, file.header.records
    if table and count > 1:
        numbers = np.union1d(np.arange(min(count, _EDGE_ROWS)), np.arange(max(0, count - _EDGE_ROWS), count))
        with suppress(GridtoolError):  # a record that does not decode is an error only when it is asked for
            rows = [split_fields(record, table.delimiter, table.quoted) for record in file.take(numbers)]
            return _doubts(file, rows)
    return Doubts()


def _doubts(file: RecordFile, rows: list[list[str]]) -> Doubts:
    names, options = file.names(), file.header.options
    header = units = total = None
    if names and "header" not in options and may_be_record(names, rows):
        header = "the header holds numbers; pass --no-header if it is a record"
    dash = _dash(rows) if names else None
    if dash or (names and is_units(rows[0], rows[1:])):
        units = "the row below the header has no numbers, and may hold units"
    if "skip_footer" not in options and (count := rows_from_total(rows)):
        row = "the last row" if count == 1 else "a row near the end"
        how = "1" if count == 1 else "with the count of rows from there on"
        total = f"{row} looks like a total; --skip-footer {how} leaves it out, and --skip-footer 0 keeps it"
    header, units, total = (it and f"{file.path}: {it}" for it in (header, units, total))
    return Doubts(header, units, total, dash)


def _dash(rows: list[list[str]]) -> str | None:
    """The dash that the first row holds, if it holds nothing else and no other row uses it."""
    first, *others = ({cell.strip() for cell in row} - {""} for row in rows)
    return min(first) if first in ({"-"}, {"--"}) and not any(first & row for row in others) else None
