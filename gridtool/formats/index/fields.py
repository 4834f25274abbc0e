"""A GRIB variable of an index, which needs no header and so, for simple packing, no ecCodes."""

import math

import numpy as np

from gridtool.formats.grib.array import FieldArray
from gridtool.formats.grib.scan import FIELD
from gridtool.formats.index.files import IndexedFiles
from gridtool.formats.index.records import Messages
from gridtool.lazy import cached_property
from gridtool.model.arrays import Values


class StoredFields(FieldArray):
    def __init__(self, files: IndexedFiles, node: Messages) -> None:
        self.files, self.catalog, self.node, self.place = files, files.catalog, node, files.place
        self.grid, self.shape, self.points = node.grid, (*node.shape, *node.grid), math.prod(node.grid)
        self.backward_rows = {header: [slice(*it) for it in rows] for header, rows in node.backward_rows}
        if self.points >= 2**32:
            raise ValueError("GRIB has no such grid")

    @cached_property
    def table(self) -> Values:  # type: ignore[override]
        with self.catalog.parsing():
            table = np.frombuffer(self.catalog.blob(self.node.table), FIELD).reshape(self.node.shape)
            if (table["length"] < 0).any() or (table["number"] >= table["count"].clip(1)).any():
                raise ValueError("a field is not in its message")
        return table
