"""A row of sums at the end of a table."""

import re

from gridtool.text.inference.cells import (
    Rows,
    is_labelled,
    kind_of,
    reach_of,
)

_TOTAL = re.compile(
    r"((grand )?totals?( general)?|summe|sum|(ins)?gesamt(summe|ergebnis)?|totaal|totale)( \(.*\))?:?",
    re.IGNORECASE,
)


def rows_from_total(rows: Rows) -> int:
    """How many rows there are from the last one with numbers on, if that alone is labelled as a sum."""
    last = next((at for at in range(len(rows))[::-1] if "number" in map(kind_of, rows[at])), 0)
    label = next((cell for cell in rows[last] if cell.strip()), "")
    is_total = last and _TOTAL.fullmatch(label.strip()) and not any(label in row for row in rows[:last])
    only_notes_follow = all(reach_of(row) == 1 or is_labelled(row) for row in rows[last + 1 :])
    return len(rows) - last if is_total and only_notes_follow else 0
