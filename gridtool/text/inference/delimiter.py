"""What parts the fields of a table, be it a character or spaces, and what escapes its quotes."""

import re
from itertools import islice, pairwise

from gridtool.text.fields import split_fields, split_rows
from gridtool.text.inference.cells import (
    SAMPLE_ROWS,
    Rows,
    commonest,
    holds_figures,
    is_figure,
    is_path,
    is_wordy,
    kind_of,
    reach_of,
)

_DELIMITERS = ",\t;|"
_ONE_NAME = re.compile(r'"?[^\W\d][^\s,;|]*( [^\s,;|]+)?( [(\[][^,;|\t]*)?')  # a word or two, and a unit
_WITH_DECIMAL_COMMA = re.compile(r"\W*[\d.]*\d,\d+([eE][-+]?\d+)?\W*", re.ASCII)  # such as 1.204,50 or 10,5 %
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(?:,\d+)?")
_WORD = re.compile(r'"[^"]*"(?!\S)|\S+')
_SPELLED_DATE = re.compile(r"(\d\d? [^\W\d]{3,9}\.?|[^\W\d]{3,9}\.? \d\d?) \d{4}( \d\d?:[\d:]+)?")
_GAP = re.compile(r"\s{2,}")


def find_delimiter(text: str, usual: str) -> str:
    """The one that gives the most rows the same width. Failing that, the `usual` one for the suffix."""
    if declared := re.match(r"sep=([ -!#-~\t])[\r\n]", text):  # as Excel reads it
        return declared[1]
    first, *rest = [line for line in text.splitlines()[:SAMPLE_ROWS] if line] or [""]
    is_one_column = _ONE_NAME.fullmatch(first) and all(map(_DECIMAL_COMMA.fullmatch, rest))
    if usual == "," and is_one_column and "," in "".join(rest):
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
    begins_table = reach_of(top) > 1 and (top is rows[0] or not any(map(is_figure, top)))
    fits = begins_table and 2 * (len(below) + 1) >= len(rows)
    return fits and bool(with_commas) and all(map(_WITH_DECIMAL_COMMA.fullmatch, with_commas))


def _score(text: str, delimiter: str) -> tuple[float, int, float, int]:
    rows = _sample_rows(text, delimiter)
    if delimiter == "\t" and any("\n" in cell and "\t" in cell for row in rows for cell in row):
        rows = [line.split("\t") for line in text.splitlines()[:SAMPLE_ROWS] if line]  # quotes may be text
    width = commonest([len(row) for row in rows if len(row) > 1])
    fitting = [row for row in rows if len(row) == width]
    cells = [cell for row in fitting[:20] for cell in row[:100]]
    numbers = sum(kind_of(cell) == "number" for cell in cells)
    if not fitting or (3 * len(fitting) < len(rows) and not numbers):
        return 0, 0, 0, 0
    return len(fitting) / len(rows), -sum(cell.endswith('"') for cell in cells), numbers / len(cells), width


def has_backslash_escapes(text: str, delimiter: str) -> bool:
    """Whether the rows around the first `\\"` are well quoted for longer that way than the usual way."""
    if (at := text.find('\\"')) < 0:
        return False
    line = max(text.rfind("\n", 0, at), text.rfind("\r", 0, at)) + 1
    end = f"{re.escape(delimiter)}\r\n"
    doubled = rf'"(?:[^"]++|"")*+"|[^"{end}]*+'
    # A TSV is seldom quoted at all, so a backslash outside quotes is text there.
    bare = rf'[^"{end}]*+' if delimiter == "\t" else rf'(?:[^"\\{end}]++|\\.)*+'
    escaped = rf'"(?:[^"\\]++|\\.)*+"|{bare}'

    def reach(field: str, start: int) -> int:
        fields = re.compile(rf"(?:(?:{field})(?:[{end}]|\Z))*+", re.DOTALL).match(text, start)
        return fields.end() if fields else start

    # The line may begin inside a field, so the top of the text is tried too.
    return max(reach(escaped, 0), reach(escaped, line)) > max(at, reach(doubled, 0), reach(doubled, line))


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
    may_be_one_column = top == 1 and len(rows[0]) < 2 and not is_wordy(first, below)
    if not may_be_one_column and _line_up([lines[number] for number in fitting]):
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
