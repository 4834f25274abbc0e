"""check_grib.py SOURCE STORE: fail unless the store has ecCodes' values at the first, middle and last steps.

Tools differ in their names for the variables, and in the last bit.
"""

import sys

import eccodes
import numpy as np
import xarray as xr

source, store = sys.argv[1:]
variables = list(xr.open_dataset(store, engine="zarr").data_vars.values())
offsets = list(eccodes.codes_extract_offsets(source, eccodes.CODES_PRODUCT_GRIB))
steps = len(offsets) // 4
assert [len(it) for it in variables] == [steps] * 4
for step in (0, steps // 2, steps - 1):
    stored = [it[step].values.ravel() for it in variables]
    for offset in offsets[4 * step : 4 * step + 4]:
        with open(source, "rb") as file:
            file.seek(offset)
            expected = eccodes.codes_get_values(eccodes.codes_grib_new_from_file(file))
        assert any(np.allclose(it, expected, rtol=1e-6, atol=1e-6) for it in stored)
