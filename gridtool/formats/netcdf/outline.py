"""The structures of an HDF5 header, parsed just far enough to tell whether two files are described alike.

The layouts are those of the HDF5 File Format Specification, version 3. Only what netCDF usually writes is
known here. Anything else, and any damage, raises UnusualError and is left to the libraries.
"""

import fcntl
import math
import os
import struct
from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import NamedTuple

from numcodecs.jenkins import jenkins_lookup3

from gridtool.formats.netcdf import heaps
from gridtool.io.signatures import HDF5
from gridtool.model.dataset import path_in
from gridtool.sizes import MiB

_NOWHERE = 2**64 - 1
# The types of message.
_LINK_INFO, _DATATYPE, _LINK, _LAYOUT, _ATTRIBUTE, _CONTINUATION, _ATTRIBUTE_INFO = 2, 3, 6, 8, 12, 16, 21
_FILL_VALUES = {4, 5}
_WITHOUT_ADDRESSES = {1, _DATATYPE, *_FILL_VALUES, 10, 11}  # also dataspace, group info and filters
_WITHOUT_MEANING = {0, 18}  # padding, and the time of the last change
# The classes of datatype.
_INTEGER, _FLOAT, _STRING, _RAGGED = 0, 1, 3, 9
_MESSAGE = struct.Struct("<BHBH")


class UnusualError(Exception):
    """Only the libraries can tell what this file holds."""


# What parsing raises on bytes that are not as expected.
SURPRISES = (UnusualError, struct.error, LookupError, ValueError, OSError, RecursionError)


def expect(condition: object) -> None:
    if not condition:
        raise UnusualError


class _Attribute(NamedTuple):
    name: str
    form: bytes  # its type and shape, less the length of a text
    value: bytes
    is_ragged: bool


