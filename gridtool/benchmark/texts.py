"""Text files as a kind of dataset.

Every method reads one copy of the leading lines or CSV rows, in UTF-8 and without blank ones. So all agree on
what a record is, and no index is left beside the user's files. The copy has a file for each of theirs, which
is compressed if that one is, since both change what a read costs.
"""

import csv
import gzip
import io
import os
from array import array
from collections.abc import Iterator
from contextlib import nullcontext
from importlib.util import find_spec
from itertools import chain, islice
from operator import length_hint
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from gridtool.benchmark.kind import INDEX, Kind, MethodInput, Skip, count_unequal, counted
from gridtool.benchmark.sample import sample
from gridtool.benchmark.text_methods import DELIMITER, METHODS, Lines, Numbers, TextCopy, is_gzip, long_fields
from gridtool.benchmark.text_streams import beginning_of, streamed
from gridtool.errors import GridtoolError
from gridtool.formats.detect import is_compressed_text
from gridtool.formats.probe import Probe
from gridtool.io.atomic import replacing
from gridtool.io.places import size_on_disk, stamp
from gridtool.io.source import Location
from gridtool.model.arrays import Values
from gridtool.store.typed import Json
from gridtool.text.dialect import find_dialect, find_format
from gridtool.text.fields import ALIGNED
from gridtool.text.folders import is_named_as_text
from gridtool.text.framed import open_file
from gridtool.text.gidx import SUFFIX
from gridtool.text.indexing import index, text_paths
from gridtool.text.layout import find_table

# Few, since the other methods scan the file for every request.
_SINGLES, _BATCHES, _BATCH_RECORDS = 10, 4, 256
_GENERATED_BYTES = 100_000_000
_PYARROW_LONGEST_BYTES = 1 << 20
_FIELD_BYTES = 1 << 24  # allowed however small the limit
_MOST_FILES = 1000  # each is evicted before every cold sample
_LISTED_FILES = 200  # to judge a folder by
_SHARD_BYTES = 1 << 18  # a smaller .txt or .json is more likely one sample than a file of many
_DOCUMENTS = (".txt", ".text", ".json")


