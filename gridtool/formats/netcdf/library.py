"""Access to a file through the netCDF and HDF5 C libraries, which only one thread may be in at a time."""

import math
import mmap
import os
import warnings
from collections.abc import Container, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import netCDF4
import numpy as np

from gridtool.errors import DamageError, GridtoolError
from gridtool.formats.netcdf.handles import (
    LIBRARY_LOCK,
    H5Object,
    NcObject,
    h5py,
    load_h5py,
    lock_for_requests,
    open_to_read,
)
from gridtool.formats.netcdf.heaps import check_header_heaps, open_guarded, read_attributes, reading_cells
from gridtool.formats.netcdf.links import LinkFinder, Links, filters_of
from gridtool.io.files import OpenFile
from gridtool.io.image import Image, NotFetchedError, forget_pages, image_of
from gridtool.io.places import SourceFile
from gridtool.io.pool import Handles
from gridtool.io.signatures import CLASSIC_NETCDF
from gridtool.io.source import Buffer, Location
from gridtool.lazy import cached_property
from gridtool.model.arrays import TEXT, Array, DType, Values
from gridtool.model.boxes import Box, Shape, Tiling, intersection, shape_of, shared_tiling, whole, within
from gridtool.model.dataset import base_name, group_of, path_in
from gridtool.sizes import MiB

# HDF5 takes about 7 kB for each chunk that one read touches.
_CHUNKS_AT_ONCE = 256
# A file with no more than these has them looked up with its header.
FEW_CHUNKS = 64
# How netCDF says that it lacks a filter.
NO_FILTER = "undefined filter"


class _LibraryHandle:
    def __init__(self, file: H5Object | NcObject, image: Buffer = None) -> None:
        self.file, self.image = file, image

    def __del__(self, lock: AbstractContextManager[object] = LIBRARY_LOCK) -> None:
        with lock:
            self.file.close()


def _library_handles() -> int:
    return 4  # each holds megabytes of caches


def _images() -> int:
    return 8  # an allowance of their own, since they must be let go only under the library's lock