class Outline:
    """Files with the same `form` differ only in `attrs`, in their cells, and in where things lie."""

    def __init__(self, descriptor: int, size: int, start: int = 0) -> None:
        self._descriptor, self._start, self._size = descriptor, start, size
        self._form: list[Hashable] = []
        self._paths: dict[int, str] = {}
        self._ragged: list[tuple[str, _Attribute]] = []
        self._collections: dict[int, dict[int, bytes]] = {}
        self.attrs: dict[tuple[str, str], bytes] = {}  # the stored values, by owner and name
        self.addresses: dict[str, int | None] = {}  # of each dataset's cells, or of its tree of chunks
        self.chunked: set[str] = set()
        self.storage: dict[str, Hashable] = {}  # each dataset's type, shape, fill value, chunks and filters
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)  # as HDF5 does, to keep out of a writer's way
        try:
            self._visit("", self._root())
            for path, attribute in self._ragged:
                self._resolve(path, attribute)
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        self.form = tuple(self._form)

    def strings(self, address: int, count: int) -> list[str]:
        """The cells of a contiguous dataset of strings, if all were written."""
        items = self._items(self._read(address, 16 * count))
        expect(all(length == len(item) > 0 and b"\0" not in item for length, item in items))
        return [item.decode() for _, item in items]

    def _read(self, address: int, length: int) -> bytes:
        expect(length <= MiB and address + length <= self._size)
        return os.pread(self._descriptor, length, self._start + address)

    def _checked(self, address: int, length: int, signature: bytes) -> bytes:
        """A structure, less the checksum that follows it."""
        stored = self._read(address, length + 4)
        block = stored[:-4]
        expect(block.startswith(signature) and jenkins_lookup3(block) == _number(stored[-4:]))
        return block

    def _root(self) -> int:
        head = self._read(0, 96)
        if head.startswith(HDF5 + b"\0\0\0\0\0\x08\x08"):
            flags, base, _, end, extension, _, root = struct.unpack_from("<I6Q", head, 20)
        else:
            block = self._checked(0, 44, HDF5 + b"\2\x08\x08")
            flags, base, extension, end, root = struct.unpack_from("<B4Q", block, 11)
        expect(not flags and not base and extension == _NOWHERE and end <= self._size)
        return int(root)

    def _messages(self, address: int) -> Iterator[tuple[int, int, bytes]]:
        """The type, creation order and body of each message of an object."""
        head = self._read(address, 34)
        flags = head[5]
        expect(flags & 4)  # the order of attributes is recorded
        at = 6 + (16 if flags & 32 else 0) + (4 if flags & 16 else 0)
        start = at + (1 << (flags & 3))
        blocks = [self._checked(address, start + _number(head[at:start]), b"OHDR\2")[start:]]
        for block in blocks:
            at, end = 0, len(block) - _MESSAGE.size
            while at <= end:
                kind, size, flags, order = _MESSAGE.unpack_from(block, at)
                at += _MESSAGE.size + size
                if flags & 2:  # the body is shared, and lies elsewhere
                    raise UnusualError
                if kind == _CONTINUATION:
                    expect(len(blocks) < 1000)
                    address, length = struct.unpack_from("<QQ", block, at - size)
                    blocks.append(self._checked(address, length - 4, b"OCHK")[4:])
                elif kind not in _WITHOUT_MEANING:
                    yield kind, order, block[at - size : at]

    def _visit(self, path: str, address: int) -> None:
        expect(address not in self._paths)
        self._paths[address] = path
        self._form.append(path)
        attributes, links, start = [], [], len(self._form)
        for kind, order, body in self._messages(address):
            if kind == _ATTRIBUTE:
                attributes.append((order, body))
            elif kind in _WITHOUT_ADDRESSES:
                expect(kind != _DATATYPE or _is_plain(body))
                if kind in _FILL_VALUES and len(body) > 16:  # longer than a number's, so mostly a string's
                    expect(body[-20:-16] == b"\x10\0\0\0")
                    self._items(body[-16:])  # for the sake of its heap
                self._form += kind, body
            elif kind == _LAYOUT:
                self._enter_layout(path, body)
            elif kind == _LINK:
                links.append(body)
            elif kind == _LINK_INFO:
                expect(body[1] & 1)  # the order of links is recorded
                links += [link for _, link in self._dense(body[10:], slice(4, 11))]
            else:
                expect(kind == _ATTRIBUTE_INFO and body[1] & 1)
                for record, stored in self._dense(body[4:], slice(0, 8)):
                    expect(not record[8] & 2)  # shared
                    attributes.append((_number(record[9:13]), stored))
        self.storage[path] = tuple(self._form[start:])
        for _, body in sorted(attributes):
            if attribute := _attribute(body):
                self._form.append(attribute.form)
                if attribute.is_ragged:
                    self._ragged.append((path, attribute))
                else:
                    self.attrs[path, attribute.name] = attribute.value
        for _, name, child in sorted(map(_link, links)):
            self._visit(path_in(path, name), child)

    def _enter_layout(self, path: str, body: bytes) -> None:
        is_chunked = {b"\3\1": False, b"\3\2": True}[body[:2]]
        if is_chunked:
            self.chunked.add(path)
        at = 3 if is_chunked else 2
        address = _number(body[at : at + 8])
        self.addresses[path] = None if address == _NOWHERE else address
        self._form += body[:at], address == _NOWHERE, body[at + 8 :]

    def _resolve(self, path: str, attribute: _Attribute) -> None:
        """Strings, and the references to a variable's dimensions, lie in a global heap."""
        items = self._items(attribute.value)
        if attribute.name == "DIMENSION_LIST":
            self._form += [(length, self._paths[struct.unpack("<Q", item)[0]]) for length, item in items]
        elif len(items) == 1 and items[0][0] == len(items[0][1]) > 0:
            self.attrs[path, attribute.name] = items[0][1]
        else:
            self._form += path, attribute.name, *items

    def _items(self, references: bytes) -> list[tuple[int, bytes]]:
        return [
            (length, self._collection(address)[number] if address else b"")
            for length, address, number in struct.iter_unpack("<IQI", references)
        ]

    def _collection(self, address: int) -> dict[int, bytes]:
        if address not in self._collections:
            signature, size = struct.unpack("<5s3xQ", self._read(address, 16))
            expect(signature == heaps.SIGNATURE)
            block = self._read(address, size)
            self._collections[address] = {
                n: block[at : at + length] for n, at, length in heaps.objects_in(block)
            }
        return self._collections[address]

    def _dense(self, info: bytes, heap_id: slice) -> Iterator[tuple[bytes, bytes]]:
        """More than eight links or attributes lie in a fractal heap. Each comes with its record in a tree."""
        heap, tree = struct.unpack_from("<QQ", info)
        if heap == _NOWHERE:
            return
        blocks, offset_bytes = self._heap(heap)
        for record in self._records(tree):
            key = record[heap_id]
            start, length = _number(key[1 : 1 + offset_bytes]), _number(key[1 + offset_bytes :])
            expect(not key[0] and start + length <= len(blocks))  # neither huge nor tiny
            yield record, blocks[start : start + length]

    def _heap(self, address: int) -> tuple[bytes, int]:
        """Its blocks end to end, and the size of an offset into them."""
        head = self._checked(address, 142, b"FRHP\0")
        width, first_size, largest, bits, _, root, rows = struct.unpack_from("<HQQHHQH", head, 110)
        expect(head[7:9] == b"\0\0" and head[9] & 2)  # no filters, and checksums
        offset_bytes = (bits + 7) // 8
        start, children = 13 + offset_bytes, [root]
        if rows:
            table = self._checked(root, start + 8 * rows * width, b"FHIB\0")[start:]
            children = [child for (child,) in struct.iter_unpack("<Q", table)]
        while children and children[-1] == _NOWHERE:
            children.pop()
        blocks = []
        for number, child in enumerate(children):
            size = first_size << max(number // width - 1, 0)
            expect(size <= min(largest, MiB))
            blocks.append(block := bytes(size) if child == _NOWHERE else self._read(child, size))
            if child != _NOWHERE:
                blanked = block[:start] + bytes(4) + block[start + 4 :]
                expect(block.startswith(b"FHDB\0") and jenkins_lookup3(blanked) == _number(block[start:][:4]))
        return b"".join(blocks), offset_bytes

    def _records(self, address: int) -> list[bytes]:
        head = self._checked(address, 34, b"BTHD\0")
        node_size, size, depth, root, count = struct.unpack_from("<IHH2xQH", head, 6)
        expect(node_size == 512 and depth < 2)  # so a leaf's count takes one byte
        leaves, joined = [(root, count)] if count else [], b""
        if depth:
            node = self._checked(root, 6 + count * size + 9 * (count + 1), b"BTIN\0")[6:]
            joined, leaves = node[: count * size], list(struct.iter_unpack("<QB", node[count * size :]))
        joined += b"".join(self._checked(leaf, 6 + count * size, b"BTLF\0")[6:] for leaf, count in leaves)
        return [joined[at : at + size] for at in range(0, len(joined), size)]


def _number(stored: bytes) -> int:
    return int.from_bytes(stored, "little")


def _padded(size: int) -> int:
    return (size + 7) & ~7


def _is_plain(datatype: bytes) -> bool:
    """Whether it is of numbers or text."""
    kind = datatype[0] & 15
    return kind in (_INTEGER, _FLOAT, _STRING) or (kind == _RAGGED and datatype[1] & 15 == 1)


def _link(body: bytes) -> tuple[int, str, int]:
    """Its creation order, name and target."""
    expect(body[0] == 1 and body[1] & ~16 == 4)  # a hard link with a short name
    at = 11 if body[1] & 16 else 10
    name, target = struct.unpack_from(f"<{body[at]}sQ", body, at + 1)
    return _number(body[2:10]), name.decode(), target


@lru_cache(512)
def _attribute(body: bytes) -> _Attribute | None:
    version, flags, *sizes = struct.unpack_from("<BB3H", body)
    expect(version in (1, 2, 3) and not flags)
    at, parts = 9 if version == 3 else 8, []
    for size in sizes:
        parts.append(body[at : at + size])
        at += _padded(size) if version == 1 else size
    stored_name, datatype, space = parts
    name, kind = stored_name.rstrip(b"\0").decode(), datatype[0] & 15
    if name == "REFERENCE_LIST":  # the variables that use a dimension, which netCDF neither reads nor shows
        return None
    is_ragged = kind == _RAGGED
    expect(_is_plain(datatype) or (is_ragged and name == "DIMENSION_LIST"))
    shape = struct.unpack_from(f"<{space[1]}Q", space, 8 if space[0] == 1 else 4)
    count = 0 if space[0] == 2 and space[3] == 2 else math.prod(shape)
    value = body[at : at + count * _number(datatype[4:8])]
    if kind == _STRING and count == 1:
        datatype = datatype[:4]
    return _Attribute(name, stored_name + datatype + space, value, is_ragged)
