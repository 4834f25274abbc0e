"""GRIB 1 and 2, read with ecCodes."""
