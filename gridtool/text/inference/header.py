"""Whether a table's first rows give the names and units of its columns, and how many those are."""

import re
from itertools import pairwise

from gridtool.text.fields import is_missing
from gridtool.text.inference.cells import (
    Rows,
    are_numbers,
    cells_in,
    commonest,
    follows_pattern,
    holds_figures,
    is_figure,
    is_recurring_label,
    is_sentence,
    kind_of,
    kinds_in,
    names_typed_columns,
)

_YEAR = re.compile(r"(1[89]|2[01])\d\d")
_COLUMNS_COMPARED = 50
_SYMBOL = r"[nuµμmcdhkMG]?(m|g|s|l|L|A|K|N|J|W|Wh|V|Pa|Hz|bar|mol|B|S|T|Ω|eV|rad|t)"
_WORD = (
    r"(milli|centi|kilo|micro)?(met(er|re)|gram|sec|second|lit(er|re)|volt|watt|bar)|deg(ree)?[a-z]?|celsius"
    r"|kelvin|fahrenheit|north|east|true|per|percent|pct|pp[mbt]v?|psu|ntu|psi|atm|mb|mmhg|db|rpm|bpm|mph|kph"
    r"|knot|kt|kn|ft|feet|in|inch|mi|nmi|lb|oz|ha|min|minute|h|hr|hour|d|dy|day|mo|month|yr|year|count|unit"
    r"|utc|gmt|y{2,4}|mm|dd|hh|mn|ss|usd|eur|gbp|chf|c|f|unitless|dimensionless"
)
_TERM = re.compile(rf"{_SYMBOL}|(?i:({_WORD})s?)")
_FORMAT = re.compile(r"\d+[sdnSDN]")
_BRACKETED = re.compile(r"\[.*\]|\(.*\)")


def has_header(first: list[str], below: Rows) -> bool:
    return judge_header(first, below) is not False


def judge_header(first: list[str], below: Rows) -> bool | None:
    """True if the row differs from those below, False if it is like them, and None if nothing tells."""
    if _counts_columns(first, below) or _names_years(first, below):
        return True
    alike = _cells_like_below(first, below)
    if names_typed_columns(first, below):
        return None if may_be_record(first, below) or True in alike else True
    if numbers := [kinds_in(below, at) for at, cell in enumerate(first) if kind_of(cell) == "number"]:
        if all(column["number"] or not column for column in numbers):
            return False
        return False if True in alike else None
    if True in alike:
        return False if alike.count(True) >= alike.count(False) else None
    if below and all(is_sentence(it) and not it.endswith("?") for it in (*first, *below[0])):
        return False
    return True if False in alike else None


def may_be_record(header: list[str], below: Rows) -> bool:
    """Whether it may be a record with a stray cell, which is what made it a header."""
    kinds = list(map(kind_of, header))
    has_numbers = kinds[0] == "number" or 2 * kinds.count("number") > len(kinds)
    return has_numbers and names_typed_columns(header, below)


def _cells_like_below(first: list[str], below: Rows) -> list[bool | None]:
    others = [row for row in below if row != first]
    if len(set(map(tuple, others))) == len(others):
        below = others  # a header recurs whole where files were joined
    return [_is_like(cell.strip(), cells_in(below, at)) for at, cell in enumerate(first[:_COLUMNS_COMPARED])]


def _is_like(cell: str, column: list[str]) -> bool | None:
    kind = kind_of(cell)
    if not cell or not column or kind == "number":
        return None
    if kind is None:
        return True if cell in column or all(map(is_figure, column)) else None
    column = [it for it in column if not is_missing(it)]
    if are_numbers(column):  # the commonest case, and patterns are slow to find
        return False
    if kind == "date" and column:
        return "date" in map(kind_of, column)
    return is_recurring_label(cell, column) or follows_pattern(cell, column)


def _counts_columns(first: list[str], below: Rows) -> bool:
    """As pandas names columns that have no names."""
    counted = first[1:] if first[0] == "" else first
    if len(first) > 1:
        return counted == [str(number) for number in range(len(counted))]
    return first == ["0"] and bool(below) and all("." in row[0] for row in below)


