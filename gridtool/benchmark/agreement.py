"""Whether two methods delivered the same values of a grid."""

import numpy as np

from gridtool.model.arrays import DType, Values
from gridtool.model.dataset import Attrs

_BLOCK_VALUES = 1 << 18


def count_differences(values: Values, expected: Values, stored_dtype: DType, attrs: Attrs) -> int:
    """Cells of a variable in which `values` differs from xarray's `expected` by more than it may.

    Packed values may differ by rounding, and netCDF's default fill, which xarray keeps, may be NaN.
    Everything else must be equal.
    """
    import netCDF4

    if values.dtype.kind != "f":
        return int(np.count_nonzero(values != expected))
    scale, offset = (
        float(np.ravel(attrs.get(*pair))[0]) for pair in (("scale_factor", 1), ("add_offset", 0))
    )
    rounding = 0 if (scale, offset) == (1, 0) else 2 * float(np.finfo(np.float32).eps)
    stored_fill = float(netCDF4.default_fillvals.get(stored_dtype.str[1:], np.nan))
    default_fill = values.dtype.type(stored_fill * scale + offset)

    def close(left: Values, right: Values) -> Values:
        return np.isclose(left, right, rtol=rounding, atol=2 * rounding * abs(offset), equal_nan=True)

    def differing(left: Values, right: Values) -> int:
        return int(np.count_nonzero(~(close(left, right) | np.isnan(left) & close(right, default_fill))))

    cuts = range(_BLOCK_VALUES, values.size, _BLOCK_VALUES)
    return sum(map(differing, np.split(values.ravel(), cuts), np.split(expected.ravel(), cuts)))
