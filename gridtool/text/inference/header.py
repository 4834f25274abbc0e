"""Whether the first row of a table names its columns, and the second gives their units."""

import re
from itertools import pairwise

from gridtool.text.inference.cells import (
    Rows,
    is_figure,
    kind_of,
    kinds_in,
)

_YEAR = re.compile(r"(1[89]|2[01])\d\d")


def has_header(first: list[str], below: Rows) -> bool:
    counted = first[1:] if first[0] == "" else first
    if len(first) > 1 and counted == [str(number) for number in range(len(counted))]:
        return True  # as pandas names columns
    if first == ["0"] and below and all("." in row[0] for row in below):
        return True
    kinds = [kind_of(cell) for cell in first]
    if "number" not in kinds or names_typed_columns(first, below) or _names_years(first, below):
        return True
    columns = (kinds_in(below, column) for column, kind in enumerate(kinds) if kind == "number")
    return any(column and not column["number"] for column in columns)


def _names_years(first: list[str], below: Rows) -> bool:
    """As in `Country,2019,2020`: its numbers are years at one step, and none of those below is."""
    columns = [column for column, cell in enumerate(first) if kind_of(cell) == "number"]
    if not below or not all(_YEAR.fullmatch(first[it]) for it in columns):
        return False
    steps = {int(first[b]) - int(first[a]) for a, b in pairwise(columns)}
    has_years_below = any(
        _YEAR.fullmatch(cell) for row in below for it in columns for cell in row[it : it + 1]
    )
    return steps in ({1}, {-1}, {5}, {10}) and not has_years_below


def may_be_record(header: list[str], below: Rows) -> bool:
    """Whether it may be a record with a stray cell, which is what made it a header."""
    kinds = list(map(kind_of, header))
    has_numbers = kinds[0] == "number" or 2 * kinds.count("number") > len(kinds)
    return has_numbers and names_typed_columns(header, below)


def is_units(first: list[str], below: Rows) -> bool:
    """Whether the row has no number or date, and text where the rows below have those."""
    return not any(map(is_figure, first)) and names_typed_columns(first, below)


def names_typed_columns(first: list[str], below: Rows) -> bool:
    """Whether some text stands above a column of numbers or dates."""
    columns = (kinds_in(below, column) for column, cell in enumerate(first) if kind_of(cell) == "text")
    return any(4 * column["text"] < column.total() for column in columns)
