"""Times as arrays of instants that are gone through in blocks, since a record can have tens of millions."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from gridtool.lazy import cached_property
from gridtool.model.arrays import Array, InMemory, Values
from gridtool.model.boxes import Box, Tiling, whole
from gridtool.model.dataset import Variable
from gridtool.model.joined import Joined
from gridtool.model.packing import missing_values
from gridtool.model.physical import physical
from gridtool.model.selected import Positions, as_range, selected
from gridtool.model.times import NO_TIME, Clock, instants_of_text
from gridtool.runtime.memory_cap import make_room

BLOCK_STEPS = 1 << 16


class Decoded(Array):
    """A variable's times, of numbers or of text, as instants. `NO_TIME` stands where it has none."""

    def __init__(self, name: str, variable: Variable, clock: Clock) -> None:
        self.is_text = variable.dtype.kind not in "iuf"
        variable = variable if self.is_text else physical(name, variable)
        self.name, self.is_chunked = name, variable.data.is_chunked
        self.base, self.clock, self.dtype = variable.data, clock, np.dtype(np.int64)
        self.shape = variable.shape[:1] if self.is_text else variable.shape
        self.fills = [] if self.is_text else missing_values(variable, variable.dtype)

    @cached_property
    def tiling(self) -> Tiling:
        return Tiling(self.base.tiling.starts[: len(self.shape)], self.shape)

    def working_bytes(self, cells: int) -> int:
        stored = cells * math.prod(self.base.shape[len(self.shape) :])
        return self.base.working_bytes(stored) + stored * self.base.cell_bytes + 96 * min(cells, BLOCK_STEPS)

    def read_into(self, box: Box, out: Values) -> None:
        stored = self.base.read((*box, *whole(self.base.shape[len(box) :])))
        for rows in row_blocks(out):
            out[rows] = self._decode(stored[rows])

    def _decode(self, stored: Values) -> Values:
        if self.is_text:
            return instants_of_text(stored, self.clock.calendar)
        known = self.clock.are_times(stored)
        for fill in self.fills:
            known &= stored != fill
        return np.where(known, self.clock.instants(np.where(known, stored, 0)), NO_TIME)


class Even(Array):
    """Evenly spaced numbers, or rows of them, which take no memory."""

    def __init__(self, first: Values, step: Any, length: int) -> None:
        self.first, self.step = first, step
        self.shape, self.dtype = (length, *first.shape), first.dtype

    def working_bytes(self, cells: int) -> int:
        return 24 * cells

    def read_into(self, box: Box, out: Values) -> None:
        out[...] = np.add.outer(np.arange(box[0].start, box[0].stop) * self.step, self.first[box[1:]])


def as_even(values: Values) -> Even | None:
    """The very same numbers, if they are evenly spaced."""
    with np.errstate(all="ignore"):
        step = values[min(1, len(values) - 1)].flat[0] - values[0].flat[0]
        even = Even(np.array(values[0]), step, len(values))
        return even if even.read().tobytes() == values.tobytes() else None


def complete(decoded: Decoded) -> Array | None:
    """The instants along one dimension in a form that is quick to read, or None if any is missing."""
    if decoded.shape[0] <= BLOCK_STEPS:
        values = decoded.read()
        return None if NO_TIME in values else InMemory(values)
    # Uneven times are decoded again when needed, unless each block would decompress a long chunk.
    must_hold = decoded.is_chunked and decoded.tiling.largest[0] > 4 * BLOCK_STEPS
    parts: list[Array] = []
    for start, values in blocks(decoded):
        if NO_TIME in values:
            return None
        if even := as_even(values):
            parts.append(even)
        elif must_hold:
            make_room(values.nbytes, f"holding every {decoded.name}", 8 * (decoded.shape[0] - start))
            parts.append(InMemory(values.copy()))
        else:
            parts.append(selected(decoded, [range(start, start + len(values))]))
    instants = Joined(parts, 0)
    instants.is_chunked = False  # any stretch now costs about its own length
    return instants


def row_blocks(values: Values) -> Iterator[Any]:
    """Indices that cut an array into blocks."""
    if not values.ndim:
        return iter([...])
    return (slice(at, at + BLOCK_STEPS) for at in range(0, len(values), BLOCK_STEPS))


