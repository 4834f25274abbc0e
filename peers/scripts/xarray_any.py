"""xarray_any.py SOURCE DEST maps|series: tuned xarray for a file of any shape, in memory and on threads."""

import sys

import xarray as xr
import zarr

source, dest, access = sys.argv[1:]
dataset = xr.open_dataset(source, decode_cf=False).load()
lz4, encoding = zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"), {}
for name, variable in dataset.data_vars.items():
    steps, *rest = variable.shape
    if access == "maps":
        chunks = (min(steps, max(1, 2**20 * steps // variable.size)), *rest)
    else:
        chunks = (min(steps, 2**18), *[1] * len(rest[:-2]), *(min(n, 32) for n in rest[-2:]))
    encoding[name] = {"compressors": [lz4], "chunks": chunks}
dataset.to_zarr(dest, encoding=encoding)
