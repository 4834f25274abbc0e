"""HDF5's version 1 B-tree of a dataset's chunks, and arrays that find their bytes by it without h5py."""

import struct
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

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
# Each takes up to 20 kB.
_NODES_KEPT = 64


class _Node:
    __slots__ = ("entries", "level", "origins")

    def __init__(self, file: ByteSource, address: int, rank: int, level: int | None) -> None:
        signature, self.level, count = _HEAD.unpack(file.read(address, _HEAD.size))
        if signature != b"TREE\1" or level not in (None, self.level):
            raise DamageError("its tree of chunks is garbled")
        stored = file.read(address + _HEAD.size, count * 8 * (rank + 3))
        self.entries = {it[2:-2]: it for it in struct.iter_unpack(f"<II{rank + 2}Q", stored)}
        self.origins = list(self.entries)


def _entries_under(file: ByteSource, address: int, rank: int, level: int | None = None) -> Iterator[_Entry]:
    node = _Node(file, address, rank, level)
    for entry in node.entries.values():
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
        file = self.file.open()
        try:
            (entry,) = self._find(file, [tuple([at * n for at, n in zip(index, self.chunks, strict=True)])])
            return (file.read(entry[-1], entry[0]), self.chain.without(entry[1])) if entry else None
        except DamageError as error:
            raise self.damage(index, str(error)) from None

    def fetch_regular(self, indices: Box) -> Sequence[Buffer] | None:
        file = self.file.open()
        axes = [range(it.start * n, it.stop * n, n) for it, n in zip(indices, self.chunks, strict=True)]
        try:
            if not all(entries := list(self._find(file, product(*axes)))):
                return None
            lengths, skipped, *_, offsets = zip(*entries, strict=True)
            return None if any(skipped) else read_spans(file, offsets, lengths)
        except DamageError:
            return None

    def _find(self, file: ByteSource, origins: Iterable[Shape]) -> Iterator[_Entry]:
        """Each chunk's entry, which is empty if it was never written."""
        leaf: dict[Shape, _Entry] = {}
        for origin in origins:
            if origin not in leaf:
                node = self._node(file, self.address, None)
                while node.level and (after := bisect_right(node.origins, origin)):
                    node = self._node(file, node.entries[node.origins[after - 1]][-1], node.level - 1)
                leaf = {} if node.level else node.entries
            yield leaf.get(origin, ())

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
