"""Find every field of a GRIB file, reading little more than the headers."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gridtool.formats.grib.dates import HeaderLayout
from gridtool.formats.grib.headers import Header, header_of
from gridtool.formats.grib.sections import CorruptError, alike, parse
from gridtool.formats.grib.window import BLOCK_BYTES, Window
from gridtool.io.places import SourceFile
from gridtool.model.arrays import Values
from gridtool.runtime.memory_cap import make_room

# A table of fields is an array of these. `file` and `header` count in lists beside it. `offset` and `length`
# are the message's, and this is field `number` of its `count`. `time` is the reference time, or NaT.
# An entry of zeros is a field that is absent.
FIELD = np.dtype(
    [
        ("file", "<u4"),
        ("number", "<u4"),
        ("offset", "<i8"),
        ("length", "<i8"),
        ("time", "<M8[s]"),
        ("header", "<u4"),
        ("count", "<u4"),
    ]
)
# Fewer messages than this are parsed faster one by one.
_MANY = 8


@dataclass(frozen=True)
class Scan:
    fields: Values  # in the file's order, with `file` 0
    headers: list[Header]  # in the order of their first fields


def scan(file: SourceFile) -> Scan:
    scanner = _Scanner(window := Window(file))
    end = 0
    while (offset := window.next_message(end)) is not None:
        end = offset + scanner.add_one(offset)
        if end - offset <= window.short_bytes:
            by_length, end = window.short_messages(end)
            scanner.add_many(by_length)
    return scanner.result()


class _Scanner:
    def __init__(self, window: Window) -> None:
        self.window = window
        self.numbers: dict[bytes, int] = {}  # of the headers' messages
        self.tables = [np.empty(0, FIELD)]
        # Fields whose dates are yet to be read: their headers' bytes, and their entries.
        self.waiting: dict[HeaderLayout, tuple[bytearray, bytearray]] = defaultdict(
            lambda: (bytearray(), bytearray())
        )
        self.waiting_bytes = 0

    def add_one(self, offset: int) -> int:
        """Returns the message's length."""
        read = self.window.reader(offset)
        try:
            message = parse(read)
            for number, sections in enumerate(message.fields):
                spans = HeaderLayout.spans(message.edition, sections)
                entry = np.array((0, number, offset, message.length, 0, 0, len(message.fields)), FIELD)
                self._add(
                    spans, b"".join([read(it.start, it.stop - it.start) for it in spans if it.stop]), entry
                )
        except CorruptError as error:
            raise error.at(self.window.source.name, offset) from None
        return message.length

    def add_many(self, by_length: dict[int, list[int]]) -> None:
        data = np.frombuffer(self.window.data, np.uint8)
        singles = []
        for length, listed in by_length.items():
            if len(listed) < _MANY:
                singles += listed
                continue
            offsets = np.array(listed)
            messages = sliding_window_view(data, length)[offsets - self.window.start]
            for rows, message in alike(messages, parse):
                if isinstance(message, CorruptError) or len(message.fields) > 1:
                    singles += offsets[rows].tolist()
                    continue
                spans = HeaderLayout.spans(message.edition, message.fields[0])
                entries = np.zeros(len(rows), FIELD)
                entries["offset"], entries["length"], entries["count"] = offsets[rows], length, 1
                self._add(spans, np.hstack([messages[rows, it] for it in spans]).tobytes(), entries)
        for offset in sorted(singles):
            self.add_one(offset)

    def _add(self, spans: tuple[slice, ...], headers: bytes, entries: Values) -> None:
        waiting = self.waiting[HeaderLayout(*[it.stop - it.start for it in spans])]
        waiting[0].extend(headers)
        waiting[1].extend(entries.tobytes())
        self.waiting_bytes += len(headers)
        if self.waiting_bytes > BLOCK_BYTES:
            self._read_dates()
            # The table is copied twice at the end.
            make_room(2 * sum(it.nbytes for it in self.tables), f"listing {self.window.source.name}")

    def _read_dates(self) -> None:
        for layout, (headers, entries) in self.waiting.items():
            table = np.frombuffer(entries, FIELD)
            table["time"] = layout.take_times(np.frombuffer(headers, np.uint8).reshape(len(table), -1))
            rows = np.frombuffer(headers, f"V{sum(layout)}").tolist()
            numbers = {it: self.numbers.setdefault(layout.message(it), len(self.numbers)) for it in set(rows)}
            table["header"] = list(map(numbers.__getitem__, rows))
            self.tables.append(table)
        self.waiting.clear()
        self.waiting_bytes = 0

    def result(self) -> Scan:
        self._read_dates()
        fields = np.concatenate(self.tables)
        fields = fields.take(np.lexsort((fields["number"], fields["offset"])))
        order = np.argsort(np.unique(fields["header"], return_index=True)[1])
        fields["header"] = np.argsort(order)[fields["header"]]
        messages = list(self.numbers)
        return Scan(fields, [header_of(messages[it]) for it in order])
