"""The door to h5py, which is loaded late, and names for what it and netCDF4 hand out."""

import gc
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

from gridtool.runtime.threads import fork_safe_lock, hold_during_forks

H5Object: TypeAlias = Any  # a file, group or dataset, of h5py's high level or its low one
H5Properties: TypeAlias = Any  # how a dataset was created
H5Space: TypeAlias = Any  # a shape, with a selection in it
NcObject: TypeAlias = Any  # netCDF4's file, group or variable

LIBRARY_LOCK = fork_safe_lock()


@contextmanager
def lock_for_requests() -> Iterator[None]:
    """LIBRARY_LOCK for a holder that may wait for a request, during which no garbage is collected.

    Freeing the libraries' objects takes their locks, and could fall to the thread that makes the request.
    """
    for tries_left in reversed(range(200)):
        with LIBRARY_LOCK:
            was_on = gc.isenabled()
            try:
                gc.disable()
                if not (was_on and tries_left and _is_collecting()):
                    yield
                    return
            finally:
                if was_on:
                    gc.enable()
        time.sleep(0.001)  # for that collection to end


def _is_collecting() -> bool:
    before = gc.get_stats()
    gc.collect(0)  # which does nothing during another collection
    return gc.get_stats() == before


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


def open_to_read(source: object) -> H5Object:
    """An h5py file, of a path or a file object."""
    try:
        return h5py.File(source, "r")
    except BaseException as error:
        # h5py's frames hold a property list with the file object in it. If the error outlived Python,
        # HDF5's exit handler would call Python to free that, and crash or hang.
        traceback.clear_frames(error.__traceback__)
        raise
