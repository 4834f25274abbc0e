"""How a file's bytes divide into records: what the user set, and what the file says of itself."""

import codecs
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridtool.errors import GridtoolError
from gridtool.io.kerchunk import are_references
from gridtool.io.signatures import HEAD_BYTES, binary_kind, looks_binary
from gridtool.sizes import KiB
from gridtool.store.typed import Count, typed
from gridtool.text.fields import ALIGNED, split_fields, split_in_bulk, split_rows, without_ending
from gridtool.text.file import TextFile
from gridtool.text.options import TableOptions

# What the user set, by keyword. An option that was not set is absent.
Options = dict[str, Any]


class DialectOptions(TableOptions, total=False):
    format: str | None


FORMATS = ("lines", "jsonl", "csv")
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
FORMAT_BY_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".tsv": "csv", ".rdb": "csv"}

# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_ENCODING_BY_BOM = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_WIDE_UNITS = {"utf-16-le": "<u2", "utf-16-be": ">u2", "utf-32-le": "<u4", "utf-32-be": ">u4"}

_ALTERNATING_NULS = rb"[^\0]\0[^\0]\0|\0[^\0]\0[^\0]"
_WINDOW_BYTES = 64 * KiB


@dataclass(frozen=True)
class Table:
    delimiter: str  # one character, or ALIGNED
    quoted: bool
    strict: bool  # whether `quoted` rests on every quote being well placed
    keeps_empty: bool
    columns: Count
    title_rows: Count  # all the rows above the table, its `comment_rows` among them
    header_start: Count | None  # the header runs from here to `units_start`, or the dialect's `start`
    footer_rows: Count = 0
    units_start: Count | None = None  # the row of units runs from here to the dialect's `start`
    comment: str | None = None  # what comment lines begin with
    comment_rows: Count = 0  # how many lie above the table
    inner_comments: bool = False  # whether they may also lie within and below it
    escape: str | None = None  # makes text of a quote, delimiter, line ending or escape that follows it
    may_escape: bool = False  # whether the scan is to look out for quotes that a backslash escapes
    trusts_quotes: bool = False  # whether a field may span lines and close in its middle
    trailing: bool = False  # whether a row may end in a delimiter, which adds nothing to its `columns`
    header_is_guess: bool = False  # whether nothing told the first row from a record

    def split(self, row: str) -> list[str]:
        fields = split_fields(row, self.delimiter, self.quoted, self.escape)
        return self._without_trailing(fields) if self.trailing else fields

    def split_all(self, rows: list[str]) -> Iterable[list[str]]:
        """As `split` for each, but in C where that gives the same."""
        split = split_in_bulk(rows, self.delimiter, self.quoted, self.escape)
        if split is None:
            return map(self.split, rows)
        return map(self._without_trailing, split) if self.trailing else split

    def first_row(self, text: str) -> str:
        """The row that `text` begins with, given that only skipped rows follow it."""
        if (self.escape and self.escape in text) or (self.comment and self.comment in text):
            return next(split_rows(text, self.delimiter, self.quoted, self.escape))[0]
        return without_ending(text, self.delimiter)

    def _without_trailing(self, fields: list[str]) -> list[str]:
        if len(fields) == self.columns + 1 and not fields[-1].strip(" "):
            del fields[-1]
        return fields


