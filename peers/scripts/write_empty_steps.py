"""write_empty_steps.py SOURCE DEST COUNT: the COUNT steps that follow a NetCDF file's, all missing."""

import sys

import netCDF4
import numpy as np

count = int(sys.argv[3])
with netCDF4.Dataset(sys.argv[1]) as source, netCDF4.Dataset(sys.argv[2], "w") as dest:
    for name, dim in source.dimensions.items():
        dest.createDimension(name, count if name == "time" else len(dim))
    for name, variable in source.variables.items():
        attrs, chunks = variable.__dict__, variable.chunking() if variable.ndim > 1 else None
        fill = attrs.pop("_FillValue", None)
        own = dest.createVariable(
            name, variable.dtype, variable.dimensions, chunksizes=chunks, fill_value=fill
        )
        own.setncatts(attrs)
        if name == "time":
            own[:] = variable[-1] + (variable[1] - variable[0]) * np.arange(1, count + 1)
        elif variable.ndim == 1:
            own[:] = variable[:]
