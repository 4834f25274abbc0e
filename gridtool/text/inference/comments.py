"""The comment lines above a table."""

import re
from collections.abc import Callable

from gridtool.text.inference.cells import Rows, commonest, is_figure
from gridtool.text.inference.header import judge_header
from gridtool.text.inference.units import has_known_units

MARKS = "#%"

_NAME_AND_UNIT = re.compile(r"\S+( [(\[].*)?")


def marked_lines(text: str, marks: str) -> list[str]:
    """The first lines that start with a mark, and blank ones between them, each with its ending."""
    if not marks:
        return []
    # A spreadsheet quotes a comment that holds a delimiter, and pads blank lines.
    line = rf'(?:[ \t,;]*+[\r\n])*+ *+"?[{re.escape(marks)}][^\r\n]*+(?:\r\n?|\n|\Z)'
    run = re.match(f"(?:{line})*+", text)
    return re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", run[0]) if run else []


def is_remark(line: str) -> bool:
    """Whether its mark stands apart, unlike that of `#id` or `#ff0000`."""
    return bool(re.match(r'\s*"?(\S)\1*(\s|$)', line))


def count_comments(lines: list[str], split: Callable[[str], list[str]], rows: Rows) -> int:
    """How many of the marked lines above `rows` are comments. The last may be a header, or records."""
    width, count = commonest(list(map(len, rows))), len(lines)
    verdict = judge_header(rows[0], rows[1:])
    if verdict and not has_known_units(rows[0], rows[1:]):
        return count
    for line in reversed(lines):
        cells = split(line.rstrip("\r\n").lstrip()[1:].lstrip() if is_remark(line) else line.rstrip("\r\n"))
        if len(cells) != width or not all(cell.strip() for cell in cells) or _is_prose(line, cells):
            break
        cells[0] = cells[0].lstrip(MARKS)
        if judge_header(cells, rows) is False and not is_remark(line):
            count -= 1  # a record
        elif any(map(is_figure, cells)) or (is_remark(line) and verdict is None):
            break
        elif count > 1 and has_known_units(cells, rows):
            return count_comments(lines[: count - 1], split, [cells, *rows])
        else:
            return count - 1
    return count


def _is_prose(line: str, cells: list[str]) -> bool:
    if any(cell.rstrip().endswith(":") or ": " in cell or "=" in cell for cell in cells):
        return True
    is_spaced = len(cells) == 1 or any(cell.startswith(" ") for cell in cells[1:])
    return is_spaced and not all(_NAME_AND_UNIT.fullmatch(cell.strip()) for cell in cells)
