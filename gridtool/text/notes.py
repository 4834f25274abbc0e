"""What to tell the user of how a file was divided into records."""

from gridtool.text.fields import ALIGNED
from gridtool.text.gidx import Header


def notes_on(header: Header) -> list[str]:
    """What was left out of the records, and what was inferred that a user might not expect."""
    table, notes = header.dialect.table, []
    if table and table.comment_rows:
        comments = _counted(table.comment_rows, "comment line")
        notes.append(f"skipped {comments} above the table; --comment sets their mark, or none")
    if table and (titles := table.title_rows - table.comment_rows) > 0:
        notes.append(f"skipped {_counted(titles, 'row')} above the table; --skip-rows sets how many")
    if table and table.units_start is not None and "units" not in header.options:
        notes.append("the row below the header is read as units; pass --no-units if it is a record")
    if table and table.escape and "escape" not in header.options:
        notes.append("a backslash escapes its quotes; pass --escape none if backslashes are only text")
    if table and table.footer_rows and "skip_footer" in header.remembered:
        notes.append(f"skipped {_counted(table.footer_rows, 'row')} at the end; --skip-footer sets how many")
    if table and table.header_is_guess and header.records:
        notes.append("the first row is taken as a header; pass --no-header if it is a record")
    if table and table.delimiter == ALIGNED and "delimiter" not in header.options:
        notes.append("spaces part its columns; pass --delimiter , if each line is one cell")
    if table and table.header_start is None and header.records and "header" not in header.options:
        notes.append("the first row looks like data; pass --header if it names the columns")
    if table and (table.delimiter, table.columns) == (";", 1) and "delimiter" not in header.options:
        notes.append("its commas are read as decimal marks; pass --delimiter , if they part two columns")
    if table and not table.quoted and "quotes" not in header.options:
        notes.append(
            "its quotes do not all enclose fields, so they are read as text; --quotes overrules that"
        )
    if table and table.inner_comments and header.skipped:
        notes.append(f"skipped {_counted(header.skipped, 'line')} of comments or blanks among the records")
    elif table and header.skipped:
        notes.append(f"skipped {_counted(header.skipped, 'empty row')}; --keep-empty-rows keeps them")
    elif header.skipped:
        notes.append(f"skipped {_counted(header.skipped, 'blank line')}")
    return notes


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
