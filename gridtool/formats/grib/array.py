"""An array whose last axes are a GRIB field."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gridtool.formats.grib.decoding import decode, packing_of, unpack
from gridtool.formats.grib.headers import Header
from gridtool.formats.grib.sections import CorruptError, Sections, alike, joined_2, parse
from gridtool.formats.grib.window import BLOCK_BYTES, Window
from gridtool.io.files import CALL_BYTES
from gridtool.io.places import SourceFile
from gridtool.io.source import Buffer
from gridtool.lazy import cached_property
from gridtool.model.arrays import Array, Values
from gridtool.model.boxes import Box, Shape, Tiling, shape_of, shared_tiling, whole, within
from gridtool.sizes import KiB, MiB

# For each point, ecCodes holds up to this much: integers, doubles, a bitmap of doubles and the result.
_DECODING_BYTES = 32
_WHERE = ["file", "number", "offset", "length", "count"]

# By file and offset, the fields of messages that have several.
_shared_messages: WeakKeyDictionary[SourceFile, dict[int, tuple[bytes, list[Sections]]]] = WeakKeyDictionary()


class FieldArray(Array):
    """`table` is an array of `scan.FIELD` along the leading axes, whose `file` counts in `files`.

    Its `header` is a key of `headers`. Each field's points, in the order stored, are given the shape `grid`.
    Rows that alternate are all turned to run as the first does. An absent field is NaN.
    """

    dtype = np.dtype("float32")
    is_chunked = True

    def __init__(
        self, table: Values, files: Sequence[SourceFile], headers: Mapping[int, Header], grid: Shape
    ) -> None:
        self.table, self.files, self.grid = table, files, grid
        by_grid = {it.grid: it for it in headers.values()}
        rows = {description: it.backward_rows() for description, it in by_grid.items()}
        self.backward_rows = {number: rows[it.grid] for number, it in headers.items() if rows[it.grid]}
        self.shape, self.points = (*table.shape, *grid), math.prod(grid)
        self.place = files[int(table["file"].flat[table["length"].argmax()]) if table.size else 0].place

    @cached_property
    def tiling(self) -> Tiling:
        return shared_tiling(self.shape, (1,) * self.table.ndim + self.grid)

    @property
    def is_absent(self) -> Values:  # type: ignore[override]
        return np.reshape(self.table["length"] == 0, self.table.shape + (1,) * len(self.grid))

    @cached_property
    def _stored_bytes(self) -> int:
        """The most that a field takes in its file."""
        own = np.where(self.table["count"] > 1, 8 * self.points + KiB, self.table["length"])
        return int(np.minimum(own, self.table["length"]).max(initial=0))

    @cached_property
    def _fields_at_once(self) -> int:
        """Small fields are decoded together, and distant ones asked for together."""
        room = 16 * MiB if self.place.latency_s else MiB
        return max(1, min(self.table.size, room // max(self._stored_bytes, 4 * self.points, 1)))

    def working_bytes(self, cells: int) -> int:
        together = self._fields_at_once * (3 * self._stored_bytes + 16 * self.points)
        return max(together, 3 * self._stored_bytes + _DECODING_BYTES * self.points) + BLOCK_BYTES

    def read_into(self, box: Box, out: Values) -> None:
        leading, cells = box[: self.table.ndim], box[self.table.ndim :]
        fields = shared_tiling(self.table.shape, (1,) * self.table.ndim).cropped(leading)
        for group in fields.grouped(self._fields_at_once).tiles():
            entries, target = (
                self.table[within(group, whole(self.table.shape))].reshape(-1),
                out[within(group, leading)],
            )
            is_in_place = cells == whole(self.grid) and target.flags.c_contiguous
            values = target if is_in_place else np.empty((*shape_of(group), *self.grid), self.dtype)
            self._read_fields(entries, values.reshape(len(entries), self.points))
            if self.backward_rows:
                self._turn_rows(entries["header"], values.reshape(len(entries), self.points))
            if not is_in_place:
                target[...] = values[whole(shape_of(group)) + cells]

    def message(self, entry: Values) -> bytes:
        """A message that has only the field of one entry of the table."""
        return bytes(self._fetch(tuple(int(entry[it]) for it in _WHERE)))

    def _turn_rows(self, headers: Values, values: Values) -> None:
        for header in set(headers.tolist()):
            own = np.flatnonzero(headers == header)
            for row in self.backward_rows.get(header, ()):
                values[own, row] = values[own, row][:, ::-1]

    def _read_fields(self, entries: Values, out: Values) -> None:
        out[entries["length"] == 0] = np.nan
        for rows, messages in self._messages(entries):
            for some, packing in alike(messages, packing_of):
                own = rows[some]
                if len(own) > 1 and packing and not isinstance(packing, CorruptError):
                    values = np.empty((len(own), self.points), self.dtype)
                    with suppress(CorruptError):  # one by one, we find which is
                        if unpack(messages[some], packing, values):
                            out[own] = values
                            continue
                for row, at in zip(own.tolist(), some.tolist(), strict=True):
                    try:
                        if isinstance(packing, CorruptError):
                            raise packing
                        if not (packing and unpack(messages[at : at + 1], packing, out[row : row + 1])):
                            decode(messages[at].tobytes(), out[row])
                    except CorruptError as error:
                        name = self.files[int(entries["file"][row])].name
                        raise error.at(name, int(entries["offset"][row])) from None

    def _messages(self, entries: Values) -> Iterator[tuple[Values, Values]]:
        """Positions in `entries`, with a row of bytes for each: a message that has only that field."""
        present = np.flatnonzero(entries["length"])
        if len(present) > 1 and not self.place.latency_s and (entries["count"] <= 1).all():
            files, offsets, lengths = (entries[it][present] for it in ("file", "offset", "length"))
            span = int((offsets + lengths).max() - offsets.min())
            if (files == files[0]).all() and span <= len(present) * CALL_BYTES:
                yield from self._neighbours(self.files[int(files[0])], present, offsets, lengths)
                return
        by_length: dict[int, list[tuple[int, Buffer]]] = {}
        fetched = self.place.map(self._fetch, entries[present][_WHERE].tolist())
        for row, message in zip(present.tolist(), fetched, strict=True):
            by_length.setdefault(len(message), []).append((row, message))
        for length, listed in by_length.items():
            rows, messages = zip(*listed, strict=True)
            yield np.array(rows), np.frombuffer(b"".join(messages), np.uint8).reshape(-1, length)

    def _neighbours(
        self, file: SourceFile, rows: Values, offsets: Values, lengths: Values
    ) -> Iterator[tuple[Values, Values]]:
        """Short messages that lie close together, a block of the file at a time."""
        blocks = (offsets - offsets.min()) // BLOCK_BYTES
        for block in set(blocks.tolist()):
            inside = blocks == block
            start, stop = int(offsets[inside].min()), int((offsets + lengths)[inside].max())
            data = np.frombuffer(file.open().read(start, stop - start), np.uint8)
            for length in set(lengths[inside].tolist()):
                own = inside & (lengths == length)
                yield rows[own], sliding_window_view(data, length)[offsets[own] - start]

    def _fetch(self, where: Sequence[int]) -> Buffer:
        number_of_file, number, offset, length, count = where
        file = self.files[number_of_file]
        if count <= 1:
            return file.open().read(offset, length)
        read, known = Window(file).reader(offset), _shared_messages.setdefault(file, {})
        if offset not in known:
            known[offset] = read(0, 8), parse(read).fields
        start, fields = known[offset]
        return joined_2(start, *[read(it.start, it.stop - it.start) for it in fields[number]])
