"""What parts the fields of a table, and what escapes its quotes."""

import re
from itertools import islice

from gridtool.text.fields import split_fields, split_rows
from gridtool.text.inference.cells import SAMPLE_ROWS, Rows, commonest, is_figure, kind_of, reach_of

_DELIMITERS = ",\t;|"
_ONE_NAME = re.compile(r'"?[^\W\d][^\s,;|]*( [^\s,;|]+)?( [(\[][^,;|\t]*)?')  # a word or two, and a unit
_WITH_DECIMAL_COMMA = re.compile(r"\W*[\d.]*\d,\d+([eE][-+]?\d+)?\W*", re.ASCII)  # such as 1.204,50 or 10,5 %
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
    at = text.find('\\"')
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
    return at >= 0 and max(reach(escaped, 0), reach(escaped, line)) > max(
        at, reach(doubled, 0), reach(doubled, line)
    )
