"""Where the sections of a GRIB message lie. Positions count from 0, so each is the WMO's octet less one."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from gridtool.errors import DamageError
from gridtool.io.source import Buffer
from gridtool.model.arrays import Values

T = TypeVar("T")

# Gives the bytes at an offset and a length from the start of a message.
Read = Callable[[int, int], bytes]

END = b"7777"
_LARGE = 0x800000
# The sections that may follow each one of GRIB 2.
_NEXT = {0: (1,), 1: (2, 3), 2: (3,), 3: (4,), 4: (5,), 5: (6,), 6: (7,), 7: (2, 3, 4)}
_SHORTEST = {1: 21, 2: 5, 3: 14, 4: 9, 5: 11, 6: 6, 7: 5}
NO_BITMAP, _EARLIER_BITMAP = 255, 254


class CorruptError(Exception):
    """Why a message cannot be read. Whoever knows its file and offset words the error."""

    def at(self, name: str, offset: int) -> DamageError:
        return DamageError(f"{name} is damaged in the GRIB message at offset {offset}: {self}")


class Sections(NamedTuple):
    """Those of one field. An absent one is empty. GRIB 1 has only product, grid, bitmap and data."""

    identification: slice
    local: slice
    grid: slice
    product: slice
    packing: slice
    bitmap: slice
    data: slice


class Message(NamedTuple):
    edition: int
    length: int
    fields: list[Sections]


_ABSENT = slice(0, 0)


def parse(read: Read) -> Message:
    start = read(0, 16)
    if start[:4] != b"GRIB" or start[7] not in (1, 2):
        raise CorruptError("it does not start as GRIB 1 or 2 does")
    message = _parse_1(read, start) if start[7] == 1 else _parse_2(read, start)
    if read(message.length - 4, 4) != END:
        raise CorruptError("it does not end where it says")
    return message


def _parse_1(read: Read, start: bytes) -> Message:
    def section(at: int, shortest: int) -> slice:
        if (length := int.from_bytes(read(at, 3))) < shortest:
            raise CorruptError("a section is too short")
        return slice(at, at + length)

    length, flags = int.from_bytes(start[4:7]), start[15]
    product = section(8, 28)
    grid = section(product.stop, 10) if flags & 0x80 else _ABSENT
    bitmap = section(max(product.stop, grid.stop), 6) if flags & 0x40 else _ABSENT
    data = section(max(product.stop, grid.stop, bitmap.stop), 0)
    if length & _LARGE and (excess := data.stop - data.start) < 120:
        # Over 8 MB the length counts in 120s, and the data section's says by how much that is too long.
        length = (length - _LARGE) * 120 - excess + 4
        data = slice(data.start, length - 4)
    if not data.start + 11 <= data.stop <= length - 4:
        raise CorruptError("its sections do not add up to its length")
    return Message(1, length, [Sections(_ABSENT, _ABSENT, grid, product, _ABSENT, bitmap, data)])


def _parse_2(read: Read, start: bytes) -> Message:
    length = int.from_bytes(start[8:16])
    fields, latest, bitmap = [], [_ABSENT] * 7, None
    at, number = 16, 0
    while at < length - 4:
        head = read(at, 5)
        size, previous, number = int.from_bytes(head[:4]), number, head[4]
        if number not in _NEXT[previous] or size < _SHORTEST[number]:
            raise CorruptError(f"what follows section {previous} is not a section")
        latest[number - 1] = slice(at, at + size)
        indicator = read(at + 5, 1)[0] if number == 6 else NO_BITMAP
        if indicator == _EARLIER_BITMAP:
            if bitmap is None:
                raise CorruptError("it refers to a bitmap that it does not have")
            latest[5] = bitmap
        elif indicator != NO_BITMAP:
            bitmap = latest[5]
        elif number == 7:
            fields.append(Sections(*latest))
        at += size
    if at != length - 4 or number != 7:
        raise CorruptError("its sections do not add up to its length")
    return Message(2, length, fields)


def reader(message: Buffer) -> Read:
    def read(at: int, length: int) -> bytes:
        if at + length > len(message):
            raise CorruptError("its sections do not add up to its length")
        return bytes(message[at : at + length])

    return read


def alike(messages: Values, look: Callable[[Read], T]) -> Iterator[tuple[Values, T | CorruptError]]:
    """Sets of the rows of `messages`, each with what `look` finds in all of them.

    It looks only at the first of a set: the others are the same in every byte that it read.
    """
    left = np.arange(len(messages))
    seen: list[int] = []

    def read(at: int, length: int) -> bytes:
        data = reader(messages[left[0]])(at, length)
        seen.extend(range(at, at + length))
        return data

    while len(left):
        seen.clear()
        try:
            found: T | CorruptError = look(read)
        except CorruptError as error:
            found = error
        if len(left) == 1:
            yield left, found
            return
        columns = messages.take(seen, axis=1)[left]
        is_same = (columns == columns[0]).all(axis=1)
        yield left[is_same], found
        left = left[~is_same]


def integers(rows: Values, at: int, size: int) -> Values:
    """The unsigned number at one position in each row."""
    return np.ascontiguousarray(rows[:, at : at + size]).view(f">u{size}")[:, 0].astype(np.int64)


def bit_fields(rows: Values, start: int, bits: int, count: int) -> Values:
    """From byte `start` of each row, `count` numbers of up to 32 bits each.

    Three more bytes must follow them, as a message's end marker does; for 26 to 31 bits, seven.
    """
    length = rows.shape[1]
    if bits in (8, 16, 32):
        return np.ndarray((len(rows), count), f">u{bits // 8}", rows, start, (length, bits // 8))
    size = 4 if bits <= 25 else 8
    found = np.zeros((len(rows), count), f"u{size}")
    # Every eighth number starts at the same bit of a byte.
    for phase in range(min(8, count) if bits else 0):
        byte, bit = divmod(phase * bits, 8)
        own = found[:, phase::8]
        words = np.ndarray(own.shape, f">u{size}", rows, start + byte, (length, bits))
        np.right_shift(words, 8 * size - bits - bit, own)
    found &= (1 << bits) - 1
    return found


def joined_1(*sections: bytes) -> bytes:
    return b"".join([b"GRIB", (12 + sum(map(len, sections))).to_bytes(3), b"\1", *sections, END])


def joined_2(start: bytes, *sections: bytes) -> bytes:
    """`start` is the first eight bytes of a message."""
    return b"".join([start, (20 + sum(map(len, sections))).to_bytes(8), *sections, END])
