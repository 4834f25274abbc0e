"""Split a block of records into columns, exactly as Python's `csv` would, but with polars where it agrees."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from gridtool.errors import GridtoolError
from gridtool.formats.table.plain import PlainCsv, plain_csv
from gridtool.formats.table.spelling import loses_spelling
from gridtool.text.fields import ALIGNED, split_rows
from gridtool.text.table import TableFile


@dataclass(frozen=True)
class Hint:
    """How a column's numbers have been written so far."""

    kind: str  # "integer", or the decimal mark: "point" or "comma"
    missing: str | None = None
    single: bool = False

    @property
    def dtype(self) -> type[pl.DataType]:
        return pl.Int64 if self.kind == "integer" else pl.Float32 if self.single else pl.Float64


@dataclass(frozen=True)
class Block:
    table: TableFile
    names: Sequence[str]  # of the variables, in this file's order
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start

    def place(self, row: int) -> str:
        return f"{self.table.path}, line {self.table.line_number(self.start + row):,}"

    def split(self, hints: Mapping[str, Hint]) -> pl.DataFrame:
        """Columns of text, or of numbers where they were hinted at and no spelling could be lost."""
        data, table = self.table.block(self.start, self.stop), self.table
        if b"\0" in data:
            row = next(n for n, cells in enumerate(self._records(data)) if "\0" in "".join(cells))
            raise GridtoolError(
                f"{self.place(row)} holds a NUL character; repair the file, or pass --encoding"
            )
        if plain := plain_csv(data, table.dialect):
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
