"""Ask something of each of a variable's steps, and read no more of a step once the answer is known."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gridtool.conversion.append.placement import picked
from gridtool.conversion.budget import make_plan
from gridtool.conversion.compare import reading_layout
from gridtool.conversion.engine import Engine
from gridtool.formats.sink import Chunks
from gridtool.model.arrays import Array, Values, same_values
from gridtool.model.boxes import Box
from gridtool.model.dataset import Dataset, Variable
from gridtool.model.physical import physical


@dataclass(frozen=True)
class Scanner:
    workers: int | None
    cap_bytes: int | None
    spill_folder: Path

    def differ(self, dataset: Dataset, name: str, dim: str, stored: Values, given: Values) -> Values:
        """For pairs of a variable's steps, whether any of their cells differ."""
        if not len(stored):
            return np.zeros(0, bool)
        variable = dataset.variables[name]
        ours, theirs = (_steps(variable, dim, it) for it in (stored, given))

        def differs(box: Box, values: Values) -> Values:
            return ~same_values(values, ours.data.read(box))

        return self._any(replace(dataset, variables={name: theirs}), dim, ours.data, differs)

    def have_values(self, dataset: Dataset, name: str, dim: str, steps: Values) -> Values:
        """For steps of a variable, whether any of their cells is not missing."""
        if not len(steps):
            return np.zeros(0, bool)
        own = physical(name, _steps(dataset.variables[name], dim, steps))

        def is_present(box: Box, values: Values) -> Values:
            return np.asarray(values != "" if values.dtype.kind == "O" else values == values)

        return self._any(replace(dataset, variables={name: own}), dim, own.data, is_present)

    def _any(self, dataset: Dataset, dim: str, like: Array, test: Callable[[Box, Values], Values]) -> Values:
        ((name, variable),) = dataset.variables.items()
        axis = variable.dims.index(dim)
        found = np.zeros(variable.shape[axis], bool)
        others = tuple(n for n in range(len(variable.dims)) if n != axis)

        def scan(name: str, part: Box, chunks: Chunks) -> None:
            for box, values in chunks:
                if not (own := found[box[axis]]).all():
                    own[test(box, values).any(axis=others)] = True  # threads only ever set
                if found[part[axis]].all():
                    return

        plan = make_plan(dataset, {name: reading_layout(like)}, self.workers, self.cap_bytes)
        folder = self.spill_folder if os.access(self.spill_folder, os.W_OK) else None
        for _ in Engine(plan.routes, scan, lambda task: not found[task.part[axis]].all(), folder).run():
            pass
        return found


def _steps(variable: Variable, dim: str, positions: Values) -> Variable:
    return replace(variable, data=picked(variable.data, variable.dims.index(dim), positions))
