"""Access to a file through the netCDF and HDF5 C libraries, which only one thread may be in at a time."""

import mmap
import os
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import netCDF4

from gridtool.errors import DamageError
from gridtool.formats.detect import CLASSIC_SIGNATURES
from gridtool.model.arrays import Array, DType, Values
from gridtool.model.boxes import Box, Shape
from gridtool.storage.files import Handles, SourceFile
from gridtool.storage.threads import fork_safe_lock

LIBRARY_LOCK = fork_safe_lock()


class _LibraryHandle:
    def __init__(self, file: Any, image: mmap.mmap | None = None) -> None:
        self.file, self.image = file, image

    def __del__(self, lock: Any = LIBRARY_LOCK) -> None:
        with lock:
            self.file.close()


class _LibraryHandles(Handles[_LibraryHandle]):
    limit = 4  # each holds megabytes of caches
    opened = deque()  # noqa: RUF012


class NetcdfFile(SourceFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._libraries = _LibraryHandles()

    @contextmanager
    def through(self, library: str) -> Iterator[Any]:
        """The file as "netCDF4" or "h5py" opens it, under the lock, with their errors made ours."""
        key = f"{library} {os.getpid()}"
        with LIBRARY_LOCK:
            self.check()
            try:
                handle = self._libraries.get(key) or self._libraries.keep(key, self._open(library))
                yield handle.file
                if handle.image:
                    handle.image.madvise(mmap.MADV_DONTNEED)  # or the file would count as our memory
            except (OSError, RuntimeError, UnicodeDecodeError) as error:
                cause = getattr(error, "strerror", None) or error
                raise DamageError(f"{self.name} is truncated or damaged ({cause})") from None

    @property
    def is_classic(self) -> bool:
        return self.open().read(0, 4) in CLASSIC_SIGNATURES

    def _open(self, library: str) -> _LibraryHandle:
        if library == "h5py":
            import h5py

            return _LibraryHandle(h5py.File(self.path, "r"))
        # Opened by name, the file would share state with any handle that the caller has, such as xarray's,
        # and closing ours would make HDF5 crash on that one's string variables.
        image = None if self.is_classic else mmap.mmap(self.open().fd, 0, access=mmap.ACCESS_READ)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            dataset = netCDF4.Dataset("image", memory=image) if image else netCDF4.Dataset(self.path)
        self.warnings = [str(warning.message) for warning in caught]
        return _LibraryHandle(dataset, image)

    def close(self) -> None:
        super().close()
        self._libraries.clear()


def stored_values(variable: Any, box: Box) -> Any:
    variable.set_auto_maskandscale(False)
    variable.set_auto_chartostring(False)
    return variable[box or ...]


class LibraryArray(Array):
    """A variable read by netCDF4: the reference, for whatever is too exotic to fetch by byte range."""

    def __init__(self, file: NetcdfFile, name: str, shape: Shape, dtype: DType) -> None:
        self.file, self.name, self.shape, self.dtype = file, name, shape, dtype

    def read_into(self, box: Box, out: Values) -> None:
        with self.file.through("netCDF4") as dataset:
            out[...] = stored_values(dataset[self.name], box)