def blocks(times: Array) -> Iterator[tuple[int, Values]]:
    """Each block's first position, and its values. A chunk is decompressed once."""
    if not times.shape:
        yield 0, times.read()
    if not times.shape or not all(times.shape):
        return
    length, row = times.shape[0], math.prod(times.shape[1:])
    starts: Sequence[int] = range(0, length, BLOCK_STEPS)
    if times.is_chunked and (longest := times.tiling.largest[0]) > BLOCK_STEPS:
        starts = times.tiling.starts[0]
        make_room(times.working_bytes(longest * row) + 8 * longest * row, "reading a chunk of the times")
    for start, stop in pairwise([*starts, length]):
        values = times.read((slice(start, stop), *whole(times.shape[1:])))
        yield from ((start + rows.start, values[rows].copy()) for rows in row_blocks(values))
        del values  # before the next is read


def in_blocks(times: Array) -> Iterator[Values]:
    return (values for _, values in blocks(times))


def extent(instants: Array) -> tuple[int, int]:
    """The earliest and the latest. Where there are none, the first is above any instant."""
    ends = [(int(values.min()), int(values.max())) for _, values in blocks(instants)]
    return min((it[0] for it in ends), default=-NO_TIME - 1), max((it[1] for it in ends), default=NO_TIME)


def positions_where(instants: Array, test: Callable[[Values], Values]) -> Positions:
    """The positions of the instants that pass."""
    found = (np.flatnonzero(test(values)) + start for start, values in blocks(instants))
    return gathered([part for it in found if len(it) for part in compact(it)], "choosing among the times")


def compact(positions: Values) -> list[Positions]:
    """As ranges, if those are few."""
    if even := as_range(positions):
        return [even]
    edges = [0, *(np.flatnonzero(np.diff(positions) != 1) + 1), len(positions)]
    if len(edges) > len(positions) // 256:
        return [positions]
    return [range(int(positions[start]), int(positions[stop - 1]) + 1) for start, stop in pairwise(edges)]


def gathered(parts: list[Positions], purpose: str) -> Positions:
    """Positions end to end, as one range if they are one."""
    parts = fused(parts)
    if len(parts) < 2:
        return parts[0] if parts else range(0)
    # Planning the reads of scattered positions takes several arrays of their length.
    make_room(64 * sum(map(len, parts)), purpose)
    return np.concatenate(
        [np.arange(it.start, it.stop, it.step) if isinstance(it, range) else it for it in parts]
    )


def fused(parts: Iterable[Positions]) -> list[Positions]:
    """The same positions, with each range that continues the one before made part of it."""
    result: list[Positions] = []
    for part in parts:
        last = result[-1] if result else None
        if (
            isinstance(last, range)
            and isinstance(part, range)
            and part[0] == last[-1] + last.step
            and (part.step == last.step or len(part) == 1)
        ):
            result[-1] = range(last.start, part[-1] + last.step, last.step)
        else:
            result.append(part)
    return result


def neighbours(times: Iterable[Values]) -> Iterator[tuple[Values, Values]]:
    """Block by block, each time but the last and the step from it to the next."""
    last = np.empty(0, np.int64)
    for block in times:
        values = np.concatenate([last, block])
        yield values[:-1], np.diff(values)
        last = values[-1:]


def usual_step(times: Iterable[Values]) -> int:
    """The lower median of the forward steps between times, or 0 where there is none."""
    tally: Counter[int] = Counter()
    for _, steps in neighbours(times):
        # Steps of very many lengths are rounded to 12 bits, or they would fill the tally with millions.
        lengths, counts = np.unique(steps[steps > 0], return_counts=True)
        if len(lengths) > 256:
            shifts = np.maximum(np.frexp(lengths)[1] - 12, 0)
            lengths, firsts = np.unique(lengths >> shifts << shifts, return_index=True)
            counts = np.add.reduceat(counts, firsts)
        tally.update(dict(zip(lengths.tolist(), counts.tolist(), strict=True)))
    order = sorted(tally)
    return order[bisect_left([*accumulate(tally[it] for it in order)], tally.total() / 2)] if order else 0
