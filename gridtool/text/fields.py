"""One row of a table: where it ends, and its fields. Both as Python's `csv` module has them.

That module cannot take every row: its limit on a field's length can only be raised for the whole process.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import repeat

# Spellings that are missing in any column, and those that are so among numbers and dates.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", r"\N")
NO_NUMBER = (*MISSING, "na", "N.A.", "n.a.", "Null", "None", "none", "NaT", "-", "--", "?", ".")
_NO_NUMBER_IN_ANY_CASE = frozenset(map(str.lower, NO_NUMBER))
FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least number that rounds to infinity

ALIGNED = " \t"  # as a delimiter: any run of these parts two fields, and those at a row's ends part none

# Typeset for a minus: the sign, its small and full-width forms, the en and figure dashes and two hyphens.
MINUS_SIGNS = "\u2212\ufe63\uff0d\u2013\u2012\u2010\u2011"
# Inference sees a file's bytes as Latin-1, so they are also listed as UTF-8 and cp1252 spell them.
_UNDECODED = [*(sign.encode().decode("latin-1") for sign in MINUS_SIGNS), "\x96"]
_MINUS = re.compile("|".join([*MINUS_SIGNS, *_UNDECODED]))


def is_missing(cell: str) -> bool:
    """Whether it is, among numbers."""
    return cell.strip().lower() in _NO_NUMBER_IN_ANY_CASE


def split_fields(row: str, delimiter: str, quoted: bool, escape: str | None = None) -> list[str]:
    if not ((quoted and '"' in row) or (escape and escape in row)):
        if delimiter == ALIGNED:
            return list(filter(None, row.replace("\t", " ").split(" "))) or [""]
        return row.split(delimiter)
    fields = _fields(delimiter, quoted, escape).findall(delimiter[0] + row)
    if not (escape and escape in row):
        return [inner.replace('""', '"') + rest for inner, rest in fields]
    inside, outside = _escapes(delimiter, escape)
    return [inside.sub(_last, inner) + outside.sub(_last, rest) for inner, rest in fields]


def closes_in_mid_field(row: str, delimiter: str, escape: str | None) -> bool:
    """Whether more than padding follows the quote that closes a field."""
    fields = _fields(delimiter, True, escape).finditer(delimiter[0] + row)
    return any(it[1] is not None and it[2].strip(" ") for it in fields)


def split_in_bulk(
    rows: list[str], delimiter: str, quoted: bool, escape: str | None
) -> Iterable[list[str]] | None:
    """As `split_fields` for each row, if `str.split` or `csv` would give the same."""
    text = " ".join(rows) if quoted or escape or delimiter == ALIGNED else ""
    escape = escape if escape and escape in text else None
    is_plain = not (escape or (quoted and '"' in text))
    if is_plain and delimiter != ALIGNED:
        return map(str.split, rows, repeat(delimiter))
    if delimiter == ALIGNED:
        rows = [row.strip(ALIGNED) for row in rows]
    if not all(rows):  # both would give an empty row no field
        return None
    if is_plain and text.replace("\t", " ").isprintable():
        return map(str.split, rows)
    limit = csv.field_size_limit()
    if (len(text) >= limit and max(map(len, rows)) >= limit) or (delimiter == ALIGNED and "\t" in text):
        return None
    if escape and escape in text.replace(2 * escape, " ").replace(escape + '"', ""):
        return None  # `csv` would drop the backslashes of a path
    return csv.reader(
        rows,
        delimiter=delimiter[0],
        skipinitialspace=delimiter == ALIGNED,
        quotechar='"' if quoted else None,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        escapechar=escape,
    )


def split_rows(
    text: str, delimiter: str, quoted: bool, escape: str | None = None, comment: str | None = None
) -> Iterator[tuple[str, int]]:
    """Each row without its line ending, and where the next one starts. A comment is a row of one line."""
    for match in _rows(delimiter, quoted, escape, comment).finditer(text):
        yield match[1], match.end()


def without_ending(text: str, delimiter: str) -> str:
    """The record that `text` begins with, given that only empty rows follow it."""
    filled = len(text.rstrip(delimiter + " \t\r\n"))
    return text[:filled] + text[filled:].partition("\n")[0].partition("\r")[0]


def _field(delimiter: str, quoted: bool, escape: str | None, ends: str = "", group: str = "") -> str:
    """The pattern of a field, with a group for what its quotes enclose and one for the rest."""
    mark, stops = re.escape(escape or ""), re.escape(delimiter)
    pair = f'|{mark}["{mark}{stops}\\r\\n]?' if escape else ""
    enclosed = f'(?:"({group}(?:[^"{mark}]++|""{pair})*+)"?)?' if quoted else f"({group})"
    rest = f"(?:[^{stops}{mark}{ends}]++{pair})*+" if escape else f"[^{stops}{ends}]*+"
    return f"{enclosed}({group}{rest})"


@cache
def _rows(delimiter: str, quoted: bool, escape: str | None, comment: str | None) -> re.Pattern[str]:
    field = _field(delimiter, quoted, escape, r"\r\n", "?:")
    remark = rf"{re.escape(comment)}[^\r\n]*+|" if comment else ""
    return re.compile(rf"(?!\Z)({remark}{field}(?:[{re.escape(delimiter)}]{field})*+)(?:\r\n?|\n|\Z)")


@cache
def _fields(delimiter: str, quoted: bool, escape: str | None) -> re.Pattern[str]:
    gap = r"[ \t]++(?!\Z)" if delimiter == ALIGNED else re.escape(delimiter)
    return re.compile(gap + _field(delimiter, quoted, escape))


@cache
def _escapes(delimiter: str, escape: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """The pairs that stand for their second character, inside quotes and outside them."""
    pair = f'{re.escape(escape)}["{re.escape(escape + delimiter)}\\r\\n]'
    return re.compile(f'""|{pair}'), re.compile(pair)


def _last(pair: re.Match[str]) -> str:
    return pair[0][-1]


def with_plain_minus(text: str) -> str:
    return text if text.isascii() else _MINUS.sub("-", text)
