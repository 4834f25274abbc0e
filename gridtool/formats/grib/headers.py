"""What a field is, apart from its reference time and its values.

Asking ecCodes for a message's keys takes a millisecond, so it is asked once for all fields that differ only
in those two.
"""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from gridtool.formats.grib.dates import dates_from
from gridtool.formats.grib.library import Handle, calling
from gridtool.formats.grib.sections import parse, reader
from gridtool.lazy import cached_property
from gridtool.model.arrays import Values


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
            with calling():
                self._keys[key, kind] = _handle(self.message).get(key, kind)
        return self._keys[key, kind]

    def key_names(self, namespace: str | None = None) -> list[str]:
        """Those of one of ecCodes' namespaces, or else all that are stored in the message."""
        with calling():
            return _handle(self.message).key_names(namespace)

    @cached_property
    def time(self) -> np.datetime64:
        parts = (self.get(key, int) or 0 for key in ("year", "month", "day", "hour", "minute", "second"))
        return np.datetime64(dates_from(*(np.array([it]) for it in parts))[0], "s")

    @cached_property
    def grid(self) -> bytes:
        """Equal for fields whose grids are described alike."""
        message = self.message
        sections = parse(reader(message)).fields[0]
        return message[sections.grid] or message[12:15:2]  # else a centre's number for it

    @property
    def points(self) -> int:
        return int(self.get("numberOfPoints", int) or self.get("numberOfValues", int) or 0)

    def backward_rows(self) -> list[slice]:
        """The points of every other row, if those run the opposite way to the first."""
        if not self.get("alternativeRowScanning", int):
            return []
        if (lengths := self.get("pl", int)) is None:
            length = self.get("Nj" if self.get("jPointsAreConsecutive", int) else "Ni", int) or self.points
            lengths = np.full(self.points // length, length)
        ends = np.cumsum(lengths)
        if ends[-1:].sum() != self.points:
            # A part of a reduced grid lists the lengths of the whole circles.
            if (found := self.coordinates()) is None:
                return []
            ends = np.flatnonzero(np.diff(found[0], append=np.inf)) + 1
        return list(map(slice, ends[::2].tolist(), ends[1::2].tolist()))

    def coordinates(self) -> tuple[Values, Values] | None:
        """The latitude and longitude of each point, in the order of the values, if ecCodes knows them."""
        with calling():
            found = [_handle(self.message).get(key, float) for key in ("latitudes", "longitudes")]
        if any(it is None for it in found):
            return None
        return np.atleast_1d(found[0]), np.atleast_1d(found[1])


_known: weakref.WeakValueDictionary[bytes, Header] = weakref.WeakValueDictionary()


def header_of(message: bytes) -> Header:
    """The files of a series share their headers, and so what ecCodes has said of them."""
    return _known.setdefault(message, Header(message))


_this_thread = threading.local()


def _handle(message: bytes) -> Handle:
    """A handle is large and not thread-safe, so each thread keeps just its last. Ask header by header."""
    last: Handle | None = getattr(_this_thread, "handle", None)
    if last is None or last.message is not message:
        last = _this_thread.handle = Handle(message)
    return last
