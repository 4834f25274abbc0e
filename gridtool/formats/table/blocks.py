"""Split a block of records into columns, exactly as Python's `csv` would, but with polars where it agrees."""

import codecs
import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
import polars as pl
from msgspec import Struct

from gridtool.errors import GridtoolError
from gridtool.formats.table.spelling import loses_spelling
from gridtool.text.bits import pack, running_xor
from gridtool.text.dialect import Table
from gridtool.text.fields import ALIGNED, split_rows
from gridtool.text.quotes import FEED, QUOTE, Places, Units, escaped, is_among, stray_quotes
from gridtool.text.table import TableFile

_SPACE = ord(" ")


class Hint(Struct, frozen=True):
    """How a column's numbers have been written so far."""

    kind: str  # "integer", or the decimal mark: "point" or "comma"
    missing: str | None = None
    single: bool = False

    @property
    def dtype(self) -> type[pl.DataType]:
        return pl.Int64 if self.kind == "integer" else pl.Float32 if self.single else pl.Float64


class PlainCsv(Struct, frozen=True):
    """Records rewritten as the CSV that polars reads correctly."""

    data: bytes
    delimiter: str
    quotes: Places
    stand_ins: dict[str, str]  # control characters that the data lacked, and the text that each replaces

    def restored(self, cells: pl.Series) -> pl.Series:
        for stand_in, text in self.stand_ins.items() if cells.dtype == pl.String else ():
            cells = cells.str.replace_all(stand_in, text, literal=True)
        return cells


class Block(Struct, frozen=True):
    table: TableFile
    names: Sequence[str]  # of the variables, in this file's order
    start: int
    stop: int
    more: tuple["Block", ...] = ()  # small ones of later files, parsed with this one to save calls

    @property
    def rows(self) -> int:
        return self.stop - self.start + sum(it.rows for it in self.more)

    @property
    def rules(self) -> object:
        """Blocks can be parsed together if this is the same."""
        table = self.table.dialect
        return self.names, table.delimiter, table.quoted, table.escape, table.trailing, table.columns

    def find(self, row: int) -> tuple["Block", int]:
        """The block of the file that holds a row, and the row's place in it."""
        for block in (self, *self.more):
            if row < block.stop - block.start:
                break
            row -= block.stop - block.start
        return block, row

    def place(self, row: int) -> str:
        block, row = self.find(row)
        return f"{block.table.path}, line {block.table.line_number(block.start + row):,}"

    def data(self) -> bytes:
        return b"".join([it.table.block(it.start, it.stop) for it in (self, *self.more)])

    def split(self, hints: Mapping[str, Hint]) -> pl.DataFrame:
        """Columns of text, or of numbers where they were hinted at and no spelling could be lost."""
        data, table = self.data(), self.table
        if b"\0" in data:
            row = next(n for n, cells in enumerate(self._records(data)) if "\0" in "".join(cells))
            raise GridtoolError(
                f"{self.place(row)} holds a NUL character; repair the file, or pass --encoding"
            )
        if plain := _plain_csv(data, table.dialect):
            hints = _safe(hints, data)
            for attempt in (hints, {}) if hints else ({},):
                frame = self._read(plain, attempt)
                if frame is not None and self._is_whole(frame, plain):
                    if loses_spelling(plain.data, frame, plain.delimiter):
                        continue
                    return pl.DataFrame(list(map(plain.restored, frame))) if plain.stand_ins else frame
        return self._read_slowly(data)

    def _read(self, plain: PlainCsv, hints: Mapping[str, Hint]) -> pl.DataFrame | None:
        try:
            return pl.read_csv(
                plain.data,
                has_header=False,
                separator=plain.delimiter,
                quote_char='"' if plain.quotes.size else None,
                schema={name: hints[name].dtype if name in hints else pl.String for name in self.names},
                null_values={name: hint.missing for name, hint in hints.items() if hint.missing} or None,
                decimal_comma=any(hint.kind == "comma" for hint in hints.values()),
            )
        except (pl.exceptions.PolarsError, OSError):
            return None

    def _is_whole(self, frame: pl.DataFrame, plain: PlainCsv) -> bool:
        """polars refuses a long row, but pads a short one with nulls."""
        if frame.height != self.rows:
            return False
        if not frame.to_series(frame.width - 1).null_count():
            return True
        is_delimiter, quotes = np.frombuffer(plain.data, np.uint8) == ord(plain.delimiter), plain.quotes
        before = np.searchsorted(np.flatnonzero(is_delimiter), quotes) if quotes.size else quotes
        quoted = (before[1::2] - before[::2]).sum()
        return bool(np.count_nonzero(is_delimiter) - quoted == self.rows * (frame.width - 1))

    def _read_slowly(self, data: bytes) -> pl.DataFrame:
        width = len(self.names)
        columns: list[list[str]] = [[] for _ in range(width)]
        for row, cells in enumerate(self._records(data)):
            if len(cells) != width and "".join(cells).strip(ALIGNED):
                raise GridtoolError(
                    f"{self.place(row)} has {len(cells)} field{'s' * (len(cells) != 1)}, not {width}; "
                    "repair it, or see --delimiter, --no-quotes, --skip-rows and --skip-footer"
                )
            for column, cell in zip(columns, cells if len(cells) == width else [""] * width, strict=True):
                column.append(cell)
        return pl.DataFrame([pl.Series(*it, pl.String) for it in zip(self.names, columns, strict=True)])

    def _records(self, data: bytes) -> Iterator[list[str]]:
        table = self.table.dialect
        if table.escape or table.trailing or table.delimiter == ALIGNED:
            rows = split_rows(data.decode(), table.delimiter, table.quoted, table.escape)
            return (table.split(row) for row, _ in rows)
        csv.field_size_limit(max(csv.field_size_limit(), len(data)))
        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if table.quoted else csv.QUOTE_NONE
        return csv.reader(io.StringIO(data.decode(), ""), delimiter=table.delimiter, quoting=quoting)


