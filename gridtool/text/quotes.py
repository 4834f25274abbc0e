"""Which of a block's quotes enclose fields, and which are only text, escaped, or part of a comment."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridtool.text.bits import Bits, pack, positions, shifted
from gridtool.text.dialect import Table

QUOTE, FEED, RETURN = b'"\n\r'
_PAINT = 0x80  # no delimiter or mark, since those are ASCII

Units = NDArray[Any]
Places = NDArray[np.int64]


class State(NamedTuple):
    inside: bool  # a quoted field
    acts: bool  # whether a quote here would open or close one, and not be text


ROW_START = State(False, True)


def is_among(units: Units, characters: str) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = reduce(np.logical_or, (units == ord(it) for it in characters))
    return found


def escaped(units: Units, escape: str, delimiter: str) -> Places:
    """Where the characters lie that an escape makes text of. Before any other, it is text itself."""
    marks = np.flatnonzero(units[:-1] == ord(escape))
    run_starts = np.maximum.accumulate(marks * (np.diff(marks, prepend=-2) > 1))
    after = marks[(marks - run_starts) % 2 == 0] + 1
    return np.compress(is_among(units[after], f'"\r\n{escape}{delimiter}'), after)


def stray_quotes(units: Units, quotes: Bits, delimiter: str, entry: State = ROW_START) -> Places:
    """Where the quotes that are only text lie. There must be a quote."""
    runs = _runs(units, quotes, delimiter, entry)
    flips = np.cumsum(runs.flips, dtype=np.int32) + entry.inside
    flips -= np.maximum.accumulate(flips * runs.resets)
    was_inside = np.append(entry.inside, (flips[:-1] & 1).astype(np.bool_))
    is_text = ~(runs.starts_field | was_inside)
    if np.ndim(runs.lengths) == 0:
        return np.compress(is_text, runs.firsts)
    return np.compress(np.repeat(is_text, runs.lengths), positions(quotes))


def painted(units: Units, table: Table, entry: State) -> Units:
    """A copy in which escaped characters, and the quotes in comments, are plain text."""
    units, comment = units.copy(), table.comment if table.inner_comments else None
    if table.escape:
        places = escaped(units, table.escape, table.delimiter)
        if comment and (is_end := is_among(units[places], "\r\n")).any():  # a comment ends at any line end
            starts = np.append(0, np.flatnonzero(is_among(units, "\r\n")) + 1)
            firsts = units[starts[starts.searchsorted(places, "right") - 1]]
            places = places[~is_end | (firsts != ord(comment))]
        units[places] = _PAINT
    if comment and table.quoted:
        units[_commented_quotes(units, comment, table.delimiter, entry)] = _PAINT
    return units


def _commented_quotes(units: Units, comment: str, delimiter: str, entry: State) -> Places:
    """Where the quotes in comments lie, in whole lines. A line within a quoted field is no comment."""
    starts = np.append(0, np.flatnonzero(is_among(units[:-1], "\r\n")) + 1)
    marked = np.flatnonzero(units[starts] == ord(comment))
    if not marked.size or not (quotes := pack(units == QUOTE)).any():
        return marked[:0]
    runs = _runs(units, quotes, delimiter, entry)
    first_runs = runs.firsts.searchsorted(np.append(starts, units.size))
    marked = marked[first_runs[marked] < first_runs[marked + 1]]
    # Before each run: how many flips there were, and the run that follows the last reset.
    flips = np.append(0, np.cumsum(runs.flips))
    fresh = np.append(0, np.maximum.accumulate(np.arange(1, flips.size) * runs.resets))
    is_comment, inside, known = np.zeros(starts.size, np.bool_), entry.inside, 0
    for line in marked.tolist():
        run = first_runs[line]
        if fresh[run] > known:
            inside, known = False, fresh[run]
        inside ^= bool((flips[run] - flips[known]) & 1)
        is_comment[line] = not inside
        known = run if inside else first_runs[line + 1]
    places = positions(quotes)
    return np.compress(is_comment[starts.searchsorted(places, "right") - 1], places)


class _Runs(NamedTuple):
    """An even run of quotes changes nothing. An odd one flips the state if it follows a separator, and
    otherwise resets it to outside: it either closes a field or is text."""

    firsts: Places
    lengths: Any  # just 1, if all are
    starts_field: NDArray[np.bool_]
    flips: NDArray[np.bool_]
    resets: NDArray[np.bool_]


def _runs(units: Units, quotes: Bits, delimiter: str, entry: State) -> _Runs:
    after_quote = shifted(quotes, False)
    firsts = positions(quotes & ~after_quote)
    lengths: Any = 1
    if (quotes & after_quote).any():
        lengths = np.append(positions(after_quote & ~quotes), units.size)[: firsts.size] - firsts
    starts_field = is_among(units[firsts - 1], delimiter + "\r\n")
    if firsts[0] == 0:
        starts_field[0] = entry.acts
    is_odd = np.broadcast_to(lengths & 1, firsts.shape).astype(np.bool_)
    return _Runs(firsts, lengths, starts_field, is_odd & starts_field, is_odd & ~starts_field)
