"""What to read. A workload turns a description of the source into a seeded list of requests."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any, Literal

import numpy as np

_SERIES_POINTS = 4
# `traditional` reopens the file for every step, which would take hours on a history of decades.
_SERIES_WINDOWS = 10


@dataclass(frozen=True)
class Field:
    """A data variable. `dtype` is that of its physical values."""

    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Request:
    """One call for data: the same part of some fields. A dimension that `selection` omits is read whole."""

    fields: tuple[Field, ...]
    selection: dict[str, slice]

    def index(self, field: Field) -> tuple[slice, ...]:
        return tuple(self.selection.get(dim, slice(None)) for dim in field.dims)

    def shape(self, field: Field) -> tuple[int, ...]:
        return tuple(len(range(n)[part]) for n, part in zip(field.shape, self.index(field), strict=True))


@dataclass(frozen=True)
class Reads:
    """The requests that make up one timed sample."""

    description: str
    time_dim: str | None
    requests: tuple[Request, ...]

    @property
    def nbytes(self) -> int:
        return sum(math.prod(request.shape(field)) * field.dtype.itemsize for request, field in self.parts())

    def parts(self) -> Iterator[tuple[Request, Field]]:
        return ((request, field) for request in self.requests for field in request.fields)

    def first_step(self) -> "Reads":
        def shorten(request: Request) -> Request:
            firsts = {dim: slice(part.start, part.start + 1) for dim, part in request.selection.items()}
            return replace(request, selection=firsts)

        return replace(self, requests=tuple(map(shorten, self.requests)))


@dataclass(frozen=True)
class Subject:
    """The fields to read. All have `time_dim`, unless that is None and the file counts as one step."""

    fields: tuple[Field, ...]
    time_dim: str | None
    steps: int

    def stretch(self, steps: int, random: np.random.Generator) -> tuple[dict[str, slice], str]:
        """A selection of up to `steps` consecutive steps, and its length in words."""
        steps = min(steps, self.steps)
        start = int(random.integers(self.steps - steps + 1))
        return {self.time_dim: slice(start, start + steps)} if self.time_dim else {}, _count(steps, "step")


def _window(subject: Subject, steps: int, random: np.random.Generator) -> Reads:
    times, length = subject.stretch(steps, random)
    description = f"{length} of {_count(len(subject.fields), 'variable')}"
    return Reads(description, subject.time_dim, (Request(subject.fields, times),))


def _series(subject: Subject, steps: int, random: np.random.Generator) -> Reads:
    times, length = subject.stretch(_SERIES_WINDOWS * steps, random)
    requests = []
    for field in islice(cycle(subject.fields), _SERIES_POINTS):
        point = zip(field.dims, random.integers(field.shape).tolist(), strict=True)
        requests.append(Request((field,), {dim: slice(at, at + 1) for dim, at in point} | times))
    return Reads(f"{_SERIES_POINTS} point histories of {length}", subject.time_dim, tuple(requests))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


@dataclass(frozen=True)
class Workload:
    plan: Callable[[Subject, int, np.random.Generator], Reads]
    access: Literal["maps", "series", "balanced"]  # the `convert --access` that suits it


WORKLOADS = {"window": Workload(_window, "maps"), "series": Workload(_series, "series")}
