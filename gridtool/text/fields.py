"""One row of a table: where it ends, and its fields. Both as Python's `csv` module has them.

That module cannot take every row: its limit on a field's length can only be raised for the whole process.
"""

import re
from collections.abc import Iterator
from functools import cache

# Spellings that are missing in any column, and those that are so among numbers and dates.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", r"\N")
NO_NUMBER = (*MISSING, "na", "N.A.", "n.a.", "Null", "None", "none", "NaT", "-", "--", "?", ".")
_NO_NUMBER_IN_ANY_CASE = frozenset(map(str.lower, NO_NUMBER))
FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least number that rounds to infinity

_QUOTED = r'(?:"((?:[^"]++|"")*+)"?)?'


def is_missing(cell: str) -> bool:
    """Whether it is, among numbers."""
    return cell.strip().lower() in _NO_NUMBER_IN_ANY_CASE


def split_fields(row: str, delimiter: str, quoted: bool) -> list[str]:
    if not (quoted and '"' in row):
        return row.split(delimiter)
    return [inner.replace('""', '"') + rest for inner, rest in _field(delimiter).findall(delimiter + row)]


def split_rows(text: str, delimiter: str, quoted: bool) -> Iterator[tuple[str, int]]:
    """Each row without its line ending, and where the next one starts."""
    field = rf"{_QUOTED * quoted}[^{re.escape(delimiter)}\r\n]*+".replace('"((', '"(?:(')
    for match in re.finditer(rf"(?!\Z)({field}(?:{re.escape(delimiter)}{field})*+)(?:\r\n?|\n|\Z)", text):
        yield match[1], match.end()


def without_ending(text: str, delimiter: str) -> str:
    """The record that `text` begins with, given that only empty rows follow it."""
    filled = len(text.rstrip(delimiter + "\r\n"))
    return text[: len(text) - len(text[filled:].lstrip(delimiter))]


@cache
def _field(delimiter: str) -> re.Pattern[str]:
    return re.compile(f"{re.escape(delimiter)}{_QUOTED}([^{re.escape(delimiter)}]*)")
