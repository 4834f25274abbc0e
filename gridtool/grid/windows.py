"""Windows over a grid's times, as a dataset for training."""

import operator
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.grid.missing import steps_with_missing
from gridtool.grid.offsets import Duration, timed_steps
from gridtool.grid.reading.fetcher import Key
from gridtool.grid.reading.indexing import Selection
from gridtool.grid.reading.session import Session
from gridtool.grid.variable import GridVariable
from gridtool.lazy import cached_property
from gridtool.model import roles
from gridtool.model.arrays import Values
from gridtool.model.boxes import Shape
from gridtool.model.dataset import Dataset, base_name, listing
from gridtool.model.selected import Positions, as_range
from gridtool.recipe.times.timeline import find_timeline, lead_timeline, unbroken_starts

# For dimensions that no attribute marks as one of steps.
_STEP_NAME = re.compile(r"(.*_)?(step|lead).*|row")


def window_dims(dataset: Dataset, names: Sequence[str], wanted: object) -> tuple[str, str | None]:
    """The dimension that windows run along, and that of the runs, if each keeps within one."""
    used = dict.fromkeys(dim for name in names for dim in dataset.variables[name].dims)
    usual = [dim for dim in roles.step_dims(dataset) if dim in used]
    if wanted is None:
        if not usual:
            raise GridtoolError(f"{dataset.name}: {listing(names)} has no time dimension to take windows of")
        return usual[0], None
    possible = {
        base_name(dim): dim
        for dim in used
        if dim in usual or lead_timeline(dataset, dim) or _STEP_NAME.fullmatch(base_name(dim))
    }
    if not isinstance(wanted, str) or wanted not in possible:
        cause = f"windows of {listing(names)} cannot run along {wanted!r}"
        advice = f"dim takes {listing(possible)}" if possible else "it has no time or lead time"
        raise GridtoolError(f"{dataset.name}: {cause}; {advice}")
    dim, runs = possible[wanted], next((it for it in roles.time_dims(dataset) if it in used), None)
    return dim, None if runs == dim else runs


def _dates(dataset: Dataset, dim: str, run_dim: str | None) -> Values:
    """Of each step, in a row for each run or in one for all."""
    if timeline := find_timeline([dataset], dim):
        return np.asarray(timeline.clock.dates(timeline.instants[0]))[None]
    if run_dim and (runs := find_timeline([dataset], run_dim)) and (lead := lead_timeline(dataset, dim)):
        leads = lead.instants[0] - lead.clock.epoch
        return np.asarray(runs.clock.dates(np.add.outer(runs.instants[0], leads)))
    return np.arange(dataset.dims[dim])[None]


