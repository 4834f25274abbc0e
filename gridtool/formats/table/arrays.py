"""A column's pieces, read as one array. Only NumPy is used here, so a forked child can read too."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np

from gridtool.formats.table.inference import TypedBlock
from gridtool.formats.table.spool import take
from gridtool.lazy import cached_property
from gridtool.model.arrays import TEXT, Array, DType, Scalar, Values
from gridtool.model.boxes import Box


class TypedBlocks(Array):
    def __init__(self, pieces: Sequence[TypedBlock], dtype: DType) -> None:
        self.pieces, self.edges = pieces, [0, *accumulate(piece.rows for piece in pieces)]
        self.shape, self.dtype = (self.edges[-1],), dtype

    def working_bytes(self, cells: int) -> int:
        return 3 * min(cells, max((piece.rows for piece in self.pieces), default=0)) * max(8, self.cell_bytes)

    def runs(self, box: Box, out: Values) -> Iterator[tuple[TypedBlock, int, int, Values]]:
        """Each piece that the box touches, the rows of it, and where they go."""
        at, stop = box[0].start, box[0].stop
        while at < stop:
            number = bisect_right(self.edges, at) - 1
            origin, end = self.edges[number], min(stop, self.edges[number + 1])
            yield self.pieces[number], at - origin, end - origin, out[at - box[0].start : end - box[0].start]
            at = end


class Numbers(TypedBlocks):
    """Numbers, or dates counted in `step`s, with `fill` where they are missing."""

    def __init__(self, pieces: Sequence[TypedBlock], dtype: DType, fill: object, step: int = 1) -> None:
        super().__init__(pieces, dtype)
        self.fill, self.step = fill, step

    def read_into(self, box: Box, out: Values) -> None:
        for piece, start, stop, target in self.runs(box, out):
            if piece.values is None:
                target[...] = self.fill
                continue
            values = take(piece.values, start, stop)
            with np.errstate(over="ignore"):
                target[...] = values // self.step if self.step > 1 else values
            if piece.absent is not None:
                target[take(piece.absent, start, stop)] = self.fill
            elif values.dtype.kind == "f" and self.fill == self.fill:
                target[np.isnan(values)] = self.fill

    def present(self) -> Iterator[Values]:
        """The values that are not missing, a piece at a time."""
        for piece in self.pieces:
            if piece.values is not None:
                values = take(piece.values)
                values = values[values == values if piece.absent is None else ~take(piece.absent)]
                yield (values // self.step if self.step > 1 else values).astype(self.dtype)


class Strings(TypedBlocks):
    @cached_property
    def cell_bytes(self) -> int:
        # A string takes up to four bytes a character, and in the raw layout each is as wide as the longest.
        return 64 + 2 * max((piece.texts.longest for piece in self.pieces if piece.texts), default=0)

    def read_into(self, box: Box, out: Values) -> None:
        for piece, start, stop, target in self.runs(box, out):
            places, inverse = np.unique(places_in(piece, start, stop), return_inverse=True)
            target[...] = np.array(texts_in(piece, places), TEXT)[inverse]


class Codes(TypedBlocks):
    def __init__(self, pieces: Sequence[TypedBlock], codes: Mapping[str, int]) -> None:
        super().__init__(pieces, np.dtype("i2" if max(codes.values(), default=0) < 2**15 else "i4"))
        self.codes = codes

    def read_into(self, box: Box, out: Values) -> None:
        for piece, start, stop, target in self.runs(box, out):
            codes = np.array([self.codes[text] for text in texts_in(piece)], self.dtype)
            target[...] = codes[places_in(piece, start, stop)]


def places_in(piece: TypedBlock, start: int = 0, stop: int | None = None) -> Values:
    assert piece.values is not None
    return take(piece.values, start, stop)


def texts_in(piece: TypedBlock, places: Values | None = None) -> list[str]:
    """A piece's distinct texts: all, or those at the ascending `places`."""
    assert piece.texts
    places = np.arange(piece.texts.count) if places is None else places.astype(int)
    edges = take(piece.texts.edges, int(places[0]), int(places[-1]) + 2)
    data = take(piece.texts.data, int(edges[0]), int(edges[-1])).tobytes()
    starts, stops = (edges[places - places[0] + after] - edges[0] for after in (0, 1))
    return [data[start:stop].decode() for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]


def middle_values(parts: Callable[[], Iterator[Values]]) -> tuple[Scalar, Scalar] | None:
    """The two middle values of 64-bit numbers, equal for an odd count, without holding them all."""
    sizes = [(len(part), part.dtype) for part in parts()]
    if not (count := sum(size for size, _ in sizes)):
        return None
    ranks = [(count - 1) // 2, count // 2]
    if count <= 1 << 20:
        low, high = np.partition(np.concatenate(list(parts())), ranks)[ranks].tolist()
    else:
        low, high = (_ranked(parts, rank) for rank in ranks)
    return low, high


def _ranked(parts: Callable[[], Iterator[Values]], rank: int) -> Scalar:
    """Find the value's sort key 16 bits at a time, by counting."""
    prefix = 0
    for above, shift in pairwise(range(64, -1, -16)):
        counts = np.zeros(1 << 16, np.int64)
        for keys in map(_sort_keys, parts()):
            keys = keys[keys >> above == prefix] if above < 64 else keys
            counts += np.bincount((keys >> shift).astype(np.uint16), minlength=len(counts))
        digit = int(np.searchsorted(counts.cumsum(), rank, side="right"))
        prefix, rank = prefix << 16 | digit, rank - int(counts[:digit].sum())
    return next(found[0].item() for part in parts() if (found := part[_sort_keys(part) == prefix]).size)


def _sort_keys(values: Values) -> Values:
    bits, sign = values.view(np.uint64), np.uint64(1 << 63)
    if values.dtype.kind == "f":
        return np.where(bits >= sign, ~bits, bits | sign)
    return bits ^ sign if values.dtype.kind == "i" else bits
