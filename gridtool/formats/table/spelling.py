"""Find, in a block's bytes, the cells whose spelling polars would lose by reading them as numbers."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

_ZERO, _PLUS, _COMMA, _MINUS, _E = b"0+,-e"
_WINDOW_BYTES = 1 << 17  # so that the masks stay in the processor's cache
_REACH = 6  # of the longest pattern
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
        suspects -= _count_suspects(cells.str.join("\n").cast(pl.Binary).item(), ord(delimiter))
    return suspects != 0


def _count_suspects(data: bytes, delimiter: int) -> int:
    units = np.frombuffer(data, np.uint8)
    has_exponents = b"e" in data or b"E" in data
    count = 0
    for start in range(0, len(units), _WINDOW_BYTES):
        # Each window has two bytes before it and a pattern's reach after, which are newlines past the ends.
        window = units[max(0, start - 2) : start + _WINDOW_BYTES + _REACH]
        if not start or len(window) < 2 + _WINDOW_BYTES + _REACH:
            size = 2 + min(_WINDOW_BYTES, len(units) - start) + _REACH
            window = np.frombuffer((b"\n\n" * (not start) + window.tobytes()).ljust(size, b"\n"), np.uint8)
        count += _count_in(window, delimiter, has_exponents)
    return count


def _count_in(window: NDArray[np.uint8], delimiter: int, has_exponents: bool) -> int:
    def at(array: np.ndarray, shift: int) -> np.ndarray:
        return array[2 + shift : len(array) - _REACH + shift]

    is_digit, is_zero, before = window - _ZERO < 10, window == _ZERO, at(window, -1)
    begins = before <= _MINUS  # a sign, a quote, a comma or white space
    if delimiter != _COMMA:
        begins = (begins & (before != _COMMA)) | (before == delimiter)
    found = begins & at(is_zero, 0)
    found &= at(is_digit, 1)
    if has_exponents:
        is_e = window | 32 == _E
        found &= ~(at(is_e, -2) & ((before == _MINUS) | (before == _PLUS)))
        is_long = at(is_e, -1) & (at(window, 0) == _MINUS) & at(is_digit, 2) & at(is_digit, 3)
        if is_long.any():  # from e-200 on
            found |= is_long & ((at(window, 1) > _ZERO + 1) | at(is_digit, 4))
    return int(np.count_nonzero(found))


def _has_many_zeros(data: bytes) -> bool:
    """Whether so many zeros run together that a number may vanish with a short exponent, or none."""
    # Such a run covers whole words, which are much faster to look at than bytes.
    words = np.frombuffer(data, np.uint64, len(data) // 8)[::8]
    return bool((words == int.from_bytes(_MANY_ZEROS[:8])).any()) and _MANY_ZEROS in data