class NetcdfFile(SourceFile):
    """A NetCDF or HDF5 file in any place.

    netCDF4 takes no file object. So where there is no local path it is given a sparse image of the file, into
    which h5py has just read the blocks that it is going to need, and no file is downloaded whole.
    """

    links = Links()
    header_bytes = 0  # of a NetCDF-3 file, once `classic_arrays` has read it
    _real_path: str | None = None  # where this is a symbolic link, and the linked files are beside its target

    def __init__(self, where: Location) -> None:
        super().__init__(where)
        self._libraries: Handles[_LibraryHandle] = Handles(_library_handles)
        self._images: Handles[Image] = Handles(_images)
        self._sound_heaps: set[int] = set()

    def lock(self) -> AbstractContextManager[object]:
        return lock_for_requests() if self.place.latency_s else LIBRARY_LOCK

    @contextmanager
    def header_at_hand(self, with_chunks: bool) -> Iterator[None]:
        """Fetch the header outside the libraries' lock, so that many files can wait for theirs at once."""
        if self.is_classic or not self.place.latency_s:
            yield
            return
        image, done = Image(self.open(), self.place), set[str]()
        image.load(0, 1)

        def touch() -> None:
            with LIBRARY_LOCK, open_guarded(image, self.name, self._sound_heaps) as root:
                _touch(root.id, "", done, with_chunks)

        # A rehearsal makes reads fail, after which HDF5 1.14 may crash. That one waits inside the lock.
        image.has_header = h5py.version.hdf5_version_tuple >= (2,) and image.rehearse(touch)
        with self.lock():  # or other files would push the image out of the pool
            self._images.keep("", image)
            yield

    def find_links(self) -> None:
        """This comes first, since netCDF4 follows links to other files as it opens this one."""
        try:
            with self.through_h5py() as root:
                self.links = LinkFinder(self.name, has_folder=bool(self.path)).visit(root.id, "", [], ())
            if not any(it.fault for it in self.links.sources.values()) or not self._may_move():
                return
        except DamageError:
            if not self._may_move():
                raise
        self._real_path = os.path.realpath(self.path)
        self.find_links()

    def _may_move(self) -> bool:
        return not self._real_path and os.path.islink(self.path)

    @contextmanager
    def through_netcdf4(self) -> Iterator[NcObject]:
        key = str(os.getpid())  # a forked child opens the file anew
        with self._in_library():
            handle = self._libraries.get(key) or self._libraries.keep(key, self._open())
            if self.links.shape_header:
                self._libraries.clear()  # opened by name, it would lock out writers
            yield handle.file
            if handle.image:
                forget_pages(handle.image)

    @contextmanager
    def through_h5py(self, guarded: bool = False) -> Iterator[H5Object]:
        """Never kept open: HDF5 would lock out writers, and serve a rewritten file from its caches.

        With `guarded`, or with no path, it refuses a garbled heap, but cannot reach linked files.
        """
        load_h5py()  # outside the lock
        with self._in_library():
            if self.path and not guarded:
                opened = open_to_read(self._real_path or self.path)
            else:
                image = image_of(self.open(), self.place) if self.path else self._image
                opened = open_guarded(image, self.name, self._sound_heaps)
            with opened as root:
                yield root

    def check_heaps(self) -> None:
        """Those of the header. A remote file's are checked as they are fetched."""
        with self._in_library():
            if isinstance(self.open().underlying()[0], OpenFile):
                check_header_heaps(self)

    def fetch(self, name: str, box: Box) -> None:
        """So that netCDF4 finds these cells in the image, and no garbled heap behind them."""
        with self.through_h5py(guarded=True) as root:
            _fetch(h5py.Dataset(open_object(root, name)), box)

    @contextmanager
    def _in_library(self) -> Iterator[None]:
        with self.lock():
            self.check()
            try:
                yield
            except (OSError, RuntimeError, LookupError, TypeError, UnicodeDecodeError) as error:
                cause = getattr(error, "strerror", None) or error
                if isinstance(error, BlockingIOError):
                    raise GridtoolError(f"{self.name} is open for writing in another program") from None
                raise DamageError(f"{self.name} is truncated or damaged ({cause})") from None

    @cached_property
    def is_classic(self) -> bool:
        return self.open().read(0, 4) in CLASSIC_NETCDF

    @property
    def _image(self) -> Image:
        if (image := self._images.get("")) is None:
            self._libraries.clear()  # netCDF4's handle is on the image that was let go
            image = self._images.keep("", image_of(self.open(), self.place))
        return image

    def _mapped(self) -> Buffer:
        if self.path:
            return self.open().map()
        if self.is_classic:  # netCDF reads on past the header, and fails if the memory ends there
            (header := mmap.mmap(-1, self.header_bytes + MiB)).write(self.open().read(0, self.header_bytes))
            return header
        if not (image := self._image).has_header:
            with self.through_h5py() as root:
                _touch(root.id, "", set(), with_chunks=False)
            image.has_header = True
        return image.memory

    def _open(self) -> _LibraryHandle:
        # Opened by name, the file would share state with any handle that the caller has, such as xarray's,
        # and closing ours would make HDF5 crash on that one's string variables.
        # But an image has no folder, in which to find other files.
        image = None if (self.path and self.is_classic) or self.links.shape_header else self._mapped()
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                dataset = netCDF4.Dataset("image" if image else self._real_path or self.path, memory=image)
            except AttributeError:
                raise RuntimeError("a variable has a dimension that is not in the file") from None
        self.warnings = [str(warning.message) for warning in caught]
        return _LibraryHandle(dataset, image)

    def close(self) -> None:
        super().close()
        self._libraries.clear()
        self._images.clear()


