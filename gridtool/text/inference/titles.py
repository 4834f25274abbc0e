"""The rows around a table: comments and titles above it, and sums below."""

import re
from collections.abc import Callable

from gridtool.text.inference.cells import (
    Rows,
    commonest,
    is_figure,
    is_labelled,
    is_wordy,
    kind_of,
    names_typed_columns,
    reach_of,
)
from gridtool.text.inference.header import (
    count_columns,
    has_header,
    has_known_units,
    judge_header,
    may_be_record,
)

_TOTAL = re.compile(
    r"((grand )?totals?( general)?|summe|sum|(ins)?gesamt(summe|ergebnis)?|totaal|totale)( \(.*\))?:?",
    re.IGNORECASE,
)
MARKS = "#%"

_NAME_AND_UNIT = re.compile(r"\S+( [(\[].*)?")


def count_title_rows(rows: Rows) -> int:
    """How many rows, empty ones among them, lie above the header or the first record."""
    rows = _with_titles_at_left(rows)
    filled = [number for number, row in enumerate(rows) if reach_of(row)]
    if not filled:
        return 0
    width = commonest([len(rows[number]) for number in filled])
    reach = commonest([reach_of(rows[number]) for number in filled])
    tops = [number for number in filled if reach <= reach_of(rows[number]) <= max(width, reach)]
    top = next((it for it in tops[: len(tops) // 2 + 1] if not _is_wide_title(rows, it, filled)), tops[0])
    above = [number for number in filled if number < top]
    below = [rows[number] for number in filled if number > top]
    has_wide_rows = any(reach_of(rows[number]) > 1 for number in above)
    is_data = is_figure(rows[top][0]) or (has_wide_rows and may_be_record(rows[top], below))
    if not above or (is_data and any(is_figure(rows[number][0]) for number in above)):
        return filled[0]
    is_set_apart = top - 1 not in above and has_header(rows[top], below)
    if is_set_apart or names_typed_columns(rows[top], below):
        return top
    if len(above) == 1 and len(rows[above[0]]) == width and not has_header(rows[top], below):
        return above[0]  # a header that names only its first columns
    if not any(kind_of(cell) == "number" for row in below for cell in row) and len(above) > len(below) + 1:
        return filled[0]  # one column of text, with a delimiter here and there
    return next((it for it in above if reach_of(rows[it]) > 1 and not _is_wide_title(rows, it, filled)), top)


def _with_titles_at_left(rows: Rows) -> Rows:
    """A lone cell above the header is a title, in whichever column it stands."""
    cells = [[cell for cell in row if cell.strip()] for row in rows]
    top = next((number for number, row in enumerate(cells) if len(row) > 1), 0)
    if not any(cells[number] and not rows[number][0].strip() for number in range(top)):
        return rows
    first, *below = filter(reach_of, rows[top:])
    verdict = judge_header(first, below)
    # `,price` above two columns is how pandas heads a series.
    is_clear = verdict or (verdict is None and (len(cells[top]) > 2 or not cells[top - 1]))
    if not is_clear:
        return rows
    if len(first) == 2 and cells[top - 1] and has_known_units(first[1:], [it[1:] for it in below]):
        return rows
    return [row or [""] for row in cells[:top]] + rows[top:]


def _is_wide_title(rows: Rows, number: int, filled: list[int]) -> bool:
    """Such as `Created:,2024-01-08`, or `Report,,Page 1` set apart from a row that names more columns."""
    row, later = rows[number], [it for it in filled if it > number]
    if not later:
        return False
    header, below = rows[later[0]], [rows[it] for it in later[1:]]
    is_set_apart = later[0] > number + 1 and later[0] + 1 in later
    if is_labelled(row) and not is_labelled(rows[later[-1]]):
        if is_labelled(header):
            return _is_wide_title(rows, later[0], filled)
        follows_label = number > 0 and is_labelled(rows[number - 1])
        is_no_header = follows_label or any(map(is_figure, row)) or is_wordy(header, below)
        return is_set_apart or len(row) < len(header) or (is_no_header and has_header(header, below))
    names_more = sum(map(bool, header)) > sum(map(bool, row))
    return is_set_apart and names_more and is_wordy(header, below)


def rows_from_total(rows: Rows) -> int:
    """How many rows there are from the last one with numbers on, if that alone is labelled as a sum."""
    last = next((at for at in range(len(rows))[::-1] if "number" in map(kind_of, rows[at])), 0)
    label = next((cell for cell in rows[last] if cell.strip()), "")
    is_total = last and _TOTAL.fullmatch(label.strip()) and not any(label in row for row in rows[:last])
    only_notes_follow = all(reach_of(row) == 1 or is_labelled(row) for row in rows[last + 1 :])
    return len(rows) - last if is_total and only_notes_follow else 0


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
