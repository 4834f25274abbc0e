"""What the first rows of a table say of its delimiter, its title rows and its header."""

import re
from collections import Counter
from itertools import islice

from gridtool.text.fields import is_missing, split_fields, split_rows

Rows = list[list[str]]

SAMPLE_ROWS = 200

_DELIMITERS = ",\t;|"
_NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:[.,]\d+)*\.?|[.,]\d+)(?:e[-+]?\d+)?|inf(?:inity)?)", re.IGNORECASE)
_DATE = re.compile(r"\d{1,4}[-/]\d\d?[-/]\d")
_TOTAL = re.compile(
    r"((grand )?totals?( general)?|summe|sum|(ins)?gesamt(summe|ergebnis)?|totaal|totale)( \(.*\))?:?",
    re.IGNORECASE,
)
_COMMA_IN_NUMBER = re.compile(r"(?<=\d),(?=\d)")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(?:,\d+)?")


def find_delimiter(text: str, usual: str) -> str:
    """The one that gives the most rows the same width. Failing that, the `usual` one for the suffix."""
    if declared := re.match(r"sep=([ -!#-~\t])[\r\n]", text):  # as Excel reads it
        return declared[1]
    first, *rest = [line for line in text.splitlines()[:SAMPLE_ROWS] if line] or [""]
    is_one_name = _kind(first) == "text" and not any(it in first for it in _DELIMITERS)
    if usual == "," and is_one_name and "," in "".join(rest) and all(map(_DECIMAL_COMMA.fullmatch, rest)):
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
    tops = [number for number in filled if reach <= _reach(rows[number]) <= max(width, reach)]
    top = next((it for it in tops[: len(tops) // 2 + 1] if not _is_wide_title(rows, it, filled)), tops[0])
    above = [number for number in filled if number < top]
    if not above or (_is_figure(rows[top][0]) and any(_is_figure(rows[number][0]) for number in above)):
        return filled[0]
    below = [rows[number] for number in filled if number > top]
    is_set_apart = top - 1 not in above and has_header(rows[top], below)
    if is_set_apart or _names_typed_columns(rows[top], below):
        return top
    if len(above) == 1 and len(rows[above[0]]) == width and not has_header(rows[top], below):
        return above[0]  # a header that names only its first columns
    if not any(_kind(cell) == "number" for row in below for cell in row) and len(above) > len(below) + 1:
        return filled[0]  # one column of text, with a delimiter here and there
    return next((it for it in above if _reach(rows[it]) > 1 and not _is_labelled(rows[it])), top)


def _is_wide_title(rows: Rows, number: int, filled: list[int]) -> bool:
    """Such as `Created:,2024-01-08`, or `Report,,Page 1` set apart from a row that names more columns."""
    row, later = rows[number], [it for it in filled if it > number]
    if not later:
        return False
    if _is_labelled(row) and not _is_labelled(rows[later[-1]]):
        return True
    header, below = rows[later[0]], [rows[it] for it in later[1:]]
    is_set_apart = later[0] > number + 1 and later[0] + 1 in later
    names_more = sum(map(bool, header)) > sum(map(bool, row))
    return is_set_apart and names_more and is_units(header, below)


def _is_labelled(row: list[str]) -> bool:
    return [cell.rstrip().endswith(":") for cell in row[:2]] == [True, False]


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


def rows_from_total(rows: Rows) -> int:
    """How many rows there are from the last one with numbers on, if that alone is labelled as a sum."""
    last = next((at for at in range(len(rows))[::-1] if "number" in map(_kind, rows[at])), 0)
    label = next((cell for cell in rows[last] if cell.strip()), "")
    is_total = last and _TOTAL.fullmatch(label.strip()) and not any(label in row for row in rows[:last])
    return len(rows) - last if is_total else 0


def is_mostly_numbers(header: list[str], below: Rows) -> bool:
    """Whether it may be a record with a stray cell, which is what made it a header."""
    kinds = list(map(_kind, header))
    return 2 * kinds.count("number") > len(kinds) and _names_typed_columns(header, below)


def is_units(first: list[str], below: Rows) -> bool:
    """Whether the row has no number or date, and text where the rows below have those."""
    return not any(map(_is_figure, first)) and _names_typed_columns(first, below)


def commonest(values: list[int]) -> int:
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value), default=0)


def _score(text: str, delimiter: str) -> tuple[float, ...]:
    """Rows that fit; then few cut quotes, few other delimiters left in cells, many numbers, many columns."""
    lines = (row for row, _ in islice(split_rows(text, delimiter, True), SAMPLE_ROWS))
    rows = [split_fields(line, delimiter, True) for line in lines if line.strip(_DELIMITERS)]
    if delimiter == "\t" and any("\n" in cell and "\t" in cell for row in rows for cell in row):
        rows = [line.split("\t") for line in text.splitlines()[:SAMPLE_ROWS] if line]  # quotes may be text
    width = commonest([len(row) for row in rows if len(row) > 1])
    fitting = [row for row in rows if len(row) == width]
    cells = [cell for row in fitting[:20] for cell in row[:100]]
    numbers = sum(_kind(cell) == "number" for cell in cells)
    if not fitting or (3 * len(fitting) < len(rows) and not numbers):
        return (0,)
    # Titles are expected, so rows above the table count for less than odd rows within it.
    fit = len(fitting) / (len(rows) - 0.75 * rows.index(fitting[0]))
    cut_quotes = sum(cell.endswith('"') for cell in cells)
    undivided = sum(any(it in _COMMA_IN_NUMBER.sub("", cell, 1) for it in _DELIMITERS) for cell in cells)
    return fit, -cut_quotes, -undivided, numbers / len(cells), width


def _names_typed_columns(first: list[str], below: Rows) -> bool:
    """Whether some text stands above a column of numbers or dates."""
    columns = (_kinds(below, column) for column, cell in enumerate(first) if _kind(cell) == "text")
    return any(4 * column["text"] < column.total() for column in columns)


def _kinds(rows: Rows, column: int) -> Counter[str]:
    return Counter(kind for row in rows if column < len(row) and (kind := _kind(row[column])))


def _kind(cell: str) -> str | None:
    cell = cell.strip()
    if is_missing(cell):
        return None
    return "date" if _DATE.match(cell) else "number" if _NUMBER.fullmatch(cell) else "text"


def _is_figure(cell: str) -> bool:
    return _kind(cell) in ("number", "date")


def _reach(row: list[str]) -> int:
    """The row's width without the empty fields that pad it."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1].strip()), 0)
