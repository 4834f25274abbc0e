"""A CSV or TSV file as blocks of clean records, for a parser to turn into columns."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Unpack

from gridtool.errors import GridtoolError
from gridtool.io.paths import PathLike
from gridtool.io.places import location
from gridtool.io.pool import Handles, indexed_files
from gridtool.io.source import Location
from gridtool.text.dialect import DialectOptions, Options, given
from gridtool.text.doubts import HEADERLESS, doubts_on, headerless_shards
from gridtool.text.fields import is_missing
from gridtool.text.inference.titles import MARKS
from gridtool.text.many import map_locations
from gridtool.text.notes import notes_on
from gridtool.text.records import RecordFile


def open_table(
    path: PathLike | Location, index_dir: PathLike | None = None, **options: Unpack[DialectOptions]
) -> "TableFile":
    """Uses the file's index if that is current, and else one in the cache folder, which remembers nothing."""
    return _open(given(**options), index_dir, False, location(path))


def _open(
    options: Options, index_dir: PathLike | None, is_one_of_many: bool, path: Location, *_: object
) -> "TableFile":
    file = RecordFile(
        path, options | {"format": "csv"}, private=True, index_dir=index_dir, is_one_of_many=is_one_of_many
    )
    return TableFile(file, index_dir)


def open_shards(
    paths: Sequence[Location],
    index_dir: PathLike | None,
    workers: int | None,
    **options: Unpack[DialectOptions],
) -> list["TableFile"]:
    """Files that are parts of one table."""
    job = partial(_open, given(**options), index_dir, len(paths) > 1)
    tables = list(map_locations(job, paths, workers, None))
    options["header"] = False
    for number in headerless_shards([(it.names, it.dialect) for it in tables]):
        tables[number] = open_table(paths[number], index_dir, **options)
        tables[number].notes.append(f"{paths[number]}: {HEADERLESS}")
    return tables


class TableFile:
    """Records are numbered from 0, below the header. Safe across threads, forks and pickling."""

    def __init__(self, file: RecordFile, index_dir: PathLike | None = None) -> None:
        table = file.header.dialect.table
        assert table
        self._open: Handles[RecordFile] = Handles(indexed_files)
        self._open.keep("0", file)
        self._header, self._index_dir = file.header, index_dir
        self.path = file.path.absolute()
        self.dialect, self.delimiter, self.columns = table, table.delimiter, table.columns
        self.names = file.names()  # None without a header
        self.units = _units(file)  # one a column, and empty where it has none
        self.notes = notes_on(file.path, file.header)
        self.doubts = doubts_on(file)

    def __len__(self) -> int:
        return self._header.records

    def block(self, start: int, stop: int) -> bytes:
        """The records from `start` up to `stop` in UTF-8, each ended by LF, without skipped rows."""
        stop = min(stop, len(self))
        return self._file.block(start, stop) if start < stop else b""

    def nbytes(self, start: int, stop: int) -> int:
        """How many bytes of the file those records take."""
        if start <= 0 < len(self) <= stop:  # which needs no open file
            return self._header.dialect.stop - self._header.dialect.start
        first, last = (self._file.offset(min(it, len(self))) for it in (start, stop))
        return max(0, last - first)

    def line_number(self, record: int) -> int:
        """The line, from 1, that a record starts on. This reads the file up to there."""
        if not 0 <= record < len(self):
            raise GridtoolError(f"{self.path}: no record {record}; there are {len(self):,}")
        return self._file.line_number(record)

    @property
    def _file(self) -> RecordFile:
        return self._open.get("0") or self._open.keep(
            "0",
            RecordFile(
                self.path, self._header.options, private=True, index_dir=self._index_dir, was=self._header
            ),
        )


def _units(file: RecordFile) -> list[str]:
    cells = [cell.strip() for cell in file.units()]
    if cells and (mark := (file.header_row() or " ")[0]) in MARKS:  # as `#yr` below `#YY`
        cells[0] = cells[0].removeprefix(mark).strip()
    cells = [re.sub(r"^\[(.*)\]$|^\(([^()]*)\)$", r"\1\2", cell) for cell in cells]
    return ["" if is_missing(cell) and cell != "nA" else cell for cell in cells]
