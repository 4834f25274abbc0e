"""What to read. A workload turns a description of the source into a seeded list of requests."""

import dataclasses
import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, cycle, islice
from typing import Literal, NamedTuple

import numpy as np

from gridtool.benchmark.kind import Delivery, ReadTask, counted
from gridtool.model.arrays import DType, Values

_SERIES_POINTS = 4
# `traditional` reopens the file for every step, which would take hours on a history of decades.
_SERIES_WINDOWS = 10
# A region spans this part of each side of a map: about Europe, on a global grid.
_REGION_PARTS = 6
# `random` and `rollout` make one read for this many of `--steps`, which keeps slow methods' samples short.
_STEPS_A_READ = 4
_ROLLOUT_WINDOW = 2


@dataclass(frozen=True)
class Field:
    """A data variable. `dtype` is that of its physical values."""

    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: DType
    chunks: tuple[int, ...] | None = None  # in the source

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def units(self) -> tuple[int, ...]:
        """The shape of the least that can be read from the source."""
        return self.chunks or (1,) * len(self.shape)

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.units) * self.dtype.itemsize

    def resized(self, dim: str | None, length: int) -> "Field":
        sides = zip(self.dims, self.shape, strict=True)
        return replace(self, shape=tuple(length if it == dim else size for it, size in sides))


@dataclass(frozen=True)
class Request:
    """One call for data: the same part of some fields. A dimension that `selection` omits is read whole."""

    fields: tuple[Field, ...]
    selection: dict[str, slice]

    def index(self, field: Field) -> tuple[slice, ...]:
        return tuple(self.selection.get(dim, slice(None)) for dim in field.dims)

    def shape(self, field: Field) -> tuple[int, ...]:
        return tuple(len(range(n)[part]) for n, part in zip(field.shape, self.index(field), strict=True))

    def buffers(self) -> dict[str, Values]:
        return {field.name: np.empty(self.shape(field), field.dtype) for field in self.fields}


@dataclass(frozen=True)
class Reads(ReadTask):
    """The requests that make up one timed sample."""

    nbytes: int = dataclasses.field(init=False)
    time_dim: str | None
    requests: tuple[Request, ...]
    compute_s: float | None = None  # in a rollout, the model's time after each request

    def __post_init__(self) -> None:
        nbytes = sum(math.prod(request.shape(it)) * it.dtype.itemsize for request, it in self.parts())
        object.__setattr__(self, "nbytes", nbytes)

    def parts(self) -> Iterator[tuple[Request, Field]]:
        return ((request, field) for request in self.requests for field in request.fields)

    def within(self, crops: Iterable[tuple[str, int]]) -> "Reads":
        """The same reads, of a source that goes on beyond `crops`."""
        box = {dim: slice(0, length) for dim, length in crops}
        return replace(self, requests=tuple(Request(it.fields, box | it.selection) for it in self.requests))

    def blank(self, last: Delivery | None) -> Delivery:
        """For each request, an array for each of its fields."""
        delivery = Delivery(last.values) if last else Delivery(list(map(Request.buffers, self.requests)))
        for array in self.arrays(delivery):
            array.fill(111)
        return delivery

    def arrays(self, delivery: Delivery) -> list[Values]:
        return [array for out in delivery.values for array in out.values()]

    def rehearsal(self) -> "Reads":
        request = self.requests[0]
        firsts = {dim: slice(part.start, part.start + 1) for dim, part in request.selection.items()}
        return replace(self, requests=(Request(request.fields, firsts),))


@dataclass(frozen=True)
class Subject:
    """The fields to read. All have `time_dim`, unless that is None and the file counts as one step."""

    fields: tuple[Field, ...]
    time_dim: str | None
    steps: int
    crops: tuple[tuple[str, int], ...] = ()  # the other dimensions that were cut short, with their lengths

    @property
    def nbytes(self) -> int:
        return sum(it.size * it.dtype.itemsize for it in self.fields)

    @property
    def step_bytes(self) -> int:
        return self.nbytes // self.steps

    @property
    def largest(self) -> Field:
        return max(self.fields, key=lambda field: field.size)

    @property
    def lengths(self) -> dict[str, int]:
        return {dim: size for it in self.fields for dim, size in zip(it.dims, it.shape, strict=True)}

    @property
    def chunk_steps(self) -> int:
        largest = self.largest
        return largest.units[largest.dims.index(self.time_dim)] if self.time_dim else 1

    def with_steps(self, steps: int) -> "Subject":
        return replace(
            self, fields=tuple(it.resized(self.time_dim, steps) for it in self.fields), steps=steps
        )

    def cropped(self, dim: str, length: int) -> "Subject":
        fields = tuple(it.resized(dim, length) for it in self.fields)
        return replace(self, fields=fields, crops=(*self.crops, (dim, length)))

    def largest_within(self, steps: int, limit_bytes: int) -> "Subject":
        """The largest field, and as many more as keep a window of `steps` within the limit."""
        fields = sorted(self.fields, key=lambda field: -field.size)
        share = min(steps, self.steps) / self.steps
        sizes = list(accumulate(share * it.size * it.dtype.itemsize for it in fields))
        return replace(self, fields=tuple(fields[: max(1, bisect_left(sizes, limit_bytes))]))

    def stretch(self, steps: int, random: np.random.Generator) -> tuple[dict[str, slice], str]:
        """A selection of up to `steps` consecutive steps, and its length in words."""
        steps = min(steps, self.steps)
        start = int(random.integers(self.steps - steps + 1))
        return {self.time_dim: slice(start, start + steps)} if self.time_dim else {}, counted(steps, "step")


