"""Reading many samples of any dataset, by the fastest way that it offers."""

import math
import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import TypeVarTuple

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.io.stamp import Sighting, note, trace
from gridtool.lazy import cached_property
from gridtool.loader.order import Blocks
from gridtool.loader.samples import (
    Batch,
    Sample,
    UserDataset,
    as_samples,
    duplicate,
    is_tensor,
    tuple_like,
    weight,
)
from gridtool.runtime.permutation import Indices
from gridtool.sizes import MiB

# Where a dataset has no chunks: enough that a seek or a request is a small part of reading a block.
_BLOCK_BYTES = MiB
_OPEN_BLOCKS_BYTES = 512 * MiB
_MOST_MIXED = 64

Reader = Callable[[Indices], Batch]  # gives a list of samples or a batch
Arguments = TypeVarTuple("Arguments")


class Composite:
    """A dataset that is made of others. What a Loader needs to know of it, it learns from those."""

    sources: "dict[object, SampleSource]"
    kind: object  # with `layout`, what else decides the samples
    layout: tuple[object, ...] = ()
    is_array: bool
    is_foreign = False  # whether it stands for a dataset that is not gridtool's


def is_ours(value: object) -> bool:
    is_foreign = isinstance(value, Composite) and value.is_foreign
    return type(value).__module__.startswith("gridtool.") and not is_foreign


def blame(error: BaseException, stage: str, index: int) -> None:
    """Name the sample in an error, which keeps its type and its traceback."""
    if isinstance(error, StopIteration):  # which would pass for the end of the epoch
        replacement = RuntimeError("StopIteration was raised")
        blame(replacement, stage, index)
        raise replacement from error
    if not hasattr(error, "sample_index"):
        vars(error)["sample_index"] = index
        where = f"in {stage} of sample {index}"
        if error.args == (str(error),):
            error.args = (f"{error} ({where})",)
        if where not in str(error):
            error.add_note(where)


def _offers(dataset: object, method: str) -> bool:
    """A batched read that is inherited or forwarded from below `__getitem__` would skip what that does."""
    owners = (vars(it) for it in type(dataset).__mro__)
    return method in next((it for it in owners if method in it or "__getitem__" in it), ())


def _is_plain_tensor(value: UserDataset) -> bool:
    return is_tensor(value) and type(value).__name__ == "Tensor" and not value.is_sparse


def _count(taken: object) -> int:
    """Samples in a list or a batch."""
    while isinstance(taken, dict | tuple) and taken:
        taken = next(iter(taken.values() if isinstance(taken, dict) else taken))
    return len(taken) if hasattr(taken, "__len__") else 0


def _is_column(value: object) -> bool:
    if isinstance(value, Mapping) or type(value) is tuple:
        return _has_columns(value) and all(map(_is_column, _members(value).values()))
    is_sized = hasattr(value, "__len__") and hasattr(value, "__getitem__") and getattr(value, "ndim", 1) != 0
    return is_sized and not isinstance(value, str | bytes)


def _members(dataset: UserDataset) -> dict[object, UserDataset]:
    return dict(dataset if isinstance(dataset, Mapping) else enumerate(dataset))


def _has_columns(dataset: UserDataset) -> bool:
    """A tuple of numbers or strings holds samples, and so does a dict that is keyed by their numbers."""
    if isinstance(dataset, Mapping):
        return bool(dataset) and 0 not in dataset
    is_tuple = type(dataset) is tuple or (isinstance(dataset, tuple) and hasattr(dataset, "_fields"))
    return is_tuple and bool(dataset) and all(map(_is_column, dataset))


class Columns(Composite):
    """A tuple or a dict of datasets of one length. Sample `n` has that form, and holds row `n` of each."""

    def __init__(self, columns: object, is_thread_safe: bool) -> None:
        self._form, members = columns, _members(columns)
        self.kind = type(columns).__qualname__, getattr(columns, "_fields", ())
        for name, column in members.items():
            if not _is_column(column):
                raise GridtoolError(f"the dataset's {name!r} is a {type(column).__name__}, which has no rows")
        self.sources = {name: SampleSource(column, is_thread_safe) for name, column in members.items()}
        lengths = {name: len(it.dataset) for name, it in self.sources.items()}
        (first, self._length), *_ = lengths.items()
        for name, length in lengths.items():
            if length != self._length:
                raise GridtoolError(
                    f"a dataset's arrays need equal lengths, but [{first!r}] has {self._length} rows and "
                    f"[{name!r}] has {length}; if each is one sample, pass them in a list"
                )
        self.is_array = all(it.is_array for it in self.sources.values())
        self.chunks = (max(chunk_length(it.dataset) for it in self.sources.values()),)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Sample:
        return self._formed([it.dataset[index] for it in self.sources.values()])

    def take(self, indices: Indices) -> Batch:
        return self._formed([it.read(indices) for it in self.sources.values()])

    def _formed(self, fields: list[Sample]) -> Batch:
        if isinstance(self._form, tuple):
            return tuple_like(self._form, fields)
        return dict(zip(self.sources, fields, strict=True))


def _first_weight(dataset: UserDataset, skips: bool) -> int:
    for index in range(len(dataset)):
        with suppress(Exception) if skips else nullcontext():
            return weight(dataset[index])
    return 0


def chunk_length(dataset: object) -> int:
    """Along the first axis, or 0."""
    return int(np.max(chunks[0])) if (chunks := getattr(dataset, "chunks", None)) else 0


