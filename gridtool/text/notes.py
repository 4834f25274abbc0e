"""What to tell the user of how a file was divided into records."""

from collections.abc import Iterator

from gridtool.io.source import Location
from gridtool.text.dialect import Table
from gridtool.text.fields import ALIGNED
from gridtool.text.gidx import Header


def notes_on(path: Location, header: Header) -> list[str]:
    """What was left out of the records, and what was inferred that a user might not expect."""
    if table := header.dialect.table:
        return [f"{path}: {note}" for note in _table_notes(table, header)]
    return [f"{path}: {_skipped(header.skipped, 'blank line')}"] if header.skipped else []


def _table_notes(table: Table, header: Header) -> Iterator[str]:
    options = header.options
    if comments := table.comment_rows:
        yield f"{_skipped(comments, 'comment line')} above the table; --comment sets their mark, or none"
    if (titles := table.title_rows - table.comment_rows) > 0:
        yield f"{_skipped(titles, 'row')} above the table; --skip-rows sets how many"
    if table.units_start is not None and "units" not in options:
        yield "the row below the header is read as units; pass --no-units if it is a record"
    if table.escape and "escape" not in options:
        yield "a backslash escapes its quotes; pass --escape none if backslashes are only text"
    if table.footer_rows and "skip_footer" in header.remembered:
        yield f"{_skipped(table.footer_rows, 'row')} at the end; --skip-footer sets how many"
    if table.header_is_guess and header.records:
        yield "the first row is taken as a header; pass --no-header if it is a record"
    if table.delimiter == ALIGNED and "delimiter" not in options:
        yield "spaces part its columns; pass --delimiter , if each line is one cell"
    if table.header_start is None and header.records and "header" not in options:
        yield "the first row looks like data; pass --header if it names the columns"
    if (table.delimiter, table.columns) == (";", 1) and "delimiter" not in options:
        yield "its commas are read as decimal marks; pass --delimiter , if they part two columns"
    if not table.quoted and "quotes" not in options:
        yield "its quotes do not all enclose fields, so they are read as text; --quotes overrules that"
    if table.inner_comments and header.skipped:
        yield f"{_skipped(header.skipped, 'line')} of comments or blanks among the records"
    elif header.skipped:
        yield f"{_skipped(header.skipped, 'empty row')}; --keep-empty-rows keeps them"


def _skipped(count: int, noun: str) -> str:
    return f"skipped {count:,} {noun}{'s' * (count != 1)}"
