"""`--keepbits`: round away mantissa bits, so that what is left compresses well."""

from dataclasses import replace
from typing import Any

import numpy as np
from numcodecs import BitRound

from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.arrays import Array, Values, View
from gridtool.model.boxes import Box
from gridtool.model.dataset import Dataset, listing
from gridtool.model.packing import packing_of


class Rounded(View):
    def __init__(self, base: Array, bits: int, missing: tuple[Any, ...]) -> None:
        super().__init__(base)
        self.codec, self.missing = BitRound(bits), missing

    def read_into(self, box: Box, out: Values) -> None:
        self.base.read_into(box, out)
        rounded = self.codec.encode(out).view(self.dtype)
        # Rounding must neither make a missing value valid, nor a valid one missing or infinite.
        safe = np.isfinite(out) & np.isfinite(rounded)
        for value in self.missing:
            safe &= (out != value) & (rounded != value)
        np.copyto(out, rounded, where=safe)


def rounded(dataset: Dataset, bits: int) -> Dataset:
    """Coordinates, their bounds and times keep every bit."""
    if not 0 <= bits <= 52:
        raise GridtoolError(f"--keepbits {bits}: give 0 to 52; float32 has 23")
    variables, packed = dict(dataset.variables), []
    for name in roles.fields(dataset):
        variable = variables[name]
        packing = packing_of(name, replace(variable, physical=False))
        if variable.dtype.kind == "f" and bits < np.finfo(variable.dtype).nmant:
            variables[name] = replace(variable, data=Rounded(variable.data, bits, packing.missing))
        elif variable.dtype.kind != "f" and packing.is_scaled:
            packed.append(name)
    note = (
        f"--keepbits leaves the packed integers of {listing(packed)} as they are; add --unpack to round them"
    )
    return replace(dataset, variables=variables, notes=dataset.notes + ((note,) if packed else ()))
