"""The joined dataset of an index. Its arrays are made of nodes, and a join's pieces only as they are read."""

import math
import re
from array import array
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from gridtool.formats.index import records
from gridtool.formats.index.files import MOST_KEPT_FILES, IndexedFiles
from gridtool.formats.index.headers import Headers, check_shape
from gridtool.formats.index.pages import Span, damaged
from gridtool.formats.index.records import PIECE, Description, Numbers, Piece, values_of
from gridtool.formats.schema import decode_attrs, parse_dtype, restored_variable
from gridtool.lazy import cached_property
from gridtool.model import roles
from gridtool.model.arrays import TEXT, Array, InMemory, Values, View
from gridtool.model.boxes import Box, Tiling, shape_of
from gridtool.model.dataset import Attrs, Dataset
from gridtool.model.joined import Interleaved, Joined, Rearranged
from gridtool.model.packing import Packing
from gridtool.model.physical import Merged, Unpacked
from gridtool.model.selected import Selected
from gridtool.sizes import KiB
from gridtool.store.typed import from_json

# In a note, the number of a file between these stands for its name.
MARK = "\0"
_EAGER_BYTES = 32 * KiB
_MOST_DEPTH = 48


class Nodes:
    def __init__(self, files: IndexedFiles) -> None:
        self.files, self.catalog, self.headers = files, files.catalog, Headers(files.catalog)
        self._arrays: dict[Piece, Array] = {}
        self._parsed: dict[Span, records.Node] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Nodes, (self.files,)

    def dataset(self, described: Description) -> Dataset:
        schema, variables = described.dataset, {}
        with self.catalog.parsing():
            for name, entry in schema.variables.items():
                array = self.array(described.arrays[name], 0)
                if (array.shape, array.dtype) != (
                    tuple(map(schema.dims.get, entry.dims)),
                    parse_dtype(entry.dtype),
                ):
                    raise ValueError("an array is not as described")
                if array.dtype == TEXT and name in described.text_bytes:
                    array.cell_bytes = described.text_bytes[name]
                variables[name] = restored_variable(
                    entry, array, decode_attrs(entry.attrs), name in described.physical
                )
            groups: dict[str, Attrs] = {"": {}}
            groups |= {path: decode_attrs(attrs) for path, attrs in schema.groups.items()}
            notes = tuple(
                re.sub(rf"{MARK}(\d+){MARK}", lambda it: self.files[int(it[1])].name, note)
                for note in described.notes
            )
        unlimited, name = frozenset(schema.unlimited), self.catalog.name
        return Dataset(
            name, schema.dims, variables, groups, unlimited, described.unreadable, notes, (self.files,)
        )

    def array(self, piece: Piece, depth: int) -> Array:
        if (found := self._arrays.get(piece)) is None:
            if depth > _MOST_DEPTH:
                raise damaged(self.catalog.name)
            if len(self._arrays) >= MOST_KEPT_FILES:
                self._arrays.clear()
                self._parsed.clear()
            with self.catalog.parsing():
                if (node := self._parsed.get(span := Span(*piece[:2]))) is None:
                    kind: Any = records.Node
                    node = self._parsed[span] = from_json(self.catalog.blob(span), kind)
                found = self._arrays[piece] = self._made(node, piece, depth + 1)
                check_shape(found.shape, found.dtype)
        return found

    def child(self, piece: Piece, parent: Piece, depth: int) -> Array:
        if piece.offset >= parent.offset:  # so there are no circles
            raise damaged(self.catalog.name)
        return self.array(piece, depth)

    def numbers(self, stored: Numbers) -> Any:
        return range(*stored.range) if stored.range else np.frombuffer(self.catalog.blob(stored.blob), "<i8")

    def _made(self, node: records.Node, piece: Piece, depth: int) -> Array:
        match node:
            case records.Leaf():
                return self.headers.array(self.files[piece.file], node.variable)
            case records.Held():
                dtype = parse_dtype(node.dtype)
                if dtype != TEXT and node.shape and node.blob.length > _EAGER_BYTES:
                    return _StoredValues(self, node)
                return InMemory(values_of(self.catalog.blob(node.blob), node.shape, dtype))
            case records.Join():
                return _StoredJoin(self, node, piece, depth)
            case records.Messages():
                from gridtool.formats.index.fields import StoredFields

                return StoredFields(self.files, node)
        base = self.child(Piece(*node.base, piece.file), piece, depth)
        match node:
            case records.Take():
                return self._taken(base, node)
            case records.Axes():
                own = range(len(base.shape))
                dims = [-1 - n if axis is None else own[axis] for n, axis in enumerate(node.axes)]
                if len(set(dims)) < len(dims) or any(base.shape[it] != 1 for it in own if it not in dims):
                    raise ValueError("an axis is lost or repeated")
                return Rearranged(base, own, dims, dict(zip(dims, node.shape, strict=True)))
        stored, physical, arithmetic = map(parse_dtype, node.dtypes)
        kinds = {it.kind for it in (stored, physical, arithmetic, base.dtype)}
        if not kinds <= set("iuf") or stored.itemsize != base.dtype.itemsize:
            raise ValueError("these types cannot be unpacked")
        missing = tuple(np.frombuffer(self.catalog.blob(node.missing), stored))
        packing = Packing(stored, physical, missing, node.scale, node.offset, arithmetic)
        if node.preliminary is None:
            if arithmetic.kind != "f" or (missing and physical.kind != "f"):
                raise ValueError("only floats can be scaled or missing")
            return Unpacked(base, packing)
        other = self.child(node.preliminary, piece, depth)
        if (other.shape, other.dtype) != (base.shape, base.dtype):
            raise ValueError("the versions differ")
        return Merged(base, other, packing)

    def _taken(self, base: Array, node: records.Take) -> Array:
        positions = list(map(self.numbers, node.positions))
        for own, length in zip(positions, base.shape, strict=True):
            ends = np.array([*own[:1], *own[-1:]]) if isinstance(own, range) else own
            if ((ends < 0) | (ends >= length)).any():
                raise ValueError("a position lies outside the array")
        axis = node.interleaved
        return Selected(base, positions) if axis is None else Interleaved(base, axis, positions[axis])


