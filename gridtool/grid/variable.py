"""What an open grid hands out: variables, indexed like NumPy arrays, and windows over their times."""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gridtool.errors import GridtoolError
from gridtool.grid.reading.fetcher import Key
from gridtool.grid.reading.indexing import Selection, basic_items, outer_selection
from gridtool.grid.reading.session import Session
from gridtool.lazy import cached_property
from gridtool.model.arrays import Values
from gridtool.model.dataset import Dataset, base_name
from gridtool.recipe.times.timeline import find_timeline, unbroken_starts

# Each may cost a chunk.
_FINGERPRINT_CELLS = 16


class GridVariable:
    def __init__(self, session: Session, key: Key) -> None:
        self._session, self._key = session, key
        variable = session.fetcher.variable(key)
        self.name, self.shape, self.dtype = key.name, variable.shape, variable.dtype
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.dims, self.attrs = tuple(map(base_name, variable.dims)), deepcopy(variable.attrs)
        self.chunks = variable.data.tiling.largest if variable.data.is_chunked else None

    def __getitem__(self, key: object) -> Any:
        """The values, in an array that is the caller's own."""
        if (items := basic_items(key, self.ndim)) is not None:
            (values,) = self._session.read((self._key,), (outer_selection(items, self.shape),), (None,))
            return values if values.ndim else values[()]
        return self._session.gather(self._key, key)

    def take(self, indices: object) -> Values:
        """Many positions along the first axis, in one read."""
        return np.asarray(self[np.asarray(indices)])

    def __getitems__(self, indices: object) -> list[Values]:
        """PyTorch's DataLoader reads a batch through this."""
        return list(self.take(indices))

    def fingerprint(self) -> object:
        """What a Loader's state knows this by: name, shape, coordinates, and cells along the diagonal."""
        dataset, last = self._session.dataset, _FINGERPRINT_CELLS - 1
        dims = [dim for dim in dataset.variables[self._key.name].dims if dim in dataset.variables]
        coordinates = [GridVariable(self._session, Key(dim, False))[...] for dim in dims]
        places = {tuple(n * (length - 1) // last for length in self.shape) for n in range(last + 1)}
        return self.name, self.shape, coordinates, [self[it] for it in sorted(places) if self.size]

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self.name} is a scalar, and has no length")
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Values:
        return np.asarray(self[...], self.dtype if dtype is None else dtype)

    def __repr__(self) -> str:
        lengths = ", ".join(f"{dim}={length}" for dim, length in zip(self.dims, self.shape, strict=True))
        return f"<{self.name!r} {self.dtype} ({lengths})>"


class ValuesOf(Mapping[str, Values]):
    """Variables' values by name, each read when it is looked up."""

    def __init__(self, variables: dict[str, GridVariable]) -> None:
        self._variables = variables

    def __getitem__(self, name: str) -> Values:
        return np.asarray(self._variables[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)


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
        self._key_list = list(keys.values()) if isinstance(keys, dict) else [keys]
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
        steps = np.add.outer(self.starts, np.arange(self.length) * self.step)
        times = self._session.choose(_dates, self._dim)[steps]
        times.flags.writeable = False
        return times

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self.take(range(len(self))[index])
        start, keys = self.starts[operator.index(index)], self._key_list
        selections = [self._selection(key, start) for key in keys]
        return self._item(self._session.read(keys, selections, [None] * len(keys)))

    def take(self, indices: Sequence[int] | Values) -> Any:
        """Many windows in one read, stacked along a new first axis."""
        starts, fetcher = self.starts[np.asarray(indices) if len(indices) else []], self._session.fetcher
        jobs, batches = [], []
        for key in self._key_list:
            shape = (len(starts), *self._selection(key, 0).shape)
            batches.append(np.empty(shape, fetcher.variable(key).dtype))
            rows = zip(starts, batches[-1], strict=True)
            jobs += [(key, self._selection(key, start).positions, row) for start, row in rows]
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

    def _item(self, arrays: list[Values]) -> Any:
        return dict(zip(self._keys, arrays, strict=True)) if isinstance(self._keys, dict) else arrays[0]

    def _selection(self, key: Key, start: int | Values) -> Selection:
        variable, steps = self._session.fetcher.variable(key), range(start, start + self._span + 1, self.step)
        lengths = zip(variable.dims, variable.shape, strict=True)
        positions = tuple(steps if dim == self._dim else range(n) for dim, n in lengths)
        return Selection(positions, tuple(map(len, positions)))
