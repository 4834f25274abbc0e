"""Access to a file through the netCDF and HDF5 C libraries, which only one thread may be in at a time."""

import math
import mmap
import os
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import netCDF4

from gridtool.errors import DamageError, GridtoolError
from gridtool.formats.detect import CLASSIC_SIGNATURES
from gridtool.model.arrays import TEXT, Array, DType, Values
from gridtool.model.boxes import Box, Shape, Tiling, whole, within
from gridtool.model.dataset import base_name, group_of, path_in
from gridtool.sizes import MiB
from gridtool.storage.files import Handles, SourceFile
from gridtool.storage.threads import fork_safe_lock, hold_during_forks

LIBRARY_LOCK = fork_safe_lock()

# HDF5 takes about 7 kB for each chunk that one read touches.
_CHUNKS_AT_ONCE = 256


@cache
def load_h5py() -> Any:
    """We take h5py's lock inside ours, so a fork must take ours first, or the two wait for each other."""
    import h5py

    hold_during_forks(LIBRARY_LOCK)
    return h5py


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
        self._start_libraries()

    def _start_libraries(self) -> None:
        self._libraries = _LibraryHandles()

    @contextmanager
    def through_netcdf4(self) -> Iterator[Any]:
        key = str(os.getpid())  # a forked child opens the file anew
        with self._in_library():
            handle = self._libraries.get(key) or self._libraries.keep(key, self._open())
            yield handle.file
            if handle.image:
                handle.image.madvise(mmap.MADV_DONTNEED)  # or the file would count as our memory

    @contextmanager
    def through_h5py(self) -> Iterator[Any]:
        """Never kept open: HDF5 would lock out writers, and serve a rewritten file from its caches."""
        h5py = load_h5py()
        with self._in_library(), h5py.File(self.path, "r") as root:
            yield root

    @contextmanager
    def _in_library(self) -> Iterator[None]:
        with LIBRARY_LOCK:
            self.check()
            try:
                yield
            except (OSError, RuntimeError, KeyError, UnicodeDecodeError) as error:
                cause = getattr(error, "strerror", None) or error
                if isinstance(error, BlockingIOError):
                    raise GridtoolError(f"{self.name} is open for writing in another program") from None
                raise DamageError(f"{self.name} is truncated or damaged ({cause})") from None

    @property
    def is_classic(self) -> bool:
        return self.open().read(0, 4) in CLASSIC_SIGNATURES

    def _mapped(self) -> mmap.mmap:
        return mmap.mmap(self.open().fd, 0, access=mmap.ACCESS_READ)

    def prepare(self, name: str, box: Box) -> None:
        """Get ready for netCDF4 to read a box. A local file always is."""

    def _open(self) -> _LibraryHandle:
        # Opened by name, the file would share state with any handle that the caller has, such as xarray's,
        # and closing ours would make HDF5 crash on that one's string variables.
        image = None if self.is_classic else self._mapped()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            dataset = netCDF4.Dataset("image", memory=image) if image else netCDF4.Dataset(self.path)
        self.warnings = [str(warning.message) for warning in caught]
        return _LibraryHandle(dataset, image)

    def close(self) -> None:
        super().close()
        self._libraries.clear()


def open_object(root: Any, name: str) -> Any:
    """The HDF5 dataset behind a NetCDF variable."""
    from h5py import h5o

    # A variable that shares its name with a dimension, but is not its coordinate, is stored renamed.
    renamed = path_in(group_of(name), f"_nc4_non_coord_{base_name(name)}").encode()
    return h5o.open(root.id, renamed if root.id.links.exists(renamed) else name.encode())


def is_read_with_header(shape: Shape) -> bool:
    """Small coordinates and bounds are, which saves opening each file of a series again."""
    return (len(shape) < 2 or shape[1:] == (2,)) and math.prod(shape) <= 8192


def stored_values(variable: Any, box: Box) -> Any:
    variable.set_auto_maskandscale(False)
    variable.set_auto_chartostring(False)
    return variable[box or ...]


class LibraryArray(Array):
    """A variable read by netCDF4: the reference, for whatever is too exotic to fetch by byte range."""

    def __init__(self, file: NetcdfFile, name: str, shape: Shape, dtype: DType, chunks: Shape | None) -> None:
        self.file, self.name, self.shape, self.dtype, self.chunks = file, name, shape, dtype, chunks

    def read_into(self, box: Box, out: Values) -> None:
        tiles = Tiling.regular(whole(self.shape), self.chunks or self.shape).cropped(box)
        for piece in tiles.grouped(_CHUNKS_AT_ONCE).tiles():
            out[within(piece, box)] = self._read(piece)

    def _read(self, box: Box) -> Any:
        with LIBRARY_LOCK, ExitStack() as stack:
            self.file.prepare(self.name, box)
            dataset = stack.enter_context(self.file.through_netcdf4())
            variable = dataset[self.name]
            if self.chunks and variable.get_var_chunk_cache()[0] > MiB:
                variable.set_var_chunk_cache(size=MiB)  # by default, up to 64 MiB for each variable
            return stored_values(variable, box)


class PlainHdf5Array(LibraryArray):
    """A dataset of a type that NetCDF lacks and netCDF4 crashes on, such as float16 or fixed-width text."""

    def _read(self, box: Box) -> Any:
        with self.file.through_h5py() as root:
            return (root[self.name].asstr() if self.dtype == TEXT else root[self.name])[box]