class TextKind(Kind):
    name = "text"
    workloads = ("random", "batched", "sequential")
    methods = METHODS
    default_limit, brief_limit = "50MB", "20MB"

    def __post_init__(self) -> None:
        limit = self.settings.limit_bytes
        self._files = files = text_paths(self.paths or [self._generate()], self.notes)
        self._is_table = all(find_format(open_file(path), {}) == "csv" for path in files[:_MOST_FILES])
        self._noun, suffix = ("row", "csv") if self._is_table else ("line", "txt")
        if self._is_table and self.settings.is_brief:
            limit //= 4  # a string for each field takes that much longer
        self._folder = self.workspace.folder / f"{self._noun}s-{stamp(*files)[:8]}-{limit}"
        self._folder.mkdir(exist_ok=True)
        self._is_cut = self._has_controls = self._has_breaks = False
        self._widths: set[int] = set()
        self._room, self._files_read = limit, 0
        lengths, copies = array("q"), list[Path]()
        with long_fields(max(limit, _FIELD_BYTES)):
            for path in files:
                if self._room <= 0 or len(copies) == _MOST_FILES:
                    self._is_cut = True
                    break
                packed = ".gz" * is_compressed_text(Probe(path))
                copy = self._folder / f"{self._files_read:04}.{suffix}{packed}"
                self._files_read += 1
                if written := self._write(path, copy):
                    lengths += written
                    copies.append(copy)
        if not lengths:
            raise GridtoolError(f"{files[0]}: has no {self._noun}s to read")
        if any(map(is_gzip, copies)):
            self.notes.append("compressed text is timed as gzip")
        self.lengths = np.asarray(lengths)
        columns = min(self._widths) if len(self._widths) == 1 else None
        index_dir = self._folder.with_suffix(".indexes")
        self.source = TextCopy(tuple(copies), index_dir, self._is_table, columns, self._has_breaks)

    @staticmethod
    def accepts(path: Path) -> bool:
        return path.is_file() or _holds_shards(path)

    def describe(self) -> Json:
        records = len(self.lengths)
        among = f", in {self._files_read} of {len(self._files)} files" * (len(self._files) > 1)
        return {
            "format": "csv" if self._is_table else "text",
            "part": f"the first {counted(records, self._noun)}{among}" if self._is_cut else None,
            "contents": {"records": records, "bytes": int(self.lengths.sum())},
        }

    def growth(self) -> float:
        return max(1, size_on_disk(*self._files) / size_on_disk(*self.source.paths)) if self._is_cut else 1

    def whole_read_s(self, workload: str, method: str, open_s: float, read_s: float) -> float:
        """Only the index opens without a pass over the text, and only offsets spare a read one."""
        is_indexed = self.methods[method].layout == "index"
        seeks = method == "offsets" or (is_indexed and workload != "sequential")
        return open_s * (1 if is_indexed else self.growth()) + read_s * (1 if seeks else self.growth())

    def task(self, workload: str) -> Lines | Skip:
        records, random = len(self.lengths), np.random.default_rng(self.settings.seed)
        if records == 1 and workload != "sequential":
            return Skip(f"there is only one {self._noun}")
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
        return Lines(description, sum(int(self.lengths[list(it)].sum()) for it in requests), requests)

    def enter(self, method: str, workload: str) -> MethodInput | Skip:
        layout = self.methods[method].layout
        if method == "offsets" and workload == "sequential":
            return Skip("a pass in order needs none")
        if method == "pyarrow" and not find_spec("pyarrow"):
            return Skip("not installed; pip install pyarrow")
        if method == "pyarrow" and self.lengths.max() >= _PYARROW_LONGEST_BYTES:
            return Skip("a line is longer than its blocks")
        if layout == "columns" and self._has_controls:
            return Skip(f"it would split {self._noun}s at their control characters")
        if layout == "columns" and len(self._widths) > 1:
            return Skip("the rows differ in their number of fields")
        if layout == "lines" and self._has_breaks:
            return Skip("it would split rows at the line breaks in their fields")
        source = self.source
        if layout in ("columns", "lines") and workload != "sequential" and any(map(is_gzip, source.paths)):
            return Skip("it would decompress the text again for each request, as traditional does")
        if layout != "index":
            return MethodInput(source, list(source.paths))

        def make() -> bool:
            workers = self.settings.workers
            done = index(source.paths, workers=workers, index_dir=source.index_dir, **source.dialect)
            source.open_text().close()  # which catalogues many files
            return any(it["status"] != "current" for it in done["files"])

        if source.index_dir not in self.workspace.layouts:
            # The first index also pays for imports, which must not be scaled up to the whole source.
            with TemporaryDirectory(dir=self.workspace.folder) as rehearsal:
                index(source.paths[0], index_dir=rehearsal, **source.dialect)
        kept_in = ["--index-dir", self.settings.index_dir] if self.settings.index_dir else []
        command = self.command("index", options=kept_in)
        copy = self.workspace.layout(source.index_dir, INDEX, "any", command, make)
        return MethodInput(source, [*source.paths, source.index_dir], copy)

    def compare(self, task: Lines, values: list[Values], expected: list[Values]) -> str | None:
        wrong = count_unequal(values, expected, "request")
        return wrong and f"the {self._noun}s of {wrong}"

    def _write(self, path: Location, copy: Path) -> "array[int]":
        """Copy records while there is room, and give their lengths."""
        lengths = array("q")
        with (
            replacing(copy) as file,
            gzip.GzipFile("", "wb", 1, file, 0) if is_gzip(copy) else nullcontext(file) as out,
        ):
            for record in self._rows(path) if self._is_table else _lines(path):
                if self._room <= 0:
                    self._is_cut = True
                    break
                self._has_controls |= "\0" in record or (DELIMITER in record and not self._is_table)
                self._has_breaks |= "\r" in record or record.count("\n") > 1
                lengths.append(out.write(record.encode()) - 1)
                self._room -= lengths[-1] + 1
        return lengths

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


def _holds_shards(folder: Path) -> bool:
    """Whether it is mostly files of many records, and not a sample a file beside a list of labels."""
    files = (
        Path(parent, name)
        for parent, _, names in os.walk(folder)
        for name in names
        if not name.endswith(SUFFIX)
        and not any(it.startswith(".") for it in Path(parent, name).relative_to(folder).parts)
    )
    shards, others = list[int](), list[int]()
    for file in islice(filter(Path.is_file, files), _LISTED_FILES):
        size = file.stat().st_size
        is_shard = is_named_as_text(file.name) and (size >= _SHARD_BYTES or file.suffix not in _DOCUMENTS)
        (shards if is_shard else others).append(size)
    return len(others) <= max(len(shards), 5) and sum(shards) > sum(others)


def _lines(path: Location) -> Iterator[str]:
    dialect = find_dialect(source := beginning_of(path), {})
    with streamed(source, dialect.start) as file:
        for line in io.TextIOWrapper(file, dialect.encoding, errors="replace"):
            # pandas and PyArrow would drop a byte order mark that the others keep.
            if (line := line.removesuffix("\n").lstrip("\ufeff")).strip():
                yield f"{line}\n"
