"""Finds where records start in one block of a file. Blocks are independent, so threads share nothing."""

from typing import NamedTuple

import numpy as np

from gridtool.sizes import KiB
from gridtool.text.bits import pack, positions
from gridtool.text.dialect import Dialect
from gridtool.text.fields import ALIGNED
from gridtool.text.file import TextFile
from gridtool.text.quotes import Places, Units, is_among

LOOKAHEAD_BYTES = 4 * KiB


class Starts(NamedTuple):
    offsets: Places
    skipped: int = 0


def scan_lines(file: TextFile, dialect: Dialect, offset: int, block: memoryview) -> Starts:
    """The records that follow this block's line endings, and in the first block the first record too."""
    width = dialect.unit.itemsize
    units = dialect.units(block)
    lines = positions(pack(units == ord(dialect.newline)))
    lines += 1
    if offset <= dialect.start < offset + len(block):
        lines = np.insert(lines, 0, (dialect.start - offset) // width)
    if lines.size and offset + int(lines[-1]) * width >= dialect.stop:
        lines = lines[:-1]
    count = lines.size
    if dialect.format == "jsonl" and count:
        lines = without_blanks(file, dialect, offset, units, lines)
    if width > 1:
        lines *= width
    lines += offset
    return Starts(lines, count - lines.size)


def without_blanks(file: TextFile, dialect: Dialect, offset: int, units: Units, lines: Places) -> Places:
    """The lines that hold more than white space and, in a table, more than delimiters."""
    table = dialect.table
    ends = "\r\n" if table else dialect.newline
    kinds = {ALIGNED, table.delimiter} if table else {" \t\n\v\f\r"}
    # Nearly every line shows by its first character that it is not blank.
    firsts = units[lines] if lines[-1] < units.size else None
    kept = None
    for blank in (kind + ends for kind in kinds):
        if firsts is not None and not is_among(firsts, blank).any():
            continue
        # Most others show it by one of their last.
        shows = ~is_among(units.take(np.maximum(lines, np.append(lines[1:] - 3, 0)), mode="clip"), blank)
        shows[-1] = not is_among(units[lines[-1] :], blank).all()
        if not shows[:-1].all():
            shows = np.logical_or.reduceat(np.append(~is_among(units, blank), False), lines)
        if not shows[-1] and not is_among(units[lines[-1] :], ends).any():  # it goes on in the next block
            shows[-1] = _shows_before_line_end(file, dialect, offset + units.nbytes, blank, ends)
        kept = shows if kept is None else kept & shows
    return lines if kept is None else lines[kept]


def _shows_before_line_end(file: TextFile, dialect: Dialect, start: int, blank: str, ends: str) -> bool:
    for offset in range(start, dialect.stop, LOOKAHEAD_BYTES):
        units = dialect.units(file.read(offset, offset + LOOKAHEAD_BYTES))
        is_end = is_among(units, ends)
        if (deciding := np.flatnonzero(is_end | ~is_among(units, blank))).size:
            return not is_end[deciding[0]]
    return False
