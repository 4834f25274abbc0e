"""Digests of values, and of a few samples of a dataset that tells nothing else about itself."""

import random
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import fields, is_dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from gridtool.loader.samples import is_tensor

_PROBES = 32
_CELLS_AT_ONCE = 1 << 20


def spread(length: int, count: int) -> list[int]:
    """Up to `count` positions, evenly apart, with the first and the last."""
    return list(range(length)) if length <= count else [n * (length - 1) // (count - 1) for n in range(count)]


def digest(value: Any) -> str:
    """The same for equal values, in any process. Of an object that shows no values, only the class counts."""
    return xxhash.xxh3_128_hexdigest(ascii(_plain(value)).encode())


def _plain(value: Any) -> object:
    if isinstance(value, np.generic):
        return _plain(np.asarray(value))
    if isinstance(value, str | int | float | complex | range | None):
        return value
    if isinstance(value, bytes | bytearray):
        return xxhash.xxh3_128_hexdigest(value)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, Mapping):
        return sorted(ascii(_plain(it)) for it in value.items())
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if is_dataclass(value):
        return [_plain(getattr(value, it.name, None)) for it in fields(value)]
    if is_tensor(value):
        dense = value.detach().cpu().to_dense()
        return _plain((dense.float() if dense.is_floating_point() and dense.itemsize < 4 else dense).numpy())
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        return _array(np.asarray(value))
    return type(value).__name__


def _array(array: NDArray[Any]) -> object:
    if array.dtype.hasobject:
        return _plain(array.tolist())
    cells, hashed = array.reshape(-1) if array.flags.c_contiguous else array.flat, xxhash.xxh3_128()
    for start in range(0, array.size, _CELLS_AT_ONCE):
        hashed.update(cells[start : start + _CELLS_AT_ONCE].tobytes())
    return array.dtype.str, array.shape, hashed.hexdigest()


def probe(dataset: Any, reads: int) -> dict[str, str]:
    """A digest for each field of some samples. A field that differs between reads is random, and left out."""
    with _random_state_kept():
        first, *others = (_read_fields(dataset) for _ in range(reads))
    return {name: it for name, it in first.items() if all(other.get(name) == it for other in others)}


def _read_fields(dataset: Any) -> dict[str, str]:
    found = defaultdict(list)
    for index in spread(len(dataset), _PROBES):
        try:
            sample = dataset[index]
        except Exception:  # the pass reports it, in its turn
            return {}
        named = sample.items() if isinstance(sample, Mapping) else [("", sample)]
        for name, field in enumerate(sample) if isinstance(sample, tuple) else named:
            found[f"samples {name}".strip()].append(digest(field))
    return {name: digest(digests) for name, digests in found.items()}


@contextmanager
def _random_state_kept() -> Iterator[None]:
    """So that a seeded program draws the same numbers, whether or not its dataset was probed."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        yield
