"""How many columns a table has."""

from gridtool.text.inference.cells import Rows, commonest


def count_columns(names: list[str] | None, records: Rows) -> tuple[int, bool]:
    """The count, and whether a delimiter after the last column ends the header, the records, or both."""
    width = len(names) if names else commonest(list(map(len, records)))
    if width > 1 and not (names and names[-1].strip()):
        is_unused = not any(cell.strip() for row in records for cell in row[width - 1 :])
        return (width - 1, True) if is_unused else (width, False)
    return width, 2 * sum(len(row) == width + 1 and not row[-1].strip() for row in records) > len(records)
