"""Numbers as floats of a given width, which may round a fraction but never changes an integer."""

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model.arrays import DType, Values, View
from gridtool.model.boxes import Box, whole
from gridtool.model.dataset import Variable
from gridtool.model.packing import missing_values

# Past this every float64 is whole, so being whole says nothing.
_WHOLE_IN_FLOAT64 = 2.0**53


class Floats(View):
    """The physical values of `variable`. The fills that 64-bit integers keep become NaN."""

    def __init__(self, label: str, variable: Variable, dtype: DType) -> None:
        super().__init__(variable.data, dtype)
        self.label, self.missing = label, missing_values(variable, variable.dtype)
        self.exact_below = 2.0 ** (np.finfo(dtype).nmant + 1)

    def read_into(self, box: Box, out: Values) -> None:
        values = self.base.read(box)
        with np.errstate(over="ignore"):
            out[...] = values
        for fill in self.missing:
            out[values == fill] = np.nan
        if max(np.fmax.reduce(out, None), -np.fmin.reduce(out, None)) >= self.exact_below:
            self._check(box, values, out)

    def _check(self, box: Box, values: Values, floats: Values) -> None:
        is_lost = np.isinf(floats) & np.isfinite(values)
        if not is_lost.any():
            with np.errstate(invalid="ignore"):
                is_lost = (floats.astype(values.dtype) != values) & ~np.isnan(floats)
            if not (is_lost.any() and _are_integers(values) and self._has_integers_around(box)):
                return
        number = values[is_lost].flat[0].item()
        advice = "pass --stack-dtype float64" if self.dtype.itemsize < 8 else "leave it out of --stack"
        raise GridtoolError(
            f"--stack: {self.label} has {str(number).removesuffix('.0')}, "
            f"which {self.dtype} cannot hold; {advice}"
        )

    def _has_integers_around(self, box: Box) -> bool:
        """A few cells of a measured field can be whole by chance, so their tile decides."""
        corner = tuple(slice(span.start, span.start + 1) for span in box)
        tile = next(self.tiling.touching(corner).tiles(), whole(self.shape))
        return self.base.dtype.kind != "f" or _are_integers(self.base.read(tile))


def _are_integers(values: Values) -> bool:
    """Integers with missing cells are held as floats."""
    if values.dtype.kind != "f":
        return True
    present = values[np.isfinite(values)]
    return bool(((present == np.rint(present)) & (abs(present) <= _WHOLE_IN_FLOAT64)).all())