class _StoredValues(Array):
    def __init__(self, nodes: Nodes, node: records.Held) -> None:
        self.catalog, self.offset = nodes.catalog, node.blob.offset
        self.shape, self.dtype = node.shape, parse_dtype(node.dtype)
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if not self.shape[0] * self.row_bytes == node.blob.length <= self.catalog.header.bytes:
            raise ValueError("the values do not fill their shape")

    def read_into(self, box: Box, out: Values) -> None:
        rows = shape_of(box)[0]
        data = self.catalog.blob(Span(self.offset + box[0].start * self.row_bytes, rows * self.row_bytes))
        out[...] = values_of(data, (rows, *self.shape[1:]), self.dtype)[(slice(None), *box[1:])]


class _Pieces(Sequence[Array]):
    def __init__(self, join: "_StoredJoin") -> None:
        self.join = join

    def __len__(self) -> int:
        return self.join.node.pieces.length // PIECE.size

    def __getitem__(self, number: Any) -> Any:
        join, catalog = self.join, self.join.nodes.catalog
        if not 0 <= number < len(self):
            raise damaged(catalog.name)
        piece = Piece(
            *PIECE.unpack(catalog.body.read(join.node.pieces.offset + number * PIECE.size, PIECE.size))
        )
        array, shape = join.nodes.child(piece, join.piece, join.depth), list(join.shape)
        shape[join.axis] = join.edges[number + 1] - join.edges[number]
        if array.shape != tuple(shape) or not np.can_cast(array.dtype, join.dtype):
            raise damaged(catalog.name)
        return array


class _StoredJoin(Joined):
    def __init__(self, nodes: Nodes, node: records.Join, piece: Piece, depth: int) -> None:
        self.nodes, self.node, self.piece, self.depth = nodes, node, piece, depth
        self.shape, self.dtype, self.is_chunked = node.shape, parse_dtype(node.dtype), node.is_chunked
        self.axis = range(len(node.shape))[node.axis]
        self._working_bytes: dict[int, int] = {}
        if len(node.tiles) != len(node.shape) or not node.kinds:
            raise ValueError("its tiles do not fit it")

    @property
    def pieces(self) -> Sequence[Array]:  # type: ignore[override]
        return _Pieces(self)

    @cached_property
    def edges(self) -> Sequence[int]:  # type: ignore[override]
        edges = self._ascending(self.node.edges, self.shape[self.axis] + 1)
        if len(edges) != len(self.pieces) + 1 or edges[-1] != self.shape[self.axis]:
            raise damaged(self.nodes.catalog.name)
        return edges

    @cached_property
    def tiling(self) -> Tiling:
        return Tiling(tuple(map(self._ascending, self.node.tiles, self.shape)), self.shape)

    @cached_property
    def _kinds(self) -> dict[Any, Array]:
        return {number: self.pieces[number] for number in self.node.kinds}

    def working_bytes(self, cells: int) -> int:
        if cells not in self._working_bytes:  # nodes may share children, level upon level
            self._working_bytes[cells] = super().working_bytes(cells)
        return self._working_bytes[cells]

    def _ascending(self, stored: Numbers, stop: int) -> Sequence[int]:
        """They must start at 0 and stay below `stop`."""
        with self.nodes.catalog.parsing():
            found = self.nodes.numbers(stored)
            is_rising = (
                all(a < b for a, b in pairwise(found[:2])) if stored.range else (found[1:] > found[:-1]).all()
            )
            if stop and not (is_rising and found[0] == 0 and found[-1] < stop):
                raise ValueError("they do not cover the axis")
        # To a tiling, a range says that the last tile is no longer than the others.
        is_regular = stored.range and (not stop or found[-1] + found.step >= stop)
        return found if is_regular else array("q", np.asarray(found, np.int64).tobytes())


class Watched(View):
    """Data that was read with the headers, and no longer knows which file each value is from."""

    def __init__(self, base: Array, indexes: list[IndexedFiles]) -> None:
        super().__init__(base)
        self.indexes = indexes

    def read_into(self, box: Box, out: Values) -> None:
        for file in (file for files in self.indexes for file in files):
            file.check()
        self.base.read_into(box, out)


def watched(dataset: Dataset, indexes: list[IndexedFiles]) -> Dataset:
    """Coordinates are the index's own, so that selecting touches no file. Any other read checks its files."""
    labels = roles.coordinates(dataset)
    held = {
        name: replace(it, data=Watched(it.data, indexes))
        for name, it in dataset.variables.items()
        if isinstance(it.data, InMemory | _StoredValues) and name not in labels and not roles.has_dates(it)
    }
    return dataset.with_variables(held)
