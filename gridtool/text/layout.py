"""Where in a CSV or TSV file the header and the records lie."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.sizes import MiB
from gridtool.text.dialect import Dialect, Options, Table, find_dialect, with_marks
from gridtool.text.fields import ALIGNED
from gridtool.text.file import BlockPass, TextFile
from gridtool.text.head import Head, read_head
from gridtool.text.inference.cells import Rows, reach_of
from gridtool.text.inference.header import count_columns, has_formats, is_units, judge_header
from gridtool.text.inference.titles import MARKS, count_comments, count_title_rows
from gridtool.text.table_scanner import EscapedQuotesError, LooseQuotesError, scan_table

# Among aligned columns, the mark of `# x y` would otherwise be a column.
_LONE_MARK = re.compile(rf" *[{MARKS}]+[ \t]+")


# Where a late record of this table is known to start, if anywhere.
Shortcut = Callable[[Dialect], int | None]


def infer_dialect(file: TextFile, options: Options, shortcut: Shortcut | None = None) -> Dialect:
    dialect = find_dialect(file, options)
    try:
        return find_table(file, dialect, options, shortcut) if dialect.format == "csv" else dialect
    except EscapedQuotesError:  # from the search for a footer
        return infer_dialect(file, options | {"escape": "\\"})


def find_table(
    file: TextFile, dialect: Dialect, options: Options, shortcut: Shortcut | None = None
) -> Dialect:
    """`dialect` with its table, and narrowed to the rows between the header and the footer."""
    for name in ("skip_rows", "skip_footer"):
        if options.get(name, 0) < 0:
            raise GridtoolError(f"--{name.replace('_', '-')} must be 0 or more, not {options[name]}")
    try:
        rows = _below_header(file, dialect, options)
        return _without_footer(file, rows, options.get("skip_footer", 0), shortcut)
    except LooseQuotesError:
        return find_table(file, dialect, options | {"quotes": False})


def _below_header(file: TextFile, dialect: Dialect, options: Options) -> Dialect:
    head = read_head(file, dialect, options)
    rows = list(map(head.split, head.lines))
    marks = _drop_lone_marks(head, rows)
    top = _count_rows_above(head, rows, options)
    filled = [number for number in range(top, len(rows)) if head.is_filled(head.lines[number])]
    header, units = _header_and_units([rows[number] for number in filled], head.delimiter, options)
    is_logger = top == 1 and _is_toa5(head) and options.get("header", True) and options.get("units", True)
    if is_logger:
        header, units = True, True
    if options.get("header") and not filled and not head.is_whole:
        raise GridtoolError(f"{file.path}: no header ends near the start; try --skip-rows or --no-quotes")
    if options.get("units") and options.get("header") is False:
        raise GridtoolError(f"{file.path}: --units needs a header above them; --skip-rows 1 leaves a row out")
    above = filled[: (header is not False) + units + bool(is_logger)]
    columns, trailing = count_columns(
        rows[above[0]] if above else None, [rows[number] for number in filled[len(above) :]]
    )

    def offset(row: int, characters: int = 0) -> int:
        return dialect.start + head.nbytes(head.starts[row] + characters)

    has_empty_column = trailing and all(len(rows[number]) == columns + 1 for number in filled)
    if has_empty_column and _fills_last_column(file, dialect, offset(len(rows)), head.delimiter, columns):
        columns, trailing = columns + 1, False

    table = Table(
        head.delimiter,
        head.quoted,
        strict=head.quoted and head.delimiter == "\t" and "quotes" not in options,
        keeps_empty=bool(options.get("keep_empty_rows")),
        columns=columns,
        title_rows=head.comment_rows + (above[0] if above else top),
        header_start=offset(above[0], marks.get(above[0], 0)) if above else None,
        header_is_guess=header is None,
        units_start=offset(above[1], marks.get(above[1], 0)) if units else None,
        comment=head.comment,
        comment_rows=head.comment_rows,
        escape=head.escape,
        trailing=trailing,
    )
    return replace(dialect, start=offset(above[-1] + 1 if above else top), table=with_marks(table, options))


def _fills_last_column(file: TextFile, dialect: Dialect, start: int, delimiter: str, others: int) -> bool:
    """Whether a line from `start` on has a value where the first rows only end in a delimiter."""
    mark = re.escape(delimiter)
    filled = re.compile(rf"(?m)^(?:[^{mark}\n]*+{mark}){{{others}}} *[^\s{mark}][^{mark}\n]*\n")
    rest = ""
    for offset in range(start, file.size, MiB):
        text = rest + file.read(offset, offset + MiB).decode(dialect.encoding, "replace").replace("\r", "\n")
        rest = text[text.rfind("\n") + 1 :]
        is_plain = text.count(delimiter + "\n") + text.count("\n\n") >= text.count("\n")
        if not is_plain and filled.search(text):
            return True
    return bool(filled.search(rest + "\n"))


def _drop_lone_marks(head: Head, rows: Rows) -> dict[int, int]:
    """Takes them from the rows of names and units, and returns how many characters each took."""
    marks = {}
    for number, line in enumerate(head.lines[:2] if head.delimiter == ALIGNED else ()):
        if (mark := _LONE_MARK.match(line)) and len(rows[number]) == len(rows[-1]) + 1:
            marks[number] = mark.end()
            del rows[number][0]
    return marks


def _count_rows_above(head: Head, rows: Rows, options: Options) -> int:
    if "skip_rows" in options:
        return min(int(options["skip_rows"]), len(rows))
    if _is_toa5(head):
        return 1
    top = 1 if head.text.startswith(f"sep={head.delimiter}") else 0
    if "comment" not in options:
        top = _end_of_late_comments(head, rows) or top
    top += count_title_rows(rows[top:])
    keeps_all = options.get("header") is False and options.get("keep_empty_rows")
    return 0 if keeps_all and not any(map(head.is_filled, head.lines[:top])) else top


def _is_toa5(head: Head) -> bool:
    """Campbell's loggers write the station, names, units, and how each column was sampled."""
    return sum(map(head.is_filled, head.lines[:4])) == 4 and head.split(head.lines[0])[0] == "TOA5"


