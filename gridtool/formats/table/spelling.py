"""Find, in a block's bytes, the cells whose spelling polars would lose by reading them as numbers."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

_ZERO, _PLUS, _COMMA, _MINUS = b"0+,-"
_WINDOW_BYTES = 1 << 18  # so that the masks stay in the processor's cache
_MARGIN = 3  # how far from a place its neighbours are looked at
_LOWER_CASE = 0x20
_MANY_ZEROS = b"0" * 100


def loses_spelling(data: bytes, frame: pl.DataFrame, delimiter: str) -> bool:
    """Whether a numeric column of `frame`, read from `data`, had a cell such as 007.1 or 1e-400."""
    texts = [cells for cells in frame.get_columns() if cells.dtype == pl.String]
    if len(texts) == frame.width:
        return False
    if _has_many_zeros(data):
        return True
    if not (suspects := _count_suspects(data, ord(delimiter))):
        return False
    # Counting them again in the text columns is far cheaper than finding the column of each.
    for cells in texts:
        lines = cells.str.join("\n").cast(pl.Binary).item() + b"\n"
        suspects -= _count_suspects(lines, ord(delimiter))
    return suspects != 0


def _count_suspects(data: bytes, delimiter: int) -> int:
    units, count = np.frombuffer(data, np.uint8), 0
    for start in range(0, len(data), _WINDOW_BYTES):
        first, last = start - _MARGIN, start + _WINDOW_BYTES + _MARGIN
        window = units[max(first, 0) : last]
        if first < 0 or last > len(data):
            before, after = max(-first, 0), min(max(last - len(data), 0), _MARGIN)
            window = np.frombuffer(b"\n" * before + window.tobytes() + b"\n" * after, np.uint8)
        has_letter = any(data.find(it, max(first, 0), last) >= 0 for it in b"eE")
        count += _count_in_window(window, delimiter, has_letter)
    return count


def _count_in_window(window: NDArray[np.uint8], delimiter: int, has_letter: bool) -> int:
    """Of the places within its margins, how many start a padded number or an exponent from e-200 down."""

    def at(step: int) -> NDArray[np.uint8]:
        return window[_MARGIN + step : window.size - _MARGIN + step]

    def is_digit(step: int) -> NDArray[np.bool_]:
        return at(step) - _ZERO < 10

    padded = at(-1) <= _MINUS  # a sign, a quote, a comma or white space
    if delimiter != _COMMA:
        padded &= at(-1) != _COMMA
        padded |= at(-1) == delimiter
    padded &= at(0) == _ZERO
    padded &= is_digit(1)
    if not has_letter:
        return int(np.count_nonzero(padded))
    follows_letter = at(-2) | _LOWER_CASE == ord("e")
    tiny = follows_letter & (at(-1) == _MINUS)
    padded &= ~(tiny | follows_letter & (at(-1) == _PLUS))  # the zero of e-05 pads no number
    tiny &= is_digit(2)
    if tiny.any():
        tiny &= is_digit(1) & ((at(0) > _ZERO + 1) | is_digit(3))
    return int(np.count_nonzero(padded) + np.count_nonzero(tiny))


def _has_many_zeros(data: bytes) -> bool:
    """Whether so many zeros run together that a number may vanish with a short exponent, or none."""
    # Such a run covers whole words, which are much faster to look at than bytes.
    words = np.frombuffer(data, np.uint64, len(data) // 8)[::8]
    return bool((words == int.from_bytes(_MANY_ZEROS[:8])).any()) and _MANY_ZEROS in data
