"""Which sample comes at each position of an epoch, and which positions are this process's.

Saved states name a position in these orders, so a change to them needs a new state version.
"""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.runtime.permutation import Indices, Order, scramble, seed_key, shuffled

# The variables for a rank and for their number, innermost launcher first, since srun may start the others.
# SLURM_NTASKS would not do: the one process of a batch script has it too.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


@dataclass(frozen=True)
class Blocks:
    """Runs of `length` neighbouring samples, of which `mixed` are open at a time."""

    length: int
    mixed: int


def shuffled_blocks(length: int, blocks: Blocks, *seed: object) -> Order:
    """Blocks in random order. The open ones take turns to give a random sample until they are empty.

    Because they take turns, ranks whose number divides `mixed` read different blocks.
    """
    count, short = divmod(length, blocks.length)
    span = blocks.mixed * blocks.length
    which, within = shuffled(count, *seed, "blocks"), shuffled(blocks.length, *seed, "rows")
    within_short = shuffled(short, *seed, "short rows")
    # The short block goes anywhere, or else `drop_last` would drop the same samples every epoch.
    short_start = seed_key(*seed, "short") % (count * blocks.length + 1)

    def order(positions: Indices) -> Indices:
        is_short = (short_start <= positions) & (positions < short_start + short)
        group, turn = np.divmod((positions - short * (positions >= short_start))[~is_short], span)
        row, lane = np.divmod(turn, np.minimum(blocks.mixed, count - group * blocks.mixed))
        block = which(group * blocks.mixed + lane)
        before, after = (
            scramble(block, seed_key(*seed, side)) % blocks.length for side in ("before", "after")
        )
        offset = (within((row + before) % blocks.length) + after) % blocks.length
        indices = np.empty_like(positions)
        indices[~is_short] = block * blocks.length + offset
        indices[is_short] = count * blocks.length + within_short(positions[is_short] - short_start)
        return indices

    return order


@dataclass(frozen=True)
class Share:
    """One rank's part of an epoch from position `start` on.

    Positions are dealt to the ranks in turn. So after any number of batches, what all have had is a leading
    part of the order, and one number says where to resume, with any ranks.
    """

    length: int
    start: int
    batch_size: int
    rank: int
    world_size: int
    drop_last: bool

    @property
    def batches(self) -> int:
        whole, rest = divmod(self.length - self.start, self.batch_size * self.world_size)
        return whole + (rest > 0 and not self.drop_last)

    @property
    def padding(self) -> int:
        """1 if the last batch would be empty, and so repeats a sample."""
        return int(self.batches > 0 and self._dealt == (self.batches - 1) * self.batch_size)

    def positions(self, first_batch: int, batches: int) -> Indices:
        stop = min((first_batch + batches) * self.batch_size, self._dealt + self.padding)
        first, step = self.start + self.rank, self.world_size
        positions = np.arange(first + first_batch * self.batch_size * step, first + stop * step, step)
        positions[-1] %= self.length
        return positions

    def neighbours(self, batch: int) -> Iterator[int]:
        """This rank's positions from a batch backwards and round, then the others'. `start` plays no part."""
        first, step = int(self.positions(batch, 1)[0]), self.world_size
        yield from range(first - step, -1, -step)
        yield from reversed(range(first + step, self.length, step))
        yield from (it for it in range(self.length) if (it - first) % step)

    def position_after(self, batches: int) -> int:
        position = self.start + batches * self.batch_size * self.world_size
        return position if batches < self.batches else self.length

    @property
    def _dealt(self) -> int:
        return len(range(self.start + self.rank, self.length, self.world_size))


def require_share(rank: int | None, world_size: int | None) -> None:
    """Ranks may hold copies of one model or parts of it, so only the caller knows how they share the data."""
    if world_size == 1 or None not in (rank, world_size):
        return
    count, teller, options = _launched()
    if count > 1:
        raise GridtoolError(
            f"{teller} says that this is one of {count} ranks, and the Loader was not told its share; "
            f"pass {options} to split the samples, or world_size=1 to give this process all of them"
        )


def _launched() -> tuple[int, str, str]:
    """The number of ranks, what says so, and the options that would follow it."""
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        options = "rank=torch.distributed.get_rank(), world_size=torch.distributed.get_world_size()"
        return torch.get_world_size(), "torch.distributed", options
    for rank, size in _LAUNCHERS:
        if (count := os.environ.get(size, "")).isdecimal():
            return int(count), size, f'rank=int(os.environ["{rank}"]), world_size={count}'
    return 1, "", ""
