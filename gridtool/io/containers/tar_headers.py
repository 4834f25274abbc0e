"""The usual headers of a tar, in a fifth of tarfile's time. All else is left to tarfile."""

import os
import re
from collections.abc import Iterator
from typing import IO
from zlib import adler32

from gridtool.sizes import KiB

_BLOCK = 512
# Name; mode and owners; size; time; checksum; type; link, signature and owners' names; device; prefix.
_HEADER = re.compile(
    rb"(.{100})(?:[0-7]{7}\0){3}([0-7]{11})\0[0-7]{11}\0([0-7]{6})\0 ([05xL]).{172}"
    rb"(?:[0-7]{7}\0|\0{8}){2}(.{155})",
    re.DOTALL,
)
_PAX_RECORD = re.compile(rb"([1-9]\d{0,4}) (?:[acm]time=[\d.]+|path=([^\n\0]+))\n")
_MOST_EXTENSION_BYTES = 8 * KiB


def usual_files(reader: IO[bytes]) -> Iterator[tuple[str, int, int]]:
    """Each one's name, offset and size. Leaves `reader` at the first member that is unusual or damaged."""
    at = reader.tell()
    while header := _header(reader):
        kind, name, size = header
        if kind in b"xL":
            if size > _MOST_EXTENSION_BYTES:
                break
            data = reader.read(size + -size % _BLOCK)
            long_name = _pax_path(data.rstrip(b"\0")) if kind == b"x" else os.fsdecode(_text(data)) or None
            if long_name is None or not (header := _header(reader)) or header[0] not in b"05":
                break
            kind, name, size = header[0], long_name or header[1], header[2]
        at = reader.tell()
        if kind == b"0":
            yield name, at, size
            at = reader.seek(at + size + -size % _BLOCK)
    reader.seek(at)


def _header(reader: IO[bytes]) -> tuple[bytes, str, int] | None:
    block = reader.read(_BLOCK)
    if len(block) < _BLOCK or not (match := _HEADER.match(block)):
        return None
    name, size, checksum, kind, prefix = match.groups()
    # The low half of an Adler-32 is the sum of the bytes, if they are no more than 256.
    total = (adler32(block[:148], 0) & 0xFFFF) + (adler32(block[156:412], 0) & 0xFFFF)
    if total + (adler32(block[412:], 0) & 0xFFFF) + 8 * ord(" ") != int(checksum, 8):
        return None
    return kind, os.fsdecode(_text(prefix) + b"/" + _text(name) if prefix[0] else _text(name)), int(size, 8)


def _pax_path(records: bytes) -> str | None:
    """Empty if they hold only times, and None if they hold anything but those and a path."""
    path, at = b"", 0
    while at < len(records):
        match = _PAX_RECORD.match(records, at)
        if not match or match.end() != (at := at + int(match[1])):
            return None
        path = match[2] or path
    try:
        return path.decode()
    except UnicodeError:
        return None


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]
