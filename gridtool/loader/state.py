"""A Loader's place in its epochs, as a checkpoint holds it, and what that knows of its dataset.

The digests go by content, wherever the files lie. A change to them needs a new state version.
"""

import math
import os
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, Literal, Self, TypeVar

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.loader.probes import are_scalars, attributes_of, digest, held_by, probe, spread
from gridtool.loader.samples import Sample, UserDataset, is_tensor
from gridtool.loader.source import Composite, SampleSource, is_ours
from gridtool.sizes import MiB
from gridtool.store.typed import Count, Versioned, check_version, plain, typed

VERSION = 2
STREAM_VERSION = 1
# Up to here, hashing all takes a fraction of a second.
_WHOLE_ARRAY_BYTES = 256 * MiB
_WHOLE_LIST_VALUES = 500_000
_ROWS_BYTES = 16 * MiB
_MOST_ROWS = 1024
# With two, a rare augmentation would now and then hit one sample both times, and pass for its value.
_READS = 3
_MOST_FIELDS = 16
_EPOCH_OR_RANK = re.compile(r"(.*_)?(epoch|rank)")


class LoaderState(Versioned, frozen=True):
    epoch: Count
    position: Count
    length: Count
    seed: int
    shuffle: bool | Literal["blocks"]
    blocks: list[int] | None
    dataset: dict[str, str] | None = None  # version 1 did not know its dataset

    def check_fits(self, own: Self) -> None:
        """Refuse a state whose position would mean other samples to the loader whose state is `own`."""
        for name in ("length", "seed", "shuffle", "blocks"):
            if (was := getattr(self, name)) != (now := getattr(own, name)):
                raise GridtoolError(f"the state was saved with {name} {was}, but this loader has {now}")
        if any((own.dataset or {}).get(name, it) != it for name, it in (self.dataset or {}).items()):
            raise GridtoolError(
                "the state was saved with another dataset, or with these samples or files in another order; "
                'to resume at its position all the same, delete its "dataset"'
            )
        if self.position > self.length:
            raise GridtoolError(f"the state's position, {self.position}, is past the end of the dataset")


class StreamState(Versioned, frozen=True):
    """Beside these stands "stream": the stream's own state after `read` samples, as it gave it, or None."""

    epoch: Count
    position: Count
    seed: int
    buffer: Count
    read: Count
    last: str | None  # a digest of the last of those, unless the next is alike
    dataset: str | None = None  # a digest of the first sample, if the stream is to be replayed

    def check_fits(self, seed: int, buffer: int) -> None:
        for name, now in (("seed", seed), ("buffer", buffer)):
            if (was := getattr(self, name)) != now:
                raise GridtoolError(f"the state was saved with {name} {was}, but this loader has {now}")
        if self.read > self.position:
            raise GridtoolError("this is not a Loader's state_dict: its read is past its position")


State = TypeVar("State", LoaderState, StreamState)


def read_state(state: Mapping[str, object]) -> LoaderState:
    return _read(state, LoaderState, VERSION)


def read_stream_state(state: Mapping[str, object]) -> StreamState:
    return _read(state, StreamState, STREAM_VERSION)


def _read(state: Mapping[str, object], kind: type[State], version: int) -> State:
    try:
        given = dict(state)
        if "position" in given and (is_stream := "stream" in given) != (kind is StreamState):
            was, now = ("a stream", "a dataset") if is_stream else ("a dataset", "a stream")
            raise GridtoolError(f"the state was saved with {was}, but this loader has {now}")
        given.pop("stream", None)
        fields = plain(given)  # a checkpoint may give its numbers back as NumPy's
        check_version("this loader state", typed(fields, Versioned).version, version, "version")
        return typed(fields, kind, strict=False)
    except (ValueError, TypeError) as error:
        raise GridtoolError(f"this is not a Loader's state_dict: {error}") from None