def _safe(hints: Mapping[str, Hint], data: bytes) -> Mapping[str, Hint]:
    """With decimal commas polars takes points too."""
    if all(hint.kind != "comma" for hint in hints.values()):
        return hints
    unsafe = "comma" if b"." in data else "point"
    return {name: hint for name, hint in hints.items() if hint.kind != unsafe}


def _plain_csv(data: bytes, table: Table) -> PlainCsv | None:
    """`data` holds no NUL, and ends in a newline. None if it cannot be made plain."""
    if data.startswith(codecs.BOM_UTF8):  # which is part of a cell here, and which polars would drop
        return None
    units = original = np.frombuffer(data, np.uint8)
    stand_ins: dict[str, str] = {}
    if table.escape and table.escape.encode() in data:
        places = escaped(units, table.escape, table.delimiter)
        units = units.copy()
        for code, text in enumerate(f'"\r\n{table.delimiter}'):
            if (found := places[original[places] == ord(text)]).size:
                if code in data or chr(code) in table.delimiter:
                    return None
                units[found], stand_ins[chr(code)] = code, text
        units = np.delete(units, places - 1)
    quotes = np.flatnonzero(units == QUOTE) if table.quoted and b'"' in data else np.empty(0, int)
    if not _are_regular(quotes, units, table.delimiter):
        units = units.copy()
        units[stray_quotes(units, pack(units == QUOTE), table.delimiter)], stand_ins["\0"] = 0, '"'
        quotes = quotes[units[quotes] != 0]
        if not _are_regular(quotes, units, table.delimiter):
            return None
    if table.delimiter == ALIGNED or table.trailing:
        outside = _outside_quotes(units) if quotes.size else np.ones(units.size, np.bool_)
        is_aligned = table.delimiter == ALIGNED
        units = _single_spaced(units, outside) if is_aligned else _without_trailing(units, outside, table)
        quotes = np.flatnonzero(units == QUOTE) if quotes.size else quotes
    return PlainCsv(data if units is original else units.tobytes(), table.delimiter[0], quotes, stand_ins)


def _are_regular(quotes: Places, units: Units, delimiter: str) -> bool:
    """Whether quotes only open fields, close them or escape each other. polars misreads `12" pipe`."""
    if quotes.size % 2:
        return False
    # The block ends in a newline, which thus also stands before its first byte.
    outside = np.concatenate([units[quotes[::2] - 1], units[quotes[1::2] + 1]])
    return bool(is_among(outside, delimiter + '\n"').all())


def _outside_quotes(units: Units) -> Units:
    outside = ~running_xor(pack(units == QUOTE), False)
    return np.unpackbits(outside.view(np.uint8), count=units.size, bitorder="little").view(np.bool_)


def _single_spaced(units: Units, outside: Units) -> Units:
    is_gap = is_among(units, ALIGNED) & outside
    kept = ~(is_gap & np.roll(is_gap, -1))
    units, is_gap = np.compress(kept, units), np.compress(kept, is_gap)
    np.putmask(units, is_gap, _SPACE)
    is_end = units == FEED
    return np.compress(~(is_gap & (np.roll(is_end, 1) | np.roll(is_end, -1))), units)


def _without_trailing(units: Units, outside: Units, table: Table) -> Units:
    delimiters = np.flatnonzero((units == ord(table.delimiter)) & outside)
    ends = np.flatnonzero((units == FEED) & outside)
    counts = delimiters.searchsorted(ends)
    is_long = np.diff(counts, prepend=0) == table.columns
    lasts, at = delimiters[counts[is_long] - 1], ends[is_long] - 1
    kept = np.ones(units.size, np.bool_)
    while at.size:  # back over any spaces; a row that has more there stays too long
        kept[at[at == lasts]] = False
        is_padding = (at > lasts) & (units[at] == _SPACE)
        lasts, at = lasts[is_padding], at[is_padding]
        kept[at] = False
        at -= 1
    return units[kept]