def _end_of_late_comments(head: Head, rows: Rows) -> int:
    """Where comments end that have a title above them, or else 0."""
    is_marked = [line.startswith(tuple(MARKS)) for line in head.lines]
    start = is_marked.index(True) if any(is_marked) else 0
    stop = next((at for at in range(start, len(rows)) if not is_marked[at]), start)
    below = [row for row in rows[stop:] if reach_of(row)]
    if not start or not below or len(below[-1]) < 2 or any(reach_of(row) > 1 for row in rows[:start]):
        return 0
    count = count_comments(list(head.lines[start:stop]), head.split, below)
    return count and start + count


def _header_and_units(rows: Rows, delimiter: str, options: Options) -> tuple[bool | None, bool]:
    """Whether the first row is a header, or None if nothing tells; and whether the second is units."""
    if not rows or options.get("header") is False:
        return False, False
    if len(rows) > 1 and options.get("units"):
        return True, True
    first, *below = rows
    if below and "units" not in options:
        if delimiter == "\t" and has_formats(below):
            return True, True
        second = below[0].copy()
        if first[0].startswith(tuple(MARKS)):
            second[0] = second[0].lstrip(MARKS)
        if is_units(second, below[1:]) and options.get("header", judge_header(first, below[1:])):
            return True, True
    return options.get("header") or judge_header(first, below), False


def _without_footer(file: TextFile, dialect: Dialect, count: int, shortcut: Shortcut | None) -> Dialect:
    """Only a scan from a known row can tell where the last rows begin. Empty rows at the end are free."""
    if not count or not (table := dialect.table):
        return dialect
    known = shortcut(replace(dialect, table=replace(table, footer_rows=count))) if shortcut else None

    def last_rows(keeps_empty: bool, stop: int, count: int) -> list[int]:
        part = replace(dialect, stop=stop, table=replace(table, keeps_empty=keeps_empty))
        part = part if known is None else part.from_row(known)
        last = np.empty(0, np.int64)
        for starts in scan_table(file, part, BlockPass(file, MiB, start=known or 0)):
            last = np.append(last, starts.offsets)[-count:]
        return list(map(int, last))

    footer = last_rows(False, dialect.stop, 1)
    if footer and count > 1:
        footer = last_rows(True, footer[0], count - 1) or footer
    stop = footer[0] if footer else dialect.start
    return replace(dialect, stop=stop, table=replace(table, footer_rows=count))
