"""An array whose last axes are a GRIB field."""

from collections.abc import Sequence

import numpy as np

from gridtool.formats.grib.headers import Header
from gridtool.formats.grib.library import eccodes, opened
from gridtool.formats.grib.sections import joined_2, parse
from gridtool.io.places import SourceFile
from gridtool.lazy import cached_property
from gridtool.model.arrays import Array, Values
from gridtool.model.boxes import Box, Shape, Tiling, shared_tiling


class FieldArray(Array):
    """`table` is an array of `scan.FIELD` along the leading axes, whose `file` counts in `files`.

    Each field has the grid of `header`, and its points, in the order stored, are given the shape `grid`.
    Rows that alternate are all turned to run as the first does. An absent field is NaN.
    """

    dtype = np.dtype("float32")
    is_chunked = True

    def __init__(self, table: Values, files: Sequence[SourceFile], header: Header, grid: Shape) -> None:
        self.table, self.files, self.grid, self.row = table, files, grid, header.alternating_row
        self.shape = (*table.shape, *grid)

    @cached_property
    def tiling(self) -> Tiling:
        return shared_tiling(self.shape, (1,) * self.table.ndim + self.grid)

    def read_into(self, box: Box, out: Values) -> None:
        entries = self.table[(*box[: self.table.ndim], ...)]
        for index in np.ndindex(entries.shape):
            file, number, offset, length, *_ = entries.item(index)
            if not length:
                out[index] = np.nan
                continue
            data = bytes(self.files[file].open().read(offset, length))
            message = parse(lambda at, n, data=data: data[at : at + n])
            if message.edition == 2:
                data = joined_2(data[:8], *(data[it] for it in message.fields[number]))
            with opened(data) as handle:
                eccodes().codes_set(handle, "missingValue", np.nan)
                values = eccodes().codes_get_values(handle).astype("f4")
            if self.row:
                rows = values.reshape(-1, self.row)
                rows[1::2] = rows[1::2, ::-1]
            out[index] = values.reshape(self.grid)[box[self.table.ndim :]]
