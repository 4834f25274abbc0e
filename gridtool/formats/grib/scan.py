"""Find every field of a GRIB file, reading little more than the headers."""

import re
from dataclasses import dataclass

import numpy as np

from gridtool.errors import DamageError
from gridtool.formats.grib.headers import Header, header_of, split_time
from gridtool.formats.grib.sections import CorruptError, parse
from gridtool.io.places import SourceFile
from gridtool.model.arrays import Values
from gridtool.sizes import KiB, MiB

# A table of fields is an array of these. `file` and `header` count in lists beside it, `offset` and `length`
# are the message's, `number` counts the fields in that, and `time` is the reference time or NaT.
# An entry of zeros is a field that is absent.
FIELD = np.dtype(
    [
        ("file", "<u4"),
        ("number", "<u4"),
        ("offset", "<i8"),
        ("length", "<i8"),
        ("time", "<M8[s]"),
        ("header", "<i8"),
    ]
)


@dataclass(frozen=True)
class Scan:
    fields: Values  # in the file's order, with `file` 0
    headers: list[Header]  # in the order of their first fields


def scan(file: SourceFile) -> Scan:
    window = _Window(file)
    numbers: dict[bytes, int] = {}
    rows, offset = [], 0
    while (offset := window.next_message(offset)) >= 0:
        try:
            message = parse(window.read)
            for number, sections in enumerate(message.fields):
                time, header = split_time(window.read, message.edition, sections)
                rows.append(
                    (0, number, offset, message.length, time, numbers.setdefault(header, len(numbers)))
                )
        except CorruptError as error:
            raise damage(file, offset, error) from None
        offset += message.length
    return Scan(np.array(rows, FIELD), list(map(header_of, numbers)))


def damage(file: SourceFile, offset: int, cause: object) -> DamageError:
    return DamageError(f"{file.name} is damaged in the GRIB message at offset {offset}: {cause}")


class _Window:
    def __init__(self, file: SourceFile) -> None:
        self.source, self.origin, self.start, self.data = file.open(), 0, 0, b""
        self.least = MiB if file.place.latency_s else 16 * KiB

    def read(self, at: int, length: int) -> bytes:
        at += self.origin
        if at < self.start or at + length > self.start + len(self.data):
            if at + length > self.source.size:
                raise CorruptError("the file ends before it does")
            self.start = at
            self.data = bytes(self.source.read(at, min(max(length, self.least), self.source.size - at)))
        return self.data[at - self.start : at - self.start + length]

    def next_message(self, offset: int) -> int:
        while (left := self.source.size - offset) >= 4:
            self.origin = offset
            if found := re.search(rb"GRIB(?![ -~\r\n]{4})", self.read(0, min(left, 256))):
                self.origin += found.start()
                return self.origin
            offset += 248
        return -1
