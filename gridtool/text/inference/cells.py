"""What kind of thing a cell holds, and how far a row reaches."""

import re
from collections import Counter

from gridtool.text.fields import is_missing
from gridtool.text.minus import with_plain_minus

Rows = list[list[str]]
SAMPLE_ROWS = 200
_NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:[.,]\d+)*\.?|[.,]\d+)(?:e[-+]?\d+)?|inf(?:inity)?)", re.IGNORECASE)
_DATE = re.compile(r"\d{1,4}[-/]\d\d?[-/]\d")


def kind_of(cell: str) -> str | None:
    cell = cell.strip()
    if is_missing(cell):
        return None
    cell = with_plain_minus(cell)
    return "date" if _DATE.match(cell) else "number" if _NUMBER.fullmatch(cell) else "text"


def kinds_in(rows: Rows, column: int) -> Counter[str]:
    return Counter(kind for row in rows if column < len(row) and (kind := kind_of(row[column])))


def is_figure(cell: str) -> bool:
    return kind_of(cell) in ("number", "date")


def are_numbers(cells: list[str]) -> bool:
    return bool(cells) and all(map(_NUMBER.fullmatch, cells))


def reach_of(row: list[str]) -> int:
    """The row's width without the empty fields that pad it."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1].strip()), 0)


def is_labelled(row: list[str]) -> bool:
    return [cell.rstrip().endswith(":") for cell in row[:2]] == [True, False]


def commonest(values: list[int]) -> int:
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value), default=0)


def cells_in(rows: Rows, column: int) -> list[str]:
    """Those that are not empty."""
    return [cell for row in rows if column < len(row) and (cell := row[column].strip())]


def holds_figures(rows: Rows, column: int) -> bool:
    """Whether the column is of numbers or dates, but for a few stray cells."""
    kinds = kinds_in(rows, column)
    return 4 * kinds["text"] < kinds.total()


def names_typed_columns(first: list[str], below: Rows) -> bool:
    """Whether some text stands above a column of numbers or dates."""
    return any(holds_figures(below, column) for column, cell in enumerate(first) if kind_of(cell) == "text")


def is_wordy(first: list[str], below: Rows) -> bool:
    """Whether the row has no number or date, and text where the rows below have those."""
    return not any(map(is_figure, first)) and names_typed_columns(first, below)
