"""write_tiny_files.py FOLDER COUNT: NetCDF-4 files of one small map each, a thousand to a subfolder.

One is written by netCDF4. The others are its bytes with another time and other values, which is quick.
"""

import sys
from pathlib import Path

import netCDF4
import numpy as np

folder, count = Path(sys.argv[1]), int(sys.argv[2])
folder.mkdir()
hours, cells = np.float64(123456.789), np.random.default_rng(0).random((1, 10, 20), np.float32)
with netCDF4.Dataset(first := folder / "first.nc", "w") as file:
    for dim, length in zip(("time", "y", "x"), cells.shape, strict=True):
        file.createDimension(dim, length)
    file.createVariable("time", "f8", "time")[:] = hours
    file["time"].units = "hours since 2000-01-01"
    file.createVariable("t2m", "f4", ("time", "y", "x"), chunksizes=cells.shape)[:] = cells
stored = first.read_bytes()
first.unlink()
assert stored.count(hours.tobytes()) == stored.count(cells.tobytes()) == 1
for step in range(count):
    path = folder / f"{step // 1000:03}" / f"{step:06}.nc"
    path.parent.mkdir(exist_ok=True)
    dated = stored.replace(hours.tobytes(), np.float64(step).tobytes())
    path.write_bytes(dated.replace(cells.tobytes(), (cells + step).tobytes()))
