"""Where in a CSV or TSV file the header and the records lie."""

from dataclasses import replace
from itertools import islice

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.sizes import KiB, MiB
from gridtool.text.dialect import Dialect, Options, Table
from gridtool.text.fields import split_fields, split_rows
from gridtool.text.file import BlockPass, TextFile
from gridtool.text.inference.cells import SAMPLE_ROWS, commonest
from gridtool.text.inference.delimiter import find_delimiter
from gridtool.text.inference.header import has_header
from gridtool.text.inference.titles import count_title_rows
from gridtool.text.table_scanner import LooseQuotesError, scan_table

_HEAD_BYTES = 256 * KiB
_ENOUGH_HEAD_BYTES = 16 * MiB
_FEWEST_ROWS = 8
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


def find_table(file: TextFile, dialect: Dialect, options: Options) -> Dialect:
    """`dialect` with its table, and narrowed to the rows between the header and the footer."""
    for name in ("skip_rows", "skip_footer"):
        if options.get(name, 0) < 0:
            raise GridtoolError(f"--{name.replace('_', '-')} must be 0 or more, not {options[name]}")
    try:
        return _without_footer(file, _below_header(file, dialect, options), options.get("skip_footer", 0))
    except LooseQuotesError:
        return find_table(file, dialect, options | {"quotes": False})


def _below_header(file: TextFile, dialect: Dialect, options: Options) -> Dialect:
    # Latin-1 keeps every byte in its place, and the structure is all ASCII.
    codec = dialect.encoding if dialect.unit.itemsize > 1 else "latin-1"
    skip, size = options.get("skip_rows", 0), _HEAD_BYTES
    while True:
        data = file.read(dialect.start, dialect.start + size)
        text = data[: len(data) - len(data) % dialect.unit.itemsize].decode(codec, "surrogatepass")
        delimiter = _delimiter(file, text, options)
        quoted = options.get("quotes", True)
        found = list(islice(split_rows(text, delimiter, quoted), skip + SAMPLE_ROWS + 1))
        if dialect.start + size >= file.size:
            break
        del found[-1:]  # it may be cut short
        filled = sum(bool(row.strip(delimiter)) for row, _ in found[skip:])
        if filled >= _FEWEST_ROWS or len(found) >= skip + SAMPLE_ROWS:
            break
        if size >= _ENOUGH_HEAD_BYTES and len(found) >= skip:
            break
        size *= 4
    if dialect.start + size >= file.size and len(found) <= skip + SAMPLE_ROWS:  # the footer has no say
        found = found[: max(skip + 1, len(found) - options.get("skip_footer", 0))]
    rows = [split_fields(row, delimiter, quoted) for row, _ in found]
    is_filled = [bool(row.strip(delimiter)) for row, _ in found]
    keeps_empty = bool(options.get("keep_empty_rows"))
    top = min(skip, len(rows))
    if "skip_rows" not in options:
        top = 1 if text.startswith(f"sep={delimiter}") else 0
        top += count_title_rows(rows[top:])
        if options.get("header") is False and keeps_empty and not any(is_filled[:top]):
            top = 0
    filled_rows = [number for number in range(top, len(rows)) if is_filled[number]]
    first, *below = [rows[number] for number in filled_rows] or [[]]
    header = options.get("header", None if first else False)
    header = has_header(first, below) if header is None else header
    if header and filled_rows:
        top = filled_rows[0]
    elif header and dialect.start + size < file.size:
        raise GridtoolError(f"{file.path}: no header ends near the start; try --skip-rows or --no-quotes")
    header = bool(header and first)

    def offset(row: int) -> int:
        return dialect.start + len(text[: found[row - 1][1] if row else 0].encode(codec, "surrogatepass"))

    table = Table(
        delimiter,
        quoted,
        strict=quoted and delimiter == "\t" and "quotes" not in options,
        keeps_empty=keeps_empty,
        columns=len(first) if header else commonest([len(row) for row in (first, *below)]),
        title_rows=top,
        header_start=offset(top) if header else None,
    )
    return replace(dialect, start=offset(top + header), table=table)


def _delimiter(file: TextFile, text: str, options: Options) -> str:
    if "delimiter" not in options:
        skip = options.get("skip_rows", 0)
        text = "".join(text.splitlines(keepends=True)[skip:]) if skip else text
        return find_delimiter(text, "\t" if file.path.suffix.lower() == ".tsv" else ",")
    chosen: str = options["delimiter"]
    delimiter = _DELIMITER_NAMES.get(chosen, chosen)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise GridtoolError(f"--delimiter takes one ASCII character or the word tab, not {delimiter!r}")
    return delimiter


def _without_footer(file: TextFile, dialect: Dialect, count: int) -> Dialect:
    """Only a scan from the top can tell where the last rows begin. Empty rows at the very end are free."""
    if not count or not dialect.table:
        return dialect

    def last_rows(keeps_empty: bool, stop: int, count: int) -> list[int]:
        assert dialect.table
        part = replace(dialect, stop=stop, table=replace(dialect.table, keeps_empty=keeps_empty))
        last = np.empty(0, np.int64)
        for starts in scan_table(file, part, BlockPass(file, MiB)):
            last = np.append(last, starts.offsets)[-count:]
        return list(map(int, last))

    footer = last_rows(False, dialect.stop, 1)
    if footer and count > 1:
        footer = last_rows(True, footer[0], count - 1) or footer
    table = replace(dialect.table, footer_rows=count)
    return replace(dialect, stop=footer[0] if footer else dialect.start, table=table)
