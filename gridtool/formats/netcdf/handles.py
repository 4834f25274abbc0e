"""The door to h5py, which is loaded late, and names for what it and netCDF4 hand out."""

from functools import cache
from typing import Any, TypeAlias

from gridtool.runtime.threads import fork_safe_lock, hold_during_forks

H5Object: TypeAlias = Any  # a file, group or dataset, of h5py's high level or its low one
H5Properties: TypeAlias = Any  # how a dataset was created
H5Space: TypeAlias = Any  # a shape, with a selection in it
NcObject: TypeAlias = Any  # netCDF4's file, group or variable

LIBRARY_LOCK = fork_safe_lock()


@cache
def load_h5py() -> Any:
    """We take h5py's lock inside ours, so a fork must take ours first, or the two wait for each other."""
    import h5py

    hold_during_forks(LIBRARY_LOCK)
    return h5py


class _LazyH5py:
    def __getattr__(self, name: str) -> Any:
        return getattr(load_h5py(), name)


h5py = _LazyH5py()
