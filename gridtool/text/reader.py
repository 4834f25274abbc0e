"""Text files as one dataset of records."""

import operator
import resource
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, Self, SupportsIndex, overload

import numpy as np

from gridtool.storage.paths import Paths
from gridtool.storage.threads import Progress
from gridtool.text.dialect import Options, given
from gridtool.text.gidx import Header
from gridtool.text.indexing import text_paths
from gridtool.text.records import Numbers, RecordFile


def open_text(
    files: Paths, *, format: str | None = None, encoding: str | None = None, progress: Progress | None = None
) -> "Text":
    """A file, a list of files or a glob as one sequence of records. Files are indexed when they need it."""
    return Text(text_paths(files), given(format=format, encoding=encoding), progress)


class Text:
    """Records by number, each a `str` without its line ending. Safe across threads, forks and pickling."""

    def __init__(self, paths: list[Path], options: Options, progress: Progress | None = None) -> None:
        self.paths = [path.absolute() for path in paths]
        self._open: dict[int, RecordFile] = {}
        self._headers: list[Header] = []
        for part, path in enumerate(paths):
            self._headers.append(self._keep(part, RecordFile(path, options, progress)).header)
        self._firsts = [0, *accumulate(header.records for header in self._headers)]

    def __len__(self) -> int:
        return self._firsts[-1]

    @overload
    def __getitem__(self, key: SupportsIndex) -> str: ...
    @overload
    def __getitem__(self, key: slice) -> list[str]: ...
    def __getitem__(self, key: SupportsIndex | slice) -> str | list[str]:
        firsts = self._firsts
        if type(key) is int and 0 <= key < firsts[1] and (file := self._open.get(0)):
            return file.record(key)  # the usual case, spared the work below
        if isinstance(key, slice):
            start, stop, step = key.indices(firsts[-1])
            return list(self.between(start, stop)) if step == 1 else self.take(np.arange(start, stop, step))
        number = operator.index(key)
        if not 0 <= number < firsts[-1]:
            if not -firsts[-1] <= number < 0:
                raise self._out_of_range(number)
            number += firsts[-1]
        part = bisect_right(firsts, number) - 1
        return self._part(part).record(number - firsts[part])

    def take(self, indices: Iterable[SupportsIndex]) -> list[str]:
        """The records at `indices`, in that order. Much faster than asking for each."""
        numbers = self._numbers(indices)
        if not numbers.size:
            return []
        if len(self.paths) == 1:
            return self._part(0).take(numbers)
        parts = np.searchsorted(self._firsts, numbers, "right") - 1
        order = parts.argsort()
        records = np.empty(numbers.size, object)
        for places in np.split(order, np.flatnonzero(np.diff(parts[order])) + 1):
            part = int(parts[places[0]])
            records[places] = self._part(part).take(numbers[places] - self._firsts[part])
        return list(records)

    __getitems__ = take  # the name under which PyTorch's DataLoader looks for a batched read

    def between(self, start: int | None = None, stop: int | None = None) -> Iterator[str]:
        """The records of `text[start:stop]`, streamed in flat memory."""
        start, stop, _ = slice(start, stop).indices(len(self))
        return chain.from_iterable(self._batches(start, stop))

    def __iter__(self) -> Iterator[str]:
        return self.between()

    def close(self) -> None:
        """Let go of the files. A later read opens them again."""
        self._open.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_open": {}}

    def __repr__(self) -> str:
        return f"<gridtool text: {len(self):,} records in {self.name}>"

    @property
    def name(self) -> str:
        return str(self.paths[0]) + (f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else "")

    def _batches(self, start: int, stop: int) -> Iterator[list[str]]:
        while start < stop:
            part = bisect_right(self._firsts, start) - 1
            first, end = self._firsts[part], min(stop, self._firsts[part + 1])
            yield from self._part(part).run(start - first, end - first)
            start = end

    def _numbers(self, indices: Iterable[SupportsIndex]) -> Numbers:
        numbers = np.asarray(indices if hasattr(indices, "__array__") else list(indices))
        if not numbers.size:
            return np.empty(0, np.int64)
        if numbers.ndim != 1 or numbers.dtype.kind not in "iu":
            raise TypeError(f"take needs a flat list of record numbers, not {numbers.ndim}-D {numbers.dtype}")
        lowest, highest = int(numbers.min()), int(numbers.max())
        if lowest < -len(self) or highest >= len(self):
            raise self._out_of_range(highest if highest >= len(self) else lowest)
        numbers = numbers.astype(np.int64, copy=False)
        return numbers % len(self) if lowest < 0 else numbers

    def _part(self, part: int) -> RecordFile:
        if file := self._open.get(part):
            return file
        header = self._headers[part]
        file = RecordFile(self.paths[part], header.options)
        file.require_same(header)
        return self._keep(part, file)

    def _keep(self, part: int, file: RecordFile) -> RecordFile:
        # An open file takes up to three descriptors, and most of the allowance belongs to the caller.
        if len(self._open) >= max(1, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8):
            for oldest in list(self._open)[:1]:
                self._open.pop(oldest, None)
        self._open[part] = file
        return file

    def _out_of_range(self, number: int) -> IndexError:
        return IndexError(f"{self.name}: no record {number}; there are {len(self):,}, numbered from 0")
