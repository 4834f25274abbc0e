"""Text files as a kind of dataset.

Every method reads one copy of the leading lines, in UTF-8 and without blank ones. So all agree on what a
record is, and no index is left beside the user's files.
"""

import io
import shlex
import time
from array import array
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridtool.benchmark.kind import Entry, Kind, Settings, Skip
from gridtool.benchmark.sample import sample
from gridtool.benchmark.text_methods import DELIMITER, METHODS, Lines, Numbers
from gridtool.benchmark.workloads import counted
from gridtool.benchmark.workshop import Workshop
from gridtool.errors import GridtoolError
from gridtool.storage.atomic import replacing
from gridtool.storage.files import stamp
from gridtool.text.dialect import find_dialect
from gridtool.text.file import TextFile
from gridtool.text.gidx import SUFFIX
from gridtool.text.indexing import index, text_paths

# Few, since the other methods scan the file for every request.
_SINGLES, _BATCHES, _BATCH_RECORDS = 10, 4, 256
_GENERATED_BYTES = 100_000_000
_PYARROW_LONGEST_BYTES = 1 << 20


class Texts(Kind):
    name = "text"
    workloads = ("random", "batched", "sequential")
    methods = METHODS
    default_limit = "50MB"

    def __init__(self, given: list[str], paths: list[Path], settings: Settings, workshop: Workshop) -> None:
        super().__init__(given, paths, settings, workshop)
        files = text_paths(paths) if paths else [self._generate()]
        self._copy = workshop.folder / f"lines-{stamp(*files)[:8]}-{settings.limit_bytes}.txt"
        self._is_cut = self._has_controls = False
        lengths, total = array("q"), 0
        with replacing(self._copy) as copy:
            for line in (line for path in files for line in _lines(path)):
                if total >= settings.limit_bytes:
                    self._is_cut = True
                    break
                self._has_controls |= DELIMITER in line or "\0" in line
                lengths.append(copy.write(line.encode()) - 1)
                total += lengths[-1] + 1
        if not lengths:
            raise GridtoolError(f"{files[0]}: has no lines to read")
        self._lengths = np.asarray(lengths)

    @staticmethod
    def accepts(path: Path) -> bool:
        return path.is_file()

    def describe(self) -> dict[str, Any]:
        records = len(self._lengths)
        return {
            "format": "text",
            "part": f"the first {counted(records, 'line')}" if self._is_cut else None,
            "contents": {"records": records, "bytes": int(self._lengths.sum())},
        }

    def task(self, workload: str) -> Lines:
        records, random = len(self._lengths), np.random.default_rng(self.settings.seed)
        requests: tuple[Numbers, ...]
        if workload == "sequential":
            description, requests = f"{counted(records, 'line')} in order", (range(records),)
        elif workload == "random":
            numbers = random.choice(records, min(_SINGLES, records), replace=False).tolist()
            description = f"{counted(len(numbers), 'scattered line')}, one at a time"
            requests = tuple((number,) for number in numbers)
        else:
            description = f"{_BATCHES} batches of {_BATCH_RECORDS} scattered lines"
            requests = tuple(map(tuple, random.integers(records, size=(_BATCHES, _BATCH_RECORDS)).tolist()))
        return Lines(description, sum(int(self._lengths[list(it)].sum()) for it in requests), requests)

    def enter(self, method: str, workload: str) -> Entry | Skip:
        layout = self.methods[method].layout
        if method == "pyarrow" and not find_spec("pyarrow"):
            return Skip("not installed; pip install pyarrow")
        if method == "pyarrow" and self._lengths.max() >= _PYARROW_LONGEST_BYTES:
            return Skip("a line is longer than its blocks")
        if layout == "column" and self._has_controls:
            return Skip("it would split lines at their control characters")
        if layout != "index":
            return Entry(self._copy, [self._copy])
        gidx = self._copy.with_name(self._copy.name + SUFFIX)

        def make() -> float | None:
            start = time.perf_counter()
            (done,) = index(self._copy, workers=self.settings.workers)["files"]
            return None if done["status"] == "current" else time.perf_counter() - start

        command = shlex.join(["gridtool", "index", *self.given]) if self.paths else None
        return Entry(
            self._copy, [self._copy, gidx], self.workshop.layout(gidx, "index", "any", command, make)
        )

    def compare(self, task: Lines, values: list[NDArray[Any]], expected: list[NDArray[Any]]) -> str | None:
        wrong = len(expected) - sum(map(np.array_equal, values, expected))
        return f"the lines of {wrong} of {counted(len(expected), 'request')} differ" if wrong else None

    def _generate(self) -> Path:
        size, seed = min(_GENERATED_BYTES, 4 * self.settings.limit_bytes), self.settings.seed
        folder = self.workshop.folder / f"synthetic-{size}-{seed}"
        sample(folder, size=size, seed=seed)
        return folder / "corpus.jsonl"


def _lines(path: Path) -> Iterator[str]:
    dialect = find_dialect(TextFile(path), {})
    with path.open("rb") as file:
        file.seek(dialect.start)
        for line in io.TextIOWrapper(file, dialect.encoding, errors="replace"):
            # pandas and PyArrow would drop a byte order mark that the others keep.
            if (line := line.removesuffix("\n").lstrip("\ufeff")).strip():
                yield f"{line}\n"
