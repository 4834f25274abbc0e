"""A store of the source's full shape that holds only a few chunks, and the timing of reads on it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from time import perf_counter
from typing import cast

import numpy as np

from gridtool.benchmark.tuning.excerpt import Excerpt
from gridtool.benchmark.workloads import Reads
from gridtool.conversion.smallest import with_codec_chosen
from gridtool.formats.chunked import ChunkedArray, Stored
from gridtool.formats.zarr.sink import ZarrSink
from gridtool.grid.reader import Grid
from gridtool.grid.reading.session import Session, Settings
from gridtool.model.arrays import InMemory, Values
from gridtool.model.boxes import Shape, Tiling, whole
from gridtool.model.dataset import Dataset, Variable
from gridtool.model.layout import Compression, Layout
from gridtool.recipe.recipe import Recipe
from gridtool.sizes import MiB

_STORED_BYTES, _STORED_CHUNKS = 8 * MiB, 256
# A larger request is timed on its first chunks, and scaled by their number.
_TIMED_BYTES, _TIMED_CHUNKS, _TIMED_FIELDS = 32 * MiB, 256, 4
_TIMED_SECONDS = 0.01
_NAME = "sample"

Positions = list[range]


class _Repeated(ChunkedArray):
    """Whichever chunk is asked for, it fetches the next of those `stored`, from each array in turn."""

    def __init__(self, stored: list[ChunkedArray], shape: Shape) -> None:
        first = stored[0]
        super().__init__(first.label, shape, first.chunks, first.stored_dtype, first.chain, first.fill)
        for it in stored:  # small chunks are decoded together only if they have the very same chain
            it.chain = self.chain if it.chain == self.chain else it.chain
        self._turns = cycle([(it, index) for index in np.ndindex(first.tiling.counts) for it in stored])

    def fetch(self, index: Shape) -> Stored:
        array, own = next(self._turns)
        return array.fetch(own)


class StandIn:
    """Written by `convert`'s sink and read by `open_grid`'s reader, with no cache."""

    def __init__(self, excerpt: Excerpt, chunks: Shape, codec: Compression, root: Path, workers: int) -> None:
        variable = excerpt.variable
        self._chunks, self._chunk_bytes = chunks, math.prod(chunks) * variable.dtype.itemsize
        in_source = math.prod(Tiling.regular(whole(variable.shape), chunks).counts)
        count = min(in_source, _STORED_CHUNKS, max(2, _STORED_BYTES // self._chunk_bytes))
        self.stored_chunk_bytes = _write(excerpt.chunks(chunks, count), codec, root)
        self.stored_bytes = round(self.stored_chunk_bytes * in_source * len(excerpt.subject.fields))

        session = Session(Settings((root,), Recipe(), 0, None, 0, False, workers))
        stored = list(session.dataset.variables.values())
        data = _Repeated([cast(ChunkedArray, it.data) for it in stored], variable.shape)
        self._dims, self._names = stored[0].dims, [f"{_NAME}{n}" for n in range(_TIMED_FIELDS)]
        session.dataset = session.fetcher.dataset = replace(
            session.dataset,
            dims=dict(zip(self._dims, variable.shape, strict=True)),
            variables=dict.fromkeys(self._names, replace(variable, dims=self._dims, data=data)),
        )
        self._grid = Grid(session, "", decode=True)

    def close(self) -> None:
        self._grid.close()

    def chunks_touched(self, plans: Sequence[Reads]) -> float:
        """By one of `plans`, on average."""
        return sum(count * self._count(box) for box, count in _requests(plans)) / len(plans)

    def seconds_a_chunk(self, plans: Sequence[Reads]) -> float:
        seconds, chunks = 0.0, 0
        for positions, fields in _requests(plans):
            fields = min(fields, _TIMED_FIELDS)
            positions = self._cut(positions, min(_TIMED_CHUNKS, _TIMED_BYTES // self._chunk_bytes) // fields)
            indexers = {dim: slice(it.start, it.stop) for dim, it in zip(self._dims, positions, strict=True)}
            started = perf_counter()
            self._grid.read(self._names[:fields], indexers)
            seconds += perf_counter() - started
            chunks += fields * self._count(positions)
            if seconds > _TIMED_SECONDS:
                break
        return seconds / chunks

    def _count(self, positions: Positions) -> int:
        return math.prod(map(_chunks_along, positions, self._chunks))

    def _cut(self, positions: Positions, most: int) -> Positions:
        """The part in the first `most` chunks or so. An even number keeps two threads equally busy."""
        if self._count(positions) <= most:
            return positions
        kept: Positions = []
        for own, n in zip(positions[::-1], self._chunks[::-1], strict=True):
            count = min(_chunks_along(own, n), max(1, most - most % 2))
            kept.insert(0, range(own.start, min(own.stop, (own.start // n + count) * n)))
            most //= count
        return kept


def _chunks_along(own: range, length: int) -> int:
    return own[-1] // length - own[0] // length + 1


def _requests(plans: Sequence[Reads]) -> list[tuple[Positions, int]]:
    """Each request's positions, and how many fields it reads there. The fields are all of one shape."""
    found = []
    for request in (request for reads in plans for request in reads.requests):
        field = request.fields[0]
        positions = [range(n)[part] for n, part in zip(field.shape, request.index(field), strict=True)]
        found.append((positions, len(request.fields)))
    return found


def _write(groups: list[list[Values]], codec: Compression, root: Path) -> float:
    """Store each group's chunks end to end, with its own shuffle or codec, and return their mean size."""
    chunks, arrays = groups[0][0].shape, {f"{_NAME}{n}": np.concatenate(it) for n, it in enumerate(groups)}
    shape = arrays[f"{_NAME}0"].shape
    dims = {f"axis{axis}": length for axis, length in enumerate(shape)}
    variables = {name: Variable(tuple(dims), InMemory(it), {}) for name, it in arrays.items()}
    layouts = {
        name: with_codec_chosen(it.data, Layout(chunks, shape, codec)) for name, it in variables.items()
    }
    sink = ZarrSink(Dataset("sample", dims, variables, {"": {}}), layouts, {}, 3)
    extents = []
    for name, values in arrays.items():
        boxes = Tiling.regular(whole(shape), chunks).tiles()
        extents += sink.write(root, name, whole(shape), ((box, values[box]) for box in boxes))
    sink.finish(root, extents)
    return sum(extent.length for extent in extents) / sum(map(len, groups))
