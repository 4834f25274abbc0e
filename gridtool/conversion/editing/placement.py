"""Where the steps of a store and of its sources end up."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from gridtool.model.arrays import Array, InMemory, Values
from gridtool.model.dataset import CHANNEL, STACK, Dataset
from gridtool.model.joined import Interleaved, joined
from gridtool.model.selected import Positions, take_along
from gridtool.recipe.cutting.cut import take
from gridtool.recipe.lineage import channels_of
from gridtool.store.content import StoredFingerprints


@dataclass(frozen=True)
class Placement:
    """A position counts the store's steps, and then those of the sources."""

    steps: Positions  # which one supplies each step of the result
    first_moved: int  # from here on, the result's steps are new or were elsewhere
    fresh: Values  # the steps of the sources that the store lacks
    # For the variables that take more steps from the sources, theirs in place of `steps`.
    own: Mapping[str, Values] = field(default_factory=dict)
    # For each variable, steps of the result: one at least in every part whose values change.
    differing: Mapping[str, Values] = field(default_factory=dict)
    replaced: int = 0
    notes: Sequence[str] = ()
    final_ahead: str | None = None  # the new record of `Finality`
    fingerprints: StoredFingerprints | None = None
    first_channel: int | None = None  # from here on, the stack's channels are new or were elsewhere

    def apply(self, both: Dataset, dim: str) -> Dataset:
        """The result, from a dataset that has every position."""
        if dim not in both.dims:
            return both
        result, variables = take(both, {dim: self.steps}), {}
        for name, variable in both.variables.items() if isinstance(self.steps, np.ndarray) else ():
            if dim in variable.dims:
                data = picked(
                    variable.data, variable.dims.index(dim), self.own.get(name, np.asarray(self.steps))
                )
                variables[name] = replace(result.variables[name], data=data)
        return result.with_variables(variables)

    def touches(self, name: str, span: slice) -> bool:
        """Whether a variable changes within these steps."""
        own = self.differing.get(name, ())
        return bool(span.stop > self.first_moved or np.ptp(np.searchsorted(own, [span.start, span.stop])))

    def moves_channels(self, name: str, stop: float = math.inf) -> bool:
        """Whether a variable is the stack, and has other channels now among those before `stop`."""
        return name == STACK and self.first_channel is not None and stop > self.first_channel


def picked(array: Array, axis: int, positions: Values) -> Array:
    """Long runs of positions are read straight into their place."""
    edges = [0, *(np.flatnonzero(np.diff(positions) != 1) + 1).tolist(), len(positions)]
    if isinstance(array, InMemory):
        return take_along(array, axis, positions)
    if len(edges) > 1000:
        return Interleaved(array, axis, positions)
    runs = (range(positions[start], positions[stop - 1] + 1) for start, stop in pairwise(edges))
    return joined([take_along(array, axis, it) for it in runs], axis)


def one_channel(dataset: Dataset, name: str, channel: str) -> Dataset:
    """With only that channel of a variable, or as it is for the empty name."""
    if not channel:
        return dataset
    number = channels_of(dataset, name).index(channel)
    return take(dataset, {CHANNEL: range(number, number + 1)})
