"""Finds where the records of a CSV or TSV file start, exactly as Python's `csv` module would.

Each kind of character becomes a mask of one bit a place, and a running XOR of the quotes tells what is inside
them. That holds while every opening quote starts a field. A block that breaks the rule first has its stray
quotes taken out of the mask. Threads guess the state that their block begins in; a wrong guess is done again.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridtool.errors import GridtoolError
from gridtool.sizes import MiB
from gridtool.text.bits import Bits, pack, positions, running_xor, shifted
from gridtool.text.dialect import Dialect
from gridtool.text.file import BlockPass, TextFile
from gridtool.text.scanner import Starts, to_units, without_blanks

_QUOTE, _FEED, _RETURN = b'"\n\r'


class LooseQuotesError(Exception):
    """The table is `strict`, and has a quote that is only text."""


class State(NamedTuple):
    inside: bool  # a quoted field
    acts: bool  # whether a quote here would open or close one, and not be text


class Scan(NamedTuple):
    span: tuple[int, int]
    entry: State
    exit: State
    starts: Starts
    is_strict: bool


def scan_table(file: TextFile, dialect: Dialect, blocks: BlockPass) -> Iterator[Starts]:
    assert dialect.table
    if dialect.table.header_start is not None:  # its quotes count too
        header = replace(dialect, start=dialect.table.header_start, stop=dialect.start)
        whole = memoryview(file.read(header.start, header.stop))
        list(_chain(file, header, [_scan(file, header, header.start, whole)]))
    yield from _chain(file, dialect, blocks.map(partial(_scan, file, dialect)))


def line_at(file: TextFile, dialect: Dialect, offset: int) -> int:
    """The number, from 1, of the line that starts at `offset`."""
    line, width = 1, dialect.unit.itemsize
    for start in range(0, offset, MiB):
        units = to_units(file.read(start, min(start + MiB + width, offset)), dialect)
        feeds, returns = units == _FEED, units == _RETURN
        returns[:-1] &= ~feeds[1:]
        line += int(np.count_nonzero((feeds | returns)[: MiB // width]))
    return line


def _chain(file: TextFile, dialect: Dialect, scans: Iterable[Scan | None]) -> Iterator[Starts]:
    assert dialect.table
    state, last = State(False, True), dialect.start
    for scan in filter(None, scans):
        if scan.entry != state:
            scan = _scan(file, dialect, scan.span[0], memoryview(file.read(*scan.span)), state) or scan
        if dialect.table.strict and not scan.is_strict:
            raise LooseQuotesError
        state = scan.exit
        last = int(scan.starts.offsets[-1]) if scan.starts.offsets.size else last
        yield scan.starts
    if state.inside and dialect.table.strict:
        raise LooseQuotesError
    if state.inside:
        raise GridtoolError(
            f"{file.path}: the row on line {line_at(file, dialect, last)} opens a quote that never closes; "
            "if quotes are only text here, pass --no-quotes"
        )


def _scan(
    file: TextFile, dialect: Dialect, offset: int, block: memoryview, entry: State | None = None
) -> Scan | None:
    table, width = dialect.table, dialect.unit.itemsize
    assert table
    start, stop = max(offset, dialect.start), min(offset + len(block), dialect.stop)
    if stop - start < width:
        return None
    units = to_units(block[start - offset : stop - offset], dialect)
    before = int(to_units(file.read(start - width, start), dialect)[0]) if start > dialect.start else _FEED
    delimiter, scratch = ord(table.delimiter), np.empty(units.size, np.bool_)
    separators = (delimiter, _FEED, _RETURN)

    def mask(code: int) -> Bits:
        return pack(np.equal(units, code, out=scratch))

    def may_hold(code: int) -> bool:  # several times faster than making the mask
        return code in block.obj  # type: ignore[operator]

    ends = feeds = mask(_FEED)
    after_end = shifted(ends, before == _FEED)
    if before == _RETURN or may_hold(_RETURN):
        returns = mask(_RETURN)
        ends = feeds | returns
        after_end |= shifted(returns, before == _RETURN) & ~feeds

    is_known, is_strict = entry is not None or start == dialect.start, True
    entry = entry or State(False, before in separators or (table.quoted and before == _QUOTE))
    follows_closing = entry == (False, True) and before == _QUOTE
    if table.quoted and may_hold(_QUOTE):
        quotes = mask(_QUOTE)
        borders = mask(delimiter) | ends | quotes
        mid_field = quotes & ~shifted(borders, entry.acts)  # such a quote cannot open a field
        inside = running_xor(quotes, entry.inside)
        if (mid_field & inside).any():
            if not is_known and not (mid_field & ~inside).any():
                entry, inside, follows_closing = State(True, True), ~inside, False
            else:
                quotes, is_strict = _acting_quotes(units, quotes, separators, entry), False
                inside = running_xor(quotes, entry.inside)
        if table.strict and is_strict:
            loose = positions(shifted(quotes & ~inside, follows_closing) & ~borders)
            is_strict = not (loose < units.size).any()
        after_end &= ~(inside ^ quotes)
        word, bit = divmod(units.size - 1, 64)
        ends_inside, ends_in_quote = bool(int(inside[word]) >> bit & 1), bool(int(quotes[word]) >> bit & 1)
    else:
        ends_inside, ends_in_quote = entry.inside, False
        is_strict = not follows_closing or int(units[0]) in separators
        if entry.inside:
            after_end[:] = 0

    rows = positions(after_end)
    rows = rows[:-1] if rows.size and rows[-1] == units.size else rows
    count = rows.size
    if count and not table.keeps_empty:
        rows = without_blanks(file, dialect, start, units, rows)
    if width > 1:
        rows *= width
    rows += start
    exit = State(ends_inside, ends_inside or ends_in_quote or int(units[-1]) in separators)
    return Scan((start, stop), entry, exit, Starts(rows, count - rows.size), is_strict)


def stray_quotes(units: NDArray[np.uint8], delimiter: int) -> NDArray[np.int64]:
    """Where the quotes that are only text lie, in whole rows that hold a quote."""
    quotes = pack(units == _QUOTE)
    _, lengths, _, acts = _runs(units, quotes, (delimiter, _FEED, _RETURN), State(False, True))
    return np.compress(np.repeat(~acts, lengths), positions(quotes))


def _runs(units: NDArray[Any], quotes: Bits, separators: tuple[int, ...], entry: State) -> tuple[Any, ...]:
    """Of each run of quotes: its start, its length, whether that is odd, and whether it is more than text.

    An even run of quotes changes nothing. An odd run flips the state if it follows a separator, and otherwise
    always leaves it outside: it either closes a field or is text.
    """
    after_quote = shifted(quotes, False)
    firsts = positions(quotes & ~after_quote)
    lengths: Any = 1
    if (quotes & after_quote).any():
        lengths = np.append(positions(after_quote & ~quotes), units.size)[: firsts.size] - firsts
    previous = units[firsts - 1]
    starts_field = (previous == separators[0]) | (previous == _FEED) | (previous == _RETURN)
    if firsts[0] == 0:
        starts_field[0] = entry.acts
    is_odd = np.broadcast_to(lengths & 1, firsts.shape).astype(np.bool_)
    flips = np.cumsum(is_odd & starts_field, dtype=np.int32) + entry.inside
    flips -= np.maximum.accumulate(flips * (is_odd & ~starts_field))
    was_inside = np.append(entry.inside, (flips[:-1] & 1).astype(np.bool_))
    return firsts, lengths, is_odd, starts_field | was_inside


def _acting_quotes(units: NDArray[Any], quotes: Bits, separators: tuple[int, ...], entry: State) -> Bits:
    """`quotes` without those that are only text."""
    firsts, _, is_odd, acts = _runs(units, quotes, separators, entry)
    kept = np.zeros(units.size, np.bool_)
    kept[firsts[acts & is_odd]] = True
    if units[-1] == _QUOTE and acts[-1]:  # the next block may go on with this run, so it is kept whole
        kept[firsts[-1] :] = True
    return pack(kept)
