"""Refuse to extend or join a store of means over time with blocks that do not line up with its own."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.arrays import Array, InMemory, Values, View
from gridtool.model.dataset import Dataset, base_name, matching
from gridtool.recipe.coarsening.blocks import SLACK_STEPS, Blocks
from gridtool.recipe.lineage import inherited
from gridtool.recipe.times.instants import usual_step
from gridtool.recipe.times.timeline import find_timeline


class BlockTimes(InMemory):
    """The times of blocks. `obstacle` says why no store can be extended with them, if none can."""

    def __init__(self, times: Array, blocks: Blocks, obstacle: str) -> None:
        super().__init__(times.read())
        self.blocks, self.obstacle = blocks, obstacle


def _block_times(dataset: Dataset, dim: str) -> BlockTimes | None:
    for data in (it.data for it in dataset.variables.values() if it.dims[:1] == (dim,)):
        while isinstance(data, View):
            data = data.base
        if isinstance(data, BlockTimes):
            return data
    return None


def with_gaps(dataset: Dataset, dim: str) -> Values:
    """Whether each step is the mean of a block that gaps have shortened."""
    if not (times := _block_times(dataset, dim)):
        return np.zeros(dataset.dims[dim], bool)
    blocks = times.blocks
    return np.diff(np.append(blocks.edges[:-1], blocks.edges[-1] + blocks.lacking)) < blocks.size


def _block_size(store: Dataset, dim: str) -> int:
    """How many steps of the first sources make one of the store's."""
    traces = (it.get("coarsen", ()) for own in inherited([store], {}).derived.values() for it in own.values())
    sizes = (
        math.prod(n for it in trace for name, n in it.items() if matching(name, {dim: n})) for trace in traces
    )
    return max(sizes, default=1)


def check_blocks_fit(old: Dataset, new: Dataset, dim: str) -> None:
    """A store has no steps to average again, so blocks must be whole periods apart. The last may be short."""
    if not old.dims.get(dim) or not new.dims.get(dim):
        return
    # Without them, the new steps are the blocks of an earlier conversion, or have no dates.
    times = _block_times(new, dim)
    if (size := times.blocks.size if times else _block_size(old, dim)) == 1:
        return

    def refusal(cause: str, advice: str = "") -> GridtoolError:
        return GridtoolError(
            f"--coarsen {base_name(dim)}={size}: {cause}; "
            f"{advice}convert all the files together, with --overwrite"
        )

    if (obstacle := times and times.obstacle) or not (timeline := find_timeline([old, new], dim)):
        raise refusal(
            f"{old.name} cannot be extended, since {obstacle or 'it has no dates to show where a block ends'}"
        )
    held, given = timeline.instants
    if np.array_equal(held[-len(given) :], given):
        return
    full = [it[:-1] for it in ([held] if times else [held, given]) if len(it) > 2]
    step = (times and times.blocks.step) or usual_step(full or ([held] if times else [held, given])) / size
    if not step:
        raise refusal(f"one step of {new.name} does not tell whether its block follows that of {old.name}")
    period, slack = size * step, SLACK_STEPS * step

    def are_whole_periods_apart(*parts: np.typing.ArrayLike) -> bool:
        gaps = np.diff(np.sort(np.concatenate(parts)))
        return bool((abs(gaps - np.rint(gaps / period) * period) <= slack).all())

    lacking = times.blocks.lacking if times else 0
    if not times and len(given) > 1:  # a short block is labelled early, by half of what it lacks
        lacking = round(2 * (-(given[-1] - given[-2] - slack) % period - slack) / step)
    # Where each block would be labelled if it were full.
    middles = np.append(given[:-1], given[-1] + round(lacking * step / 2))
    if lacking and given[-1] != held[-1] and middles[-1] <= held[-1] + slack:
        raise refusal(
            f"the last block of {new.name} is short, and {old.name} goes on past it", "give whole blocks, or "
        )
    if not are_whole_periods_apart(held[-2:]):
        if middles[-1] > held[-1] and given[-1] != held[-1]:
            raise refusal(f"{old.name} ends in a short block, whose steps it no longer has")
        held = held[:-1]
    if not are_whole_periods_apart(held, middles):
        raise refusal(
            f"the blocks of {new.name} do not line up with those of {old.name}",
            "start with --sel where a block starts, or ",
        )


def check_blocks_join(stores: Sequence[Dataset]) -> None:
    """Each must be able to extend the one before it, where their times are regular enough to tell."""
    for dim in roles.time_dims(stores[0]):
        holders = [it for it in stores if it.dims.get(dim) and _block_size(it, dim) > 1]
        if len(holders) < 2 or not (timeline := find_timeline(holders, dim)):
            continue
        ordered = sorted(zip(timeline.instants, holders, strict=True), key=lambda it: it[0][0])
        for (held, old), (given, new) in pairwise(ordered):
            gaps = np.append(np.diff(held[:-1]), np.diff(given[:-1]))
            is_regular = not len(gaps) or not (gaps % max(gaps.min(), 1)).any()
            if is_regular and max(len(held), len(given)) > 1:
                check_blocks_fit(old, new, dim)
