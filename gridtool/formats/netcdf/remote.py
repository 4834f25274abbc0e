"""A NetCDF-4 file in a bucket.

Chunks are fetched by byte range, as from disk. netCDF4 takes no file object, so it is given a sparse image of
the file, into which h5py has just read the blocks that it is going to need. One piece of code thus reads
every header, and no file is downloaded whole.
"""

import io
import mmap
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gridtool.errors import GridtoolError
from gridtool.formats.netcdf.library import (
    NetcdfFile,
    is_read_with_header,
    lacking_filters,
    load_h5py,
    open_object,
)
from gridtool.formats.netcdf.parts import filters_of
from gridtool.io.files import Buffer, Handles, OpenFile
from gridtool.io.remote.objects import RemoteObject
from gridtool.io.remote.url import Url
from gridtool.model.boxes import Box, Tiling, intersection, shape_of, whole
from gridtool.sizes import KiB

_BLOCK_BYTES = 64 * KiB


class _Image(io.RawIOBase):
    """A file object that keeps the blocks it fetches, each at its own offset."""

    def __init__(self, source: OpenFile) -> None:
        with tempfile.TemporaryFile() as sparse:
            sparse.truncate(source.size)
            self.memory = mmap.mmap(sparse.fileno(), source.size)
        self._source, self._position, self.has_header = source, 0, False
        self._fetched: set[int] = set()

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._source.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Buffer) -> int:
        start, stop = (
            self._position,
            max(self._position, min(self._position + len(buffer), self._source.size)),
        )
        blocks = range(start // _BLOCK_BYTES, -(-stop // _BLOCK_BYTES))
        if lacking := [block for block in blocks if block not in self._fetched]:
            low, high = lacking[0] * _BLOCK_BYTES, min((lacking[-1] + 1) * _BLOCK_BYTES, self._source.size)
            self.memory[low:high] = self._source.read(low, high - low)
            self._fetched.update(lacking)
        memoryview(buffer)[: stop - start] = self.memory[start:stop]
        self._position = stop
        return stop - start


class _Images(Handles[_Image]):
    # Of their own, since they must be let go only under the library's lock.
    limit = 8
    opened = deque()  # noqa: RUF012


class RemoteNetcdfFile(NetcdfFile):
    is_remote = True

    def __init__(self, url: Url) -> None:
        if (head := url.head()) is None:
            raise GridtoolError(f"{url}: no such object")
        self.name, self._object, self._images = str(url), RemoteObject(url, head), _Images()
        self._start_libraries()
        if self.is_classic:
            raise GridtoolError(f"{url} is NetCDF-3, which cannot be read in place in a bucket; download it")

    def open(self) -> OpenFile:
        return self._object

    def check(self, descriptor: int | None = None) -> None:
        """Nothing to do: every request is on condition that the object has not changed."""

    @property
    def version(self) -> tuple[int, ...]:
        return self._object.size, *str(self._object.e_tag).encode()

    @property
    def _image(self) -> _Image:
        if (image := self._images.get("")) is None:
            self._libraries.clear()  # netCDF4's handle is on the image that was let go
            image = self._images.keep("", _Image(self._object))
        return image

    @contextmanager
    def through_h5py(self) -> Iterator[Any]:
        h5py = load_h5py()
        with self._in_library(), h5py.File(self._image, "r") as root:
            yield root

    def _mapped(self) -> mmap.mmap:
        image = self._image
        if not image.has_header:
            with self.through_h5py() as root:
                _touch(root)
            image.has_header = True
        return image.memory

    def prepare(self, name: str, box: Box) -> None:
        import h5py

        with self.through_h5py() as root:
            _fetch(h5py.Dataset(open_object(root, name)), box)

    def close(self) -> None:
        self._libraries.clear()
        self._images.clear()


def _fetch(stored: Any, box: Box) -> None:
    if lacking_filters(filters_of(stored.id.get_create_plist())):
        for tile in Tiling.regular(whole(stored.shape), stored.chunks).touching(box).tiles():
            with suppress(RuntimeError):  # never written
                stored.id.read_direct_chunk(tuple(span.start for span in tile))
        return
    if stored.dtype.kind != "O" or not stored.chunks:
        stored[box]
        return
    # HDF5 would want to write the fill value of a chunk of strings that was never written.
    origins: list[Any] = []
    stored.id.chunk_iter(lambda chunk: origins.append(chunk.chunk_offset))
    for origin in origins:
        shared = intersection(
            box, tuple(slice(at, at + n) for at, n in zip(origin, stored.chunks, strict=True))
        )
        if min(shape_of(shared)) > 0:
            stored[shared]


def _touch(node: Any) -> None:
    """Read all that netCDF4 reads with a header: attributes, fill values, and small variables."""
    for key in node.attrs:
        with suppress(TypeError, OSError):  # a type that netCDF4 will skip too
            node.attrs[key]
    # Not `visititems`, which walks every chunk index to measure it.
    for child in node.values() if hasattr(node, "values") else ():
        _touch(child)
    if hasattr(node, "shape"):
        node.id.get_create_plist()
        if node.shape is not None and is_read_with_header(node.shape):
            with suppress(TypeError):
                _fetch(node, whole(node.shape))
