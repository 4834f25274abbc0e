"""Datasets whose samples are those of other datasets, found by arithmetic."""

import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain
from typing import SupportsIndex

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.lazy import cached_property
from gridtool.loader.samples import Batch, Sample, as_samples, is_tensor, tuple_like
from gridtool.loader.source import Composite, SampleSource, is_ours
from gridtool.runtime.permutation import Indices

_ITERATION_SAMPLES = 64
# Locating one sample takes as long as locating hundreds, so a view that is read singly comes to keep a table.
_TABLED_PER_LONE_READ, _TABLED_AT_ONCE, _LONGEST_TABLE = 500, 1 << 16, 1 << 22
_NONE = np.empty(0, np.int64)

Located = Iterable[tuple[int, Indices, Indices]]  # a dataset's number, places in the request, its own indices


def source_of(dataset: object) -> SampleSource:
    if isinstance(dataset, str):
        raise GridtoolError(f"{dataset!r} is no dataset; open it with open_text, open_grid or open_pack")
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        kind = type(dataset).__name__
        raise GridtoolError(f"split and mix need datasets with __len__ and __getitem__, which a {kind} lacks")
    return SampleSource(dataset, is_thread_safe=False)


class View(Composite, ABC):
    """A subclass is made from its datasets and its `layout`, and pickles as those."""

    def __init__(self, datasets: list[object], length: int, layout: tuple[object, ...]) -> None:
        self._datasets, self._length, self.layout = datasets, length, layout
        self.sources = dict(enumerate(map(source_of, datasets)))
        self._lone_reads = 0
        self.kind = type(self).__name__
        self.is_foreign = not all(map(is_ours, datasets))
        sources = self.sources.values()
        self.is_array = all(it.is_array for it in sources) and _are_alike([it.read(_NONE) for it in sources])

    @abstractmethod
    def _locate(self, numbers: Indices) -> Located: ...

    @property
    def repeats(self) -> bool:
        """Whether a sample of one of its datasets comes more than once."""
        return any(isinstance(it, View) and it.repeats for it in self._datasets)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, key: SupportsIndex | slice) -> Sample:
        if isinstance(key, slice):
            return self.take(np.arange(*key.indices(self._length)))
        number, self._lone_reads = operator.index(key), self._lone_reads + 1
        if 0 <= number < self._length <= min(_LONGEST_TABLE, self._lone_reads * _TABLED_PER_LONE_READ):
            parts, indices = self._table
            return self.sources[parts[number]].dataset[indices[number]]
        ((part, _, own),) = self._locate(self._numbers([number]))
        return self.sources[part].dataset[int(own[0])]

    def take(self, indices: Iterable[SupportsIndex]) -> Batch:
        """The samples at `indices`, by one read of each dataset: a batch if they give one, else a list."""
        if not (numbers := self._numbers(indices)).size:
            return self.sources[0].read(_NONE) if self.is_array else []
        located = list(self._locate(numbers))
        batches = [self.sources[part].read(own) for part, _, own in located]
        if len(batches) == 1:
            return batches[0]
        order = np.empty_like(numbers)
        order[np.concatenate([places for _, places, _ in located])] = np.arange(len(numbers))
        return _joined(batches, order)

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Sample]:
        """The batched read that PyTorch's DataLoader looks for, which is always a list."""
        return as_samples(self.take(indices))

    def __iter__(self) -> Iterator[Sample]:
        for first in range(0, self._length, _ITERATION_SAMPLES):
            yield from as_samples(self[first : first + _ITERATION_SAMPLES])

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._datasets, *self.layout)

    def __repr__(self) -> str:
        return f"<gridtool {type(self).__name__.lower()}: {self._length:,} samples>"

    def _by_part(self, parts: Indices, indices: Indices) -> Located:
        order = parts.astype(np.min_scalar_type(len(self.sources))).argsort(kind="stable")
        parts, indices = parts[order], indices[order]
        starts = [0, *(np.flatnonzero(parts[1:] != parts[:-1]) + 1).tolist()]
        cuts = map(slice, starts, [*starts[1:], None])
        return [
            (part, order[cut], indices[cut]) for part, cut in zip(parts[starts].tolist(), cuts, strict=True)
        ]

    @cached_property
    def _table(self) -> tuple[memoryview, memoryview]:
        """Each sample's dataset, and its index there."""
        parts = np.empty(self._length, np.min_scalar_type(len(self.sources)))
        indices = np.empty(self._length, np.int64)
        for first in range(0, self._length, _TABLED_AT_ONCE):
            for part, places, own in self._locate(
                np.arange(first, min(first + _TABLED_AT_ONCE, self._length))
            ):
                parts[first + places], indices[first + places] = part, own
        return parts.data, indices.data

    def _numbers(self, indices: Iterable[SupportsIndex]) -> Indices:
        numbers = np.asarray(indices if hasattr(indices, "__array__") else list(indices))
        if not numbers.size:
            return _NONE
        if numbers.ndim != 1 or numbers.dtype.kind not in "iu":
            raise TypeError(f"take needs a flat list of sample numbers, not {numbers.ndim}-D {numbers.dtype}")
        lowest, highest = int(numbers.min()), int(numbers.max())
        if lowest < -self._length or highest >= self._length:
            number = highest if highest >= self._length else lowest
            raise IndexError(f"no sample {number}; there are {self._length:,}, numbered from 0")
        numbers = numbers.astype(np.int64, copy=False)
        return numbers % self._length if lowest < 0 else numbers


def _form(batch: Batch) -> object:
    if isinstance(batch, dict):
        return {key: _form(field) for key, field in batch.items()}
    if isinstance(batch, tuple):
        return type(batch), list(map(_form, batch))
    is_array = isinstance(batch, np.ndarray) or is_tensor(batch)
    return (type(batch), batch.dtype, batch.shape[1:]) if is_array else list


def _are_alike(batches: list[Batch]) -> bool:
    """Whether they can be joined field by field, with no value converted."""
    first, *others = map(_form, batches)
    return all(it == first for it in others)


def _joined(batches: list[Batch], order: Indices) -> Batch:
    first = batches[0]
    if isinstance(first, list) or not _are_alike(batches):
        samples = list(chain.from_iterable(map(as_samples, batches)))
        return [samples[place] for place in order.tolist()]
    if isinstance(first, dict):
        return {key: _joined([it[key] for it in batches], order) for key in first}
    if isinstance(first, tuple):
        return tuple_like(first, (_joined(list(it), order) for it in zip(*batches, strict=True)))
    if is_tensor(first):
        return sys.modules["torch"].cat(batches)[order]
    return (np.ma if np.ma.isMaskedArray(first) else np).concatenate(batches).take(order, axis=0)


def amounts(name: str, values: Iterable[float]) -> list[float]:
    """Python's own numbers, of which none is negative and one is positive."""
    is_list = isinstance(values, Iterable) and not isinstance(values, dict | set | bytes)
    given = [it.item() if hasattr(it, "item") else it for it in values] if is_list else []
    if not (all(isinstance(it, int | float | Fraction) and 0 <= it < np.inf for it in given) and any(given)):
        raise GridtoolError(f"{name} must be a list of numbers, none negative and not all 0, not {values!r}")
    return given


def whole(name: str, value: int) -> int:
    if not hasattr(value, "__index__") or value < 0:
        raise GridtoolError(f"{name} must be a whole number of at least 0, but is {value!r}")
    return operator.index(value)
