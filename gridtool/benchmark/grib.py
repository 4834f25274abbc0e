"""The baseline for GRIB: ecCodes, message by message."""

from pathlib import Path

import numpy as np

from gridtool.formats.builtin import GRIB
from gridtool.formats.grib.array import FieldArray
from gridtool.formats.grib.library import Handle, calling
from gridtool.formats.together import Request
from gridtool.model.arrays import Values
from gridtool.model.boxes import Box


def locate_fields(files: list[Path], overlap: str) -> dict[str, FieldArray]:
    dataset = GRIB.open_parts(list(map(GRIB.read_part, files)), Request(overlap=overlap))
    return {name: it.data for name, it in dataset.variables.items() if isinstance(it.data, FieldArray)}


def read_with_eccodes(array: FieldArray, index: Box, out: Values) -> None:
    """Only where each message lies is taken from `array`. The file is opened anew for each."""
    leading, cells = index[: array.table.ndim], index[array.table.ndim :]
    entries = np.asarray(array.table[leading])
    for at in np.ndindex(entries.shape):
        if not entries[at]["length"]:
            out[at] = np.nan
            continue
        message = array.message(np.asarray(entries[at]))
        array.files[int(entries["file"][at])].close()
        with calling():
            values = Handle(message).values(array.points)
        for row in array.backward_rows.get(int(entries["header"][at]), ()):
            values[row] = values[row][::-1]
        out[at] = values.reshape(array.grid)[cells]
