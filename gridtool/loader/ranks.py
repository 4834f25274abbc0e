"""Which share of the samples is this process's, and whether a launcher started several."""

import os
import sys

from gridtool.errors import GridtoolError

# The variables for a rank and for their number, innermost launcher first, since srun may start the others.
# SLURM_NTASKS would not do: the one process of a batch script has it too.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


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