class SampleSource:
    def __init__(self, dataset: object, is_thread_safe: bool) -> None:
        if hasattr(type(dataset), "iloc"):
            raise GridtoolError(f"[n] is not row n of a {type(dataset).__name__}; pass its .to_numpy()")
        self.dataset: UserDataset = np.asarray(dataset) if isinstance(dataset, np.memmap) else dataset
        # An array, or columns that are.
        self.is_array: bool = isinstance(dataset, np.ndarray) or _is_plain_tensor(dataset)
        # A dataset that seeks in one open file would give two threads each other's samples.
        self._is_thread_safe: bool = is_thread_safe or self.is_array or is_ours(dataset)
        if _has_columns(dataset):
            self.dataset = Columns(dataset, is_thread_safe)
        if isinstance(self.dataset, Composite):
            self.is_array, parts = self.dataset.is_array, self.dataset.sources.values()
            self._is_thread_safe = is_thread_safe or all(it._is_thread_safe for it in parts)
        self.begin_pass()

    @property
    def text_files(self) -> float:
        """How many it reads, or infinity if it reads anything else."""
        if isinstance(dataset := self.dataset, Composite):
            return sum(it.text_files for it in dataset.sources.values())
        return len(dataset.paths) if is_ours(dataset) and hasattr(dataset, "record_file") else math.inf

    def begin_pass(self) -> None:
        """A forked child may have inherited the last pass's lock from a thread that held it."""
        self.turn = nullcontext() if self._is_thread_safe else threading.Lock()

    def read(self, indices: Indices) -> Batch:
        if (take := self._batched_reader) is None:
            return self._read_each(indices)
        try:
            taken = take(indices)
        except Exception as error:
            self._read_each(indices)  # to find the sample at fault
            error.add_note(f"in a read of samples {np.array2string(indices, threshold=16)}")
            raise
        if type(taken) in (list, np.ndarray) and len(taken) == len(indices):
            return taken
        if not isinstance(taken, list | tuple | dict | np.ndarray) and not self.is_array:
            return self._read_each(indices)
        if (count := _count(taken)) != len(indices):
            raise GridtoolError(f"the dataset's take gave {count} samples for {len(indices)} indices")
        return taken

    @cached_property
    def _batched_reader(self) -> Reader | None:
        dataset: UserDataset = self.dataset
        if _is_plain_tensor(dataset):
            return lambda indices: dataset[indices]
        if isinstance(dataset, np.ndarray):
            # `take` is the faster, but it first copies the whole of any other array.
            is_plain = dataset.flags.c_contiguous and dataset.flags.aligned
            return (lambda indices: dataset.take(indices, axis=0)) if is_plain else dataset.__getitem__
        # Other libraries have a `take` that means something else.
        if not (is_ours(dataset) or isinstance(dataset, Composite)) and _offers(dataset, "__getitems__"):
            return lambda indices: dataset.__getitems__(indices.tolist())
        return dataset.take if _offers(dataset, "take") and not is_tensor(dataset) else None

    def _read_each(self, indices: Indices) -> list[Sample]:
        samples = []
        for index in indices.tolist():
            try:
                sample = self.dataset[index]
            except Exception as error:
                blame(error, "the read", index)
                raise
            samples.append(duplicate(sample))  # the dataset may keep it, or fill it again
        return samples

    def find_blocks(self, length: int | None, skips: bool = False) -> Blocks:
        """From the dataset alone, so that every machine has the same order."""
        dataset = self.dataset
        if isinstance(getattr(dataset, "dtype", None), np.dtype) and hasattr(dataset, "shape"):
            sample_bytes = max(1, math.prod(dataset.shape[1:]) * dataset.dtype.itemsize)
        else:
            sample_bytes = max(1, _first_weight(dataset, skips))
        length = length or chunk_length(dataset)
        length = length or max(1, min(_BLOCK_BYTES // sample_bytes, len(dataset) // _MOST_MIXED))
        fitting = max(1, _OPEN_BLOCKS_BYTES // (length * sample_bytes))
        return Blocks(length, min(_MOST_MIXED, 1 << fitting.bit_length() - 1))


@dataclass(frozen=True, slots=True)
class Sighted:
    """Samples that are kept for later. They hold for as long as the sightings of their files do."""

    value: Batch
    sightings: frozenset[Sighting]

    @property
    def nbytes(self) -> int:
        return weight(self.value)


def sighted(read: Callable[[*Arguments], Batch], *arguments: *Arguments) -> Sighted:
    value = trace(seen := set[Sighting](), read, *arguments)
    return Sighted(value, frozenset(seen))


class _Block:
    """Read whole by the first thread that wants one of its samples."""

    def __init__(self, source: SampleSource, first: int, length: int) -> None:
        self._source, self._first, self._stop = source, first, first + length
        self._lock = threading.Lock()
        self._samples: Sighted | None = None

    def __getitem__(self, index: int) -> Sample:
        with self._lock:
            if self._samples is None:
                stop = min(self._stop, len(self._source.dataset))
                self._samples = sighted(self._read, np.arange(self._first, stop))
        note(self._samples.sightings)
        return self._samples.value[index - self._first]

    def _read(self, indices: Indices) -> Batch:
        taken = self._source.read(indices)
        return taken if isinstance(taken, np.ndarray) else as_samples(taken)


class OpenBlocks:
    """Makes readers, in the epoch's order, that share blocks. A block goes with its last reader."""

    def __init__(self, source: SampleSource, blocks: Blocks) -> None:
        self._source, self._blocks = source, blocks
        self._open: dict[int, _Block] = {}

    def reader_for(self, indices: Indices) -> Reader:
        length = self._blocks.length
        needed = [n for n in dict.fromkeys((indices // length).tolist()) if n not in self._open]
        own = self._open | {n: _Block(self._source, n * length, length) for n in needed}
        # One more than are mixed, for the short block.
        self._open = dict(list(own.items())[-self._blocks.mixed - 1 :])
        return lambda wanted: [own[index // length][index] for index in wanted.tolist()]