def _names_years(first: list[str], below: Rows) -> bool:
    """As in `Country,2019,2020`: its numbers are years at one step, and none of those below is."""
    columns = [column for column, cell in enumerate(first) if kind_of(cell) == "number"]
    if not below or not all(_YEAR.fullmatch(first[it]) for it in columns):
        return False
    steps = {int(first[b]) - int(first[a]) for a, b in pairwise(columns)}
    has_years_below = any(_YEAR.fullmatch(cell) for it in columns for cell in cells_in(below, it))
    return steps in ({1}, {-1}, {5}, {10}) and not has_years_below


def _has_row_names(names: int, records: Rows) -> bool:
    """As R writes a table: each row has one more field than the header, and that first field is unique."""
    is_wider = all(len(row) == names + 1 for row in records) and any(row[-1].strip() for row in records)
    return names > 1 and is_wider and len({row[0] for row in records}) == len(records) > 1


def count_columns(names: list[str] | None, records: Rows) -> tuple[int, bool]:
    """The count, and whether a delimiter after the last column ends the header, the records, or both."""
    width = len(names) if names else commonest(list(map(len, records)))
    if width > 1 and not (names and names[-1].strip()):
        is_unused = not any(cell.strip() for row in records for cell in row[width - 1 :])
        return (width - 1, True) if is_unused else (width, False)
    if names and _has_row_names(width, records):
        return width + 1, False
    return width, 2 * sum(len(row) == width + 1 and not row[-1].strip() for row in records) > len(records)


def is_units(row: list[str], below: Rows) -> bool:
    """Units stand above the columns of numbers, and nothing in the row looks like a value."""
    known, unknown, labels, ones = set(), [], 0, 0
    for column, cell in enumerate(map(str.strip, row)):
        if re.fullmatch(r"1(e-\d+)?", cell):  # the unit of a ratio
            ones += 1
        elif is_figure(cell):
            return False
        elif is_missing(cell):
            continue
        elif not holds_figures(below, column):
            recurs = cell in cells_in(below, column)
            if recurs and not _is_unit(cell):
                return False
            labels += recurs or not _is_unit(cell)
        elif cell in cells_in(below, column):
            return False  # it marks missing values
        elif _is_unit(cell):
            known.add(cell)
        else:
            unknown.append(cell)
    if labels or ones:
        # Lone letters may as well be a record's grades or flags.
        return len(known) > 1 and not all(len(it) == 1 and it.isalpha() for it in known)
    # Two plain words may as well be a record's way to say that its values are missing.
    are_telling = len(unknown) > 2 or not all(cell.isalpha() for cell in unknown)
    return bool(known) or (len(set(unknown)) == len(unknown) > 1 and are_telling)


def is_formats(row: list[str]) -> bool:
    """As below the header of a USGS RDB file, where each column has a width and a type: `5s 15s 20d`."""
    return len(row) > 1 and all(map(_FORMAT.fullmatch, row))


def has_formats(rows: Rows) -> bool:
    """Whether the first row is formats, and not durations like some below it."""
    return is_formats(rows[0]) and not any(_FORMAT.fullmatch(it) for row in rows[1:] for it in row)


def has_known_units(row: list[str], below: Rows) -> bool:
    """Whether it is surely units, and not names."""
    cells = [cell.strip() for cell in row if kind_of(cell) == "text"]
    return is_units(row, below) and 4 * sum(map(_is_unit, cells)) >= 3 * len(cells)


def _is_unit(cell: str) -> bool:
    terms = re.findall(r"[^\W\d_]+", re.sub("[²³¹º]", "", cell))
    if _BRACKETED.fullmatch(cell) or " since " in cell:
        return True
    if re.match(r"[<>~]|(?!1/)[-+]?\d", cell):
        return False  # a value with its unit
    return all(map(_TERM.fullmatch, terms)) if terms else cell in ("%", "‰", "°", "$", "€", "£")
