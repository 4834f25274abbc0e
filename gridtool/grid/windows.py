"""Sliding windows over time, as a dataset for a loader."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.grid.reading.fetcher import Key
from gridtool.grid.reading.indexing import Selection
from gridtool.grid.reading.session import Session
from gridtool.grid.variable import GridVariable
from gridtool.lazy import cached_property
from gridtool.model.arrays import Values
from gridtool.model.dataset import Dataset
from gridtool.recipe.times.timeline import find_timeline, unbroken_starts


def _dates(dataset: Dataset, dim: str) -> Values:
    timeline = find_timeline([dataset], dim)
    return np.asarray(timeline.clock.dates(timeline.instants[0]) if timeline else range(dataset.dims[dim]))


class Windows:
    """Item `i` is `length` steps, `step` apart, from `starts[i]`. No window spans a break in time.

    An item is an array or, for several variables, a dict of arrays. `times` has a row of dates for each.
    """

    def __init__(
        self, session: Session, keys: dict[str, Key] | Key, dim: str, length: int, step: int
    ) -> None:
        if length < 1 or step < 1:
            raise GridtoolError(f"windows need a length and a step of 1 or more, not {length} and {step}")
        self._session, self._keys, self._dim, self.length, self.step = session, keys, dim, length, step
        self._span = (length - 1) * step
        self.starts = session.choose(unbroken_starts, dim, self._span)

    def __reduce__(self) -> tuple[object, ...]:
        return Windows, (self._session, self._keys, self._dim, self.length, self.step)

    def fingerprint(self) -> object:
        """What a Loader's state knows this by."""
        variables = [GridVariable(self._session, key).fingerprint() for key in sorted(self._key_list)]
        return variables, self.starts, self.length, self.step

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def times(self) -> Values:
        """`datetime64` or cftime dates; where the dataset has no real times, the steps' positions."""
        dates = self._session.choose(_dates, self._dim)
        steps = np.add.outer(self.starts, np.arange(self.length) * self.step)
        times = dates[steps]
        times.flags.writeable = False
        return times

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self.take(range(len(self))[index])
        start, keys = self.starts[operator.index(index)], self._key_list
        return self._item(
            self._session.read(keys, [self._selection(key, start) for key in keys], [None] * len(keys))
        )

    def take(self, indices: Sequence[int] | Values) -> Any:
        """Many windows in one read, stacked along a new first axis."""
        starts, fetcher = self.starts[np.asarray(indices) if len(indices) else []], self._session.fetcher
        jobs, batches = [], []
        for key in self._key_list:
            shape = (len(starts), *self._selection(key, 0).shape)
            batches.append(np.empty(shape, fetcher.variable(key).dtype))
            rows = zip(starts, batches[-1], strict=True)
            jobs += [fetcher.job(key, self._selection(key, start).positions, row) for start, row in rows]
        self._session.run(jobs)
        return self._item(batches)

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """PyTorch's DataLoader reads a batch through this."""
        batch = self.take(indices)
        fields = batch.values() if isinstance(batch, dict) else [batch]
        return [self._item(list(arrays)) for arrays in zip(*fields, strict=True)]

    @property
    def chunks(self) -> tuple[int] | None:
        """How many neighbouring windows start in one chunk, if the variables are stored in chunks."""
        lengths = [
            it.data.tiling.largest[it.dims.index(self._dim)]
            for it in map(self._session.fetcher.variable, self._key_list)
            if it.data.is_chunked and self._dim in it.dims
        ]
        return (max(lengths),) if lengths else None

    @property
    def _key_list(self) -> list[Key]:
        return list(self._keys.values()) if isinstance(self._keys, dict) else [self._keys]

    def _item(self, arrays: list[Values]) -> Any:
        return dict(zip(self._keys, arrays, strict=True)) if isinstance(self._keys, dict) else arrays[0]

    def _selection(self, key: Key, start: int | Values) -> Selection:
        variable, steps = self._session.fetcher.variable(key), range(start, start + self._span + 1, self.step)
        positions = tuple(
            steps if dim == self._dim else range(n)
            for dim, n in zip(variable.dims, variable.shape, strict=True)
        )
        return Selection(positions, tuple(map(len, positions)))
