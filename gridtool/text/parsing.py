"""Turning records into fields, JSON values or numbers."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridtool.errors import GridtoolError
from gridtool.text.fields import ALIGNED, FLOAT32_OVERFLOW, is_missing, with_plain_minus
from gridtool.text.inference.cells import SAMPLE_ROWS, commonest
from gridtool.text.records import RecordFile

# Beside decimal commas a point may group thousands, so it becomes a comma, which no number holds.
_SWAP_MARKS = str.maketrans(",.", ".,")
_CANNOT_GROUP_THOUSANDS = re.compile(r"\d,(?!\d{3}\b)\d|\b0,\d|\d{4},\d")
_scan_json = json.JSONDecoder().raw_decode


class Parser:
    """Reads the records of one file. This one leaves them as they are."""

    def __init__(self, file: RecordFile, decimal: str | None) -> None:
        self._path = file.path
        self._table = file.header.dialect.table

    def parse(self, records: list[str], numbers: Iterable[int]) -> Any:
        """`numbers` are the records' own, for errors to name."""
        return list(self.stream(records, numbers))

    def stream(self, records: list[str], numbers: Iterable[int]) -> Iterable[Any]:
        """As `parse`, but lazily where it can: a batch of live lists keeps the garbage collector busy."""
        return records


class Fields(Parser):
    def stream(self, records: list[str], numbers: Iterable[int]) -> Iterable[list[str]]:
        return self._table.split_all(records) if self._table else map(str.split, records)


class Json(Parser):
    def stream(self, records: list[str], numbers: Iterable[int]) -> Iterable[Any]:
        return map(self._load, records, numbers)

    def _load(self, record: str, number: int) -> Any:
        try:  # without the search for white space, which is most of what `loads` spends on a short record
            value, end = _scan_json(record)
            if end == len(record):
                return value
        except (ValueError, RecursionError):
            pass
        try:
            return json.loads(record)
        except (ValueError, RecursionError) as error:
            raise GridtoolError(f"{self._path}: record {number} is not JSON: {error}") from None


class FloatRows(Parser):
    """The first records settle the width and the decimal mark, so no value depends on its batch."""

    def __init__(self, file: RecordFile, decimal: str | None) -> None:
        super().__init__(file, decimal)
        table = self._table
        first = file.take(np.arange(min(file.header.records, SAMPLE_ROWS)))
        self.width = table.columns if table else commonest([len(record.split()) for record in first])
        self._delimiter = table.delimiter if table and table.delimiter != ALIGNED else None
        self._quote = '"' if table and table.quoted else None
        sample = "\n".join(first)
        self.decimal_comma = decimal == "," if decimal else _has_decimal_commas(sample, self._delimiter)

    def parse(self, records: list[str], numbers: Iterable[int]) -> NDArray[np.float32]:
        if records and records[0].strip().strip(self._delimiter):  # or NumPy would warn of an empty file
            with suppress(ValueError):  # the way below reads missing cells, and names any others
                lines = [it.translate(_SWAP_MARKS) for it in records] if self.decimal_comma else records
                if self._table and self._table.trailing:  # a row that this leaves short goes the way below
                    lines = [it.rstrip(" ").removesuffix(self._table.delimiter) for it in lines]
                values = np.loadtxt(
                    lines, np.float32, None, self._delimiter, quotechar=self._quote, ndmin=2, encoding=None
                )
                if values.shape == (len(records), self.width) and not np.isinf(values).any():
                    return values
        rows = list(map(self._row, records, numbers))
        return np.array(rows, np.float32).reshape(len(records), self.width)

    stream = parse

    def _row(self, record: str, number: int) -> list[float]:
        split = self._table.split if self._table else str.split
        cells = split(record) if record.strip(ALIGNED) else [""] * self.width
        if len(cells) != self.width:
            raise GridtoolError(f"{self._path}: record {number} has {len(cells)} fields, not {self.width}")
        return [self._value(cell, number, column) for column, cell in enumerate(cells, 1)]

    def _value(self, cell: str, number: int, column: int) -> float:
        if is_missing(cell):
            return np.nan
        with suppress(ValueError):
            if "_" not in cell:  # which only Python takes for a group mark
                plain = with_plain_minus(cell)
                value = float(plain.translate(_SWAP_MARKS) if self.decimal_comma else plain)
                if abs(value) >= FLOAT32_OVERFLOW and "inf" not in cell.lower():
                    raise GridtoolError(
                        f"{self._path}: record {number} holds {cell[:40]!r}, which is too large for float32; "
                        'parse="fields" gives it as written'
                    )
                return value
        raise GridtoolError(
            f"{self._path}: record {number} holds {cell[:40]!r}, which is not clearly a number, "
            f"in column {column}; "
            "decimal= names the mark, and `gridtool convert --stack` takes --drop and --missing"
        )


def _has_decimal_commas(sample: str, delimiter: str | None) -> bool:
    if delimiter != ";":
        return delimiter not in (",", None) and bool(_CANNOT_GROUP_THOUSANDS.search(sample))
    # Semicolons go with decimal commas, so 1.200 is unclear unless other cells show a decimal point.
    return "," in sample or (
        "." in sample and not _CANNOT_GROUP_THOUSANDS.search(sample.translate(_SWAP_MARKS))
    )


PARSERS: dict[str | None, type[Parser]] = {None: Parser, "fields": Fields, "json": Json, "numbers": FloatRows}
