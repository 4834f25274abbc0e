"""Where each step of a series lies, worked out apart from gridtool's join so that each checks the other."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gridtool.benchmark.methods import FileSteps
from gridtool.errors import GridtoolError
from gridtool.grid.reader import Grid

Date = tuple[int, ...]


@dataclass(frozen=True)
class Holding:
    """What one file has of one field."""

    path: Path
    steps: int | None  # None if it is one step without the dimension
    dates: list[Date]

    def __len__(self) -> int:
        return 1 if self.steps is None else self.steps


def dates(grid: Grid, dim: str | None) -> list[Date]:
    """Empty if the file has none."""
    import cftime

    with suppress(KeyError, IndexError, ValueError, OverflowError, AttributeError):
        times = grid[dim or ""]
        attrs = times.attrs
        found = cftime.num2date(np.ravel(times[...]), attrs["units"], attrs.get("calendar", "standard"))
        return [(it.year, it.month, it.day, it.hour, it.minute, it.second, it.microsecond) for it in found]
    return []


def in_order(holdings: list[Holding]) -> list[FileSteps]:
    """By date, with the earliest file's copy of a repeated one. Without dates, as the files are given."""
    steps = [(held, at) for held in holdings for at in range(len(held))]
    if all(len(held.dates) == len(held) for held in holdings):
        firsts: dict[Date, tuple[Holding, int]] = {}
        for held in sorted(holdings, key=lambda it: min(it.dates, default=())):
            for at, date in enumerate(held.dates):
                firsts.setdefault(date, (held, at))
        steps = [firsts[date] for date in sorted(firsts)]
    pieces: list[FileSteps] = []
    for number, (held, at) in enumerate(steps):
        if pieces and (last := pieces[-1]).path == held.path and last.offset + len(last.steps) == at:
            pieces[-1] = replace(last, steps=range(last.steps.start, number + 1))
        else:
            pieces.append(FileSteps(held.path, range(number, number + 1), held.steps is not None, at))
    return pieces


def require_same_order(path: Path, grid: Grid, dims: list[str], seen: dict[str, tuple[Path, bytes]]) -> None:
    """`seen` keeps the order in which the first file to have each of `dims` labels it."""
    for dim in dims:
        if dim in grid and grid[dim].dims[:1] == (dim,):
            order = np.argsort(grid[dim][...], axis=0, kind="stable").tobytes()
            first, expected = seen.setdefault(dim, (path, order))
            if order != expected:
                raise GridtoolError(
                    f"{path}: orders {dim} differently from {first}, so the methods would read different"
                    " places; bench files that agree, or `gridtool convert` them and bench the result"
                )
