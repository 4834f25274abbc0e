"""Finds where the records of a table start, and judges whether its quotes were read as they were meant.

Threads guess the state that their block begins in; a wrong guess is done again.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.sizes import KiB, MiB
from gridtool.text.dialect import Dialect
from gridtool.text.file import BlockPass, TextFile
from gridtool.text.framed import check_record_size
from gridtool.text.quotes import FEED, RETURN, ROW_START, is_among
from gridtool.text.scanner import Starts
from gridtool.text.table_block import Scan, scan_block

_MOST_PADDING = 256


class LooseQuotesError(Exception):
    """The table is `strict`, and has a quote that is only text."""


class EscapedQuotesError(Exception):
    """The table `may_escape`, and its quotes fit better if a backslash escapes them."""


@dataclass
class _Faults:
    strays: int = 0
    loose: int = 0  # quoted fields that close in their middle, or never
    follows_backslash: bool = False
    unclosed: int | None = None  # where a field opens that never closes
    merged: tuple[int, int] | None = None  # the first field that spans lines and closes in its middle

    def __bool__(self) -> bool:
        return bool(self.strays or self.loose)


def scan_table(file: TextFile, dialect: Dialect, blocks: BlockPass) -> Iterator[Starts]:
    table, faults = dialect.table, _Faults()
    assert table
    longest, last = 0, dialect.start
    for starts in _scan(file, dialect, blocks, faults):
        if file.is_framed and starts.offsets.size:  # decoding limits only each line of a row
            longest = max(longest, int(np.diff(starts.offsets, prepend=last).max()))
            last = int(starts.offsets[-1])
        if table.strict and faults and not faults.follows_backslash:
            raise LooseQuotesError
        yield starts
    if faults and faults.follows_backslash:
        with_escape, left = replace(dialect, table=replace(table, escape="\\", may_escape=False)), _Faults()
        deque(_scan(file, with_escape, BlockPass(file, MiB), left), 0)
        # Fewer strays alone prove nothing: a field of bare JSON keeps its backslashes.
        if not left or left.loose < faults.loose:
            raise EscapedQuotesError
    if table.strict and faults:
        raise LooseQuotesError
    if faults.merged and not table.trusts_quotes:
        first, last = (line_at(file, dialect, it) for it in faults.merged)
        fault = f"a quote on line {first} closes in mid-field on line {last}, making one row of those lines"
    elif faults.unclosed is not None:
        fault = f"the row on line {line_at(file, dialect, faults.unclosed)} opens a quote that never closes"
    else:
        if file.is_framed:
            check_record_size(max(longest, dialect.stop - last), file.path)
        return
    raise GridtoolError(f"{file.path}: {fault}; if quotes are only text here, pass --no-quotes")


def line_at(file: TextFile, dialect: Dialect, offset: int) -> int:
    """The number, from 1, of the line that holds `offset`."""
    return next(lines_at(file, dialect, [offset]))


def lines_at(file: TextFile, dialect: Dialect, ascending: Iterable[int]) -> Iterator[int]:
    """As `line_at` for each, in one pass."""
    line, width = 1, dialect.unit.itemsize
    for before, offset in pairwise([0, *ascending]):
        for start in range(before, offset, MiB):
            units = dialect.units(file.read(start, min(start + MiB, offset) + width))
            ends = units == (FEED if dialect.table else ord(dialect.newline))
            if dialect.table:
                returns = units == RETURN
                returns[:-1] &= ~ends[1:]
                ends |= returns
            line += int(np.count_nonzero(ends[: min(MiB, offset - start) // width]))
        yield line


def _scan(file: TextFile, dialect: Dialect, blocks: BlockPass, faults: _Faults) -> Iterator[Starts]:
    if dialect.table and dialect.table.header_start is not None:  # its quotes count too
        header = replace(dialect, start=dialect.table.header_start, stop=dialect.start)
        whole = memoryview(file.read(header.start, header.stop))
        list(_chain(file, header, [scan_block(file, header, header.start, whole)], faults))
    yield from _chain(file, dialect, blocks.map(partial(scan_block, file, dialect)), faults)


def _chain(
    file: TextFile, dialect: Dialect, scans: Iterable[Scan | None], faults: _Faults
) -> Iterator[Starts]:
    state, last_row, opening = ROW_START, dialect.start, dialect.start
    for scan in filter(None, scans):
        if scan.entry != state:
            scan = scan_block(file, dialect, scan.span[0], memoryview(file.read(*scan.span)), state) or scan
        state, quoting = scan.exit, scan.quoting
        faults.strays += quoting.strays
        faults.loose += quoting.loose
        faults.follows_backslash |= quoting.follows_backslash
        fields = ((opening if start is None else start, stop) for start, stop in quoting.suspects)
        faults.merged = faults.merged or next((it for it in fields if _merges_rows(file, dialect, *it)), None)
        opening = opening if quoting.last_opening is None else quoting.last_opening
        last_row = int(scan.starts.offsets[-1]) if scan.starts.offsets.size else last_row
        yield scan.starts
    if state.inside:
        faults.loose += 1
        faults.unclosed = last_row


def _merges_rows(file: TextFile, dialect: Dialect, start: int, stop: int) -> bool:
    """Whether the quotes around these bytes enclose a line ending, and more than padding follows them."""
    assert dialect.table
    after = dialect.units(file.read(stop, min(stop + _MOST_PADDING, dialect.stop)))
    if is_among(after[after != ord(" ")][:1], dialect.table.delimiter + "\r\n").all():
        return False
    pieces = (file.read(at, min(at + 64 * KiB, stop)) for at in range(start, stop, 64 * KiB))
    return any(is_among(dialect.units(piece), "\r\n").any() for piece in pieces)
