"""Rows at a table's edges that are records, but may not be data."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.text.inference.cells import is_wordy
from gridtool.text.inference.totals import rows_from_total
from gridtool.text.records import RecordFile

_EDGE_ROWS = 30


class Doubts(NamedTuple):
    units: str | None = None
    total: str | None = None
    dash: str | None = None  # what fills a row of units that would otherwise pass for missing values


def doubts_on(file: RecordFile) -> Doubts:
    table, count = file.header.dialect.table, file.header.records
    if table and count > 1:
        numbers = np.union1d(np.arange(min(count, _EDGE_ROWS)), np.arange(max(0, count - _EDGE_ROWS), count))
        with suppress(GridtoolError):  # a record that does not decode is an error only when it is asked for
            rows = [table.split(record) for record in file.take(numbers)]
            return _doubts(file, rows)
    return Doubts()


def _doubts(file: RecordFile, rows: list[list[str]]) -> Doubts:
    options, table = file.header.options, file.header.dialect.table
    units = total = dash = None
    if table and table.header_start is not None and table.units_start is None and "units" not in options:
        dash = _dash(rows)
        if dash or is_wordy(rows[0], rows[1:]):
            units = "the row below the header has no numbers; pass --units if it holds units, or --no-units"
    if "skip_footer" not in options and (count := rows_from_total(rows)):
        row = "the last row" if count == 1 else "a row near the end"
        how = "1" if count == 1 else "with the count of rows from there on"
        total = f"{row} looks like a total; --skip-footer {how} leaves it out, and --skip-footer 0 keeps it"
    units, total = (it and f"{file.path}: {it}" for it in (units, total))
    return Doubts(units, total, dash)


def _dash(rows: list[list[str]]) -> str | None:
    """The dash that the first row holds, if it holds nothing else and no other row uses it."""
    first, *others = ({cell.strip() for cell in row} - {""} for row in rows)
    return min(first) if first in ({"-"}, {"--"}) and not any(first & row for row in others) else None
