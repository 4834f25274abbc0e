"""xarray_coarsen.py SOURCE DEST STEPS: means of 4 x 4 cells, weighted by area, with xarray and Dask.

Each task takes STEPS steps. With `check` for STEPS, fail unless DEST has those means.
"""

import sys

import numpy as np
import xarray as xr
import zarr

source, dest, steps = sys.argv[1:]


def coarsened(dataset):
    latitudes = np.radians(dataset.latitude.astype("f8"))
    half = abs(float(latitudes[1] - latitudes[0])) / 2
    north, south = (np.sin((latitudes + it).clip(-np.pi / 2, np.pi / 2)) for it in (half, -half))
    areas = (north - south).astype("f4")

    def sums(it):
        return it.coarsen(latitude=4, longitude=4, boundary="pad").sum()

    return sums(dataset * areas) / sums(dataset.notnull() * areas)


if steps == "check":
    sample = {"time": [0, -1]}
    found = xr.open_dataset(dest, engine="zarr").isel(sample)
    xr.testing.assert_allclose(found, coarsened(xr.open_dataset(source).isel(sample)), rtol=1e-5, atol=1e-4)
else:
    means = coarsened(xr.open_dataset(source, chunks={"time": int(steps)}))
    lz4 = zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
    means.to_zarr(dest, encoding={name: {"compressors": [lz4]} for name in means.data_vars})
