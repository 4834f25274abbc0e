"""What the first rows of a table say of its delimiter, its title rows and its header."""

import re
from collections import Counter
from itertools import islice

from gridtool.text.fields import MISSING, split_fields, split_rows

Rows = list[list[str]]

SAMPLE_ROWS = 200

_DELIMITERS = ",\t;|"
_NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:[.,]\d+)*\.?|[.,]\d+)(?:e[-+]?\d+)?|inf(?:inity)?)", re.IGNORECASE)
_DATE = re.compile(r"\d{1,4}[-/]\d\d?[-/]\d")
_TOTAL = re.compile(r"(?:(?:grand )?totals?|summe|sum|gesamt|totaal|totale):?", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(?:,\d+)?")


def find_delimiter(text: str, usual: str) -> str:
    """The one that gives the most rows the same width. Failing that, the `usual` one for the suffix."""
    if declared := re.match(r"sep=([ -!#-~\t])[\r\n]", text):  # as Excel reads it
        return declared[1]
    first, *rest = text.split(maxsplit=SAMPLE_ROWS)[:SAMPLE_ROWS] or [""]
    is_one_word = first.isidentifier() and "," in "".join(rest) and not re.search("[ \t]", text)
    if usual == "," and is_one_word and all(map(_DECIMAL_COMMA.fullmatch, rest)):
        return ";"  # one column of numbers with decimal commas
    scores = {each: _score(text, each) for each in _DELIMITERS if each in text}
    if usual == "\t":  # prose in a single column is full of commas
        scores = {each: score for each, score in scores.items() if each == usual or score[0] == 1}
    best = max(scores, key=scores.__getitem__, default=usual)
    return best if scores and scores[best][0] else usual


def count_title_rows(rows: Rows) -> int:
    """How many rows, empty ones among them, lie above the header or the first record."""
    filled = [number for number, row in enumerate(rows) if _reach(row)]
    if not filled:
        return 0
    width = commonest([len(rows[number]) for number in filled])
    reach = commonest([_reach(rows[number]) for number in filled])
    top = next(number for number in filled if reach <= _reach(rows[number]) <= max(width, reach))
    above = [number for number in filled if number < top]
    if not above or any(_kind(rows[number][0]) in ("number", "date") for number in above):
        return filled[0]
    below = [rows[number] for number in filled if number > top]
    is_set_apart = top - 1 not in above and has_header(rows[top], below)
    if is_set_apart or _names_typed_columns(rows[top], below):
        return top
    if len(above) == 1 and len(rows[above[0]]) == width and not has_header(rows[top], below):
        return above[0]  # a header that names only its first columns
    if not any(_kind(cell) == "number" for row in below for cell in row) and len(above) > len(below) + 1:
        return filled[0]  # one column of text, with a delimiter here and there
    return next(number for number in filled if number == top or _reach(rows[number]) > 1)


def has_header(first: list[str], below: Rows) -> bool:
    counted = first[1:] if first[0] == "" else first
    if len(first) > 1 and counted == [str(number) for number in range(len(counted))]:
        return True  # as pandas names columns
    if first == ["0"] and below and all("." in row[0] for row in below):
        return True
    kinds = [_kind(cell) for cell in first]
    if "number" not in kinds or _names_typed_columns(first, below):
        return True
    columns = (_kinds(below, column) for column, kind in enumerate(kinds) if kind == "number")
    return any(column and not column["number"] for column in columns)


def is_total(last: list[str], above: Rows) -> bool:
    """Whether the row has numbers, and is the only one labelled as a sum."""
    label = next((cell for cell in last if cell.strip()), "")
    return bool(
        above
        and _TOTAL.fullmatch(label.strip())
        and any(_kind(cell) == "number" for cell in last)
        and not any(label in row for row in above)
    )


def is_units(first: list[str], below: Rows) -> bool:
    """Whether the row has no number or date, and text where the rows below have those."""
    return not {"number", "date"} & set(map(_kind, first)) and _names_typed_columns(first, below)


def commonest(values: list[int]) -> int:
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value), default=0)


def _score(text: str, delimiter: str) -> tuple[float, int, float, int]:
    lines = (row for row, _ in islice(split_rows(text, delimiter, True), SAMPLE_ROWS))
    rows = [split_fields(line, delimiter, True) for line in lines if line.strip(_DELIMITERS)]
    if delimiter == "\t" and any("\n" in cell and "\t" in cell for row in rows for cell in row):
        rows = [line.split("\t") for line in text.splitlines()[:SAMPLE_ROWS] if line]  # quotes may be text
    width = commonest([len(row) for row in rows if len(row) > 1])
    fitting = [row for row in rows if len(row) == width]
    cells = [cell for row in fitting[:20] for cell in row[:100]]
    numbers = sum(_kind(cell) == "number" for cell in cells)
    if not fitting or (3 * len(fitting) < len(rows) and not numbers):
        return 0, 0, 0, 0
    return len(fitting) / len(rows), -sum(cell.endswith('"') for cell in cells), numbers / len(cells), width


def _names_typed_columns(first: list[str], below: Rows) -> bool:
    """Whether some text stands above a column of numbers or dates."""
    columns = (_kinds(below, column) for column, cell in enumerate(first) if _kind(cell) == "text")
    return any(4 * column["text"] < column.total() for column in columns)


def _kinds(rows: Rows, column: int) -> Counter[str]:
    return Counter(kind for row in rows if column < len(row) and (kind := _kind(row[column])))


def _kind(cell: str) -> str | None:
    cell = cell.strip()
    if cell.lower() in MISSING:
        return None
    return "date" if _DATE.match(cell) else "number" if _NUMBER.fullmatch(cell) else "text"


def _reach(row: list[str]) -> int:
    """The row's width without the empty fields that pad it."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1].strip()), 0)
