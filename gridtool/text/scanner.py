"""Finds where records start in one block of a file. Blocks are independent, so threads share nothing."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridtool.sizes import KiB
from gridtool.text.dialect import Dialect
from gridtool.text.file import TextFile

_LOOKAHEAD_BYTES = 4 * KiB
_MOST_BITS_A_WORD = 6  # with shorter lines than that, NumPy's own search is faster


class Starts(NamedTuple):
    offsets: NDArray[np.int64]
    skipped: int = 0


def scan_lines(file: TextFile, dialect: Dialect, offset: int, block: memoryview) -> Starts:
    """The records that follow this block's line endings, and in the first block the first record too."""
    width = dialect.unit.itemsize
    units = _units(block, dialect)
    lines = _true_positions(units == ord(dialect.newline))
    lines += 1
    if offset == 0:
        lines = np.insert(lines, 0, dialect.start // width)
    if lines.size and offset + int(lines[-1]) * width >= dialect.stop:
        lines = lines[:-1]
    count = lines.size
    if dialect.format == "jsonl" and count:
        lines = _without_blanks(file, dialect, offset, units, lines)
    if width > 1:
        lines *= width
    lines += offset
    return Starts(lines, count - lines.size)


def _true_positions(mask: NDArray[np.bool_]) -> NDArray[np.int64]:
    """`np.flatnonzero`, but faster for a sparse mask, which it searches 64 places at a time."""
    if mask.size % 64:
        return np.flatnonzero(mask)
    words = np.packbits(mask, bitorder="little").view("<u8")
    bases = np.flatnonzero(words != 0)
    words = words[bases]
    if not words.size or np.bitwise_count(words).max() > _MOST_BITS_A_WORD:
        return np.flatnonzero(mask) if words.size else bases
    bases *= 64
    found = []
    while words.size:  # each round takes the lowest set bit of every word
        below = words - 1
        found.append(bases + np.bitwise_count(below & ~words))
        words &= below
        left = np.flatnonzero(words != 0)
        words, bases = words[left], bases[left]
    return np.sort(np.concatenate(found), kind="stable")


def _without_blanks(
    file: TextFile, dialect: Dialect, offset: int, units: NDArray[Any], lines: NDArray[np.int64]
) -> NDArray[np.int64]:
    # Nearly every line shows by its first character that it is not blank.
    if lines[-1] < units.size and units[lines].min() > ord(" "):
        return lines
    kept = np.logical_or.reduceat(np.append(_visible(units), False), lines)
    if not kept[-1]:  # the last line goes on in the next block
        kept[-1] = _shows_before_line_end(file, dialect, offset + units.nbytes)
    return lines[kept]


def _shows_before_line_end(file: TextFile, dialect: Dialect, start: int) -> bool:
    for offset in range(start, dialect.stop, _LOOKAHEAD_BYTES):
        units = _units(file.read(offset, offset + _LOOKAHEAD_BYTES), dialect)
        ends = units == ord(dialect.newline)
        if (deciding := np.flatnonzero(ends | _visible(units))).size:
            return not ends[deciding[0]]
    return False


def _visible(units: NDArray[Any]) -> NDArray[np.bool_]:
    """True for all but ASCII white space: the space, and tab to carriage return."""
    visible: NDArray[np.bool_] = units - ord("\t") > ord("\r") - ord("\t")  # unsigned, so lower codes wrap
    visible &= units != ord(" ")
    return visible


def _units(data: bytes | memoryview, dialect: Dialect) -> NDArray[Any]:
    unit = dialect.unit
    return np.frombuffer(data, unit, len(data) // unit.itemsize)
