"""Store a joined dataset, whose arrays are views of the files of an index."""

import re
from typing import Literal

import numpy as np

from gridtool.formats.grib.array import FieldArray
from gridtool.formats.index import records
from gridtool.formats.index.headers import IndexedArray
from gridtool.formats.index.joined import MARK
from gridtool.formats.index.pages import Body, Span
from gridtool.formats.index.records import PIECE, Description, Numbers, Piece, blob_of, blob_of_values
from gridtool.formats.index.source import Entry
from gridtool.formats.schema import describe, dtype_name
from gridtool.model.arrays import TEXT, Array, Blank, InMemory, View
from gridtool.model.dataset import Dataset
from gridtool.model.joined import Interleaved, Joined, Rearranged
from gridtool.model.physical import Merged, Unpacked
from gridtool.model.selected import Selected, as_range
from gridtool.recipe.join.gaps import Cast

Serves = Literal["nothing", "opening", "cutting", "picking"]


def store_joined(body: Body, dataset: Dataset, entries: list[Entry], serves: Serves) -> Span:
    writer, variables = _Writer(body), dataset.variables.items()
    arrays = {name: writer.piece(it.data) for name, it in variables}
    physical = [name for name, it in variables if it.physical]
    notes = [_movable(note, entries) for note in dataset.notes]
    text_bytes = {name: it.data.cell_bytes for name, it in variables if it.dtype == TEXT}
    whole = Description(describe(dataset), arrays, physical, dataset.unreadable, notes, serves, text_bytes)
    return body.add(blob_of(whole))


def _movable(note: str, entries: list[Entry]) -> str:
    """With numbers for the names of files, which depend on where the index is when it is opened."""
    numbers = {it.file.name: it.file.number for it in entries if it.file.name in note}
    names = "|".join(map(re.escape, sorted(numbers, key=len, reverse=True)))
    return re.sub(names, lambda it: f"{MARK}{numbers[it[0]]}{MARK}", note) if numbers else note


def _is_in_files(array: Array) -> bool:
    if isinstance(array, Joined):
        return any(map(_is_in_files, array.pieces))
    return isinstance(array, IndexedArray | FieldArray) or (
        isinstance(array, View) and _is_in_files(array.base)
    )


class _Writer:
    def __init__(self, body: Body) -> None:
        self.body = body
        self._done: dict[Array, Piece] = {}
        self._leaves: dict[str, Span] = {}

    def piece(self, array: Array) -> Piece:
        if isinstance(array, IndexedArray):
            if array.name not in self._leaves:
                self._leaves[array.name] = self.body.add(blob_of(records.Leaf(array.name)))
            return Piece(*self._leaves[array.name], array.file.number)
        if array not in self._done:
            node, file = self._node(array)
            self._done[array] = Piece(*self.body.add(blob_of(node)), file)
        return self._done[array]

    def _node(self, array: Array) -> tuple[records.Node, int]:
        """And the number of the file that it is a view of."""
        if isinstance(array, FieldArray):
            return self._fields(array), 0
        if isinstance(array, Blank):
            cell = InMemory(np.array(array.fill, array.dtype))
            return records.Axes(Span(*self.piece(cell)[:2]), array.shape, [None] * len(array.shape)), 0
        is_small = len(array.shape) <= 2 and not _is_in_files(array)
        if all(array.shape) and not is_small:
            if isinstance(array, Joined) or (isinstance(array, Cast) and array.shape):
                return self._join(array), 0
            if isinstance(array, Selected | Rearranged | Unpacked | Merged) and (
                array.dtype.kind in "iuf" or not isinstance(array, Merged)
            ):
                *base, file = self.piece(array.base)
                return self._view(array, Span(*base)), file
        # What a join computes in any other way is a coordinate, an index or an attribute.
        return records.Held(
            array.shape, dtype_name(array.dtype), self.body.add(blob_of_values(array.read()))
        ), 0

    def _view(self, array: Selected | Rearranged | Unpacked | Merged, base: Span) -> records.Node:
        if isinstance(array, Selected):
            axis = array.axis if isinstance(array, Interleaved) else None
            return records.Take(base, list(map(self._numbers, array.positions)), axis)
        if isinstance(array, Rearranged):
            return records.Axes(base, array.shape, array.axes)
        it = array.packing
        dtypes = dtype_name(it.stored), dtype_name(it.physical), dtype_name(it.arithmetic)
        missing = self.body.add(np.array(it.missing, it.stored).tobytes())
        other = self.piece(array.preliminary) if isinstance(array, Merged) else None
        return records.Unpack(base, dtypes, missing, it.scale, it.offset, other)

    def _join(self, array: Joined | Cast) -> records.Join:
        given, axis = (array.pieces, array.axis) if isinstance(array, Joined) else ([array.base], 0)
        pieces = [it for it in given if it.shape[axis]]
        kinds = {(it.tiling_key, it.dtype): number for number, it in enumerate(pieces)}
        if len(kinds) > 8:
            cells = int(np.prod(array.tiling.largest))
            numbers = sorted(kinds.values(), key=lambda it: -pieces[it].working_bytes(cells))[:8]
        else:
            numbers = list(kinds.values())
        return records.Join(
            array.shape,
            dtype_name(array.dtype),
            axis,
            self._numbers(np.cumsum([0, *(it.shape[axis] for it in pieces)])),
            self.body.add(b"".join([PIECE.pack(*self.piece(it)) for it in pieces])),
            numbers,
            list(map(self._numbers, array.tiling.starts)),
            array.is_chunked,
        )

    def _fields(self, array: FieldArray) -> records.Messages:
        table = array.table.copy()
        numbers = np.array([it.number for it in array.files])  # type: ignore[attr-defined]
        table["file"] = numbers[table["file"]]
        rows = [(key, [(it.start, it.stop) for it in own]) for key, own in array.backward_rows.items()]
        return records.Messages(table.shape, array.grid, self.body.add(table.tobytes()), rows)

    def _numbers(self, numbers: object) -> Numbers:
        values = np.empty(0) if isinstance(numbers, range) else np.asarray(numbers, "<i8")
        even = numbers if isinstance(numbers, range) else as_range(values) if len(values) else range(0)
        if even is None:
            return Numbers(blob=self.body.add(values.tobytes()))
        return Numbers((even.start, even.stop, even.step))
