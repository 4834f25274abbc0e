"""write_grib.py SOURCE DEST simple|ccsds|tiny: the same fields as GRIB at 16 bits.

`simple` is GRIB 1 as ERA5 comes, and `ccsds` GRIB 2 as ECMWF's open data does. `tiny` is `simple` on 9 x 21
points, with the steps repeated to fill a year.
"""

import sys
from datetime import datetime, timedelta

import eccodes
import numpy as np
import xarray as xr

source, dest, kind = sys.argv[1:]
dataset = xr.open_dataset(source, cache=False)
if kind == "tiny":
    dataset = dataset.isel(latitude=slice(40, 49), longitude=slice(21)).load()
latitudes, longitudes = dataset.latitude.values.tolist(), dataset.longitude.values.tolist()

handle = eccodes.codes_grib_new_from_samples(f"regular_ll_sfc_grib{2 if kind == 'ccsds' else 1}")
keys = {
    "Ni": len(longitudes),
    "Nj": len(latitudes),
    "latitudeOfFirstGridPointInDegrees": latitudes[0],
    "latitudeOfLastGridPointInDegrees": latitudes[-1],
    "longitudeOfFirstGridPointInDegrees": longitudes[0],
    "longitudeOfLastGridPointInDegrees": longitudes[-1],
    "iDirectionIncrementInDegrees": longitudes[1] - longitudes[0],
    "jDirectionIncrementInDegrees": latitudes[0] - latitudes[1],
    "packingType": "grid_ccsds" if kind == "ccsds" else "grid_simple",
}
for key, value in keys.items():
    eccodes.codes_set(handle, key, value)
handles = [eccodes.codes_clone(handle) for _ in dataset.data_vars]
for own, name in zip(handles, ("2t", "10u", "10v", "msl"), strict=True):
    eccodes.codes_set(own, "shortName", name)

steps = dataset.sizes["time"]
fields = [it.values if kind == "tiny" else it.variable for it in dataset.data_vars.values()]
with open(dest, "wb") as file:
    for step in range(8760 if kind == "tiny" else steps):
        time = datetime(2021, 1, 1) + timedelta(hours=step)
        for own, field in zip(handles, fields, strict=True):
            eccodes.codes_set(own, "dataDate", int(f"{time:%Y%m%d}"))
            eccodes.codes_set(own, "dataTime", 100 * time.hour)
            eccodes.codes_set(own, "bitsPerValue", 16)
            eccodes.codes_set_values(own, np.ravel(field[step % steps]).astype(float))
            eccodes.codes_write(own, file)
