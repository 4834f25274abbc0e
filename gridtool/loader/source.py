"""Reading many samples of any dataset, by the fastest way that it offers."""

import math
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.loader.order import Blocks, Indices
from gridtool.loader.samples import as_samples, duplicate, is_tensor, weight
from gridtool.sizes import MiB

# Where a dataset has no chunks: enough that a seek or a request is a small part of reading a block.
_BLOCK_BYTES = MiB
_OPEN_BLOCKS_BYTES = 512 * MiB
_MOST_MIXED = 64

Reader = Callable[[Indices], Any]  # gives a list of samples or a batch


def is_ours(value: Any) -> bool:
    return type(value).__module__.startswith("gridtool.")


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


def _offers(dataset: Any, method: str) -> bool:
    """A batched read that is inherited or forwarded from below `__getitem__` would skip what that does."""
    owners = (vars(it) for it in type(dataset).__mro__)
    return method in next((it for it in owners if method in it or "__getitem__" in it), ())


def _count(taken: Any) -> int:
    """Samples in a list or a batch."""
    while isinstance(taken, dict | tuple) and taken:
        taken = next(iter(taken.values() if isinstance(taken, dict) else taken))
    return len(taken) if hasattr(taken, "__len__") else 0


class Source:
    def __init__(self, dataset: Any, is_thread_safe: bool) -> None:
        if hasattr(type(dataset), "iloc"):
            raise GridtoolError(f"[n] is not row n of a {type(dataset).__name__}; pass its .to_numpy()")
        self.dataset = np.asarray(dataset) if isinstance(dataset, np.memmap) else dataset
        self.is_array = isinstance(dataset, np.ndarray)
        # A dataset that seeks in one open file would give two threads each other's samples.
        self._is_thread_safe = is_thread_safe or self.is_array or is_ours(dataset)
        self.begin_pass()

    def begin_pass(self) -> None:
        """A forked child may have inherited the last pass's lock from a thread that held it."""
        self.turn: AbstractContextManager[Any] = nullcontext() if self._is_thread_safe else threading.Lock()

    def read(self, indices: Indices) -> Any:
        take = self._batched_reader()
        if take is None:
            return self._read_each(indices)
        try:
            taken = take(indices)
        except Exception as error:
            self._read_each(indices)  # to find the sample at fault
            error.add_note(f"in a read of samples {np.array2string(indices, threshold=16)}")
            raise
        if not isinstance(taken, list | tuple | dict | np.ndarray):
            return self._read_each(indices)
        if (count := _count(taken)) != len(indices):
            raise GridtoolError(f"the dataset's take gave {count} samples for {len(indices)} indices")
        return taken

    def _batched_reader(self) -> Reader | None:
        dataset: Any = self.dataset
        if self.is_array:
            # `take` is the faster, but it first copies the whole of any other array.
            is_plain = dataset.flags.c_contiguous and dataset.flags.aligned
            return (lambda indices: dataset.take(indices, axis=0)) if is_plain else dataset.__getitem__
        # Other libraries have a `take` that means something else.
        if not is_ours(dataset) and _offers(dataset, "__getitems__"):
            return lambda indices: dataset.__getitems__(indices.tolist())
        return dataset.take if _offers(dataset, "take") and not is_tensor(dataset) else None

    def _read_each(self, indices: Indices) -> list[Any]:
        samples = []
        for index in indices.tolist():
            try:
                sample = self.dataset[index]
            except Exception as error:
                blame(error, "the read", index)
                raise
            samples.append(duplicate(sample))  # the dataset may keep it, or fill it again
        return samples

    def find_blocks(self, length: int | None) -> Blocks:
        """From the dataset alone, so that every machine has the same order."""
        dataset = self.dataset
        if isinstance(getattr(dataset, "dtype", None), np.dtype) and hasattr(dataset, "shape"):
            sample_bytes = max(1, math.prod(dataset.shape[1:]) * dataset.dtype.itemsize)
        else:
            sample_bytes = max(1, weight(dataset[0]) if len(dataset) else 0)
        if length is None and (chunks := getattr(dataset, "chunks", None)):
            length = int(np.max(chunks[0]))
        length = length or max(1, min(_BLOCK_BYTES // sample_bytes, len(dataset) // _MOST_MIXED))
        fitting = max(1, _OPEN_BLOCKS_BYTES // (length * sample_bytes))
        return Blocks(length, min(_MOST_MIXED, 1 << fitting.bit_length() - 1))


class _Block:
    """Read whole by the first thread that wants one of its samples."""

    def __init__(self, source: Source, first: int, length: int) -> None:
        self._source, self._first, self._length = source, first, length
        self._lock = threading.Lock()
        self._samples: Any = None

    def __getitem__(self, index: int) -> Any:
        with self._lock:
            if self._samples is None:
                stop = min(self._first + self._length, len(self._source.dataset))
                taken = self._source.read(np.arange(self._first, stop))
                self._samples = taken if isinstance(taken, np.ndarray) else as_samples(taken)
        return self._samples[index - self._first]


class OpenBlocks:
    """Makes readers, in the epoch's order, that share blocks. A block goes with its last reader."""

    def __init__(self, source: Source, blocks: Blocks) -> None:
        self._source, self._blocks = source, blocks
        self._open: dict[int, _Block] = {}

    def reader_for(self, indices: Indices) -> Reader:
        length = self._blocks.length
        needed = dict.fromkeys((indices // length).tolist())
        own = self._open | {
            n: _Block(self._source, n * length, length) for n in needed if n not in self._open
        }
        # One more than are mixed, for the short block.
        self._open = dict(list(own.items())[-self._blocks.mixed - 1 :])
        return lambda wanted: [own[index // length][index] for index in wanted.tolist()]
