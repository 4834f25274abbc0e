"""Rows at a table's edges that are records, but may not be data."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.text.fields import split_fields
from gridtool.text.inference import is_total, is_units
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
            rows = [split_fields(record, table.delimiter, table.quoted) for record in file.take(numbers)]
            has_units = table.header_start is not None and is_units(rows[0], rows[1:])
            has_total = "skip_footer" not in file.header.options and is_total(rows[-1], rows[:-1])
            total = (
                "the last row looks like a total; --skip-footer 1 leaves it out, and --skip-footer 0 keeps it"
            )
            return Doubts(
                f"{file.path}: the row below the header has no numbers, and may hold units"
                if has_units
                else None,
                f"{file.path}: {total}" if has_total else None,
                _dash(rows) if has_units else None,
            )
    return Doubts()


def _dash(rows: list[list[str]]) -> str | None:
    """The dash that the first row holds, if it holds nothing else and no other row uses it."""
    first, *others = ({cell.strip() for cell in row} - {""} for row in rows)
    return min(first) if first in ({"-"}, {"--"}) and not any(first & row for row in others) else None
