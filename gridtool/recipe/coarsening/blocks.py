"""Cut dimensions into blocks: by position, or along evenly spaced times, by the clock."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model.arrays import Values
from gridtool.model.dataset import CHANNEL, STACK, Dataset
from gridtool.model.roles import time_dims
from gridtool.recipe.choose import dims_named
from gridtool.recipe.join.followers import find_followers
from gridtool.recipe.times.instants import usual_step
from gridtool.recipe.times.timeline import find_timeline
from gridtool.runtime.memory_cap import make_room

# Of a step. Months are uneven, and clocks jitter.
SLACK_STEPS = 0.25


@dataclass(frozen=True)
class Blocks:
    size: int  # of a full block
    edges: Values  # where each starts, and the last one stops
    step: float = 0  # between evenly spaced times, in microseconds
    shifts: Values | None = None  # from the mean of a block's times to what it would be without gaps
    lacking: int = 0  # steps, at the end of the last block

    def __len__(self) -> int:
        return len(self.edges) - 1


def find_blocks(dataset: Dataset, sizes: Mapping[str, int]) -> dict[str, Blocks]:
    named = {dim: size for name, size in sizes.items() for dim in dims_named("--coarsen", name, dataset)}
    found = {
        dim: _blocks(dataset, dim, size) for dim, size in named.items() if size > 1 and dataset.dims[dim]
    }
    if CHANNEL in found and STACK in dataset.variables:
        raise GridtoolError(
            f"--coarsen: the channels of {dataset.name} are different quantities; choose some with --sel"
        )
    for time in [it for it in time_dims(dataset) if it in found and len(dataset.groups) > 1][:1]:
        followers = find_followers([dataset], time).items()
        found |= {own: found[it] for own, it in followers if it in found and own not in dataset.variables}
    return found


def _blocks(dataset: Dataset, dim: str, size: int) -> Blocks:
    length = dataset.dims[dim]
    make_room(32 * length // size, f"coarsening {dim}")
    by_position = Blocks(size, np.append(np.arange(0, length, size), length), lacking=-length % size)
    timeline = find_timeline([dataset], dim) if dim in time_dims(dataset) else None
    if timeline is None or not (usual := usual_step(timeline.instants)):
        return by_position
    gaps = np.diff(timeline.instants[0])
    near = gaps[abs(gaps - usual) <= SLACK_STEPS * usual]
    step = float(near.mean())
    counts = np.rint(gaps / step).astype(np.int64)
    if counts.min() < 1 or abs(gaps / step - counts).max() > SLACK_STEPS:
        return by_position
    # A step that is absent counts as a missing one, so that the days after a gap are still whole days.
    slots = np.append(0, np.cumsum(counts))
    starts = np.flatnonzero(np.diff(slots // size, prepend=-1))
    edges, lacking = np.append(starts, length), int(-(slots[-1] + 1) % size)
    middles = np.full(len(starts), (size - 1) / 2)
    middles[-1] -= lacking / 2
    shifts = (middles - np.add.reduceat(slots % size, starts) / np.diff(edges)) * step
    return Blocks(size, edges, step, shifts if shifts.any() else None, lacking)
