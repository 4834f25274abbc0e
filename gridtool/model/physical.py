"""A view of a dataset in physical values: masked and scaled."""

from dataclasses import replace

import numpy as np

from gridtool.model.arrays import Array, Values, View
from gridtool.model.boxes import Box
from gridtool.model.dataset import Dataset, Variable
from gridtool.model.packing import Packing, packing_of, physical_attrs
from gridtool.sizes import MiB


class Unpacked(View):
    def __init__(self, base: Array, packing: Packing) -> None:
        super().__init__(base, packing.physical)
        self.packing = packing

    def working_bytes(self, cells: int) -> int:
        stored = 0 if self.dtype == self.base.dtype else cells * self.base.dtype.itemsize
        return self.base.working_bytes(cells) + stored + 2 * MiB

    def read_into(self, box: Box, out: Values) -> None:
        if self.dtype == self.base.dtype:
            self.base.read_into(box, out)
            self.packing.unpack(out, out)
        else:
            self.packing.unpack(self.base.read(box), out)


class Merged(View):
    """The final value of each cell, or where that is missing, the preliminary one."""

    def __init__(self, final: Array, preliminary: Array, packing: Packing) -> None:
        super().__init__(final)
        self.preliminary, self.packing = preliminary, packing

    def is_missing(self, stored: Values) -> Values:
        is_missing = np.asarray(stored != stored)
        for value in self.packing.missing:
            is_missing |= stored.view(self.packing.stored) == value
        return is_missing

    def read_into(self, box: Box, out: Values) -> None:
        self.base.read_into(box, out)
        if (is_missing := self.is_missing(out)).any():
            np.copyto(out, self.preliminary.read(box), where=is_missing)


def physical(name: str, variable: Variable) -> Variable:
    if variable.physical:
        return variable
    packing = packing_of(name, variable)
    changes = packing.missing or packing.is_scaled or packing.physical != variable.dtype
    data = Unpacked(variable.data, packing) if changes else variable.data
    return Variable(variable.dims, data, physical_attrs(variable, packing), variable.enum, physical=True)


def unpacked(dataset: Dataset) -> Dataset:
    return replace(dataset, variables={name: physical(name, it) for name, it in dataset.variables.items()})
