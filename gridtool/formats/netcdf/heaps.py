"""HDF5's global heaps, which hold strings and the references to dimensions.

They have no checksum, and HDF5 never returns from a garbled one. So h5py reads them first, through a guard.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gridtool.errors import DamageError
from gridtool.formats.netcdf.handles import H5Object, h5py, open_to_read
from gridtool.io.image import Image, NotFetchedError, image_of
from gridtool.io.places import SourceFile
from gridtool.io.source import Buffer

SIGNATURE = b"GCOL\1"
_OBJECT = struct.Struct("<H6xQ")


def objects_in(heap: Buffer) -> Iterator[tuple[int, int, int]]:
    """The number, start and length of each. Raises ValueError if the heap is garbled."""
    at, size = 16, len(heap)
    while at + 16 <= size:
        number, length = _OBJECT.unpack_from(heap, at)
        step = (length + 23) & ~7 if number else length  # number 0 is the free space
        if not 0 < step <= size - at:
            raise ValueError
        if number:
            yield number, at + 16, length
        at += step


class _Guard(io.RawIOBase):
    is_off = False  # under the libraries' lock

    def __init__(self, image: Image, sound: set[int]) -> None:
        self._image, self._sound, self.is_garbled = image, sound, False

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._image.seek(offset, whence)

    def readinto(self, buffer: Buffer) -> int:
        start, view = self.tell(), memoryview(buffer).cast("B")
        count = self._image.readinto(buffer)
        if view[:5] == SIGNATURE and start not in self._sound and not self.is_off:
            size = int.from_bytes(view[8:16], "little")
            if start + size <= len(self._image.memory) and self._is_garbled(start, size):
                # HDF5 refuses this by itself, whereas a read that fails may crash it.
                view[0], self.is_garbled = 0, True
            elif size > count:
                self._sound.add(start + count)  # the rest is read next, and a string there may look alike
            self.seek(start + count)
        return count

    def _is_garbled(self, start: int, size: int) -> bool:
        self.seek(start)
        self._image.readinto(heap := bytearray(size))
        with suppress(ValueError):
            all(objects_in(heap))
            self._sound.add(start)
        return start not in self._sound


@contextmanager
def open_guarded(image: Image, name: str, sound: set[int]) -> Iterator[H5Object]:
    """An h5py file. `sound` has the heaps that need no check, and gains those that pass."""
    guard = _Guard(image, sound)
    try:
        with open_to_read(guard) as root:
            yield root
    finally:
        if guard.is_garbled:
            raise DamageError(f"{name} is truncated or damaged (a heap in it is garbled)") from None


@contextmanager
def reading_cells(stored: H5Object) -> Iterator[None]:
    """Cells of a fixed size lead to no heap, and may look like one."""
    try:
        _Guard.is_off = not stored.dtype.hasobject
        yield
    finally:
        _Guard.is_off = False


def check_header_heaps(file: SourceFile) -> None:
    """Of a file on a local disk. Any other fault is left for its reader to name."""
    errors, names = (OSError, RuntimeError, LookupError, TypeError, ValueError), [b"."]

    def note(name: bytes, link: H5Object) -> None:
        if link.type == h5py.h5l.TYPE_HARD:
            names.append(name)

    with suppress(*errors), open_guarded(image_of(file.open(), file.place), file.name, set()) as root:
        root.id.links.visit(note, info=True)
        for name in names:
            with suppress(*errors):
                read_attributes(node := h5py.h5o.open(root.id, name))
                if isinstance(node, h5py.h5d.DatasetID):
                    node.get_create_plist()  # which reads the fill value


def read_attributes(node: H5Object) -> None:
    keys: list[bytes] = []
    h5py.h5a.iterate(node, keys.append)
    for key in keys:
        try:
            if not _is_in_header(h5py.h5a.open(node, key)):
                h5py.HLObject(node).attrs[key]
        except NotFetchedError:
            raise
        except (TypeError, OSError):  # a type that netCDF4 will skip too
            pass


def _is_in_header(attribute: H5Object) -> bool:
    """Whether opening it has read its value. That of a ragged type lies in a heap."""
    kind = attribute.get_type()
    if isinstance(kind, h5py.h5t.TypeStringID):
        return not kind.is_variable_str()
    return isinstance(kind, h5py.h5t.TypeIntegerID | h5py.h5t.TypeFloatID)
