"""Samples and batches that are kept for later, with the files that they came from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVarTuple

from gridtool.io.stamp import Sighting, trace
from gridtool.loader.samples import weight
from gridtool.loader.user_types import Batch

Arguments = TypeVarTuple("Arguments")

_FEW_FILES = 4


@dataclass(frozen=True, slots=True)
class Sighted:
    """The value holds for as long as the sightings do."""

    value: Batch
    sightings: frozenset[Sighting]

    @property
    def nbytes(self) -> int:
        return weight(self.value)


@dataclass(frozen=True, slots=True)
class SightedBatch(Sighted):
    remake: Callable[[], Batch]


def sighted(read: Callable[[*Arguments], Batch], *arguments: *Arguments) -> Sighted:
    value = trace(seen := set[Sighting](), read, *arguments)
    return Sighted(value, frozenset(seen))


class Runs:
    """Cuts reads into runs that touch about as few files as one sample does.

    A cached sample is checked against all the files of its read, and that must not grow with the dataset.
    """

    def __init__(self) -> None:
        self._length, self._most_files = 1, _FEW_FILES

    def read(self, read: Callable[[list[int]], Batch], indices: list[int]) -> Iterator[Sighted]:
        start = 0
        while run := indices[start : start + self._length]:
            start += len(run)
            yield (samples := sighted(read, run))
            files = len(samples.sightings)
            if len(run) == 1:
                self._most_files = files + max(files, _FEW_FILES)
            if files > self._most_files:
                self._length = max(1, len(run) // 2)
            else:
                self._length = max(self._length, 2 * len(run))