def _fetch(stored: H5Object, box: Box) -> None:
    with reading_cells(stored):
        try:
            stored[box]
        except OSError as error:
            if isinstance(error, NotFetchedError) or not stored.chunks:
                raise
            # h5py lacks a filter, or wants to write the fill value of an unwritten chunk of strings.
            is_readable = not lacking_filters(filters_of(stored.id))
            chunks = Tiling.regular(whole(stored.shape), stored.chunks)
            for tile in chunks.touching(intersection(box, whole(stored.shape))).tiles():
                if _fetch_chunk(stored.id, tile) and is_readable:
                    stored[intersection(box, tile)]


def _fetch_chunk(dataset: H5Object, tile: Box) -> bool:
    """Whether it was ever written. If no chunk was, h5py would make up a size."""
    with suppress(RuntimeError):
        return bool(dataset.read_direct_chunk(tuple(span.start for span in tile)))
    return False


def _touch(node: H5Object, path: str, done: set[str], with_chunks: bool) -> None:
    """Read all that netCDF4 reads with a header: attributes, fill values, and small variables.

    It goes on past a child that fails, so that one rehearsal finds what each lacks, and skips those `done`.
    """
    failures = []
    # h5py's identifiers cost half of what its objects do, and `visit` walks every chunk index to measure it.
    for name in node if isinstance(node, h5py.h5g.GroupID) else ():
        if (child := f"{path}/{name!r}") not in done:
            try:
                _touch(h5py.h5o.open(node, name), child, done, with_chunks)
                done.add(child)
            except (OSError, RuntimeError, KeyError) as error:
                # The error itself would keep h5py's objects in a cycle. A thread that collected it would
                # wait for h5py's lock, whose holder may be waiting for that thread's request.
                failures.append(str(error))
    if failures:
        raise OSError(failures[0])
    read_attributes(node)
    if isinstance(node, h5py.h5d.DatasetID):
        shape, properties = node.shape, node.get_create_plist()
        is_chunked = properties.get_layout() == h5py.h5d.CHUNKED
        if shape is not None and is_read_with_header(shape):
            with suppress(TypeError):
                _fetch(h5py.Dataset(node), whole(shape))
        elif (
            with_chunks and is_chunked and math.prod(shape) <= FEW_CHUNKS * math.prod(properties.get_chunk())
        ):
            node.get_num_chunks()


def stored_names(name: str) -> tuple[str, str]:
    """A variable that shares its name with a dimension, but is not its coordinate, has the first of these."""
    return path_in(group_of(name), f"_nc4_non_coord_{base_name(name)}"), name


def stored_name(name: str, present: Container[str]) -> str:
    """Which of its `stored_names` a variable has, among the datasets that are `present`."""
    return next((it for it in stored_names(name) if it in present), name)


def open_object(root: H5Object, name: str) -> H5Object:
    """The HDF5 dataset behind a NetCDF variable."""
    renamed = stored_names(name)[0].encode()
    return h5py.h5o.open(root.id, renamed if root.id.links.exists(renamed) else name.encode())


def lacking_filters(filters: dict[int, str]) -> list[str]:
    """Those that h5py does not have, as messages name them."""
    with LIBRARY_LOCK:
        lacking = [number for number in filters if not h5py.h5z.filter_avail(number)]
    return [f"{number} ({filters[number]})" if filters[number] else str(number) for number in lacking]


def check_filters(label: str, filters: dict[int, str]) -> None:
    if lacking := lacking_filters(filters):
        raise GridtoolError(
            f"{label} needs the HDF5 filter {lacking[0]}, which is not installed; "
            "set HDF5_PLUGIN_PATH to a folder that has it"
        )


def is_read_with_header(shape: Shape) -> bool:
    """Small coordinates and bounds are, which saves opening each file of a series again."""
    return (len(shape) < 2 or shape[1:] == (2,)) and math.prod(shape) <= 8192


def stored_values(variable: NcObject, box: Box) -> Any:
    variable.set_auto_maskandscale(False)
    variable.set_auto_chartostring(False)
    return variable[box or ...]


