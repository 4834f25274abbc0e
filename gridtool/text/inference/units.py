"""Whether the row below a header gives the units of the columns."""

import re

from gridtool.text.inference.cells import Rows, cells_in, holds_figures, is_figure, kind_of

_SYMBOL = r"[nuµμmcdhkMG]?(m|g|s|l|L|A|K|N|J|W|Wh|V|Pa|Hz|bar|mol|B|S|T|Ω|eV|rad|t)"
_WORD = (
    r"(milli|centi|kilo|micro)?(met(er|re)|gram|sec|second|lit(er|re)|volt|watt|bar)|deg(ree)?[a-z]?|celsius"
    r"|kelvin|fahrenheit|north|east|true|per|percent|pct|pp[mbt]v?|psu|ntu|psi|atm|mb|mmhg|db|rpm|bpm|mph|kph"
    r"|knot|kt|kn|ft|feet|in|inch|mi|nmi|lb|oz|ha|min|minute|h|hr|hour|d|dy|day|mo|month|yr|year|count|unit"
    r"|utc|gmt|y{2,4}|mm|dd|hh|mn|ss|usd|eur|gbp|chf|c|f|unitless|dimensionless"
)
_TERM = re.compile(rf"{_SYMBOL}|(?i:({_WORD})s?)")
_BRACKETED = re.compile(r"\[.*\]|\(.*\)")


def is_units(row: list[str], below: Rows) -> bool:
    """Units stand above the columns of numbers, and nothing in the row looks like a value."""
    known, unknown, labels, ones = set(), [], 0, 0
    for column, cell in enumerate(map(str.strip, row)):
        if re.fullmatch(r"1(e-\d+)?", cell):  # the unit of a ratio
            ones += 1
        elif is_figure(cell):
            return False
        elif kind_of(cell) is None:
            continue
        elif not holds_figures(below, column):
            labels += not _is_unit(cell) or cell in cells_in(below, column)
        elif cell in cells_in(below, column):
            return False  # it marks missing values
        elif _is_unit(cell):
            known.add(cell)
        else:
            unknown.append(cell)
    if labels or ones:
        return len(known) > 1
    # Two plain words may as well be a record's way to say that its values are missing.
    are_telling = len(unknown) > 2 or not all(cell.isalpha() for cell in unknown)
    return bool(known) or (len(set(unknown)) == len(unknown) > 1 and are_telling)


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
