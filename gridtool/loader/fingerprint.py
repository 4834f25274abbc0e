"""What a saved state knows of its dataset. It goes by content, so it is the same wherever the files lie.

States keep these digests, so a change to them needs a new state version.
"""

import os
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.loader.probes import digest, probe, spread
from gridtool.loader.samples import is_tensor
from gridtool.loader.source import Columns, Source, is_ours
from gridtool.sizes import MiB

# Up to here, hashing all takes a fraction of a second.
_WHOLE_ARRAY_BYTES = 256 * MiB
_WHOLE_LIST_LENGTH = 100_000
_ROWS_BYTES = 16 * MiB
_MOST_ROWS = 1024
# With two, a rare augmentation would now and then hit one sample both times, and pass for its value.
_READS = 3


def fingerprint(source: Source) -> dict[str, str]:
    """Digests by name. Two datasets differ if they have different digests under one name."""
    dataset = source.dataset
    if isinstance(dataset, Columns):
        parts = {name: fingerprint(column) for name, column in dataset.sources.items()}
        own = {f"{column} {name}": it for column, part in parts.items() for name, it in part.items()}
        return {"content": digest(sorted(map(str, parts))), **own}
    try:
        content = _content(dataset)
    except (GridtoolError, OSError):  # a run whose files have gone must still be able to save its place
        return {}
    is_known = _knows_itself(dataset) or _is_array(dataset) or type(dataset) in (list, tuple, range)
    return {"content": digest(content), **({} if is_known else probe(dataset, _READS))}


def _knows_itself(value: Any) -> bool:
    return is_ours(value) and hasattr(value, "_fingerprint")


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


def _content(dataset: Any) -> object:
    if _knows_itself(dataset):
        return dataset._fingerprint()
    if _is_array(dataset):
        if dataset.nbytes <= _WHOLE_ARRAY_BYTES:
            return dataset
        rows = min(_MOST_ROWS, max(2, _ROWS_BYTES * len(dataset) // dataset.nbytes))
        return [dataset[n] for n in spread(len(dataset), rows)]
    if type(dataset) in (list, tuple):
        return _items(dataset)
    if isinstance(dataset, range):
        return dataset
    # PyTorch's Subset, ConcatDataset and TensorDataset. Other attributes may be counters, or differ by rank.
    held = getattr(dataset, "__dict__", {})
    inner = [held["dataset"]] if "dataset" in held else []
    for name in ("datasets", "tensors"):
        inner += held[name] if isinstance(held.get(name), list | tuple) else []
    indices: Any = held.get("indices")
    ours = [it for name, it in held.items() if name != "dataset" and _knows_itself(it)]
    return indices.tolist() if _is_array(indices) else indices, list(map(_content, inner + ours))


def _items(items: Sequence[Any]) -> object:
    is_whole = len(items) <= _WHOLE_LIST_LENGTH and not (items and _is_array(items[0]))
    return _without_folders([items[n] for n in spread(len(items), len(items) if is_whole else _MOST_ROWS)])


def _without_folders(items: list[Any]) -> object:
    """A list of files, or of (file, label), is the same list in another folder."""
    kinds = set(map(type, items))
    if items and all(issubclass(it, str | PurePath) for it in kinds):
        names = list(map(str, items))
        start = os.path.commonprefix(names).rfind(os.sep) + 1  # noqa: RUF071 (they may be any text)
        return [it[start:] for it in names]
    if kinds == {tuple} and len(set(map(len, items))) == 1:
        return [_without_folders(list(it)) for it in zip(*items, strict=True)]
    if kinds == {dict} and all(it.keys() == items[0].keys() for it in items):
        return {key: _without_folders([it[key] for it in items]) for key in items[0]}
    return items
