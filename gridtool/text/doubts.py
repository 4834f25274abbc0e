"""Rows at a table's edges that may not be what they were taken for."""

from typing import NamedTuple, Protocol

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.text.inference.cells import is_wordy
from gridtool.text.inference.titles import rows_from_total
from gridtool.text.notes import notes_on
from gridtool.text.records import RecordFile

_EDGE_ROWS = 30
HEADERLESS = "no other file begins with its first row, so that is a record; pass --header if it names columns"


class Doubts(NamedTuple):
    units: str | None = None
    total: str | None = None
    dash: str | None = None  # what fills a row of units that would otherwise pass for missing values


def doubts_on(file: RecordFile) -> Doubts:
    table, count, options = file.header.dialect.table, file.header.records, file.header.options
    if not table or count < 2:
        return Doubts()
    numbers = np.union1d(np.arange(min(count, _EDGE_ROWS)), np.arange(max(0, count - _EDGE_ROWS), count))
    try:
        rows = list(map(table.split, file.take(numbers)))
    except GridtoolError:  # a record that does not decode is an error only when it is asked for
        return Doubts()
    units = total = dash = None
    if table.header_start is not None and table.units_start is None and "units" not in options:
        dash = _dash(rows)
        if dash or is_wordy(rows[0], rows[1:]):
            units = "the row below the header has no numbers; pass --units if it holds units, or --no-units"
    if "skip_footer" not in options and (count := rows_from_total(rows)):
        row = "the last row" if count == 1 else "a row near the end"
        how = "1" if count == 1 else "with the count of rows from there on"
        total = f"{row} looks like a total; --skip-footer {how} leaves it out, and --skip-footer 0 keeps it"
    return Doubts(units and f"{file.path}: {units}", total and f"{file.path}: {total}", dash)


def notes_of(file: RecordFile) -> list[str]:
    """What was skipped, and which records may not be data."""
    doubts = doubts_on(file)
    return [*notes_on(file.path, file.header), *filter(None, (doubts.units, doubts.total))]


def _dash(rows: list[list[str]]) -> str | None:
    """The dash that the first row holds, if it holds nothing else and no other row uses it."""
    first, *others = ({cell.strip() for cell in row} - {""} for row in rows)
    return min(first) if first in ({"-"}, {"--"}) and not any(first & row for row in others) else None


class _Top(Protocol):
    @property
    def header_is_guess(self) -> bool: ...


def headerless_shards(tops: list[tuple[list[str] | None, _Top | None]]) -> list[int]:
    """The files whose first row was taken as a header for want of a sign, if those rows all differ."""
    rows = [names for names, _ in tops if names]
    guesses = sum(table.header_is_guess for _, table in tops if table)
    if len(tops) < 2 or len(rows) > guesses or len(set(map(len, rows))) != 1:
        return []
    cells = [frozenset(cell.strip().casefold() for cell in row) for row in rows]
    is_shared = len(set(cells)) < len(cells) or (len(cells) > 1 and frozenset.intersection(*cells))
    return [] if is_shared else [number for number, (names, _) in enumerate(tops) if names]
