"""What the files of one dataset tell of each other's first rows."""

from contextlib import suppress
from typing import NamedTuple

from gridtool.errors import GridtoolError
from gridtool.text.records import RecordFile

HEADERLESS = "no other file begins with its first row, so that is a record; pass --header if it names columns"


class Top(NamedTuple):
    names: list[str] | None
    is_guess: bool

    @classmethod
    def of(cls, file: RecordFile) -> "Top":
        table = file.header.dialect.table
        with suppress(GridtoolError):  # a header that does not decode is an error only when it is asked for
            return cls(file.names(), bool(table and table.header_is_guess))
        return cls(None, False)


def headerless_shards(tops: list[Top]) -> list[int]:
    """The files whose first row was taken as a header for want of a sign, if those rows all differ."""
    rows = [top.names for top in tops if top.names]
    if len(tops) < 2 or len(rows) > sum(top.is_guess for top in tops) or len(set(map(len, rows))) != 1:
        return []
    cells = [frozenset(cell.strip().casefold() for cell in row) for row in rows]
    is_shared = len(set(cells)) < len(cells) or (len(cells) > 1 and frozenset.intersection(*cells))
    return [] if is_shared else [number for number, top in enumerate(tops) if top.names]
