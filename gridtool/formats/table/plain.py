"""Rewrite a block of records as the plain CSV that polars reads correctly, without a loop over its cells."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from gridtool.text.bits import pack, running_xor
from gridtool.text.dialect import Table
from gridtool.text.fields import ALIGNED
from gridtool.text.quotes import FEED, QUOTE, Places, Units, escaped, is_among, stray_quotes

_SPACE = ord(" ")


@dataclass(frozen=True)
class PlainCsv:
    data: bytes
    delimiter: str
    quotes: Places
    stand_ins: dict[str, str]  # control characters that the data lacked, and the text that each replaces

    def restored(self, cells: pl.Series) -> pl.Series:
        for stand_in, text in self.stand_ins.items() if cells.dtype == pl.String else ():
            cells = cells.str.replace_all(stand_in, text, literal=True)
        return cells


def plain_csv(data: bytes, table: Table) -> PlainCsv | None:
    """`data` holds no NUL, and ends in a newline. None if it cannot be made plain."""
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
