"""NetCDF-3 and NetCDF-4. netCDF4 reads the header; values are fetched by byte range where they can be."""

from gridtool.model.arrays import TEXT, DType


def can_hold(dtype: DType) -> bool:
    return dtype == TEXT or dtype.kind in "iu" or dtype.str[1:] in ("f4", "f8", "S1")
