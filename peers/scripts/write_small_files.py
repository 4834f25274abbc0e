"""write_small_files.py FOLDER COUNT: the grid of `gridtool sample` at 181 x 360, a file for each step."""

import sys
from pathlib import Path

import xarray as xr

from gridtool.benchmark.weather import write_grid

folder, count = Path(sys.argv[1]), int(sys.argv[2])
folder.mkdir()
whole = folder / "whole.nc"
write_grid(whole, (count, 181, 360))
with xr.open_dataset(whole, decode_cf=False) as dataset:
    for step in range(count):
        dataset.isel(time=[step]).to_netcdf(folder / f"{step:04}.nc")
whole.unlink()
