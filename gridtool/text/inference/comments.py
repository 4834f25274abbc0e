"""The comment lines above a table."""

import re
from collections.abc import Callable

from gridtool.text.inference.cells import Rows, commonest, is_figure, reach_of
from gridtool.text.inference.header import count_columns, judge_header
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
    widths, count = (commonest(list(map(len, rows))), count_columns(None, rows)[0]), len(lines)
    verdict = judge_header(rows[0], rows[1:])
    if verdict and not has_known_units(rows[0], rows[1:]):
        return count
    for line in reversed(lines):
        text = line.strip()[1:].lstrip() if is_remark(line) else line.rstrip("\r\n")
        cells = split(text)
        is_mark_a_name = len(cells) > 1 and cells[0] in tuple(MARKS)  # as in `#,Name`
        if reach_of(cells) not in widths or (not is_mark_a_name and _is_prose(cells, rows[0])):
            break
        cells[0] = cells[0].lstrip(MARKS)
        if judge_header(cells, rows) is False and not is_remark(line):
            count -= 1  # a record
        elif any(map(is_figure, cells)) and not is_mark_a_name:
            break
        elif is_remark(line) and verdict is None and (" " in text or len(cells) == 1):
            break  # the row below may as well be the header
        elif count > 1 and has_known_units(cells, rows):
            return count_comments(lines[: count - 1], split, [cells, *rows])
        else:
            return count - 1
    return count


def _is_prose(cells: list[str], record: list[str]) -> bool:
    if any(cell.rstrip().endswith(":") or ": " in cell or "=" in cell for cell in cells):
        return True
    is_spaced = len(cells) == 1 or (_has_spaced_delimiters(cells) and not _has_spaced_delimiters(record))
    return is_spaced and not all(_NAME_AND_UNIT.fullmatch(cell.strip()) for cell in cells)


def _has_spaced_delimiters(cells: list[str]) -> bool:
    return any(cell.startswith(" ") for cell in cells[1:])
