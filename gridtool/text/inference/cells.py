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


def reach_of(row: list[str]) -> int:
    """The row's width without the empty fields that pad it."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1].strip()), 0)


def is_labelled(row: list[str]) -> bool:
    return [cell.rstrip().endswith(":") for cell in row[:2]] == [True, False]


def commonest(values: list[int]) -> int:
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value), default=0)