class LibraryArray(Array):
    """A variable read by netCDF4: the reference, for whatever is too exotic to fetch by byte range."""

    def __init__(self, file: NetcdfFile, name: str, shape: Shape, dtype: DType, chunks: Shape | None) -> None:
        self.file, self.name, self.shape, self.dtype, self.chunks = file, name, shape, dtype, chunks

    @property
    def label(self) -> str:
        return f"{self.file.name}: {self.name}"

    @cached_property
    def tiling(self) -> Tiling:
        return shared_tiling(self.shape, self.chunks) if self.chunks else super().tiling

    def read_into(self, box: Box, out: Values) -> None:
        tiles = Tiling.regular(whole(self.shape), self.chunks or self.shape).cropped(box)
        for group in tiles.grouped(_CHUNKS_AT_ONCE).tiles():
            out[within(group, box)] = self._read(group)

    def _read(self, box: Box) -> Any:
        with self.file.lock(), ExitStack() as stack:
            if not self.file.path or self.dtype == TEXT:
                self.file.fetch(self.name, box)
            variable = stack.enter_context(self.file.through_netcdf4())[self.name]
            # To resize the cache netCDF reopens the variable by name, and would get a dimension of that name.
            is_ambiguous = variable.name in variable.group().dimensions
            if self.chunks and not is_ambiguous and variable.get_var_chunk_cache()[0] > MiB:
                variable.set_var_chunk_cache(size=MiB)  # by default, up to 64 MiB for each variable
            try:
                return stored_values(variable, box)
            except RuntimeError as error:
                if NO_FILTER in str(error):
                    with self.file.through_h5py() as root:
                        check_filters(self.label, filters_of(open_object(root, self.name)))
                raise


class ShortArray(LibraryArray):
    """A record variable that ends before its dimensions do.

    netCDF puts the fill values after all the others, which is right only if just the first axis is short.
    """

    def __init__(
        self, file: NetcdfFile, name: str, shape: Shape, dtype: DType, chunks: Shape | None, written: Shape
    ) -> None:
        super().__init__(file, name, shape, dtype, chunks)
        self.written = written

    def read_into(self, box: Box, out: Values) -> None:
        if (inside := intersection(box, whole(self.written))) != box:
            out[...] = self._read(tuple(slice(n - 1, n) for n in self.shape))
        if min(shape_of(inside)) > 0:
            super().read_into(inside, out[within(inside, box)])


class PlainHdf5Array(LibraryArray):
    """A dataset that h5py reads alone: for its filter, or its type, such as float16 or text."""

    def _read(self, box: Box) -> Any:
        with self.file.through_h5py(guarded=self.dtype == TEXT) as root:
            stored = h5py.Dataset(open_object(root, self.name))
            check_filters(self.label, filters_of(stored.id))
            with reading_cells(stored):
                return self._cells(stored, box)

    def _cells(self, stored: H5Object, box: Box) -> Any:
        return _strings(stored, box) if self.dtype == TEXT else stored[box]


def _strings(stored: H5Object, box: Box) -> Any:
    """As netCDF4 means them: in UTF-8 even where HDF5's type says ASCII, and filled where never written."""
    named = stored.attrs.get("_Encoding", "utf-8")
    encoding = named.decode() if isinstance(named, bytes) else named
    texts, inside = stored.asstr(encoding), intersection(box, whole(stored.shape))
    if inside == box:
        with _unless_unwritten():
            return texts[box]
    out = np.full(shape_of(box), stored.fillvalue.decode(encoding), TEXT)
    for tile in Tiling.regular(whole(stored.shape), stored.chunks or stored.shape).cropped(inside).tiles():
        with _unless_unwritten():
            out[within(tile, box)] = texts[tile]
    return out


@contextmanager
def _unless_unwritten() -> Iterator[None]:
    """To read an unwritten chunk of strings, most versions of HDF5 try to write its fill value."""
    try:
        yield
    except OSError as error:
        if "no write intent" not in str(error):
            raise
