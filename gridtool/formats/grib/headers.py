"""What a field is, apart from its reference time and its values.

Asking ecCodes for a message's keys takes a millisecond, so it is asked once for all fields that differ only
in those two.
"""

import struct
import threading
import weakref
from collections.abc import Callable
from datetime import datetime
from typing import Any

import numpy as np

from gridtool.formats.grib.library import eccodes, opened
from gridtool.formats.grib.sections import NO_BITMAP, Read, Sections, joined_1, joined_2, parse
from gridtool.model.arrays import Values

_EPOCH = datetime(2000, 1, 1)
_DATE_2 = struct.Struct(">H5B")
# ECMWF's local definitions for monthly means, whose `forecastMonth` is worked out from the date.
_MONTHLY = (12, 16)
# GRIB 2 product templates that have no date, and where the others that we know have their interval's end.
_INSTANTS = (0, 1, 2, 5, 6, 7, 15, 40, 41, 48)
_INTERVAL_ENDS = {8: 34, 9: 47, 10: 35, 11: 37, 12: 36, 42: 36, 43: 39}


class Header:
    """A message of one field without its values, from which any key can be asked but those of its packing.

    Its reference time is `time`, which need not be any field's. So a key that holds a date means something
    only beside that: a field's valid time is its own reference time plus the header's less `time`.
    """

    def __init__(self, message: bytes) -> None:
        self.message = message
        self._keys: dict[tuple[str, type | None], Any] = {}

    def __reduce__(self) -> tuple[Callable[[bytes], "Header"], tuple[bytes]]:
        return header_of, (self.message,)

    def get(self, key: str, kind: type | None = None) -> Any:
        """A key as `kind` (int, float, str or its own), or an array if it has many values. None if absent."""
        if (key, kind) not in self._keys:
            self._keys[key, kind] = _value(_handle(self), key, kind)
        return self._keys[key, kind]

    @property
    def time(self) -> np.datetime64:
        parts = (self.get(key, int) or 0 for key in ("year", "month", "day", "hour", "minute", "second"))
        return np.datetime64(_date(*parts), "s")

    @property
    def grid(self) -> bytes:
        """Equal for fields whose grids are described alike."""
        message = self.message
        sections = parse(lambda at, length: message[at : at + length]).fields[0]
        return message[sections.grid] or message[12:15:2]  # else a centre's number for it

    @property
    def points(self) -> int:
        return int(self.get("numberOfPoints", int) or self.get("numberOfValues", int) or 0)

    @property
    def alternating_row(self) -> int:
        """The length of a row if every other one runs backwards, or else 0."""
        if not self.get("alternativeRowScanning", int):
            return 0
        length = self.get("Nj" if self.get("jPointsAreConsecutive", int) else "Ni", int)
        return int(length) if length and self.points % length == 0 else 0

    def coordinates(self) -> tuple[Values, Values] | None:
        """The latitude and longitude of each point, in the order of the values, if ecCodes knows them."""
        with opened(self.message) as handle:
            found = [_value(handle, key, float) for key in ("latitudes", "longitudes")]
        if any(it is None for it in found):
            return None
        return np.atleast_1d(found[0]), np.atleast_1d(found[1])


_known: weakref.WeakValueDictionary[bytes, Header] = weakref.WeakValueDictionary()


def header_of(message: bytes) -> Header:
    """The files of a series share their headers, and so what ecCodes has said of them."""
    return _known.setdefault(message, Header(message))


def _value(handle: int, key: str, kind: type | None) -> Any:
    codes = eccodes()
    try:
        if codes.codes_get_size(handle, key) > 1:
            return codes.codes_get_array(handle, key, kind)
        return codes.codes_get(handle, key, kind)
    except codes.CodesInternalError:
        return None


class _Handle:
    def __init__(self, header: Header) -> None:
        self.message, self.id = header.message, eccodes().codes_new_from_message(header.message)
        weakref.finalize(self, eccodes().codes_release, self.id)


_this_thread = threading.local()


def _handle(header: Header) -> int:
    """A handle is large and not thread-safe, so each thread keeps just its last. Ask header by header."""
    last: _Handle | None = getattr(_this_thread, "handle", None)
    if last is None or last.message is not header.message:
        last = _this_thread.handle = _Handle(header)
    return int(last.id)


def split_time(read: Read, edition: int, sections: Sections) -> tuple[datetime | None, bytes]:
    """A field's reference time, if it is a real one, and its header's message."""

    def section(span: slice) -> bytes:
        return read(span.start, span.stop - span.start) if span.stop else b""

    product, grid = section(sections.product), section(sections.grid)
    if edition == 1:
        return _split_1(product, grid)
    return _split_2(read(0, 8), section(sections.identification), section(sections.local), grid, product)


def _split_1(product: bytes, grid: bytes) -> tuple[datetime | None, bytes]:
    time = _date((product[24] - 1) * 100 + product[12], *product[13:17]) if product[12] != 255 else None
    own = bytearray(product)
    own[7] &= 0x80  # no bitmap
    own[26:28] = b"\0\0"  # the decimal scale
    if time and not (len(product) > 40 and product[40] in _MONTHLY):
        own[12:17], own[24] = (100, 1, 1, 0, 0), 20
    return time, joined_1(bytes(own), grid, b"\0\0\x0c\x08" + bytes(8))


def _split_2(
    start: bytes, identification: bytes, local: bytes, grid: bytes, product: bytes
) -> tuple[datetime | None, bytes]:
    time = _date(*_DATE_2.unpack_from(identification, 12))
    if time and int.from_bytes(local[5:7]) not in _MONTHLY and (moved := _at_epoch(product, time)):
        identification, product = _with_date(identification, 12, _EPOCH), moved
    constant = b"\0\0\0\x15\5" + grid[6:10] + bytes(12) + bytes([0, 0, 0, 6, 6, NO_BITMAP, 0, 0, 0, 5, 7])
    return time, joined_2(start, identification, local, grid, product, constant)


def _at_epoch(product: bytes, time: datetime) -> bytes | None:
    """The section as it would be had the run started at the epoch, if we can tell."""
    template = int.from_bytes(product[7:9])
    if template in _INSTANTS:
        return product
    at = _INTERVAL_ENDS.get(template, len(product))
    end = _date(*_DATE_2.unpack_from(product, at)) if at + _DATE_2.size <= len(product) else None
    if end is None or abs(end.year - time.year) > 1000:
        return None
    return _with_date(product, at, _EPOCH + (end - time))


def _with_date(section: bytes, at: int, time: datetime) -> bytes:
    return section[:at] + _DATE_2.pack(*time.timetuple()[:6]) + section[at + _DATE_2.size :]


def _date(year: int, month: int, day: int, hour: int, minute: int, second: int = 0) -> datetime | None:
    try:
        return datetime(year, month, day, hour, minute, second)
    except ValueError:
        return None
