"""Find, in a block's bytes, the cells whose spelling polars would lose by reading them as numbers."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

_ZERO, _PLUS, _COMMA, _MINUS = b"0+,-"
_WINDOW_BYTES = 1 << 18  # so that the masks stay in the processor's cache
_AFTER_LETTER = np.arange(1, 6)[:, None]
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
    units = np.frombuffer(data, np.uint8)
    count = int(data[:1] == b"0" and data[1:2].isdigit())
    letters = []
    for start in range(0, len(data), _WINDOW_BYTES):
        stop = start + _WINDOW_BYTES
        count += _count_padded(units[start : stop + 2], delimiter)
        present = (it for it in b"eE" if data.find(it, start, stop) >= 0)
        letters += [start + (units[start:stop] == it).nonzero()[0] for it in present]
    return count + _correct_for_exponents(units, np.concatenate(letters)) if letters else count


def _count_padded(window: NDArray[np.uint8], delimiter: int) -> int:
    before = window[:-2]
    found = before <= _MINUS  # a sign, a quote, a comma or white space
    if delimiter != _COMMA:
        found &= before != _COMMA
        found |= before == delimiter
    found &= window[1:-1] == _ZERO
    found &= window[2:] - _ZERO < 10
    return int(np.count_nonzero(found))


def _correct_for_exponents(units: NDArray[np.uint8], letters: NDArray[np.intp]) -> int:
    """The zero of e-05 pads no number, while from e-200 on a number may vanish."""
    # The data ends in a newline, which thus stands for whatever lies past it.
    signs = units.take(letters + 1, mode="clip")
    at = letters[(signs == _MINUS) | (signs == _PLUS)]
    if not at.size:
        return 0
    after = units.take(at + _AFTER_LETTER, mode="clip")
    is_digit = after - _ZERO < 10
    is_padded = (after[1] == _ZERO) & is_digit[2]
    is_tiny = (after[0] == _MINUS) & is_digit[2] & is_digit[3] & ((after[1] > _ZERO + 1) | is_digit[4])
    return int(np.count_nonzero(is_tiny) - np.count_nonzero(is_padded))


def _has_many_zeros(data: bytes) -> bool:
    """Whether so many zeros run together that a number may vanish with a short exponent, or none."""
    # Such a run covers whole words, which are much faster to look at than bytes.
    words = np.frombuffer(data, np.uint64, len(data) // 8)[::8]
    return bool((words == int.from_bytes(_MANY_ZEROS[:8])).any()) and _MANY_ZEROS in data
