"""Walk from message to message of a GRIB file, in few reads."""

import re

from gridtool.formats.grib.sections import END, CorruptError, Read
from gridtool.io.places import SourceFile
from gridtool.sizes import KiB, MiB

BLOCK_BYTES = 2 * MiB
# A message's start, as against the word in a bulletin's text.
_START = re.compile(rb"GRIB(?![ -~\r\n]{4})")
_NOT_TEXT = re.compile(rb"[\x80-\xff]")
_PADDED_START = re.compile(rb"\0*GRIB(?:(...)\x01|...\x02(.{8}))", re.DOTALL)


class Window:
    def __init__(self, file: SourceFile) -> None:
        self.source, self.start, self.data = file.open(), 0, b""
        self.least_bytes = 32 * KiB if file.place.latency_s else 4 * KiB
        # Messages shorter than this are cheaper to read through than to skip.
        self.short_bytes = 8 * self.least_bytes

    def hold(self, offset: int, length: int) -> None:
        """Have these bytes in `data`, as far as the file goes."""
        stop = min(offset + length, self.source.size)
        if offset < self.start or stop > self.start + len(self.data):
            length = min(max(length, self.least_bytes), self.source.size - offset)
            self.start, self.data = offset, bytes(self.source.read(offset, length))

    def reader(self, offset: int) -> Read:
        """For the message at `offset`. It keeps its start, to go back to after a look at the end."""
        self.hold(offset, 16)
        head, origin = self.data, offset - self.start

        def read(at: int, length: int) -> bytes:
            if origin + at + length <= len(head):
                return head[origin + at : origin + at + length]
            at += offset
            if at + length > self.source.size:
                raise CorruptError("the file ends before it does")
            self.hold(at, length)
            return self.data[at - self.start : at - self.start + length]

        return read

    def next_message(self, offset: int) -> int | None:
        """Skip padding and bulletins' headers, but not what is left of a message that has lost its start."""
        at, length, is_binary, is_bufr = offset, 256, False, False
        while at < self.source.size:
            data = self.reader(at)(0, min(length + 8, self.source.size - at))
            found = _START.search(data)
            found = found if found and found.start() < length else None
            gap = data[: found.start()] if found else data
            is_bufr = is_bufr or b"BUFR" in gap
            before, end, _ = gap.rpartition(END)
            if end and not is_bufr and (is_binary or b"\0" in before.strip(b"\0")):
                raise CorruptError("it has an end but no start").at(self.source.name, offset)
            if found:
                return at + found.start()
            if len(data) < length + 8 and data.lstrip(b"\0") in (b"G", b"GR", b"GRI"):
                return at + data.index(b"G")
            is_binary = is_binary or bool(_NOT_TEXT.search(gap))
            at, length = at + length, min(4 * length, BLOCK_BYTES)
        return None

    def short_messages(self, offset: int) -> tuple[dict[int, list[int]], int]:
        """Of those that follow one another from `offset`: their offsets by length, and where they end."""
        if not self.start <= offset <= self.start + len(self.data) - self.short_bytes:
            self.hold(offset, BLOCK_BYTES)
        by_length: dict[int, list[int]] = {}
        data, start, match, longest = self.data, self.start, _PADDED_START.match, self.short_bytes
        at, size = offset - start, len(data)
        while found := match(data, at):
            length = int.from_bytes(found[1] or found[2])
            first = found.end() - (8 if found[1] else 16)
            if not 16 < length <= longest or first + length > size or data[first + length - 1] != 0x37:
                break
            by_length.setdefault(length, []).append(start + first)
            at = first + length
        return by_length, start + at
