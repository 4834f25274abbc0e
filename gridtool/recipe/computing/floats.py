"""Numbers as floats of a given width, which may round a fraction but never overflow."""

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model.arrays import DType, Values, View
from gridtool.model.boxes import Box, whole
from gridtool.model.dataset import Dataset, Variable
from gridtool.model.packing import EXTENT_ATTRS, PACKING_ATTRS, missing_values
from gridtool.model.physical import physical

# Past this every float64 is whole, so being whole says nothing.
_WHOLE_IN_FLOAT64 = 2.0**53


class Floats(View):
    """Physical values times a factor. The fills that 64-bit integers keep become NaN."""

    def __init__(self, label: str, variable: Variable, dtype: DType, factor: float, is_exact: bool) -> None:
        super().__init__(variable.data, dtype)
        self.label, self.factor, self.is_exact = label, factor, is_exact
        self.missing = missing_values(variable, variable.dtype)
        self.safe_below = 2.0 ** (np.finfo(dtype).nmant + 1) if is_exact else np.inf

    def read_into(self, box: Box, out: Values) -> None:
        values = self.base.read(box)
        with np.errstate(over="ignore"):
            if self.factor == 1:
                out[...] = values
            else:
                np.multiply(values, self.factor, out=out, dtype=np.float64, casting="same_kind")
        for fill in self.missing:
            out[values == fill] = np.nan
        if max(np.fmax.reduce(out, None), -np.fmin.reduce(out, None)) >= self.safe_below:
            self._check(box, values, out)

    def _check(self, box: Box, values: Values, floats: Values) -> None:
        is_lost = np.isinf(floats) & np.isfinite(values)
        if self.is_exact and not is_lost.any():
            with np.errstate(invalid="ignore"):
                is_lost = (floats.astype(values.dtype) != values) & ~np.isnan(floats)
            is_lost &= is_lost.any() and _are_integers(values) and self._has_integers_around(box)
        if is_lost.any():
            number = str(values[is_lost].flat[0]).removesuffix(".0")
            number += f" x {self.factor:g}" if self.factor != 1 else ""
            advice = "pass --stack-dtype float64" if self.dtype.itemsize < 8 else "leave it out of --stack"
            advice = advice if self.is_exact else "lower --scale or, in a stack, pass --stack-dtype float64"
            raise GridtoolError(f"{self.label} has {number}, which {self.dtype} cannot hold; {advice}")

    def _has_integers_around(self, box: Box) -> bool:
        """A few cells of a measured field can be whole by chance, so their tile decides."""
        corner = tuple(slice(span.start, span.start + 1) for span in box)
        tile = next(self.tiling.touching(corner).tiles(), whole(self.shape))
        return self.base.dtype.kind != "f" or _are_integers(self.base.read(tile))


def as_floats(
    dataset: Dataset, name: str, dtype: DType | None = None, factor: float = 1.0, is_exact: bool = False
) -> Variable:
    """By default in the narrowest type that holds it. With `is_exact`, changing an integer is an error."""
    variable = physical(name, dataset.variables[name])
    dtype, data = np.result_type(variable.dtype, np.float32) if dtype is None else dtype, variable.data
    if (dtype, factor) != (variable.dtype, 1):
        data = Floats(f"{name} in {dataset.name}", variable, dtype, factor, is_exact)
    attrs = variable.without_attrs(*PACKING_ATTRS, *EXTENT_ATTRS).attrs
    return Variable(variable.dims, data, attrs | {"_FillValue": dtype.type("nan")}, physical=True)


def _are_integers(values: Values) -> bool:
    """Integers with missing cells are held as floats."""
    if values.dtype.kind != "f":
        return True
    present = values[np.isfinite(values)]
    return bool(((present == np.rint(present)) & (abs(present) <= _WHOLE_IN_FLOAT64)).all())
