"""write_packed.py SOURCE DEST: the same fields as int16 in NetCDF-3, as ERA5 was long served."""

import sys

import xarray as xr

source, dest = sys.argv[1:]
dataset = xr.open_dataset(source, decode_times=False, cache=False).drop_encoding()
for variable in dataset.data_vars.values():
    low, high = float(variable.min()), float(variable.max())
    variable.encoding = {
        "dtype": "int16",
        "scale_factor": (high - low) / 65532,
        "add_offset": (high + low) / 2,
        "_FillValue": -32767,
    }
dataset.to_netcdf(dest, format="NETCDF3_64BIT")
