"""Text files as a kind of dataset.

Every method reads one copy of the leading lines or CSV rows, in UTF-8 and without blank ones. So all agree on
what a record is, and no index is left beside the user's files.
"""

import csv
import io
from array import array
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import chain
from operator import length_hint
from pathlib import Path
from typing import Any

import numpy as np

from gridtool.benchmark.kind import INDEX, Kind, MethodInput, Skip, count_unequal, counted
from gridtool.benchmark.sample import sample
from gridtool.benchmark.text_methods import DELIMITER, METHODS, Lines, Numbers, TextCopy, long_fields
from gridtool.benchmark.text_streams import beginning_of, streamed
from gridtool.errors import GridtoolError
from gridtool.io.atomic import replacing
from gridtool.io.places import stamp
from gridtool.io.source import Location
from gridtool.model.arrays import Values
from gridtool.store.typed import Json
from gridtool.text.dialect import find_dialect, find_format
from gridtool.text.fields import ALIGNED
from gridtool.text.framed import open_file
from gridtool.text.gidx import SUFFIX
from gridtool.text.indexing import index, text_paths
from gridtool.text.layout import find_table

# Few, since the other methods scan the file for every request.
_SINGLES, _BATCHES, _BATCH_RECORDS = 10, 4, 256
_GENERATED_BYTES = 100_000_000
_PYARROW_LONGEST_BYTES = 1 << 20
_FIELD_BYTES = 1 << 24  # allowed however small the limit


class TextKind(Kind):
    name = "text"
    workloads = ("random", "batched", "sequential")
    methods = METHODS
    default_limit = "50MB"

    def __post_init__(self) -> None:
        limit = self.settings.limit_bytes
        files = text_paths(self.paths or [self._generate()])
        self._is_table = all(find_format(open_file(path), {}) == "csv" for path in files)
        self._noun, suffix = ("row", "csv") if self._is_table else ("line", "txt")
        self._copy = self.workspace.folder / f"{self._noun}s-{stamp(*files)[:8]}-{limit}.{suffix}"
        self._is_cut = self._has_controls = self._has_breaks = False
        self._widths: set[int] = set()
        lengths, total = array("q"), 0
        records = self._rows if self._is_table else _lines
        with replacing(self._copy) as copy, long_fields(max(limit, _FIELD_BYTES)):
            for record in chain.from_iterable(map(records, files)):
                if total >= limit:
                    self._is_cut = True
                    break
                self._has_controls |= "\0" in record or (DELIMITER in record and not self._is_table)
                self._has_breaks |= "\r" in record or record.count("\n") > 1
                lengths.append(copy.write(record.encode()) - 1)
                total += lengths[-1] + 1
        if not lengths:
            raise GridtoolError(f"{files[0]}: has no {self._noun}s to read")
        self._lengths = np.asarray(lengths)
        columns = min(self._widths) if len(self._widths) == 1 else None
        self._source = TextCopy(self._copy, self._is_table, columns, self._has_breaks)

    @staticmethod
    def accepts(path: Path) -> bool:
        return path.is_file()

    def describe(self) -> Json:
        records = len(self._lengths)
        return {
            "format": "csv" if self._is_table else "text",
            "part": f"the first {counted(records, self._noun)}" if self._is_cut else None,
            "contents": {"records": records, "bytes": int(self._lengths.sum())},
        }

    def task(self, workload: str) -> Lines:
        records, random = len(self._lengths), np.random.default_rng(self.settings.seed)
        requests: tuple[Numbers, ...]
        if workload == "sequential":
            description, requests = f"{counted(records, self._noun)} in order", (range(records),)
        elif workload == "random":
            numbers = random.choice(records, min(_SINGLES, records), replace=False).tolist()
            description = f"{counted(len(numbers), 'scattered ' + self._noun)}, one at a time"
            requests = tuple((number,) for number in numbers)
        else:
            description = f"{_BATCHES} batches of {_BATCH_RECORDS} scattered {self._noun}s"
            requests = tuple(map(tuple, random.integers(records, size=(_BATCHES, _BATCH_RECORDS)).tolist()))
        return Lines(description, sum(int(self._lengths[list(it)].sum()) for it in requests), requests)

    def enter(self, method: str, workload: str) -> MethodInput | Skip:
        layout = self.methods[method].layout
        if method == "pyarrow" and not find_spec("pyarrow"):
            return Skip("not installed; pip install pyarrow")
        if method == "pyarrow" and self._lengths.max() >= _PYARROW_LONGEST_BYTES:
            return Skip("a line is longer than its blocks")
        if layout == "columns" and self._has_controls:
            return Skip(f"it would split {self._noun}s at their control characters")
        if layout == "columns" and len(self._widths) > 1:
            return Skip("the rows differ in their number of fields")
        if layout == "lines" and self._has_breaks:
            return Skip("it would split rows at the line breaks in their fields")
        if layout != "index":
            return MethodInput(self._source, [self._copy])
        gidx = self._copy.with_name(self._copy.name + SUFFIX)

        def make() -> bool:
            (done,) = index(self._copy, workers=self.settings.workers, **self._source.dialect)["files"]
            return bool(done["status"] != "current")

        copy = self.workspace.layout(gidx, INDEX, "any", self.command("index"), make)
        return MethodInput(self._source, [self._copy, gidx], copy)

    def compare(self, task: Lines, values: list[Values], expected: list[Values]) -> str | None:
        wrong = count_unequal(values, expected, "request")
        return wrong and f"the {self._noun}s of {wrong}"

    def _rows(self, path: Location) -> Iterator[str]:
        """The rows below the header that are not empty, written with commas."""
        source = beginning_of(path)
        dialect = find_table(source, find_dialect(source, {}), {})
        assert dialect.table
        quoting: Any = csv.QUOTE_MINIMAL if dialect.table.quoted else csv.QUOTE_NONE
        # With this ending the writer quotes both kinds of line break.
        writer = csv.writer(out := io.StringIO(newline=""), lineterminator="\r\n")
        with streamed(source, dialect.start) as file:
            text = io.TextIOWrapper(file, dialect.encoding, errors="replace", newline="")
            # Only an open quote makes the reader take this extra empty line into a row.
            extra = iter(["\n"])
            rows = csv.reader(
                chain(text, extra),
                delimiter=dialect.table.delimiter[0],
                skipinitialspace=dialect.table.delimiter == ALIGNED,
                escapechar=dialect.table.escape,
                quoting=quoting,
            )
            try:
                for row in filter(any, rows):
                    if not length_hint(extra):
                        raise GridtoolError(f"{path}: has a quote that never closes")
                    self._widths.add(len(row))
                    out.seek(0)
                    out.truncate(writer.writerow(row))
                    yield out.getvalue()[:-2].lstrip("\ufeff") + "\n"
            except csv.Error:
                raise GridtoolError(
                    f"{path}: a field is longer than --limit; look for a quote that never closes"
                ) from None

    def _generate(self) -> Path:
        size, seed = min(_GENERATED_BYTES, 4 * self.settings.limit_bytes), self.settings.seed
        folder = self.workspace.folder / f"synthetic-{size}-{seed}"
        sample(folder, size=size, seed=seed)
        return folder / "corpus.jsonl"


def _lines(path: Location) -> Iterator[str]:
    dialect = find_dialect(source := beginning_of(path), {})
    with streamed(source, dialect.start) as file:
        for line in io.TextIOWrapper(file, dialect.encoding, errors="replace"):
            # pandas and PyArrow would drop a byte order mark that the others keep.
            if (line := line.removesuffix("\n").lstrip("\ufeff")).strip():
                yield f"{line}\n"
