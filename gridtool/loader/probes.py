"""Digests of values, and of a few samples of a dataset that tells nothing else about itself."""

import random
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from types import ModuleType
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from gridtool.loader.samples import Sample, UserDataset, duplicate, is_tensor
from gridtool.loader.source import is_ours

_PROBES = 32
_CELLS_AT_ONCE = 1 << 20
_MOST_DEPTH = 4
_MOST_MEMBERS = 64


def spread(length: int, count: int) -> list[int]:
    """Up to `count` positions, evenly apart, with the first and the last."""
    return list(range(length)) if length <= count else [n * (length - 1) // (count - 1) for n in range(count)]


def digest(value: object) -> str:
    """The same for equal values, in any process. Of an object that shows no values, only the class counts."""
    return xxhash.xxh3_128_hexdigest(ascii(_plain(value)).encode())


def are_scalars(values: Iterable[object]) -> bool:
    """A quick way past long lists, such as those of token ids."""
    return set(map(type, values)) <= {int, float, str}


def attributes_of(value: object) -> dict[str, Any]:
    if isinstance(value, type | ModuleType) or is_ours(value):
        return {}
    if not hasattr(type(value), "__slots__"):
        return getattr(value, "__dict__", {})
    state: Any = object.__getstate__(value)  # with slots, a pair of dicts
    parts = state if isinstance(state, tuple) else [state]
    return {name: it for part in parts if part for name, it in part.items()}


def held_by(dataset: UserDataset) -> list[Sample]:
    """It, its attributes and theirs, and the first members of those that are lists."""
    found, level = {id(dataset): dataset}, [dataset]
    for _ in range(_MOST_DEPTH):
        members = (
            it[:_MOST_MEMBERS] if type(it) in (list, tuple) else attributes_of(it).values() for it in level
        )
        new = {id(it): it for each in members for it in each if id(it) not in found}
        found, level = found | new, list(new.values())
    return list(found.values())


def _plain(value: Sample, depth: int = 0) -> object:
    if isinstance(value, np.generic):
        return _plain(np.asarray(value))
    if isinstance(value, str | int | float | complex | range | None):
        return value
    if isinstance(value, bytes | bytearray):
        return xxhash.xxh3_128_hexdigest(value)
    if isinstance(value, PurePath | date | time | timedelta | Decimal):
        return str(value)
    if isinstance(value, Mapping | set | frozenset):
        members = value.items() if isinstance(value, Mapping) else value
        return sorted(ascii(_plain(it, depth)) for it in members)
    if isinstance(value, list | tuple):
        return list(value) if are_scalars(value) else [_plain(it, depth) for it in value]
    if is_tensor(value):
        dense = value.detach().cpu().to_dense()
        return _plain((dense.float() if dense.is_floating_point() and dense.itemsize < 4 else dense).numpy())
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        return _array(np.asarray(value))
    # An object may hold itself, or all the other samples.
    return type(value).__name__, _plain(attributes_of(value), depth + 1) if depth < 2 else None


def _array(array: NDArray[Any]) -> object:
    if array.dtype.hasobject:
        return _plain(array.tolist())
    cells, hashed = array.reshape(-1) if array.flags.c_contiguous else array.flat, xxhash.xxh3_128()
    for start in range(0, array.size, _CELLS_AT_ONCE):
        hashed.update(cells[start : start + _CELLS_AT_ONCE].tobytes())
    return array.dtype.str, array.shape, hashed.hexdigest()


def probe(dataset: object, reads: int, essence: Callable[[list[Sample]], object] = list) -> dict[str, str]:
    """A digest for each field of some samples. A field that differs between reads is random, and left out."""
    with _random_state_kept(dataset):
        first, *others = (
            {name: digest(essence(it)) for name, it in _read_fields(dataset).items()} for _ in range(reads)
        )
    return {name: it for name, it in first.items() if all(other.get(name) == it for other in others)}


def _read_fields(dataset: UserDataset) -> dict[str, list[Sample]]:
    found = defaultdict(list)
    for index in spread(len(dataset), _PROBES):
        try:
            sample = duplicate(dataset[index])
        except Exception:  # the pass reports it, in its turn
            return {}
        named = sample.items() if isinstance(sample, Mapping) else [("", sample)]
        for name, field in enumerate(sample) if isinstance(sample, tuple) else named:
            found[f"samples {name}".strip()].append(field)
    return found


@contextmanager
def _random_state_kept(dataset: object) -> Iterator[None]:
    """So that a seeded program draws the same numbers, whether or not its dataset was probed."""
    torch = sys.modules.get("torch")
    generators: Any = (np.random.RandomState, torch.Generator) if torch else np.random.RandomState
    with ExitStack() as stack:
        it: Any
        for it in [random, np.random, torch and torch.default_generator, *held_by(dataset)]:
            if it is random or type(it) is random.Random:
                stack.callback(it.setstate, it.getstate())
            elif isinstance(it, np.random.Generator):
                stack.callback(setattr, it.bit_generator, "state", it.bit_generator.state)
            elif it is np.random or isinstance(it, generators):
                stack.callback(it.set_state, it.get_state())
        yield
