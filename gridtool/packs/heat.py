"""How often each record of a pack is read, in a file of the cache folder that its readers all map.

A run lasts while anyone has that file open, so the ranks and workers of one job share a run. Old counts decay
because a read weighs twice as much in each run as in the one before, which spares opening a pass over them.
"""

import fcntl
import mmap
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gridtool.cache.folder import READ_COUNTS
from gridtool.errors import GridtoolError
from gridtool.packs.index import Row

# After a float64 for each record come the weights of a read in the last run that had any, and in this one.
_WEIGHTS, _LAST, _PRESENT = 2, -2, -1
_HEAVIEST = 2.0**512


class Tracker:
    """Takes no lock to count: two processes that read one record at one instant may count as one."""

    def __init__(self, pack: Path, version: str, records: int) -> None:
        place = _place(pack, version)
        try:
            place.parent.mkdir(parents=True, exist_ok=True)
            with open(os.open(place, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
                # The map keeps a descriptor, and so the lock, for as long as it lives.
                self._counts = memoryview(_mapped(file.fileno(), 8 * (records + _WEIGHTS))).cast("d")
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    self._begin_run()
                fcntl.flock(file, fcntl.LOCK_SH)
        except OSError as error:
            cause = f"{place.parent}: {error.strerror}"
            raise GridtoolError(f"cannot count the reads of {pack} in {cause}; leave out track") from None
        self._weight = self._counts[_PRESENT] or 1.0

    def count(self, rows: list[Row]) -> None:
        counts, weight = self._counts, self._weight
        if rows:
            counts[_LAST] = weight
        for row in rows:
            counts[row.number] += weight

    def _begin_run(self) -> None:
        counts = np.asarray(self._counts)
        if counts[_LAST] >= _HEAVIEST:
            counts /= _HEAVIEST
        counts[_PRESENT] = 2 * counts[_LAST] or 1


def heat_of(pack: Path, version: str, records: int) -> NDArray[np.float64]:
    """Each record's reads, with those of each earlier run halved once more."""
    with suppress(FileNotFoundError):
        counts = np.fromfile(_place(pack, version), np.float64)
        if len(counts) == records + _WEIGHTS and counts[_LAST] > 0:
            heat: NDArray[np.float64] = counts[:records] / counts[_LAST]
            return heat
    return np.zeros(records)


def forget_heat(pack: Path) -> None:
    for place in READ_COUNTS.folder.glob(_place(pack, "*").name):
        with suppress(OSError):
            place.unlink()


def _place(pack: Path, version: str) -> Path:
    return Path(f"{READ_COUNTS.entry_for(pack.resolve())}-{version}")


def _mapped(descriptor: int, size: int) -> mmap.mmap:
    if os.fstat(descriptor).st_size < size:
        if hasattr(os, "posix_fallocate"):  # on a full disk, writing to a hole would kill the process
            os.posix_fallocate(descriptor, 0, size)
        else:
            os.ftruncate(descriptor, size)
    return mmap.mmap(descriptor, size)