@dataclass(frozen=True)
class Dialect:
    format: str
    encoding: str
    newline: str  # "\n", which a "\r" may precede, or "\r"; in a table each of the three ends a row
    start: Count  # the bytes that hold records: after the byte order mark, or a table's header...
    stop: Count  # ...and before its footer, or the lone "\n" that an editor adds to a file of "\r" lines
    table: Table | None = None

    @property
    def unit(self) -> np.dtype[np.unsignedinteger]:
        return np.dtype(_WIDE_UNITS.get(self.encoding, "u1"))

    def units(self, data: bytes | memoryview) -> NDArray[Any]:
        unit = self.unit
        return np.frombuffer(data, unit, len(data) // unit.itemsize)

    def from_row(self, start: int) -> "Dialect":
        """For a scan that begins at a record, and so has no header."""
        return replace(self, start=start, table=self.table and replace(self.table, header_start=None))


def given(**options: object) -> Options:
    if unknown := options.keys() - DialectOptions.__annotations__.keys():
        raise TypeError(f"{min(unknown)!r} is not an option for text files")
    return {name: value for name, value in options.items() if value is not None}


def are_stored_options(options: object) -> bool:
    """Whether they are what `given` may have given."""
    try:
        known = typed(options, DialectOptions, strict=False)
        typed([known.get("skip_rows", 0), known.get("skip_footer", 0)], list[Count])
    except ValueError:
        return False
    return known == options and None not in known.values() and known.get("format", "csv") in FORMATS


def chosen_delimiter(options: Options) -> str | None:
    chosen: str | None = options.get("delimiter")
    if chosen is None:
        return None
    if chosen == "space":
        return ALIGNED
    delimiter = _DELIMITER_NAMES.get(chosen, chosen)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise GridtoolError(
            f"--delimiter takes one ASCII character, or the word tab or space, not {delimiter!r}"
        )
    return delimiter


def chosen_mark(options: Options, name: str) -> str | None:
    """The character given for `comment` or `escape`. None if that is "none", or was not given."""
    mark: str = options.get(name) or "none"
    if mark == "none":
        return None
    if len(mark) != 1 or not "!" <= mark <= "~" or mark in ('"', chosen_delimiter(options)):
        raise GridtoolError(
            f"--{name} takes none, or one ASCII character that is no quote or delimiter, not {mark!r}"
        )
    return mark


def with_marks(table: Table, options: Options) -> Table:
    """`table` with what follows from the options `comment`, `quotes` and `escape`."""
    table = replace(table, trusts_quotes=bool(options.get("quotes")))
    comment, escape = chosen_mark(options, "comment"), chosen_mark(options, "escape")
    if "comment" in options:
        table = replace(table, comment=comment, inner_comments=bool(comment))
    if "escape" in options:
        return replace(table, escape=escape)
    return replace(table, may_escape=table.quoted and not table.escape and table.delimiter != "\\")


def find_dialect(file: TextFile, options: Options) -> Dialect:
    head = file.read(0, HEAD_BYTES)
    if kind := binary_kind(head):
        raise GridtoolError(f"{file.path}: is {kind}")
    if "format" not in options and are_references(head, file.suffix):
        raise GridtoolError(
            f"{file.path}: is kerchunk references, which `gridtool convert` reads; "
            "to take it for text, pass --format lines"
        )
    format = find_format(file, options)
    encoding, start = _encoding(file, head, options.get("encoding"))
    if not start and "encoding" not in options and looks_binary(head):
        raise GridtoolError(f"{file.path}: is binary data, not text; if it is text, name its --encoding")
    return _with_newline(file, Dialect(format, encoding, "\n", start, file.size))


def find_format(file: TextFile, options: Options) -> str:
    usual = "csv" if "delimiter" in options else "lines"
    format: str = options.get("format") or FORMAT_BY_SUFFIX.get(file.suffix, usual)
    if format not in FORMATS:
        raise GridtoolError(f"{file.path}: {format!r} is not a format; --format takes lines, jsonl or csv")
    return format


def merged(file: TextFile, remembered: Options, chosen: Options) -> tuple[str, Options]:
    """The format, and the options that apply to it."""
    options = remembered | chosen
    format = find_format(file, options)
    for name in TableOptions.__annotations__:
        if format != "csv" and name != "encoding":
            if name in chosen:
                option = name.replace("_", "-")
                raise GridtoolError(f"{file.path}: is read as {format}, and --{option} needs --format csv")
            options.pop(name, None)
    return format, options


def _encoding(file: TextFile, head: bytes, chosen: str | None) -> tuple[str, int]:
    """The encoding and the length of the byte order mark. A mark outranks the user's choice."""
    try:
        name = codecs.lookup(chosen or "utf-8").name.removesuffix("-sig")
        spaces = "\r\n\t ".encode(name)
    except (LookupError, ValueError):
        raise GridtoolError(f"{file.path}: --encoding {chosen} is not a text encoding; try cp1252") from None
    for bom, marked in _ENCODING_BY_BOM.items():
        if head.startswith(bom):
            return marked, len(bom)
    if name in ("utf-16", "utf-32") or (not chosen and re.match(_ALTERNATING_NULS, head)):
        wide = name if chosen else "utf-16"
        raise GridtoolError(
            f"{file.path}: is not UTF-8 and has no byte order mark; pass --encoding {wide}-le or {wide}-be"
        )
    if name not in _WIDE_UNITS and spaces != b"\r\n\t ":
        raise GridtoolError(f"{file.path}: --encoding {chosen} is not supported; convert it to UTF-8 first")
    return name, 0


def _with_newline(file: TextFile, dialect: Dialect) -> Dialect:
    """CR ends the lines only if no LF comes before the end."""
    width, has_return = dialect.unit.itemsize, False
    for offset in range(0, file.size, _WINDOW_BYTES):
        units = dialect.units(file.read(offset, offset + _WINDOW_BYTES))
        has_return = has_return or bool((units == ord("\r")).any())
        if (feeds := np.flatnonzero(units == ord("\n"))).size:
            first = offset + int(feeds[0]) * width
            if first + width != file.size or not has_return:
                return dialect
            return replace(dialect, newline="\r", stop=file.size if dialect.format == "csv" else first)
    return replace(dialect, newline="\r") if has_return else dialect
