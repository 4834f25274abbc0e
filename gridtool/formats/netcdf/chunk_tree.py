"""HDF5's version 1 B-tree of a dataset's chunks, and arrays that find their bytes by it without h5py."""

import struct
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from operator import mul

import numpy as np

from gridtool.errors import DamageError
from gridtool.formats.chunked import ENTRY, ChunkedArray, LocatedArray, Stored, read_spans
from gridtool.formats.codecs import Chain
from gridtool.formats.netcdf.outline import UnusualError, expect
from gridtool.formats.strided import StridedArray
from gridtool.io.places import SourceFile
from gridtool.io.source import Buffer, ByteSource
from gridtool.model.arrays import Array, DType
from gridtool.model.boxes import Box, Shape

# Length, skipped filters, the first cell along each axis, a zero, and the address of a chunk or of a node.
_Entry = tuple[int, ...]
# Makes an array of a file, given its label and the address of its cells or of its tree.
Maker = Callable[[SourceFile, str, int], Array]

_HEAD = struct.Struct("<5sBH16x")
# Most are leaves, which take about 3 kB.
_NODES_KEPT = 128
_ORIGIN_AT = 8


@cache
def _layouts(rank: int) -> tuple[struct.Struct, struct.Struct]:
    """Of an entry, and of the origin in it."""
    return struct.Struct(f"<II{rank + 2}Q"), struct.Struct(f"<{rank}Q")


class _Node:
    def __init__(self, file: ByteSource, address: int, rank: int, level: int | None) -> None:
        signature, self.level, count = _HEAD.unpack(file.read(address, _HEAD.size))
        if signature != b"TREE\1" or level not in (None, self.level):
            raise DamageError("its tree of chunks is garbled")
        self._entry, self._origin = _layouts(rank)
        self._stored = file.read(address + _HEAD.size, count * self._entry.size)
        self._origins = [it[2:-2] for it in self] if self.level else []  # a leaf may be asked only once

    def __iter__(self) -> Iterator[_Entry]:
        return self._entry.iter_unpack(self._stored)

    def last_up_to(self, origin: Shape) -> _Entry:
        """The last entry that starts no later. They are in the order of their origins."""
        if self.level:
            after = bisect_right(self._origins, origin)
        else:
            starts = range(_ORIGIN_AT, len(self._stored), self._entry.size)
            after = bisect_right(starts, origin, key=partial(self._origin.unpack_from, self._stored))
        return self._entry.unpack_from(self._stored, (after - 1) * self._entry.size) if after else ()


def _entries_under(file: ByteSource, address: int, rank: int, level: int | None = None) -> Iterator[_Entry]:
    for entry in (node := _Node(file, address, rank, level)):
        yield from _entries_under(file, entry[-1], rank, node.level - 1) if node.level else [entry]


class TreeArray(ChunkedArray):
    """For chunks so small that listing them all would take longer than a read, and too much memory."""

    def __init__(
        self,
        label: str,
        shape: Shape,
        chunks: Shape,
        dtype: DType,
        chain: Chain,
        fill: object,
        file: SourceFile,
        address: int,
    ) -> None:
        super().__init__(label, shape, chunks, dtype, chain, fill)
        self.file, self.address = file, address
        self._nodes: dict[int, _Node] = {}

    def fetch(self, index: Shape) -> Stored:
        file, origin = self.file.open(), tuple(map(mul, index, self.chunks))
        try:
            entry = self._leaf_for(file, origin).last_up_to(origin)
            is_written = entry and entry[2:-2] == origin
            return (file.read(entry[-1], entry[0]), self.chain.without(entry[1])) if is_written else None
        except DamageError as error:
            raise self.damage(index, str(error)) from None

    def fetch_regular(self, indices: Box) -> Sequence[Buffer] | None:
        file, known, entries = self.file.open(), dict[Shape, _Entry](), []
        axes = [range(it.start * n, it.stop * n, n) for it, n in zip(indices, self.chunks, strict=True)]
        try:
            for origin in product(*axes):
                if origin not in known:
                    known = {it[2:-2]: it for it in self._leaf_for(file, origin)}
                entries.append(known[origin])
            lengths, skipped, *_, offsets = zip(*entries, strict=True)
            return None if any(skipped) else read_spans(file, offsets, lengths)
        except (DamageError, KeyError):
            return None

    def _leaf_for(self, file: ByteSource, origin: Shape) -> _Node:
        """The one that has the chunk, if it was written."""
        node = self._node(file, self.address, None)
        while node.level:
            if not (entry := node.last_up_to(origin) or next(iter(node), ())):
                raise DamageError("its tree of chunks is garbled")
            node = self._node(file, entry[-1], node.level - 1)
        return node

    def _node(self, file: ByteSource, address: int, level: int | None) -> _Node:
        if (node := self._nodes.get(address)) is None or level not in (None, node.level):
            if len(self._nodes) >= _NODES_KEPT:
                self._nodes.clear()
            node = self._nodes[address] = _Node(file, address, len(self.shape), level)
        return node


def maker_like(model: Array | None) -> Maker:
    """For datasets that are stored as `model` is. It holds nothing that leads to the model's file."""
    if isinstance(model, StridedArray):
        shape, strides = model.shape, model.strides
        return lambda file, _, address: StridedArray(file, shape, replace(strides, offset=address))
    if not isinstance(model, LocatedArray | TreeArray):
        raise UnusualError
    form, fill = (model.shape, model.chunks, model.stored_dtype, model.chain), model.fill
    if isinstance(model, TreeArray):
        return lambda file, label, address: TreeArray(label, *form, fill, file, address)
    counts, starts = model.table.shape, model.tiling.starts

    def make(file: SourceFile, label: str, address: int) -> Array:
        opened, listed = file.open(), []
        for origin, entry in zip(product(*starts), _entries_under(opened, address, len(counts)), strict=True):
            # Every chunk is written, so no fill value is needed.
            expect(entry[2:-1] == (*origin, 0) and 0 < entry[0] <= opened.size - entry[-1])
            listed.append((0, entry[1], entry[-1], entry[0]))
        return LocatedArray(label, *form, None, np.array(listed, ENTRY).reshape(counts), [file])

    return make
