"""What a cell holds, whether it looks like the cells below it, and how far a row reaches."""

import re
from collections import Counter
from collections.abc import Callable

from gridtool.text.fields import is_missing, with_plain_minus

Rows = list[list[str]]
SAMPLE_ROWS = 200
_NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:[.,]\d+)*\.?|[.,]\d+)(?:e[-+]?\d+)?|inf(?:inity)?)", re.IGNORECASE)
_DATE = re.compile(r"\d{1,4}[-/]\d\d?[-/]\d")
_FORMS = {
    "address": re.compile(r"\w+://\S+|[^\s@]+@[^\s@]+\.\w+"),
    "file": re.compile(r"(\S*[/\\].*|\S+)\.[^\W\d]\w{1,4}"),
    "hash": re.compile(r"(?=.*\d)[\da-f-]{12,}", re.IGNORECASE),
}
_SENTENCE_WORDS = 5


def kind_of(cell: str) -> str | None:
    if is_missing(cell):
        return None
    cell = with_plain_minus(cell.strip())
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


def follows_pattern(cell: str, column: list[str]) -> bool | None:
    """None where the column has no pattern that a name would lack."""
    verdict = None
    for pattern_of in (_form, _without_digits, _first_word, _outline):
        pattern, count = Counter(map(pattern_of, column)).most_common(1)[0] if column else (None, 0)
        if pattern and 5 * count >= 4 * len(column):
            if pattern_of(cell) == pattern and _is_close(cell, column, pattern_of):
                return True
            if pattern_of is not _first_word and cell.replace("_", "").replace(" ", "").isalpha():
                verdict = False
    return verdict


def is_recurring_label(cell: str, column: list[str]) -> bool:
    """In a column of free words, such as a vocabulary, the name may turn up by chance."""
    counts = Counter([cell, *column])
    recurring = sum(count for count in counts.values() if count > 1)
    return counts[cell] > 2 or (counts[cell] == 2 and 2 * recurring >= counts.total())


def is_path(cell: str) -> bool:
    return _form(cell) == "file"


def is_sentence(cell: str) -> bool:
    return len(cell.split()) >= _SENTENCE_WORDS


def _is_close(cell: str, column: list[str], pattern_of: Callable[[str], str | None]) -> bool:
    """`file.name` has the form of a file's name, but not the suffix of any below it."""
    if pattern_of is not _form or not is_path(cell) or re.search(r"[/\\]", cell):
        return True
    return any(it.endswith(cell[cell.rindex(".") :]) for it in column)


def _form(cell: str) -> str | None:
    return next((name for name, form in _FORMS.items() if len(cell) < 500 and form.fullmatch(cell)), None)


def _without_digits(cell: str) -> str | None:
    pattern, numbers = re.subn(r"\d+", "9", cell)
    return pattern if numbers else None


def _first_word(cell: str) -> str | None:
    words = cell.split()
    return f"{words[0]} {len(words)}" if len(words) > 2 else None


def _outline(cell: str) -> str | None:
    """Such as `a-9` for `AB-12`. One digit is too few, since names such as `col1` have that."""
    if len(re.findall(r"[\d/\\]", cell)) < 2:
        return None
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d_]+", "a", cell))