def _window(subject: Subject, steps: int, random: np.random.Generator) -> Reads:
    times, length = subject.stretch(steps, random)
    description = f"{length} of {counted(len(subject.fields), 'variable')}"
    return Reads(description, subject.time_dim, (Request(subject.fields, times),))


def _series(subject: Subject, steps: int, random: np.random.Generator) -> Reads:
    steps = min(_SERIES_WINDOWS * steps, subject.steps)
    times, _ = subject.stretch(steps, random)
    requests = []
    for field in islice(cycle(subject.fields), _SERIES_POINTS):
        point = zip(field.dims, random.integers(field.shape).tolist(), strict=True)
        requests.append(Request((field,), {dim: slice(at, at + 1) for dim, at in point} | times))
    return Reads(histories(_SERIES_POINTS, steps), subject.time_dim, tuple(requests))


def histories(count: int, steps: int) -> str:
    return f"{count} point {'history' if count == 1 else 'histories'} of {counted(steps, 'step')}"


def _region(subject: Subject, steps: int, random: np.random.Generator) -> Reads:
    times, length = subject.stretch(steps, random)
    largest = subject.largest
    sides = [side for side in zip(largest.dims, largest.shape, strict=True) if side[0] != subject.time_dim]
    box = {}
    for dim, size in sides[-2:]:
        span = -(-size // _REGION_PARTS)
        start = int(random.integers(size - span + 1))
        box[dim] = slice(start, start + span)
    extent = " x ".join(str(part.stop - part.start) for part in box.values()) or "1"
    description = f"{length} of {counted(len(subject.fields), 'variable')} in a box of {extent}"
    return Reads(description, subject.time_dim, (Request(subject.fields, box | times),))


def _random(subject: Subject, steps: int, random: np.random.Generator) -> Reads:
    starts = random.choice(subject.steps, min(-(-steps // _STEPS_A_READ), subject.steps), replace=False)
    description = f"{counted(len(starts), 'scattered step')} of {counted(len(subject.fields), 'variable')}"
    return Reads(description, subject.time_dim, _windows(subject, starts.tolist(), 1))


def _rollout(subject: Subject, steps: int, random: np.random.Generator) -> Reads:
    length = min(_ROLLOUT_WINDOW, subject.steps)
    places = subject.steps - length + 1
    turns = min(-(-steps // _STEPS_A_READ), places)
    first = int(random.integers(places - turns + 1))
    description = f"{counted(turns, 'sliding window')} of {counted(length, 'step')}"
    return Reads(description, subject.time_dim, _windows(subject, range(first, first + turns), length), 0.0)


def why_impossible(workload: str, subject: Subject) -> str | None:
    """Such data has no read of that kind, or only one that is `window` by another name."""
    if subject.steps < WORKLOADS[workload].fewest_steps:
        return f"only {counted(subject.steps, 'step')}"
    if workload == "region" and subject.largest.size == subject.steps:
        return "only one place"
    return None


def _windows(subject: Subject, starts: Iterable[int], length: int) -> tuple[Request, ...]:
    dim = subject.time_dim
    return tuple(Request(subject.fields, {dim: slice(at, at + length)} if dim else {}) for at in starts)


class Workload(NamedTuple):
    plan: Callable[[Subject, int, np.random.Generator], Reads]
    access: Literal["maps", "series", "balanced"]  # the `convert --access` that suits it
    fewest_steps: int = 1


WORKLOADS = {
    "window": Workload(_window, "maps"),
    "series": Workload(_series, "series", 2),
    "region": Workload(_region, "balanced"),
    "random": Workload(_random, "maps", 2),
    "rollout": Workload(_rollout, "maps", _ROLLOUT_WINDOW + 1),
}
