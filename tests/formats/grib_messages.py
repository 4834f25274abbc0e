"""Small GRIB messages, made from ecCodes' samples."""

from itertools import count
from pathlib import Path

import eccodes
import numpy as np

_serials = count(1)
_GRID = {
    "Ni": 4,
    "Nj": 3,
    "latitudeOfFirstGridPointInDegrees": 20,
    "latitudeOfLastGridPointInDegrees": 0,
    "longitudeOfFirstGridPointInDegrees": 0,
    "longitudeOfLastGridPointInDegrees": 30,
    "iDirectionIncrementInDegrees": 10,
    "jDirectionIncrementInDegrees": 10,
}


def field(edition=2, sample=None, **keys):
    """A message whose values no other has. The keys are set in their order."""
    handle = eccodes.codes_grib_new_from_samples(sample or f"regular_ll_sfc_grib{edition}")
    for key, value in [*({} if sample else _GRID).items(), ("dataDate", 20240101), ("dataTime", 0)]:
        eccodes.codes_set(handle, key, value)
    if not sample and edition == 2:
        eccodes.codes_set(handle, "numberOfDataPoints", 12)
    for key, value in keys.items():
        (eccodes.codes_set_array if isinstance(value, list) else eccodes.codes_set)(handle, key, value)
    if eccodes.codes_get(handle, "gridType") != "sh":
        points = eccodes.codes_get(handle, "numberOfPoints")
        eccodes.codes_set(handle, "bitsPerValue", 16)
        eccodes.codes_set_values(handle, 16.0 * next(_serials) + np.arange(points))
    message = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return message


def aloft(name, level, edition=2, **keys):
    return field(edition, **keys, typeOfLevel="isobaricInhPa", level=level, shortName=name)


def decoded(message, key="values"):
    handle = eccodes.codes_new_from_message(message)
    values = eccodes.codes_get_array(handle, key)
    eccodes.codes_release(handle)
    return values.astype("f4") if key == "values" else values


def write(name, messages):
    Path(name).write_bytes(b"".join(messages))
    return str(name)
