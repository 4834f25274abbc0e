"""Refuse to extend a store of means over time with blocks that do not line up with its own."""

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model.arrays import Array, InMemory, View
from gridtool.model.dataset import Dataset, base_name
from gridtool.recipe.coarsening.blocks import SLACK_STEPS, Blocks
from gridtool.recipe.join.axis import joining_dim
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


def check_blocks_fit(old: Dataset, new: Dataset) -> None:
    """A store has no steps to average again, so blocks must be whole periods apart. The last may be short."""
    dim = joining_dim([old], None)
    if not dim or not old.dims.get(dim) or not (times := _block_times(new, dim)):
        return
    blocks = times.blocks

    def refusal(cause: str, advice: str = "") -> GridtoolError:
        return GridtoolError(
            f"--coarsen {base_name(dim)}={blocks.size}: {cause}; "
            f"{advice}convert all the files together, with --overwrite"
        )

    if times.obstacle or not (timeline := find_timeline([old, new], dim)):
        raise refusal(f"{old.name} cannot be extended, since {times.obstacle or 'its times are unknown'}")
    held, given = timeline.instants
    if np.array_equal(held[-len(given) :], given):
        return
    step = blocks.step or usual_step([held[:-1] if len(held) > 2 else held]) / blocks.size
    if not step:
        raise refusal(f"one step of {new.name} does not tell whether its block follows that of {old.name}")
    period, slack = blocks.size * step, SLACK_STEPS * step

    def are_whole_periods_apart(*parts: np.typing.ArrayLike) -> bool:
        gaps = np.diff(np.sort(np.concatenate(parts)))
        return bool((abs(gaps - np.rint(gaps / period) * period) <= slack).all())

    # Where each block would be labelled if it were full.
    middles = np.append(given[:-1], given[-1] + round(blocks.lacking * step / 2))
    if blocks.lacking and given[-1] != held[-1] and middles[-1] <= held[-1] + slack:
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
