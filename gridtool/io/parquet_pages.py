"""Check what polars takes on trust in a Parquet file: its pages' checksums, and the counts that it states.

polars makes room for as much as a count says, and ends the process if it cannot.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from gridtool.errors import DamageError, GridtoolError
from gridtool.io.compression import crc32
from gridtool.sizes import MiB

Struct = dict[int, Any]

# The numbers of fields in the format's parquet.thrift.
_ROWS, _ROW_GROUPS, _COLUMNS, _METADATA = 3, 4, 1, 3
_PATH, _CHUNK_VALUES, _PLAIN_CHUNK_BYTES, _CHUNK_BYTES, _DATA_START, _DICTIONARY_START = 3, 5, 6, 7, 9, 11
_PLAIN_PAGE_BYTES, _PAGE_BYTES, _CRC, _DATA, _DICTIONARY, _DATA_V2, _PAGE_VALUES = 2, 3, 4, 5, 7, 8, 1
_SCHEMA, _NAME, _CONVERTED_TYPE, _INTERVAL = 2, 4, 6, 21
# Not every writer adds up its pages' sizes rightly, and a page of this size does no harm.
_HARMLESS_BYTES = 64 * MiB


class _Chunk(NamedTuple):
    span: range
    values: int
    plain_bytes: int


class Pages:
    """Make this before polars sees the file, since it checks the footer."""

    def __init__(self, path: str, name: str) -> None:
        self._path, self._name = path, name
        self._unchecked: dict[bytes, list[_Chunk]] = {}  # by column
        with self._opened("its footer") as file:
            end = file.seek(max(0, file.seek(0, os.SEEK_END) - 8))
            length = int.from_bytes(file.read(4), "little")
            if file.read(4) != b"PAR1" or length > end:
                return  # polars says what is wrong
            file.seek(end - length)
            footer = _struct(file.read(length), 0)[0]
            _expect(footer[_ROWS] == sum(it[_ROWS] for it in footer[_ROW_GROUPS]))
            for column in footer[_SCHEMA]:
                if column.get(_CONVERTED_TYPE) == _INTERVAL:  # polars would panic, even if it is not wanted
                    raise GridtoolError(
                        f"{name}: column {column[_NAME].decode()!r} is an INTERVAL, which cannot be read; "
                        "write it as seconds or as text"
                    )
            for group in footer[_ROW_GROUPS]:
                for chunk in (it[_METADATA] for it in group[_COLUMNS]):
                    _expect(0 <= group[_ROWS] <= chunk[_CHUNK_VALUES])
                    start = chunk.get(_DICTIONARY_START) or chunk[_DATA_START]
                    span = range(start, start + chunk[_CHUNK_BYTES] * bool(chunk[_CHUNK_VALUES]))
                    known = self._unchecked.setdefault(chunk[_PATH][0], [])
                    known.append(_Chunk(span, chunk[_CHUNK_VALUES], chunk[_PLAIN_CHUNK_BYTES]))

    def check(self, column: str | None = None) -> None:
        """Of one column, or of all."""
        with self._opened("a page's header") as file:
            for title in list(self._unchecked) if column is None else [column.encode()]:
                if not all(_is_sound(file, it) for it in self._unchecked.get(title, ())):
                    raise DamageError(
                        f"{self._name} is damaged: a page of column {title.decode()!r} fails its checksum"
                    )
                self._unchecked.pop(title, None)

    @contextmanager
    def _opened(self, part: str) -> Iterator[IO[bytes]]:
        with open(self._path, "rb") as file:
            try:
                yield file
            except (LookupError, AttributeError, TypeError, ValueError, OverflowError, RecursionError):
                raise DamageError(f"{self._name} is damaged: {part} is garbled") from None


def _expect(condition: bool) -> None:
    if not condition:
        raise ValueError


def _is_sound(file: IO[bytes], chunk: _Chunk) -> bool:
    """By the pages' checksums, where they have any."""
    file.seek(chunk.span.start)
    left = chunk.values
    while file.tell() < chunk.span.stop:
        header, crc = _page_header(file, chunk.span.stop), 0
        length, plain_bytes = header[_PAGE_BYTES], header[_PLAIN_PAGE_BYTES]
        _expect(0 <= length <= chunk.span.stop - file.tell())
        _expect(0 <= plain_bytes <= max(chunk.plain_bytes, _HARMLESS_BYTES))
        if _DICTIONARY in header:
            _expect(0 <= header[_DICTIONARY][_PAGE_VALUES] <= 8 * plain_bytes)
        elif data := header.get(_DATA) or header.get(_DATA_V2):
            _expect(0 <= data[_PAGE_VALUES] <= left)
            left -= data[_PAGE_VALUES]
        if _CRC not in header:
            file.seek(length, os.SEEK_CUR)
            continue
        for at in range(0, length, MiB):
            crc = crc32(file.read(min(MiB, length - at)), crc)
        if header[_CRC] & 0xFFFFFFFF != crc:
            return False
    _expect(not left)
    return True


def _page_header(file: IO[bytes], stop: int) -> Struct:
    """Its length is not stated, and its statistics may be long."""
    start, size = file.tell(), 256
    while True:
        try:
            header, length = _struct(file.read(size), 0)
        except IndexError:
            _expect(size < min(stop - start, _HARMLESS_BYTES))
            file.seek(start)
            size *= 16
        else:
            file.seek(start + length)
            return header


def _struct(data: bytes, at: int) -> tuple[Struct, int]:
    """In Thrift's compact protocol, as far as Parquet uses it. Also gives where it ends."""
    fields: Struct = {}
    number = 0
    while head := data[at]:
        at += 1
        if head > 15:
            number += head >> 4
        else:
            number, at = _value(data, at, 4)
        if (kind := head & 15) in (5, 6) and (byte := data[at]) < 128:  # most are, and a call costs more
            fields[number] = (byte >> 1) ^ -(byte & 1)
            at += 1
        elif kind == 12:
            fields[number], at = _struct(data, at)
        elif kind not in (1, 2):  # a flag has no bytes
            fields[number], at = _value(data, at, kind)
    return fields, at + 1


def _value(data: bytes, at: int, kind: int) -> tuple[Any, int]:
    if kind in (5, 6, 8, 4):
        number = data[at]
        number, at = (number, at + 1) if number < 128 else _unsigned(data, at)
        return (data[at : at + number], at + number) if kind == 8 else ((number >> 1) ^ -(number & 1), at)
    if kind == 12:
        return _struct(data, at)
    if kind == 9:
        items, head = [], data[at]
        count, at = (head >> 4, at + 1) if head < 0xF0 else _unsigned(data, at + 1)
        for _ in range(count):
            item, at = _value(data, at, head & 15)
            items.append(item)
        return items, at
    return data[at], at + {1: 1, 2: 1, 3: 1, 7: 8}[kind]


def _unsigned(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while (byte := data[at]) > 127 and shift < 63:
        number, shift, at = number | (byte & 127) << shift, shift + 7, at + 1
    return number | byte << shift, at + 1
