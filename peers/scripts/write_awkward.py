"""write_awkward.py PATH KIND SCALE: about SCALE times 25 MB of smooth values, stored in an awkward way."""

import sys

import netCDF4
import numpy as np

path, kind, scale = sys.argv[1], sys.argv[2], int(sys.argv[3])
# The dimensions, the number of variables, and the chunks; None is contiguous.
dims, count, chunks = {
    "levels": ({"time": 4 * scale, "level": 13, "lat": 181, "lon": 360}, 2, (1, 7, 91, 180)),
    "long": ({"time": 500 * scale, "lat": 64, "lon": 128}, 1, (1, 64, 128)),
    "contiguous": ({"time": 24 * scale, "lat": 361, "lon": 720}, 1, None),
    "one-chunk": ({"time": 24 * scale, "lat": 361, "lon": 720}, 1, (24 * scale, 361, 720)),
    "across": ({"time": 24 * scale, "lat": 361, "lon": 720}, 1, (24 * scale, 19, 19)),
    "ocean": ({"time": 12 * scale, "lat": 540, "lon": 1080}, 1, (1, 540, 1080)),
    "variables": ({"time": 2 * scale, "lat": 72, "lon": 144}, 300, (1, 72, 144)),
    "station": ({"time": 1_000_000 * scale}, 4, (1024,)),
    "stations": ({"time": 20_000 * scale, "station": 100}, 2, (1, 100)),
    "tiles": ({"time": 48 * scale, "lat": 181, "lon": 360}, 2, (1, 16, 16)),
    "tiny": ({"time": 6 * scale, "lat": 36, "lon": 72}, 1, (1, 36, 72)),
}[kind]
shape, random = tuple(dims.values()), np.random.default_rng(0)
with netCDF4.Dataset(path, "w") as file:
    for dim, length in dims.items():
        file.createDimension(dim, length)
    time = file.createVariable("time", "i4", ("time",))
    time.units, time[:] = "minutes since 2000-01-01", np.arange(dims["time"])
    for number in range(count):
        values = 280 + np.rint(random.standard_normal(shape, np.float32).cumsum(-1) * 16) / 256
        if kind == "ocean":
            values[..., 270:] = np.nan
        storage = {"zlib": True, "complevel": 1, "chunksizes": chunks} if chunks else {}
        variable = file.createVariable(f"v{number}", "f4", tuple(dims), fill_value=np.nan, **storage)
        step = chunks[0] * 1000 if chunks else len(values)  # HDF5 needs memory for each chunk of a write
        for start in range(0, len(values), step):
            variable[start : start + step] = values[start : start + step]
