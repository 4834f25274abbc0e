"""The checksums of a Parquet file's pages, which Spark writes and polars ignores."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from gridtool.errors import DamageError
from gridtool.io.compression import crc32
from gridtool.sizes import MiB

Struct = dict[int, Any]

# The numbers of fields in the format's parquet.thrift.
_ROW_GROUPS, _COLUMNS, _METADATA = 4, 1, 3
_PATH, _CHUNK_BYTES, _DATA_START, _DICTIONARY_START = 3, 7, 9, 11
_PAGE_BYTES, _CRC = 3, 4
_MAGIC_BYTES = 4


class PageChecksums:
    """A writer gives them to all pages or to none, so only the first page is read of a file without."""

    def __init__(self, path: str, name: str) -> None:
        self._path, self._name = path, name
        self._chunks: dict[bytes, list[range]] = {}  # by column
        with self._opened() as file:
            file.seek(_MAGIC_BYTES)
            try:
                first = _struct(file)
            except ValueError:
                return  # it does not start with a page
            if not isinstance(first.get(_CRC), int):
                return
            file.seek(-8, os.SEEK_END)
            file.seek(-8 - int.from_bytes(file.read(4), "little"), os.SEEK_END)
            for group in _struct(file)[_ROW_GROUPS]:
                for chunk in (it[_METADATA] for it in group[_COLUMNS]):
                    start = chunk.get(_DICTIONARY_START) or chunk[_DATA_START]
                    span = range(start, start + chunk[_CHUNK_BYTES])
                    self._chunks.setdefault(chunk[_PATH][0], []).append(span)

    def check(self, column: str | None = None) -> None:
        """Of one column, or of all."""
        with self._opened() as file:
            for title in self._chunks if column is None else [column.encode()]:
                if not all(_is_sound(file, it) for it in self._chunks.get(title, ())):
                    raise DamageError(
                        f"{self._name} is damaged: a page of column {title.decode()!r} fails its checksum"
                    )

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with open(self._path, "rb") as file:
            try:
                yield file
            except (LookupError, TypeError, ValueError, OverflowError, RecursionError):
                raise DamageError(f"{self._name} is damaged: its pages cannot be told apart") from None


def _is_sound(file: IO[bytes], chunk: range) -> bool:
    file.seek(chunk.start)
    while file.tell() < chunk.stop:
        header, crc = _struct(file), 0
        if not 0 <= (length := header[_PAGE_BYTES]) <= chunk.stop - file.tell():
            raise ValueError
        for at in range(0, length, MiB):
            crc = crc32(file.read(min(MiB, length - at)), crc)
        if header.get(_CRC, crc) & 0xFFFFFFFF != crc:
            return False
    return True


def _struct(file: IO[bytes]) -> Struct:
    """In Thrift's compact protocol, as far as Parquet uses it."""
    fields, number = {}, 0
    while head := _byte(file):
        number = number + (head >> 4) if head >> 4 else _signed(file)
        fields[number] = None if head & 15 in (1, 2) else _value(file, head & 15)  # a flag has no bytes
    return fields


def _value(file: IO[bytes], kind: int) -> Any:
    match kind:
        case 4 | 5 | 6:
            return _signed(file)
        case 12:
            return _struct(file)
        case 8:
            length = _unsigned(file)
            text = file.read(min(length, MiB))  # only names are of use
            file.seek(length - len(text), os.SEEK_CUR)
            return text
        case 9:
            head = _byte(file)
            return [_value(file, head & 15) for _ in range(head >> 4 if head < 0xF0 else _unsigned(file))]
        case 1 | 2 | 3 | 7:
            return [_byte(file) for _ in range(8 if kind == 7 else 1)]
    raise ValueError


def _signed(file: IO[bytes]) -> int:
    number = _unsigned(file)
    return (number >> 1) ^ -(number & 1)


def _unsigned(file: IO[bytes]) -> int:
    number = 0
    for shift in range(0, 70, 7):
        number |= ((byte := _byte(file)) & 127) << shift
        if byte < 128:
            return number
    raise ValueError


def _byte(file: IO[bytes]) -> int:
    (byte,) = file.read(1)
    return byte
