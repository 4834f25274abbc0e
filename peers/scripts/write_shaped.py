"""Usage: write_shaped.py PATH KIND. Smooth, quantised noise in one of several shapes."""

import sys

import netCDF4
import numpy as np

SHAPES = {
    "levels": {"time": 48, "level": 13, "lat": 181, "lon": 360},
    "long": {"time": 50_000, "lat": 64, "lon": 128},
    "stations": {"station": 2000, "time": 20_000},
    "ocean": {"time": 120, "lat": 540, "lon": 1080},
}
path, kind = sys.argv[1:]
dims = SHAPES[kind]
first, *rest = dims.values()
random = np.random.default_rng(0)


def smooth(shape, axes):
    values = random.standard_normal(shape, np.float32)
    for axis in axes:
        values = values.cumsum(axis) / np.float32(shape[axis] ** 0.5)
    return values


missing = False
if kind == "ocean":
    relief = smooth(rest, (0, 1))
    missing = relief > np.quantile(relief, 0.25)
with netCDF4.Dataset(path, "w") as file:
    for dim, length in dims.items():
        file.createDimension(dim, length)
    time = file.createVariable("time", "i4", ("time",))
    time.units, time[:] = "hours since 2000-01-01", np.arange(dims["time"])
    block = max(1, 2**21 // int(np.prod(rest)))
    for name in ["a"] if kind == "long" else ["a", "b"]:
        variable = file.createVariable(name, "f4", tuple(dims), fill_value=np.nan)
        pattern = 280 + 10 * smooth(rest, range(len(rest)))
        for start in range(0, first, block):
            values = pattern + smooth((min(block, first - start), *rest), (-1,))
            variable[start : start + block] = np.where(missing, np.nan, np.rint(values * 512) / 512)
