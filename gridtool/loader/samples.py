"""Samples and batches: arrays, numbers and other values, nested in tuples and dicts."""

import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from gridtool.io.source import Buffer

# What the user hands to a Loader may be of any type, and is told apart as it runs.
UserDataset: TypeAlias = Any  # has a length and items, and may offer faster ways to read
Sample: TypeAlias = Any
Batch: TypeAlias = Any  # samples collated; a read may give a list of them instead

Transform = Callable[[Sample], Sample]
Augment = Callable[[Sample, np.random.Generator], Sample]
Collate = Callable[[list[Sample]], Batch]

_NUMBERS = (int, float, complex, np.number, np.bool_, np.datetime64)
_IMMUTABLE = (str, bytes, type(None), *_NUMBERS)
_PLAIN = {str, bytes, int, float}  # the commonest of those
# Keeping a sample costs some hundreds of bytes, so tiny ones must not count as next to nothing.
_LEAST_CACHED_BYTES = 128
_OBJECT_BYTES = 40


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def collate(samples: list[Sample]) -> Batch:
    """Stack arrays, numbers and lists of numbers, field by field in tuples and dicts. Others stay a list."""
    first = samples[0]
    if isinstance(first, str | bytes):
        return samples

    kinds = set(map(type, samples))

    def all_are(kind: Any) -> bool:
        return all(issubclass(each, kind) for each in kinds)

    if all_are((list, *_NUMBERS)):
        return _stack_numbers(samples)
    if all_are(np.ndarray | np.void) and len({it.shape for it in samples}) == 1:
        is_masked = kinds != {np.ndarray} and any(map(np.ma.isMaskedArray, samples))
        return np.ma.array(samples) if is_masked else np.array(samples)
    if is_tensor(first) and all_are(type(first)) and len({it.shape for it in samples}) == 1:
        return sys.modules["torch"].stack(samples)
    if kinds == {dict} and len(set(map(len, samples))) == 1:
        with suppress(KeyError):  # which is quicker than comparing their keys
            return {key: collate([it[key] for it in samples]) for key in first}
    elif all_are(Mapping) and all(it.keys() == first.keys() for it in samples):
        return {key: collate([it[key] for it in samples]) for key in first}
    if all_are(tuple) and len(set(map(len, samples))) == 1:
        return tuple_like(first, (collate(list(field)) for field in zip(*samples, strict=True)))
    return samples


def _stack_numbers(samples: list[Sample]) -> Batch:
    """Numbers, or lists of them that have one shape, as an array, if that holds every integer exactly."""
    cells, shape = samples, [len(samples)]
    while (kinds := set(map(type, cells))) == {list} and len(set(map(len, cells))) == 1:
        shape.append(len(cells[0]))
        cells = list(chain.from_iterable(cells))
    if not cells or not all(issubclass(it, _NUMBERS) for it in kinds):
        return samples
    numbers = np.array(cells)
    are_integers = [issubclass(it, int | np.integer) for it in kinds]
    if numbers.dtype.kind in "fcO" and any(are_integers):
        pairs = zip(cells, numbers.tolist(), strict=True)
        # NumPy makes floats of integers that no one type holds, and of those beside a float.
        is_rounded = (isinstance(it, int | np.integer) and int(it) != held for it, held in pairs)
        if all(are_integers) or any(is_rounded):
            return samples
    return numbers.reshape(shape)


def cut_up(taken: Batch, cuts: list[slice]) -> Iterator[Batch]:
    """Slices of an array, or of every array in a tuple or a dict."""
    if isinstance(taken, dict):
        return (dict(zip(taken, it, strict=True)) for it in cut_up(tuple(taken.values()), cuts))
    if isinstance(taken, tuple):
        return (tuple_like(taken, it) for it in zip(*(cut_up(it, cuts) for it in taken), strict=True))
    return map(taken.__getitem__, cuts)


def as_batch(taken: object) -> Batch:
    """What `collate` makes of the samples that a `take` returned, without taking its arrays apart."""
    if isinstance(taken, Mapping):
        return {key: as_batch(field) for key, field in taken.items()}
    if isinstance(taken, tuple):
        return tuple_like(taken, map(as_batch, taken))
    return collate(taken) if isinstance(taken, list) else taken


def as_samples(taken: Batch) -> list[Sample]:
    if isinstance(taken, Mapping):
        return [dict(zip(taken, row, strict=True)) for row in as_samples(tuple(taken.values()))]
    if isinstance(taken, tuple):
        return [tuple_like(taken, row) for row in zip(*map(as_samples, taken), strict=True)]
    return list(taken)


def duplicate(value: Sample) -> Sample:
    """A copy that shares nothing changeable, and keeps no larger array alive."""
    if type(value) is dict:
        return {key: it if type(it) in _PLAIN else duplicate(it) for key, it in value.items()}
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.copy()
    if isinstance(value, _IMMUTABLE):
        return value
    if type(value) is list and _PLAIN.issuperset(map(type, value)):
        return value.copy()
    if type(value) in (list, tuple):
        return type(value)(map(duplicate, value))
    return value.clone() if is_tensor(value) else deepcopy(value)


def weight(value: object) -> int:
    """Bytes of data, and of the objects in lists, which can outweigh it many times."""
    if isinstance(value, str | bytes | bytearray):
        return len(value)
    if isinstance(value, int | float | None):
        return 8
    if isinstance(value, Mapping):
        return sum(map(weight, value.values()))
    if isinstance(value, list | tuple):
        kinds, objects = set(map(type, value)), _OBJECT_BYTES * len(value) if isinstance(value, list) else 0
        if kinds <= {int, float}:  # these two cases are spared a call for each
            return objects + 8 * len(value)
        return objects + sum(map(len if kinds <= {str, bytes} else weight, value))
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return weight(value.tolist())
    if hasattr(value, "nbytes"):
        return int(value.nbytes)
    try:
        return len(pickle.dumps(value))
    except (pickle.PicklingError, TypeError, AttributeError):
        return sys.getsizeof(value)


class SampleForm:
    """For the cache. Its folder is private to the user, and entries are checksummed before loading."""

    def nbytes(self, value: object) -> int:
        return max(weight(value), _LEAST_CACHED_BYTES)

    def to_bytes(self, value: object) -> Buffer:
        return pickle.dumps(value, protocol=5)

    def from_bytes(self, data: Buffer) -> Sample:
        return pickle.loads(data)


def tuple_like(model: tuple[object, ...], fields: Iterable[object]) -> tuple[object, ...]:
    return getattr(model, "_make", tuple)(fields)
