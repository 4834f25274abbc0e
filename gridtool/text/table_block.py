"""Finds where rows start in one block of a table, exactly as Python's `csv` module would.

Each kind of character becomes a mask of one bit a place, and a running XOR of the quotes tells what is inside
them. That holds while every opening quote starts a field. A block that breaks the rule first has its stray
quotes taken out of the mask. Escaped characters, and the quotes in comments, are painted over beforehand.
"""

from typing import NamedTuple

import numpy as np

from gridtool.text.bits import Bits, pack, positions, running_xor, shifted
from gridtool.text.dialect import Dialect
from gridtool.text.file import TextFile
from gridtool.text.quotes import FEED, QUOTE, RETURN, Places, State, is_among, painted, stray_quotes
from gridtool.text.scanner import LOOKAHEAD_BYTES, Starts, without_blanks

_BACKSLASH = ord("\\")
_TAIL_WORDS = 64

Spans = tuple[tuple[int | None, int], ...]


class Quoting(NamedTuple):
    """What is amiss with a block's quotes. Places are offsets in the file."""

    strays: int = 0  # quotes within fields that no quote opened
    loose: int = 0  # quoted fields that go on after their closing quote
    # Where those of them open and close that may span lines. None is in an earlier block.
    suspects: Spans = ()
    last_opening: int | None = None
    follows_backslash: bool = False  # whether any quote does


class Scan(NamedTuple):
    span: tuple[int, int]
    entry: State
    exit: State
    starts: Starts
    quoting: Quoting


def scan_block(
    file: TextFile, dialect: Dialect, offset: int, block: memoryview, entry: State | None = None
) -> Scan | None:
    """Without an `entry`, it guesses the state that the block begins in."""
    table, width = dialect.table, dialect.unit.itemsize
    assert table
    start, stop = max(offset, dialect.start), min(offset + len(block), dialect.stop)
    if needs_paint := table.escape or table.inner_comments:  # whole lines begin in no escape or comment
        start = _next_line(file, dialect, start, stop)
        stop = _next_line(file, dialect, stop, dialect.stop) if start < stop else start
        offset, block = start, memoryview(file.read(start, stop))
    if stop - start < width:
        return None
    units = dialect.units(block[start - offset : stop - offset])
    before = int(dialect.units(file.read(start - width, start))[0]) if start > dialect.start else FEED
    separators, scratch = tuple(map(ord, table.delimiter + "\r\n")), np.empty(units.size, np.bool_)
    is_known = entry is not None or start == dialect.start or table.inner_comments
    entry = entry or State(False, before in separators or (table.quoted and before == QUOTE))
    if needs_paint:
        units = painted(units, table, entry)

    def mask(code: int) -> Bits:
        return pack(np.equal(units, code, out=scratch))

    def may_hold(code: int) -> bool:  # several times faster than making the mask
        return code in block.obj  # type: ignore[operator]

    ends = feeds = mask(FEED)
    after_end = shifted(ends, before == FEED)
    if before == RETURN or may_hold(RETURN):
        returns = mask(RETURN)
        ends = feeds | returns
        after_end |= shifted(returns, before == RETURN) & ~feeds

    follows_closing = entry == (False, True) and before == QUOTE
    ends_inside, ends_in_quote, quoting = entry.inside, False, Quoting()
    if table.quoted and (follows_closing or may_hold(QUOTE)):
        quotes, strays = mask(QUOTE), 0
        follows_backslash = (
            table.may_escape
            and (before == _BACKSLASH or may_hold(_BACKSLASH))
            and bool((quotes & shifted(mask(_BACKSLASH), before == _BACKSLASH)).any())
        )
        borders = ends | quotes
        for delimiter in table.delimiter:
            borders |= mask(ord(delimiter))
        mid_field = quotes & ~shifted(borders, entry.acts)  # such a quote cannot open a field
        inside = running_xor(quotes, entry.inside)
        if (mid_field & inside).any():
            if not is_known and not (mid_field & ~inside).any():
                entry, inside, follows_closing = State(True, True), ~inside, False
            else:
                places = stray_quotes(units, quotes, table.delimiter, entry)
                scratch[:], scratch[places] = False, True
                quotes, strays = quotes ^ pack(scratch), places.size
                inside = running_xor(quotes, entry.inside)
        outside = ~(inside ^ quotes)  # before each place
        after_end &= outside
        after_closing = shifted(quotes & ~outside, follows_closing)
        loose = np.bitwise_and(np.invert(borders, out=borders), after_closing, out=borders)
        places = positions(loose) if loose.any() else np.empty(0, np.int64)
        places = places[places < units.size]
        # Only the last field can go on in the next block, and it seldom opens far from the end.
        for first in (0,) if places.size else (max(0, quotes.size - _TAIL_WORDS), 0):
            openings = positions(quotes[first:] & inside[first:] & ~after_closing[first:]) + 64 * first
            if openings.size:
                break
        suspects = _suspects(places, openings, ends & inside, start, width) if places.size else ()
        last_opening = start + int(openings[-1]) * width if openings.size else None
        quoting = Quoting(strays, places.size, suspects, last_opening, follows_backslash)
        word, bit = divmod(units.size - 1, 64)
        ends_inside, ends_in_quote = bool(int(inside[word]) >> bit & 1), bool(int(quotes[word]) >> bit & 1)
    elif entry.inside:
        after_end[:] = 0

    rows = positions(after_end)
    rows = rows[:-1] if rows.size and rows[-1] == units.size else rows
    count = rows.size
    if count and not table.keeps_empty:
        rows = without_blanks(file, dialect, start, units, rows)
    if table.inner_comments and table.comment:
        rows = rows[units[rows] != ord(table.comment)]
    if width > 1:
        rows *= width
    rows += start
    exit = State(ends_inside, ends_inside or ends_in_quote or int(units[-1]) in separators)
    return Scan((start, stop), entry, exit, Starts(rows, count - rows.size), quoting)


def _suspects(loose: Places, openings: Places, inner_ends: Bits, start: int, width: int) -> Spans:
    opened, breaks = np.append(-1, openings), positions(inner_ends)
    opened = opened[opened.searchsorted(loose) - 1]
    may_span = (opened < 0) | (breaks.searchsorted(opened) < breaks.searchsorted(loose))
    pairs = zip(opened[may_span].tolist(), loose[may_span].tolist(), strict=True)
    return tuple((start + a * width if a >= 0 else None, start + b * width) for a, b in pairs)


def _next_line(file: TextFile, dialect: Dialect, start: int, stop: int) -> int:
    """The first place from `start` that follows a line ending with no escape before it, or else `stop`."""
    assert dialect.table
    width, escape = dialect.unit.itemsize, dialect.table.escape
    if start == dialect.start:
        return start
    for offset in range(start, stop, LOOKAHEAD_BYTES):
        base = max(dialect.start, offset - 2 * width)
        units = dialect.units(file.read(base, min(offset + LOOKAHEAD_BYTES, stop)))
        is_end = is_among(units, "\r\n")
        if escape:
            is_end[1:] &= units[:-1] != ord(escape)
        found = base + (np.flatnonzero(is_end) + 1) * width
        if (found := found[found >= offset]).size:
            return int(found[0])
    return stop
