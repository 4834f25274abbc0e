"""The rows around a table: titles and remarks above it, and sums below."""

import re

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
from gridtool.text.inference.header import has_header, judge_header, may_be_record
from gridtool.text.inference.units import has_known_units

_TOTAL = re.compile(
    r"((grand )?totals?( general)?|summe|sum|(ins)?gesamt(summe|ergebnis)?|totaal|totale)( \(.*\))?:?",
    re.IGNORECASE,
)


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
    if not is_clear or (
        len(first) == 2 and cells[top - 1] and has_known_units(first[1:], [it[1:] for it in below])
    ):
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
