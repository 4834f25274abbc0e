"""Ask something of each of a variable's steps, and read no more of a step once the answer is known."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Lock

import numpy as np

from gridtool.conversion.budget import make_plan
from gridtool.conversion.compare import reading_layout
from gridtool.conversion.editing.fingerprints import hashes_of, share_of
from gridtool.conversion.editing.placement import picked
from gridtool.conversion.engine import Engine, Wanted
from gridtool.formats.sink import Chunks
from gridtool.model.arrays import Array, Values, View, same_values
from gridtool.model.boxes import Box, with_span
from gridtool.model.dataset import Dataset, Variable
from gridtool.model.physical import physical
from gridtool.sizes import KiB, MiB

_MOST_KEPT_BYTES = 256 * MiB
# Smaller steps are decoded about as fast as they are looked up.
_LEAST_KEPT_STEP_BYTES = 64 * KiB


class _Recalled(View):
    """`base`, some of whose steps are decoded already."""

    def __init__(self, base: Array, axis: int, steps: dict[int, Values]) -> None:
        super().__init__(base)
        self.axis, self.steps = axis, steps

    def working_bytes(self, cells: int) -> int:
        return self.base.working_bytes(cells)

    def read_into(self, box: Box, out: Values) -> None:
        wanted = range(box[self.axis].start, box[self.axis].stop)
        if all(it in self.steps for it in wanted):
            own = with_span(box, self.axis, 0, 1)
            np.concatenate([self.steps[it][own] for it in wanted], self.axis, out)
        else:
            self.base.read_into(box, out)


@dataclass(frozen=True)
class Scanner:
    workers: int | None
    cap_bytes: int | None
    spill_folder: Path
    spare_bytes: int = 0  # for keeping the given steps that differ, which are about to be written
    _kept: dict[str, dict[int, Values]] = field(default_factory=dict)

    def differ(self, dataset: Dataset, name: str, dim: str, stored: Values, given: Values) -> Values:
        """For pairs of a variable's steps, whether any of their cells differ."""
        if not len(stored):
            return np.zeros(0, bool)
        variable = dataset.variables[name]
        ours, theirs = (_steps(variable, dim, it) for it in (stored, given))
        axis, kept = variable.dims.index(dim), self._kept.setdefault(name, {})
        shape = (*variable.shape[:axis], 1, *variable.shape[axis + 1 :])
        # In one block, since many fresh small ones cost as much as decoding again.
        room = np.empty((min(len(given), self._room(shape, variable.data)), *shape), variable.dtype)

        def differs(box: Box, values: Values) -> Values:
            held = ours.data.read(box)
            # A revised step usually differs all over, which a few of its cells show.
            few = tuple(slice(None, None, 1 if n == axis else 7) for n in range(len(box)))
            if (is_same := _same_steps(values[few], held[few], axis)).any():
                is_same = _same_steps(values, held, axis)
            if values.size == len(is_same) * math.prod(shape):
                start = box[axis].start
                for at in np.flatnonzero(~is_same[: max(0, len(room) - start)]):
                    room[start + at] = values[(*[slice(None)] * axis, slice(at, at + 1))]
                    kept[int(given[start + at])] = room[start + at]
            return np.expand_dims(~is_same, [n for n in range(len(box)) if n != axis])

        return self._any(replace(dataset, variables={name: theirs}), dim, ours.data, differs)

    def recalling(self, dataset: Dataset, dim: str) -> Dataset:
        """The dataset that was compared, without the need to decode the kept steps again."""
        variables = {
            name: replace(it, data=_Recalled(it.data, it.dims.index(dim), self._kept[name]))
            for name, it in dataset.variables.items()
            if self._kept.get(name)
        }
        return dataset.with_variables(variables)

    def _room(self, shape: tuple[int, ...], array: Array) -> int:
        """How many more steps of this shape may be kept."""
        step_bytes = math.prod(shape) * array.cell_bytes
        if step_bytes < _LEAST_KEPT_STEP_BYTES or array.dtype.hasobject:
            return 0
        used = sum(it.nbytes for own in self._kept.values() for it in own.values())
        return (min(self.spare_bytes, _MOST_KEPT_BYTES) - used) // step_bytes

    def have_values(self, dataset: Dataset, name: str, dim: str, steps: Values) -> Values:
        """For steps of a variable, whether any of their cells is not missing."""
        if not len(steps):
            return np.zeros(0, bool)
        own = physical(name, _steps(dataset.variables[name], dim, steps))
        return self._any(replace(dataset, variables={name: own}), dim, own.data, lambda box, it: _present(it))

    def have_values_in_holes(
        self, dataset: Dataset, holes: Dataset, name: str, dim: str, steps: Values
    ) -> Values:
        """For steps of a variable, whether it has a value in a cell that no source has."""
        values = physical(name, _steps(dataset.variables[name], dim, steps)).data
        own = _steps(holes.variables[name], dim, steps)

        def is_filled(box: Box, shares: Values) -> Values:
            is_hole = shares == 1
            return np.asarray(is_hole & _present(values.read(box)) if is_hole.any() else is_hole)

        return self._any(replace(holes, variables={name: own}), dim, values, is_filled)

    def are_given(self, holes: Dataset, name: str, dim: str, steps: Values) -> Values:
        """For steps of a variable, whether a source has any of their cells. It takes `holes_of` that."""
        if not len(steps):
            return np.zeros(0, bool)
        own = _steps(holes.variables[name], dim, steps)
        return self._any(replace(holes, variables={name: own}), dim, own.data, lambda box, it: it < 1)

    def hashes(self, dataset: Dataset, name: str, dim: str, steps: Values) -> Values:
        """For steps of a variable, their fingerprints."""
        total, lock = np.zeros(len(steps), np.uint64), Lock()
        axis = dataset.variables[name].dims.index(dim)

        def add(name: str, part: Box, chunks: Chunks) -> None:
            for box, values in chunks:
                share = share_of(values, axis, box)
                with lock:
                    total[box[axis]] += share

        if len(steps):
            own = _steps(dataset.variables[name], dim, steps)
            self._scan(replace(dataset, variables={name: own}), own.data, add, lambda task: True)
        return hashes_of(total)

    def _any(self, dataset: Dataset, dim: str, like: Array, test: Callable[[Box, Values], Values]) -> Values:
        (variable,) = dataset.variables.values()
        axis = variable.dims.index(dim)
        found = np.zeros(variable.shape[axis], bool)
        others = tuple(n for n in range(len(variable.dims)) if n != axis)

        def scan(name: str, part: Box, chunks: Chunks) -> None:
            for box, values in chunks:
                if not (own := found[box[axis]]).all():
                    own[test(box, values).any(axis=others)] = True  # threads only ever set
                if found[part[axis]].all():
                    return

        self._scan(dataset, like, scan, lambda task: not found[task.part[axis]].all())
        return found

    def _scan(
        self, dataset: Dataset, like: Array, scan: Callable[[str, Box, Chunks], None], wanted: Wanted
    ) -> None:
        ((name, variable),) = dataset.variables.items()
        layout = reading_layout(like)
        if math.prod(variable.shape) < 16 * math.prod(layout.part):  # too few to keep the threads busy
            layout = replace(layout, part=layout.chunks)
        plan = make_plan(dataset, {name: layout}, self.workers, self.cap_bytes)
        folder = self.spill_folder if os.access(self.spill_folder, os.W_OK) else None
        for _ in Engine(plan.routes, scan, wanted, folder).run():
            pass


def _present(values: Values) -> Values:
    return np.asarray(values != "" if values.dtype.kind == "O" else values == values)


def _same_steps(a: Values, b: Values, axis: int) -> Values:
    return np.asarray(same_values(a, b).all(axis=tuple(n for n in range(a.ndim) if n != axis)))


def _steps(variable: Variable, dim: str, positions: Values) -> Variable:
    return replace(variable, data=picked(variable.data, variable.dims.index(dim), positions))
