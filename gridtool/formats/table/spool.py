"""Where parsed values wait: in memory while there is room, and then in a temporary file."""

import os
import tempfile
import threading
import weakref
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gridtool.cache.folder import scratch_place
from gridtool.errors import GridtoolError
from gridtool.io.files import read_fully
from gridtool.model.arrays import DType, Values


class Spilled(NamedTuple):
    """A run of values in the file."""

    spool: "Spool"
    offset: int
    length: int
    dtype: DType


Spooled = Values | Spilled


def take(run: Spooled, start: int = 0, stop: int | None = None) -> Values:
    """Part of a run. It may be the stored values themselves, so it must not be changed."""
    if not isinstance(run, Spilled):
        return run[start:stop]
    values = np.empty((run.length if stop is None else stop) - start, run.dtype)
    read_fully(run.spool.descriptor, run.offset + start * run.dtype.itemsize, values.view(np.uint8).data)
    return values


class Spool:
    def __init__(self, folder: Path | None, memory_bytes: int) -> None:
        self.descriptor = -1
        self._folder, self._room, self._end = folder, memory_bytes, 0
        self._lock = threading.Lock()

    def put(self, values: Values) -> Spooled:
        return self.put_rows(values[None])[0]

    def put_rows(self, rows: Values) -> list[Spooled]:
        """Keep each row of a matrix as a run."""
        rows = np.ascontiguousarray(rows)
        try:
            with self._lock:
                if rows.nbytes <= self._room:
                    self._room -= rows.nbytes
                    return list(rows)
                if self.descriptor < 0:
                    self._open()
                offset, self._end = self._end, self._end + rows.nbytes
            data, done = rows.reshape(-1).view(np.uint8), 0
            while done < len(data):
                done += os.pwrite(self.descriptor, data[done:].data, offset + done)
        except OSError as error:
            cause = f"parsed columns cannot wait here: {error.strerror}"
            raise GridtoolError(f"{self._folder}: {cause}") from None
        length, nbytes = rows.shape[1], rows.shape[1] * rows.itemsize
        return [Spilled(self, offset + n * nbytes, length, rows.dtype) for n in range(len(rows))]

    def _open(self) -> None:
        """The file has no name, so it goes with the process, however that ends."""
        places = (self._folder, *self._folder.absolute().parents) if self._folder else ()
        self._folder = scratch_place(next((it for it in places if it.is_dir()), None))
        with tempfile.TemporaryFile(dir=self._folder) as file:
            self.descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor)
