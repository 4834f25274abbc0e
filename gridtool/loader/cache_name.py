"""The name of a loader's cache. Datasets of the user's classes are told apart by samples and attributes."""

import logging
import pickle
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from gridtool.loader.identity import describe, identity, key_needed
from gridtool.loader.probes import are_scalars, attributes_of, digest, probe
from gridtool.loader.samples import is_tensor
from gridtool.loader.source import Columns, SampleSource, is_ours

_MOST_DEPTH = 16


def cache_namer(source: SampleSource, transform: object, cache_key: str | None) -> Callable[[], str]:
    """A function that gives the name for the samples as they are at that time."""
    dataset = _dataset_namer(source, cache_key)
    return lambda: repr([len(source.dataset), dataset(), identity(None, transform, cache_key)])


def _dataset_namer(source: SampleSource, cache_key: str | None) -> Callable[[], object]:
    dataset = source.dataset
    if isinstance(dataset, Columns):
        columns = {name: _dataset_namer(it, cache_key) for name, it in dataset.sources.items()}
        return lambda: (dataset.kind, [(name, it()) for name, it in columns.items()])
    if isinstance(dataset, np.ndarray) and not dataset.dtype.hasobject and not np.ma.isMaskedArray(dataset):
        return partial(identity, dataset, None, cache_key)
    if is_ours(dataset):
        return partial(identity, dataset, None, cache_key)
    if cache_key is None:
        raise key_needed("dataset", f"a {type(dataset).__qualname__}")
    return _OwnDataset(dataset).name


class _OwnDataset:
    """Known by some of its samples, and by its attributes, which tell splits that differ in only a few."""

    def __init__(self, dataset: object) -> None:
        self._dataset = dataset
        self._volatile: set[str] = set()  # what reading changes: counters, generators, caches
        self._attributes: dict[str, str] = {}
        self._samples: dict[str, str] = {}

    def name(self) -> str:
        if (before := self._lasting_attributes()) != self._attributes:
            self._samples = probe(self._dataset, reads=2)
            after = self._lasting_attributes()
            self._volatile |= {path for path, _ in before.items() ^ after.items()}
            self._attributes = dict(before.items() & after.items())
        return digest([self._attributes, self._samples])

    def _lasting_attributes(self) -> dict[str, str]:
        return {path: it for path, it in _attributes(self._dataset, "", ()) if path not in self._volatile}


def _attributes(value: Any, path: str, owners: tuple[int, ...]) -> Iterator[tuple[str, str]]:
    """A digest for each attribute, at any depth."""
    if id(value) in owners or len(owners) > _MOST_DEPTH:
        return
    owners = (*owners, id(value))
    fields = _fields(value)
    if type(value) in (list, tuple) and value and all(hasattr(it, "__len__") and _fields(it) for it in value):
        yield path, "datasets"
        fields = dict(enumerate(value))
    else:
        yield path, digest([type(value).__qualname__, _contents(value, bool(fields), owners)])
    for name, field in fields.items():
        yield from _attributes(field, f"{path}.{name}", owners)


def _is_described(value: object) -> bool:
    return isinstance(value, (np.ndarray, FunctionType, partial, ModuleType, type)) or is_ours(value)


def _fields(value: object) -> dict[Any, object]:
    is_whole = isinstance(value, PurePath | logging.Logger) or hasattr(type(value), "iloc")
    if is_whole or _is_described(value) or is_tensor(value):
        return {}
    return attributes_of(value)


def _contents(value: object, has_fields: bool, owners: tuple[int, ...]) -> object:
    def nested(item: object) -> object:
        if isinstance(item, str | int | float | PurePath | np.generic | None):
            return item
        return list(map(nested, item)) if type(item) is tuple else list(_attributes(item, "", owners))

    if is_tensor(value) or (isinstance(value, np.ndarray) and value.dtype.hasobject):
        return value
    if np.ma.isMaskedArray(value):
        return value.data, value.mask
    if isinstance(value, MethodType):
        return value.__name__, nested(value.__self__)
    if _is_described(value):
        return repr(describe(value))
    if isinstance(value, Set):
        return sorted(digest(nested(it)) for it in value)
    if isinstance(value, dict):
        return list(map(nested, value.items()))
    if isinstance(value, list | tuple):
        return value if are_scalars(value) else list(map(nested, value))
    if not has_fields:
        with suppress(Exception):  # an open file or a lock says nothing of the samples
            return pickle.dumps(value)
    return None