def fingerprint(source: SampleSource) -> dict[str, str]:
    """Digests by name. Two datasets differ if they have different digests under one name."""
    dataset = source.dataset
    if isinstance(dataset, Composite):
        parts = {name: fingerprint(column) for name, column in dataset.sources.items()}
        own = {f"{column} {name}": it for column, part in parts.items() for name, it in part.items()}
        return {"content": digest([*sorted(map(str, parts)), *dataset.layout]), **own}
    try:
        content = _content(dataset)
    except (GridtoolError, OSError):  # a run whose files have gone must still be able to save its place
        return {}
    is_known = _knows_itself(dataset) or _is_array(dataset) or type(dataset) in (list, tuple, range)
    if is_known or any(map(_follows_run, held_by(dataset))):
        return {"content": digest(content)}
    return {"content": digest(content), **probe(dataset, _READS, _without_folders)}


def _follows_run(value: object) -> bool:
    """Whether its samples may be others in the epoch or on the rank that loads the state."""
    names = map(str, attributes_of(value))
    return hasattr(type(value), "set_epoch") or any(map(_EPOCH_OR_RANK.fullmatch, names))


def _knows_itself(value: object) -> bool:
    return is_ours(value) and hasattr(value, "fingerprint")


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


def _content(dataset: UserDataset, owners: tuple[int, ...] = ()) -> object:
    if _knows_itself(dataset):
        return dataset.fingerprint()
    if type(dataset) in (list, tuple) or (isinstance(dataset, np.ndarray) and dataset.dtype.kind in "UO"):
        return _items(dataset)
    if isinstance(dataset, range) or (_is_array(dataset) and dataset.nbytes <= _WHOLE_ARRAY_BYTES):
        return dataset
    if _is_array(dataset):
        rows = min(_MOST_ROWS, max(2, _ROWS_BYTES * len(dataset) // dataset.nbytes))
        return [dataset[n] for n in spread(len(dataset), rows)]
    # PyTorch's Subset, ConcatDataset and TensorDataset. Other attributes may be counters, or differ by rank.
    held = getattr(dataset, "__dict__", {})
    inner = [held["dataset"]] if "dataset" in held else []
    for name in ("datasets", "tensors"):
        inner += held[name] if isinstance(held.get(name), list | tuple) else []
    indices: Any = None if _follows_run(dataset) else held.get("indices")
    ours = [it for name, it in held.items() if name != "dataset" and _knows_itself(it)]
    owners = (*owners, id(dataset))
    contents = [_content(it, owners) for it in inner + ours if id(it) not in owners]
    return indices.tolist() if _is_array(indices) else indices, contents


def _items(items: UserDataset) -> object:
    is_whole = not len(items) or len(items) * _count_values(items[0]) <= _WHOLE_LIST_VALUES
    return _without_folders([items[n] for n in spread(len(items), len(items) if is_whole else _MOST_ROWS)])


def _count_values(item: Sample) -> int:
    if isinstance(item, dict | list | tuple):
        return sum(map(_count_values, item.values() if isinstance(item, dict) else item))
    return math.prod(item.shape) if _is_array(item) else 1


def _without_folders(items: list[Sample]) -> object:
    """A list of files, or of (file, label), is the same list in another folder."""
    kinds = set(map(type, items))
    if items and all(issubclass(it, str | PurePath) for it in kinds):
        names = list(map(str, items))
        start = os.path.commonprefix(names).rfind(os.sep) + 1  # noqa: RUF071 (they may be any text)
        return [it[start:] for it in names]
    are_rows = items and all(issubclass(it, tuple | list) for it in kinds)
    if are_rows and len(set(map(len, items))) == 1 and len(items[0]) <= _MOST_FIELDS:
        return [_without_folders(list(it)) for it in zip(*items, strict=True)]
    if kinds == {dict} and all(it.keys() == items[0].keys() for it in items):
        return {key: _without_folders([it[key] for it in items]) for key in items[0]}
    if items and not any(hasattr(it, "__len__") or hasattr(it, "__array_interface__") for it in kinds):
        return _without_folders(list(map(_labels, items))) if _labels(items[0]) else items
    return items


def _labels(item: object) -> dict[str, Sample]:
    """An object's public names and numbers. The rest may be data that it loads when first used."""
    public = {name: it for name, it in attributes_of(item).items() if not name.startswith("_")}
    return {name: it for name, it in public.items() if are_scalars([it]) or isinstance(it, PurePath)}
