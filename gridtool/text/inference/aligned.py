"""Whether spaces part the columns of a table, or only the words of one column."""

import re
from itertools import pairwise

from gridtool.text.inference.cells import SAMPLE_ROWS, Rows, commonest, holds_figures, is_path, is_wordy

_WORD = re.compile(r'"[^"]*"(?!\S)|\S+')
_SPELLED_DATE = re.compile(r"(\d\d? [^\W\d]{3,9}\.?|[^\W\d]{3,9}\.? \d\d?) \d{4}( \d\d?:[\d:]+)?")
_GAP = re.compile(r"\s{2,}")


def lacks_delimiter(text: str, delimiter: str) -> bool:
    """Whether it is in few of the lines, or only as the decimal comma of padded numbers."""
    lines = _lines(text)
    if delimiter == "," and all(_GAP.search(line) for line in lines[-3:]):
        lines = [re.sub(r"(?<!\S)([-+]?\d+),(\d+)(?!\S)", r"\1.\2", line) for line in lines]
    return not text.startswith("sep=") and 2 * sum(delimiter in line for line in lines) < len(lines)


def is_aligned(text: str) -> bool:
    """Rows of equally many words, which line up or are mostly numbers, or paths with numbers."""
    lines = _lines(text)
    rows = list(map(_WORD.findall, lines))
    width = commonest(list(map(len, rows)))
    fitting = [number for number, row in enumerate(rows) if len(row) == width]
    if width < 2 or len(fitting) < 2 or 4 * len(fitting) < 3 * (len(rows) - fitting[0]):
        return False
    if all(map(_SPELLED_DATE.fullmatch, lines[fitting[1] :])):
        return False
    top, (first, *below) = fitting[0], [rows[number] for number in fitting]
    if 2 * len(fitting) < len(rows) and not is_wordy(first, below):
        return False
    if _line_up([lines[number] for number in fitting]) and (
        top != 1 or len(rows[0]) > 1 or is_wordy(first, below)
    ):
        return True
    below = below[1:] if is_wordy(below[0], below[1:]) else below
    figures = [column for column in range(width) if holds_figures(below, column)]
    if figures == list(range(1, width)) and all(is_path(row[0]) for row in below):
        return top == 0 or len(rows[0]) > 1
    has_fractions = any(re.fullmatch(r"[-+]?\d*\.\d\S*", row[it]) for row in below for it in figures)
    if is_wordy(first, below):
        return 2 * len(figures) > width or (any(figures) and (has_fractions or width > 2))
    if top and not has_fractions:
        return False  # as `phone` above `555 0100`
    return len(figures) == width or (has_fractions and 2 * len(figures) > width)


def has_spaces_in_cells(text: str) -> bool:
    """Whether wide gaps part columns, some of numbers, that single spaces would part otherwise."""
    lines = _lines(text)
    rows: Rows = [_GAP.split(line.strip()) for line in lines]
    width = commonest(list(map(len, rows)))
    fitting = [line for line, row in zip(lines, rows, strict=True) if len(row) == width]
    if width < 2 or len(fitting) < 3 or any(len(row) != width for row in rows[lines.index(fitting[0]) :]):
        return False
    has_figures = any(holds_figures(rows[-len(fitting) + 1 :], column) for column in range(width))
    return has_figures and len({len(_WORD.findall(line)) for line in fitting}) > 1


def _lines(text: str) -> list[str]:
    return [line for line in text.splitlines()[:SAMPLE_ROWS] if line.strip()]


def _line_up(lines: list[str]) -> bool:
    """Whether most lines are padded, and no word reaches into the next column."""
    if 2 * sum(bool(_GAP.search(line.strip())) for line in lines) < len(lines) or len(lines) < 3:
        return False
    columns = zip(*([word.span() for word in _WORD.finditer(line)] for line in lines[1:]), strict=True)
    edges = [(min(start for start, _ in spans), max(end for _, end in spans)) for spans in columns]
    return all(left[1] < right[0] for left, right in pairwise(edges))
