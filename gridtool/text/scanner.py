"""Finds where records start in one block of a file. Blocks are independent, so threads share nothing."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridtool.sizes import KiB
from gridtool.text.bits import pack, positions
from gridtool.text.dialect import Dialect
from gridtool.text.file import TextFile

_LOOKAHEAD_BYTES = 4 * KiB


class Starts(NamedTuple):
    offsets: NDArray[np.int64]
    skipped: int = 0


def scan_lines(file: TextFile, dialect: Dialect, offset: int, block: memoryview) -> Starts:
    """The records that follow this block's line endings, and in the first block the first record too."""
    width = dialect.unit.itemsize
    units = to_units(block, dialect)
    lines = positions(pack(units == ord(dialect.newline)))
    lines += 1
    if offset == 0:
        lines = np.insert(lines, 0, dialect.start // width)
    if lines.size and offset + int(lines[-1]) * width >= dialect.stop:
        lines = lines[:-1]
    count = lines.size
    if dialect.format == "jsonl" and count:
        lines = without_blanks(file, dialect, offset, units, lines)
    if width > 1:
        lines *= width
    lines += offset
    return Starts(lines, count - lines.size)


def without_blanks(
    file: TextFile, dialect: Dialect, offset: int, units: NDArray[Any], lines: NDArray[np.int64]
) -> NDArray[np.int64]:
    """The lines that hold more than white space or, in a table, more than delimiters."""
    # Nearly every line shows by its first character that it is not blank.
    if lines[-1] < units.size and _visible(units[lines], dialect).all():
        return lines
    kept = np.logical_or.reduceat(np.append(_visible(units, dialect), False), lines)
    if not kept[-1] and not _ends(units[lines[-1] :], dialect).any():  # it goes on in the next block
        kept[-1] = _shows_before_line_end(file, dialect, offset + units.nbytes)
    return lines[kept]


def _shows_before_line_end(file: TextFile, dialect: Dialect, start: int) -> bool:
    for offset in range(start, dialect.stop, _LOOKAHEAD_BYTES):
        units = to_units(file.read(offset, offset + _LOOKAHEAD_BYTES), dialect)
        ends = _ends(units, dialect)
        if (deciding := np.flatnonzero(ends | _visible(units, dialect))).size:
            return not ends[deciding[0]]
    return False


def _ends(units: NDArray[Any], dialect: Dialect) -> NDArray[np.bool_]:
    ends: NDArray[np.bool_] = units == ord("\n" if dialect.table else dialect.newline)
    return ends | (units == ord("\r")) if dialect.table else ends


def _visible(units: NDArray[Any], dialect: Dialect) -> NDArray[np.bool_]:
    visible: NDArray[np.bool_] = units != ord(dialect.table.delimiter if dialect.table else " ")
    if dialect.table:
        visible &= ~_ends(units, dialect)
    else:
        visible &= units - ord("\t") > ord("\r") - ord("\t")  # unsigned, so lower codes wrap
    return visible


def to_units(data: bytes | memoryview, dialect: Dialect) -> NDArray[Any]:
    unit = dialect.unit
    return np.frombuffer(data, unit, len(data) // unit.itemsize)
