"""Trace a joined, cut or rearranged array back to its files, as one regular grid of stored chunks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gridtool.formats.chunked import ENTRY, LocatedArray
from gridtool.formats.codecs import Chain
from gridtool.formats.grib.array import FieldArray
from gridtool.formats.index.headers import IndexedArray
from gridtool.formats.index.joined import Watched
from gridtool.formats.netcdf.hdf5 import Hdf5Array
from gridtool.formats.netcdf.library import LibraryArray
from gridtool.formats.strided import StridedArray, c_steps
from gridtool.io.places import SourceFile
from gridtool.model.arrays import Array, Blank, DType, Scalar, Values, View
from gridtool.model.boxes import Shape, ceil_div
from gridtool.model.joined import Joined, Rearranged
from gridtool.model.selected import Selected
from gridtool.sizes import MiB

# Readers fetch a chunk whole, so uncompressed values are cut to this size where their rows allow.
_PLAIN_CHUNK_BYTES = 4 * MiB


class InexpressibleError(Exception):
    """Why references cannot give a variable's values."""


@dataclass(frozen=True)
class ChunkGrid:
    chunks: Shape
    dtype: DType  # as stored
    chain: Chain
    table: Values
    files: list[SourceFile]
    # What stands in for chunks that were never written. For those, the table's `offset` counts in this.
    fills: list[Scalar]


class _Axis(NamedTuple):
    """Which positions along an axis of a piece go to which along an axis of the whole."""

    number: int | None  # in the whole; None for an axis of one cell that it lacks
    own: Values
    placed: Values  # ascending


class _Piece(NamedTuple):
    array: Array
    axes: Sequence[_Axis]
    repeats: Sequence[_Axis]  # the axes of the whole that it lacks


def chunk_grid(array: Array) -> ChunkGrid:
    axes = [_Axis(number, np.arange(length), np.arange(length)) for number, length in enumerate(array.shape)]
    pieces = list(_pieces(array, axes, ()))
    # Uncompressed values can be cut anywhere. The more leading axes are cut to 1, the more joins line up.
    is_plain = any(isinstance(it.array, StridedArray) for it in pieces)
    for cut in range(len(array.shape) - 1 if is_plain else 0):
        try:
            return _grid(array, pieces, cut)
        except InexpressibleError:
            continue
    return _grid(array, pieces, max(0, len(array.shape) - 1))


def _pieces(array: Array, axes: Sequence[_Axis], repeats: Sequence[_Axis]) -> Iterator[_Piece]:
    if isinstance(array, Hdf5Array | IndexedArray):
        yield from _pieces(array.reader, axes, repeats)
    elif isinstance(array, Watched):
        yield from _pieces(array.base, axes, repeats)
    elif isinstance(array, Joined):
        along = axes[array.axis]
        numbers = np.searchsorted(array.edges, along.own, side="right") - 1
        order = np.argsort(numbers, kind="stable")
        for taken in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            number = numbers[taken[0]]
            part = _Axis(along.number, along.own[taken] - array.edges[number], along.placed[taken])
            yield from _pieces(
                array.pieces[int(number)], [part if it is along else it for it in axes], repeats
            )
    elif isinstance(array, Selected):
        pairs = zip(axes, array.positions, strict=True)
        chosen = [it._replace(own=_taken(positions, it.own)) for it, positions in pairs]
        yield from _pieces(array.base, chosen, repeats)
    elif isinstance(array, Rearranged):
        own = [_Axis(None, np.arange(1), np.arange(1)) if n is None else axes[n] for n in array.back]
        new = [it for it, n in zip(axes, array.axes, strict=True) if n is None and it.number is not None]
        yield from _pieces(array.base, own, [*repeats, *new])
    elif isinstance(array, LocatedArray | StridedArray | Blank):
        yield _Piece(array, axes, repeats)
    else:
        raise InexpressibleError(_why_not(array))


def _taken(positions: range | Values, at: Values) -> Values:
    return positions.start + positions.step * at if isinstance(positions, range) else positions[at]


def _why_not(array: Array) -> str:
    if isinstance(array, FieldArray):
        return "it is GRIB, which plain readers cannot decode"
    if isinstance(array, LibraryArray):
        return f"only the NetCDF library can read it in {array.file.name}"
    if isinstance(array, View):
        return "its values are computed, because the files pack it differently or an option changes it"
    return "its values are not byte ranges of NetCDF files"


