"""Times as arrays of instants that are gone through in blocks, since a record can have tens of millions."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

import numpy as np

from gridtool.grid.physical import physical
from gridtool.model.arrays import Array, InMemory, Values
from gridtool.model.boxes import Box
from gridtool.model.dataset import Variable
from gridtool.model.packing import missing_values
from gridtool.model.text_times import instants_of_text
from gridtool.model.times import NO_TIME, Clock
from gridtool.storage.memory_cap import make_room

BLOCK_STEPS = 1 << 16


class Decoded(Array):
    """A variable's times, of numbers or of text, as instants. `NO_TIME` stands where it has none."""

    def __init__(self, name: str, variable: Variable, clock: Clock) -> None:
        self.is_text = variable.dtype.kind not in "iuf"
        variable = variable if self.is_text else physical(name, variable)
        self.base, self.clock, self.dtype = variable.data, clock, np.dtype(np.int64)
        self.shape = variable.shape[:1] if self.is_text else variable.shape
        # xarray writes a missing time as the least int64, and names no fill value.
        self.fills = () if self.is_text else {*missing_values(variable, variable.dtype), NO_TIME}
        # A long chunk would be decompressed again for every block.
        self.is_slow = (
            self.base.is_chunked
            and min(self.shape, default=0) > 0
            and max(self.base.tiling.largest) > 8 * BLOCK_STEPS
        )
        if self.is_slow:
            make_room(variable.nbytes + self.base.working_bytes(BLOCK_STEPS), f"reading {name}")
            self.base = InMemory(self.base.read())

    def read_into(self, box: Box, out: Values) -> None:
        if self.is_text:
            texts = self.base.read((*box, *(slice(0, length) for length in self.base.shape[1:])))
            out[...] = instants_of_text(texts, self.clock.calendar)
            return
        numbers = self.base.read(box)
        # Beyond 100,000 years a number is some undeclared fill, and would overflow.
        known = abs(numbers.astype(np.float64)) * float(self.clock.unit) < 3e18
        for fill in self.fills:
            known &= numbers != fill
        out[...] = np.where(known, self.clock.instants(np.where(known, numbers, 0)), NO_TIME)


class _Remembered(Array):
    """Instants whose evenly spaced blocks are held as ranges. The others are decoded again when read."""

    def __init__(self, decoded: Decoded, ranges: list[range | None]) -> None:
        self.shape, self.dtype, self.ranges = decoded.shape, decoded.dtype, ranges
        self.decoded = None if all(ranges) else decoded

    def read_into(self, box: Box, out: Values) -> None:
        (span,) = box
        for origin in range(span.start - span.start % BLOCK_STEPS, span.stop, BLOCK_STEPS):
            start, stop = max(span.start, origin), min(span.stop, origin + BLOCK_STEPS)
            target = out[start - span.start : stop - span.start]
            if even := self.ranges[origin // BLOCK_STEPS]:
                target[...] = even[start - origin] + even.step * np.arange(stop - start)
            elif self.decoded:
                self.decoded.read_into((slice(start, stop),), target)


def complete(decoded: Decoded) -> Array | None:
    """The instants along one dimension in a form that is quick to read, or None if any is missing."""
    if decoded.shape[0] <= BLOCK_STEPS:
        values = decoded.read()
        return None if NO_TIME in values else InMemory(values)
    ranges = []
    for _, values in blocks(decoded):
        if NO_TIME in values:
            return None
        ranges.append(as_range(values))
    return _Remembered(decoded, ranges)


def as_range(values: Values) -> range | None:
    """Some integers as a range, if they are evenly spaced."""
    step = int(values[1] - values[0]) if len(values) > 1 else 1
    is_even = step and (np.diff(values) == step).all()
    return range(int(values[0]), int(values[-1]) + step, step) if is_even else None


def block_boxes(array: Array) -> Iterator[Box]:
    if not array.shape:
        yield ()
    for start in range(0, array.shape[0] if array.shape else 0, BLOCK_STEPS):
        yield slice(start, min(start + BLOCK_STEPS, array.shape[0])), *(slice(0, n) for n in array.shape[1:])


def blocks(instants: Array) -> Iterator[tuple[int, Values]]:
    """Each block's first position, and its instants."""
    return ((box[0].start, instants.read(box)) for box in block_boxes(instants))


def extent(instants: Array) -> tuple[int, int]:
    """The earliest and the latest. Where there are none, the first is above any instant."""
    ends = [(int(values.min()), int(values.max())) for _, values in blocks(instants)]
    return min((it[0] for it in ends), default=-NO_TIME - 1), max((it[1] for it in ends), default=NO_TIME)


def positions_where(instants: Array, test: Callable[[Values], Values]) -> range | Values:
    """The positions of the instants that pass."""
    found = (np.flatnonzero(test(values)) + start for start, values in blocks(instants))
    return gathered([as_range(it) or it for it in found if len(it)], "choosing among the times")


def gathered(parts: list[range | Values], purpose: str) -> range | Values:
    """Positions end to end, as one range if they are one."""
    parts = fused(parts)
    if len(parts) < 2:
        return parts[0] if parts else range(0)
    # Planning the reads of scattered positions takes several arrays of their length.
    make_room(64 * sum(map(len, parts)), purpose)
    return np.concatenate(
        [np.arange(it.start, it.stop, it.step) if isinstance(it, range) else it for it in parts]
    )


def fused(parts: Iterable[range | Values]) -> list[range | Values]:
    """The same positions, with each range that continues the one before made part of it."""
    result: list[range | Values] = []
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
    order, half = sorted(tally), tally.total() / 2
    return next(
        (it for it, n in zip(order, accumulate(map(tally.__getitem__, order)), strict=True) if n >= half), 0
    )
