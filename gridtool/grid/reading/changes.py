"""Which files values in memory came from, and whether two openings describe the same dataset."""

import json
import time
from collections.abc import Sequence
from pathlib import Path

from gridtool.formats.codecs import bytes_of
from gridtool.formats.schema import describe
from gridtool.formats.zarr.array import metadata_keys
from gridtool.io.hashing import digest
from gridtool.io.source import Location
from gridtool.io.stamp import Sighting, Stamp, first_sightings, note, outdated
from gridtool.lazy import cached_property
from gridtool.model.arrays import TEXT, InMemory, Values, View
from gridtool.model.boxes import Box, with_span
from gridtool.model.dataset import Dataset, Variable
from gridtool.store.manifest import MANIFEST, SUMS
from gridtool.store.typed import plain

# Finding a position's file costs about as much as checking this many files.
FEW_FILES = 8
# How far a file system's clock may lag behind ours.
_CLOCK_LAG_NS = 2 * 10**9


class LabelChunks:
    """The chunks of the coordinates that a selection or windows went by."""

    def __init__(self, stamps: dict[str, Stamp | None]) -> None:
        self.stamps, self._checked_ns = stamps, 0
        chunks = sorted(stamps.items())
        self._ends = {*chunks[:FEW_FILES], *chunks[-FEW_FILES:]}

    def outdated_with(self, seen: set[Sighting]) -> list[Sighting]:
        """Many chunks are all checked only if the read met a file newer than the last such check."""
        if len(self._ends) < len(self.stamps):
            now_ns = time.time_ns() - _CLOCK_LAG_NS
            if not self._checked_ns or any(it and it.changed_ns > self._checked_ns for _, it in seen):
                if stale := outdated(self.stamps.items()):
                    return stale
                self._checked_ns = now_ns
        return outdated(seen | self._ends if self._ends else seen)


class Held(View):
    """A coordinate that was read with the headers of many files. A read names only those that it is from."""

    def __init__(self, variable: Variable, dataset: Dataset) -> None:
        super().__init__(variable.data)
        self._dim, self._dataset = variable.dims[0], dataset
        self._found: dict[int, set[Sighting]] = {}

    def read_into(self, box: Box, out: Values) -> None:
        if self._files_at(0) == self._files_at(self.shape[0] - 1):  # the files are joined along another
            note(self._files_at(0))
        elif len(out) * FEW_FILES > len(self._dataset.files):
            note(all_sightings(self._dataset))
        else:
            for position in range(box[0].start, box[0].stop):
                note(self._files_at(position))
        self.base.read_into(box, out)

    @cached_property
    def _field(self) -> Variable | None:
        """A variable along the same dimension that is still in the files."""
        fields = (it for it in self._dataset.variables.values() if not isinstance(it.data, InMemory))
        along = [it for it in fields if self._dim in it.dims and all(it.shape)]
        return max(along, key=lambda it: len(it.dims), default=None)

    def _files_at(self, position: int) -> set[Sighting]:
        if (field := self._field) is None:
            return set()
        if position not in self._found:
            corner = (slice(0, 1),) * len(field.dims)
            cell = with_span(corner, field.dims.index(self._dim), position, position + 1)
            self._found[position] = first_sightings(lambda: field.data.read(cell))
        return self._found[position]


def all_sightings(dataset: Dataset) -> list[Sighting]:
    return [it for file in dataset.files for it in file.sightings]


def chunks_among(seen: set[Sighting], sources: Sequence[Location]) -> list[Sighting]:
    """The objects of stores that hold values."""
    metadata, stores = {*metadata_keys(""), ".zgroup", ".zmetadata", MANIFEST, SUMS}, set(sources)
    present = ((Path(it[0]), it) for it in seen if it[1])
    return sorted({it for path, it in present if path.name not in metadata and stores & {*path.parents}})


def digest_of(values: Values) -> str:
    is_plain = values.dtype != TEXT and not values.dtype.hasobject
    return digest(bytes_of(values.flatten()) if is_plain else ascii(values.tolist()).encode())


def description_of(dataset: Dataset) -> str:
    """A digest of what opening settled: names, shapes, attributes, and the values that came with them."""
    held = [digest_of(it.data.values) for it in dataset.variables.values() if isinstance(it.data, InMemory)]
    return digest(json.dumps([plain(describe(dataset)), held]).encode())
