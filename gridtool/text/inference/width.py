"""How many columns a table has."""

from gridtool.text.inference.cells import Rows, commonest


def _has_row_names(names: int, records: Rows) -> bool:
    """As R writes a table: each row has one more field than the header, and that first field is unique."""
    is_wider = all(len(row) == names + 1 for row in records) and any(row[-1].strip() for row in records)
    return names > 1 and is_wider and len({row[0] for row in records}) == len(records) > 1


def count_columns(names: list[str] | None, records: Rows) -> tuple[int, bool]:
    """The count, and whether a delimiter after the last column ends the header, the records, or both."""
    width = len(names) if names else commonest(list(map(len, records)))
    if width > 1 and not (names and names[-1].strip()):
        is_unused = not any(cell.strip() for row in records for cell in row[width - 1 :])
        return (width - 1, True) if is_unused else (width, False)
    if names and _has_row_names(width, records):
        return width + 1, False
    return width, 2 * sum(len(row) == width + 1 and not row[-1].strip() for row in records) > len(records)
