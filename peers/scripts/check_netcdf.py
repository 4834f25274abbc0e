"""check_netcdf.py SOURCE COPY CHUNKS: fail unless COPY has CHUNKS, and the source's codec and values."""

import sys

import netCDF4
import numpy as np

source, copy = netCDF4.Dataset(sys.argv[1]), netCDF4.Dataset(sys.argv[2])
chunks = [int(length) for length in sys.argv[3].split(",")]
source.set_auto_mask(False)
copy.set_auto_mask(False)
for name, variable in source.variables.items():
    if variable.ndim == len(chunks):
        assert copy[name].chunking() == chunks, (name, copy[name].chunking())
        for setting in ("zlib", "complevel", "shuffle"):
            assert copy[name].filters()[setting] == variable.filters()[setting], (name, setting)
    assert np.array_equal(copy[name][:], variable[:]), name
