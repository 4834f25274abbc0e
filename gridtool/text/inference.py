"""What the first rows of a table say of its delimiter, its title rows and its header."""

import re
from collections import Counter
from itertools import islice, pairwise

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
_ONE_NAME = re.compile(r'"?[^\W\d][^\s,;|]*( [^\s,;|]+)?( [(\[][^,;|\t]*)?')  # a word or two, and a unit
_WITH_DECIMAL_COMMA = re.compile(r"\W*[\d.]*\d,\d+([eE][-+]?\d+)?\W*", re.ASCII)  # such as 1.204,50 or 10,5 %
_YEAR = re.compile(r"(1[89]|2[01])\d\d")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(?:,\d+)?")


def find_delimiter(text: str, usual: str) -> str:
    """The one that gives the most rows the same width. Failing that, the `usual` one for the suffix."""
    if declared := re.match(r"sep=([ -!#-~\t])[\r\n]", text):  # as Excel reads it
        return declared[1]
    first, *rest = [line for line in text.splitlines()[:SAMPLE_ROWS] if line] or [""]
    if (
        usual == ","
        and _ONE_NAME.fullmatch(first)
        and "," in "".join(rest)
        and all(map(_DECIMAL_COMMA.fullmatch, rest))
    ):
        has_clear_mark = any(not re.search(r",\d{3}$", it) for it in rest if "," in it)
        if has_clear_mark or first.isidentifier():
            return ";"  # one column of numbers with decimal commas
    scores = {each: _score(text, each) for each in _DELIMITERS if each in text}
    if usual == "\t":  # prose in a single column is full of commas
        scores = {each: score for each, score in scores.items() if each == usual or score[0] == 1}
    best = max(scores, key=scores.__getitem__, default=usual)
    if best == ",":
        best = next((it for it in ";\t|" if it in scores and _has_only_decimal_commas(text, it)), best)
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
    below = [rows[number] for number in filled if number > top]
    has_wide_rows = any(_reach(rows[number]) > 1 for number in above)
    is_data = _is_figure(rows[top][0]) or (has_wide_rows and may_be_record(rows[top], below))
    if not above or (is_data and any(_is_figure(rows[number][0]) for number in above)):
        return filled[0]
    is_set_apart = top - 1 not in above and has_header(rows[top], below)
    if is_set_apart or _names_typed_columns(rows[top], below):
        return top
    if len(above) == 1 and len(rows[above[0]]) == width and not has_header(rows[top], below):
        return above[0]  # a header that names only its first columns
    if not any(_kind(cell) == "number" for row in below for cell in row) and len(above) > len(below) + 1:
        return filled[0]  # one column of text, with a delimiter here and there
    return next((it for it in above if _reach(rows[it]) > 1 and not _is_wide_title(rows, it, filled)), top)


def _is_wide_title(rows: Rows, number: int, filled: list[int]) -> bool:
    """Such as `Created:,2024-01-08`, or `Report,,Page 1` set apart from a row that names more columns."""
    row, later = rows[number], [it for it in filled if it > number]
    if not later:
        return False
    header, below = rows[later[0]], [rows[it] for it in later[1:]]
    is_set_apart = later[0] > number + 1 and later[0] + 1 in later
    if _is_labelled(row) and not _is_labelled(rows[later[-1]]):
        if _is_labelled(header):
            return _is_wide_title(rows, later[0], filled)
        follows_label = number > 0 and _is_labelled(rows[number - 1])
        is_no_header = follows_label or any(map(_is_figure, row)) or is_units(header, below)
        return is_set_apart or len(row) < len(header) or (is_no_header and has_header(header, below))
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
    if "number" not in kinds or _names_typed_columns(first, below) or _names_years(first, below):
        return True
    columns = (_kinds(below, column) for column, kind in enumerate(kinds) if kind == "number")
    return any(column and not column["number"] for column in columns)


def _names_years(first: list[str], below: Rows) -> bool:
    """As in `Country,2019,2020`: its numbers are years at one step, and none of those below is."""
    columns = [column for column, cell in enumerate(first) if _kind(cell) == "number"]
    if not below or not all(_YEAR.fullmatch(first[it]) for it in columns):
        return False
    steps = {int(first[b]) - int(first[a]) for a, b in pairwise(columns)}
    has_years_below = any(
        _YEAR.fullmatch(cell) for row in below for it in columns for cell in row[it : it + 1]
    )
    return steps in ({1}, {-1}, {5}, {10}) and not has_years_below


def rows_from_total(rows: Rows) -> int:
    """How many rows there are from the last one with numbers on, if that alone is labelled as a sum."""
    last = next((at for at in range(len(rows))[::-1] if "number" in map(_kind, rows[at])), 0)
    label = next((cell for cell in rows[last] if cell.strip()), "")
    is_total = last and _TOTAL.fullmatch(label.strip()) and not any(label in row for row in rows[:last])
    only_notes_follow = all(_reach(row) == 1 or _is_labelled(row) for row in rows[last + 1 :])
    return len(rows) - last if is_total and only_notes_follow else 0


def may_be_record(header: list[str], below: Rows) -> bool:
    """Whether it may be a record with a stray cell, which is what made it a header."""
    kinds = list(map(_kind, header))
    has_numbers = kinds[0] == "number" or 2 * kinds.count("number") > len(kinds)
    return has_numbers and _names_typed_columns(header, below)


def is_units(first: list[str], below: Rows) -> bool:
    """Whether the row has no number or date, and text where the rows below have those."""
    return not any(map(_is_figure, first)) and _names_typed_columns(first, below)


def commonest(values: list[int]) -> int:
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value), default=0)


def _sample_rows(text: str, delimiter: str) -> Rows:
    lines = (row for row, _ in islice(split_rows(text, delimiter, True), SAMPLE_ROWS))
    return [split_fields(line, delimiter, True) for line in lines if line.strip(_DELIMITERS)]


def _has_only_decimal_commas(text: str, delimiter: str) -> bool:
    """One column of those gives every row a comma, so commas seem to fit as well as the true delimiter."""
    rows = _sample_rows(text, delimiter)
    width = commonest([len(row) for row in rows if len(row) > 1])
    top, *below = [row for row in rows if len(row) == width] or [[]]
    with_commas = [cell for row in below for cell in row if "," in cell]
    # A comma file that passed through a semicolon spreadsheet has only padding after its first semicolon.
    begins_table = _reach(top) > 1 and (top is rows[0] or not any(map(_is_figure, top)))
    fits = begins_table and 2 * (len(below) + 1) >= len(rows)
    return fits and bool(with_commas) and all(map(_WITH_DECIMAL_COMMA.fullmatch, with_commas))


def _score(text: str, delimiter: str) -> tuple[float, int, float, int]:
    rows = _sample_rows(text, delimiter)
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
    if is_missing(cell):
        return None
    return "date" if _DATE.match(cell) else "number" if _NUMBER.fullmatch(cell) else "text"


def _is_figure(cell: str) -> bool:
    return _kind(cell) in ("number", "date")


def _reach(row: list[str]) -> int:
    """The row's width without the empty fields that pad it."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1].strip()), 0)
