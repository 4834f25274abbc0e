"""Find labels such as 1.1 and 1.10, which are one number, however far apart they lie.

Reading a table again as text costs more than reading it did. So that is done only if a column begins as
labels might, and the bytes hold a cell such as 1.10.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from gridtool.formats.table.blocks import Block
from gridtool.formats.table.columns import Cell, Column
from gridtool.runtime.threads import thread_map

_MOST_VERSIONS = 100  # a column of more values, whole numbers among them, holds measurements
_MOST_KEPT = 1000  # of a block's cells that end in a zero
_WINDOW_BYTES = 1 << 17  # so that the masks stay in the processor's cache
_ZERO = ord("0")


def find_twins(blocks: Sequence[Block], columns: Sequence[Column], workers: int) -> None:
    unsettled = {
        it.name: it for it in columns if it.counts["fraction"] and not it.is_text and "twin" not in it.first
    }
    if len(blocks) < 2 or not unsettled or not (names := _like_labels(blocks[0], list(unsettled))):
        return
    ending_in_zero: dict[str, dict[str, Cell]] = {}
    for found in thread_map(partial(_cells_ending_in_zero, names), blocks, workers):
        for name, cell in found:
            ending_in_zero.setdefault(name, {}).setdefault(cell.text.rstrip("0"), cell)
    if ending_in_zero:
        for found in thread_map(partial(_spelled_otherwise, ending_in_zero), blocks, workers):
            for name, cell in found:
                unsettled[name].first.setdefault("twin", cell)


def _like_labels(block: Block, names: list[str]) -> list[str]:
    frame, cells = block.split({})[names], pl.all().str.strip_chars()
    is_measured = frame.select(
        cells.str.contains(r"^[-+][.,]?[0-9]|[0-9][eE]|[.,][0-9]{4}").any()
        | (cells.str.contains(r"[.,][0-9]{2}").all() & (cells.count() > 0))
        | (cells.str.contains(r"^[0-9]+([.,]0+)?$").any() & (cells.n_unique() > _MOST_VERSIONS))
    )
    return [name for name, it in zip(names, is_measured.row(0), strict=True) if not it]


def _cells_ending_in_zero(names: list[str], block: Block) -> list[tuple[str, Cell]]:
    data = block.data()
    windows = (data[at : at + _WINDOW_BYTES + 4] for at in range(0, len(data), _WINDOW_BYTES))
    if not any(map(_has_needless_zero, windows)):
        return []
    frame, found = block.split({}), []
    for name in names:
        cells = frame[name].str.strip_chars()
        rows = (cells.str.contains(r"^[0-9]+[.,][0-9]*[1-9]0+$") & cells.is_first_distinct()).arg_true()
        found += [(name, Cell(*block.find(row), cells[row])) for row in rows.head(_MOST_KEPT)]
    return found


def _has_needless_zero(data: bytes) -> bool:
    """Whether two or three decimals end in a zero, and are not all zeros."""
    digits = np.frombuffer(b"\n\n\n" + data, np.uint8) - _ZERO
    lasts = np.flatnonzero((digits[:-1] == 0) & (digits[1:] > 9))
    one, two, three = (digits[lasts - back] for back in (1, 2, 3))
    point, comma = np.frombuffer(b".,", np.uint8) - _ZERO
    has_two = ((two == point) | (two == comma)) & (one > 0)
    has_three = ((three == point) | (three == comma)) & (two <= 9) & (one | two > 0)
    return bool(((has_two | has_three) & (one <= 9)).any())


def _spelled_otherwise(known: dict[str, dict[str, Cell]], block: Block) -> list[tuple[str, Cell]]:
    """`known` has each column's cells under their shortest spellings."""
    frame, found = block.split({}), []
    for name, own in known.items():
        cells = frame[name].str.strip_chars().unique(maintain_order=True)
        alike = cells.filter(cells.str.strip_chars_end("0").is_in(list(own)))
        found += [(name, cell) for text in alike if (cell := own[text.rstrip("0")]).text != text][:1]
    return found