def _grid(whole: Array, pieces: list[_Piece], cut: int) -> ChunkGrid:
    stored = [(it, _as_chunks(it, cut)) for it in pieces if not isinstance(it.array, Blank)]
    if not stored:
        raise InexpressibleError("no file has any of its values")
    model, chunks = stored[0][1], _chunks_in_whole(*stored[0], len(whole.shape))
    table = np.zeros(tuple(map(ceil_div, whole.shape, chunks)), ENTRY)
    files: dict[SourceFile, int] = {}
    fills: dict[bytes, int] = {}

    def fill_number(value: Scalar) -> int:
        return fills.setdefault(np.array(value, whole.dtype).tobytes(), len(fills))

    for piece, array in stored:
        _check_alike(model, array, chunks, _chunks_in_whole(piece, array, len(chunks)))
        if array.dtype != whole.dtype:
            raise InexpressibleError(f"it is {array.dtype} in {_name(array)}, and {whole.dtype} when joined")
        found = [_matched(it, whole.shape, chunks, _name(array)) for it in piece.axes]
        entries = np.array(array.table[np.ix_(*(own for own, _ in found))], ENTRY)
        if entries["skipped"].any():
            raise InexpressibleError(f"some of its chunks in {_name(array)} skip a filter")
        used, inverse = np.unique(entries["file"], return_inverse=True)
        numbers = [files.setdefault(array.files[it], len(files)) for it in used.tolist()]
        entries["file"] = np.take(numbers, inverse).reshape(entries.shape)
        if not entries["length"].all():
            entries["offset"][entries["length"] == 0] = fill_number(array.fill)
        _place(table, piece, [placed for _, placed in found], entries)
    for piece in pieces:
        if isinstance(piece.array, Blank):
            axes = [it._replace(own=it.placed) for it in (*piece.axes, *piece.repeats)]
            placed = [_matched(it, whole.shape, chunks, "a gap")[1] for it in axes]
            entries = np.zeros([len(it) for it in placed], ENTRY)
            entries["offset"] = fill_number(piece.array.fill)
            _place(table, _Piece(piece.array, axes, ()), placed, entries)
    values = [np.frombuffer(it, whole.dtype)[0] for it in fills]
    return ChunkGrid(chunks, model.stored_dtype, model.chain, table, list(files), values)


def _as_chunks(piece: _Piece, cut: int) -> LocatedArray:
    """Uncompressed values as chunks that are 1 long on the whole's first `cut` axes, at least."""
    if isinstance(array := piece.array, LocatedArray):
        return array
    assert isinstance(array, StridedArray)
    shape, strides, dtype = array.shape, array.strides, array.strides.dtype
    lead = max((n + 1 for n, it in enumerate(piece.axes) if it.number is None or it.number < cut), default=0)
    while strides.steps[lead:] != c_steps(shape[lead:], dtype.itemsize) or (
        lead < len(shape) - 2 and math.prod(shape[lead:]) * dtype.itemsize > _PLAIN_CHUNK_BYTES
    ):
        lead += 1
    chunks = (1,) * lead + shape[lead:]
    table = np.zeros(tuple(map(ceil_div, shape, chunks)), ENTRY)
    indices = np.indices(table.shape, sparse=True)
    table["offset"] = strides.offset + sum(it * step for it, step in zip(indices, strides.steps, strict=True))
    table["length"] = math.prod(chunks) * dtype.itemsize
    return LocatedArray(array.file.name, shape, chunks, dtype, Chain(), None, table, [array.file])


def _name(array: LocatedArray) -> str:
    return array.files[0].name


def _chunks_in_whole(piece: _Piece, array: LocatedArray, ndim: int) -> Shape:
    long = {it.number: n for it, n in zip(piece.axes, array.chunks, strict=True) if n > 1}
    if None in long or list(long) != sorted(it or 0 for it in long):
        raise InexpressibleError(f"its chunks in {_name(array)} have other axes than the joined variable")
    return tuple(long.get(number, 1) for number in range(ndim))


def _check_alike(a: LocatedArray, b: LocatedArray, chunks: Shape, other_chunks: Shape) -> None:
    def codecs(array: LocatedArray) -> list[object]:
        return [{key: it for key, it in each.config.items() if key != "level"} for each in array.chain]

    for what, ours, theirs in (
        ("codecs", codecs(a), codecs(b)),
        ("chunks", chunks, other_chunks),
        ("types or byte orders", a.stored_dtype, b.stored_dtype),
    ):
        if ours != theirs:
            raise InexpressibleError(f"{_name(a)} and {_name(b)} store it in different {what}")


def _matched(axis: _Axis, shape: Shape, chunks: Shape, name: str) -> tuple[Values, Values]:
    """The numbers of a piece's chunks along an axis, and those of the whole's chunks that they are."""
    if axis.number is None or (chunk := chunks[axis.number]) == 1:
        return axis.own, axis.placed
    within = axis.placed % chunk
    own, placed = axis.own[within == 0], axis.placed[within == 0]
    sizes = np.minimum(chunk, shape[axis.number] - placed)
    if (
        sizes.sum() != len(within)
        or (own % chunk).any()
        or (np.repeat(placed, sizes) + within != axis.placed).any()
        or (np.repeat(own, sizes) + within != axis.own).any()
    ):
        raise InexpressibleError(f"the join or selection cuts through its chunks of {chunk} in {name}")
    return own // chunk, placed // chunk


def _place(table: Values, piece: _Piece, placed: list[Values], entries: Values) -> None:
    """Enter a piece's chunks, whose axes are still its own, in the whole's table."""
    indices = np.ix_(*(it.placed for it in piece.repeats), *placed)
    by_axis = {it.number: index for it, index in zip((*piece.repeats, *piece.axes), indices, strict=True)}
    table[tuple(by_axis[number] for number in range(table.ndim))] = entries