class Windows:
    """Item `i` holds the steps at some offsets from position `starts[i]`. No window spans a break in time.

    An item is an array or, for several variables, a dict of arrays. `times` has a row of dates for each.
    Along a forecast's lead time, `runs[i]` is the position of its run.
    """

    def __init__(
        self,
        session: Session,
        keys: dict[str, Key] | Key,
        dims: tuple[str, str | None],
        offsets: Sequence[int | Duration],
        kept: Values | None = None,
    ) -> None:
        self._session, self._keys, self._offsets, self._kept = session, keys, offsets, kept
        self._dim, self._run_dim = self._dims = dims
        self.length, self.step = len(offsets), offsets.step if isinstance(offsets, range) else None
        self._key_list = list(keys.values()) if isinstance(keys, dict) else [keys]
        # Durations may be other numbers of steps in each window, so they need a table.
        self._table: Values | None = None
        ends = (offsets[0], offsets[-1]) if isinstance(offsets, range) else offsets
        if len(counts := [it for it in ends if isinstance(it, int)]) < len(ends):
            table = session.choose(timed_steps, self._dim, offsets)
            self._origins, self._table = table[:, 0], table[:, 1:]
        else:
            before = -min(0, *counts)
            self._origins = session.choose(unbroken_starts, self._dim, before + max(0, *counts)) + before
        self._run_count = session.dataset.dims[self._run_dim] if self._run_dim else 1

    def without_missing(self) -> "Windows":
        """Those that hold no missing value."""
        dims = [self._run_dim or "", self._dim]
        is_lacking = np.zeros((self._run_count, self._session.dataset.dims[self._dim]), bool)
        is_dropped = np.zeros((self._run_count, len(self._origins)), bool)
        if is_dropped.size:
            for name in {key.name for key in self._key_list}:
                is_lacking |= steps_with_missing(self._session, name, dims)
            columns = (self._origins + it for it in self._counts) if self._table is None else self._table.T
            for column in columns:
                is_dropped |= is_lacking[:, column]
        return Windows(self._session, self._keys, self._dims, self._offsets, np.flatnonzero(~is_dropped))

    def __reduce__(self) -> tuple[object, ...]:
        return Windows, (self._session, self._keys, self._dims, self._offsets, self._kept)

    def fingerprint(self) -> object:
        """What a Loader's state knows this by."""
        variables = [GridVariable(self._session, key).fingerprint() for key in sorted(self._key_list)]
        if isinstance(self._offsets, range) and not self._run_dim:
            return variables, self.starts, self.length, self.step
        return variables, base_name(self._dim), self._run_numbers, self._all_steps()

    def __len__(self) -> int:
        return self._run_count * len(self._origins) if self._kept is None else len(self._kept)

    @cached_property
    def starts(self) -> Values:
        return np.asarray(self._origins[self._numbers % max(1, len(self._origins))])

    @property
    def runs(self) -> Values | None:
        return self._run_numbers if self._run_dim else None

    @cached_property
    def times(self) -> Values:
        """`datetime64` or cftime dates; where the dataset has no real times, the steps' positions."""
        dates = self._session.choose(_dates, self._dim, self._run_dim)
        times = dates[self._run_numbers[:, None] if len(dates) > 1 else 0, self._all_steps()]
        times.flags.writeable = False
        return np.asarray(times)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self.take(range(len(self))[index])
        number, keys = self._numbers[operator.index(index)], self._key_list
        selections = [self._selection(key, number) for key in keys]
        return self._item(self._session.read(keys, selections, [None] * len(keys)))

    def take(self, indices: Sequence[int] | Values) -> Any:
        """Many windows in one read, stacked along a new first axis."""
        numbers, fetcher = self._numbers[np.asarray(indices) if len(indices) else []], self._session.fetcher
        jobs, batches = [], []
        for key in self._key_list:
            batches.append(np.empty((len(numbers), *self._shapes[key]), fetcher.variable(key).dtype))
            for number, row in zip(numbers, batches[-1][:, None], strict=True):
                positions = self._selection(key, number).positions
                jobs.append((key, positions, row.reshape(tuple(map(len, positions)))))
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

    @cached_property
    def _numbers(self) -> Values:
        """Each item's place among all the windows, run by run."""
        return np.arange(len(self)) if self._kept is None else self._kept

    @cached_property
    def _run_numbers(self) -> Values:
        return self._numbers // max(1, len(self._origins))

    @cached_property
    def _counts(self) -> Values:
        return np.array(self._offsets, np.int64)

    def _all_steps(self) -> Values:
        if self._table is None:
            return np.asarray(np.add.outer(self.starts, self._counts))
        return np.asarray(self._table[self._numbers % max(1, len(self._origins))])

    def _steps(self, at: int) -> Positions:
        """As a range where they are even, since those can be read ahead."""
        if isinstance(offsets := self._offsets, range):
            start = int(self._origins[at])
            return range(start, start + offsets[-1] + 1, offsets.step)
        steps = self._origins[at] + self._counts if self._table is None else self._table[at]
        return as_range(steps) or steps

    @cached_property
    def _shapes(self) -> dict[Key, Shape]:
        variables = {key: self._session.fetcher.variable(key) for key in self._key_list}
        return {
            key: tuple(
                len(self._offsets) if dim == self._dim else n
                for dim, n in zip(it.dims, it.shape, strict=True)
                if dim != self._run_dim
            )
            for key, it in variables.items()
        }

    def _selection(self, key: Key, number: Any) -> Selection:
        variable, (run, at) = self._session.fetcher.variable(key), divmod(int(number), len(self._origins))
        chosen = {self._dim: self._steps(at), self._run_dim: range(run, run + 1)}
        lengths = zip(variable.dims, variable.shape, strict=True)
        return Selection(tuple(chosen.get(dim, range(n)) for dim, n in lengths), self._shapes[key])
