"""`--keepbits`: round away mantissa bits, so that what is left compresses well."""

from dataclasses import replace

import numpy as np
from numcodecs import BitRound

from gridtool.model import roles
from gridtool.model.arrays import Array, Scalar, Values, View
from gridtool.model.boxes import Box
from gridtool.model.dataset import Dataset, Variable, listing
from gridtool.model.packing import RANGE_ATTRS, packing_of


class Rounded(View):
    def __init__(self, base: Array, bits: int, missing: tuple[object, ...], limits: list[Scalar]) -> None:
        super().__init__(base)
        self.codec, self.missing, self.limits = BitRound(bits), missing, limits

    def read_into(self, box: Box, out: Values) -> None:
        self.base.read_into(box, out)
        rounded = self.codec.encode(out).view(self.dtype)
        # Rounding must neither make a missing value valid, nor a valid one missing or infinite.
        safe = np.isfinite(out) & np.isfinite(rounded)
        for value in self.missing:
            safe &= (out != value) & (rounded != value)
        for limit in self.limits:
            safe &= ((out < limit) == (rounded < limit)) & ((out > limit) == (rounded > limit))
        np.copyto(out, rounded, where=safe)


def _is_exact(variable: Variable) -> bool:
    keys = variable.attrs.keys()
    is_count = variable.dtype.kind in "iu" and not keys & {"scale_factor", "add_offset"}
    return is_count or bool(keys & {"flag_values", "flag_masks"})


def rounded(dataset: Dataset, bits: int, stored: Dataset) -> Dataset:
    """Coordinates, times, flags and what was a plain integer when `stored` keep every bit."""
    variables, packed = dict(dataset.variables), []
    spared = roles.positions(dataset) | {name for name, it in stored.variables.items() if _is_exact(it)}
    for name in (name for name in roles.fields(dataset) if name not in spared):
        variable = variables[name]
        packing = packing_of(name, replace(variable, physical=False))
        if variable.dtype.kind == "f" and bits < np.finfo(variable.dtype).nmant:
            ranges = (np.ravel(variable.attrs.get(attr, ())) for attr in RANGE_ATTRS)
            limits = [limit for it in ranges if it.dtype.kind in "iuf" for limit in it]
            variables[name] = replace(variable, data=Rounded(variable.data, bits, packing.missing, limits))
        elif variable.dtype.kind != "f" and packing.is_scaled:
            packed.append(name)
    if packed:
        note = f"--keepbits leaves the packed integers of {listing(packed)} as they are"
        dataset = dataset.noting(f"{note}; add --unpack to round them")
    return replace(dataset, variables=variables)
