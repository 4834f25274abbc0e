"""The types that NetCDF has."""

from gridtool.model.arrays import TEXT, DType


def can_hold(dtype: DType) -> bool:
    return dtype == TEXT or dtype.kind in "iu" or dtype.str[1:] in ("f4", "f8", "S1")
