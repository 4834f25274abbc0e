"""Positions that change with time count at every step."""

import numpy as np
import pytest

import gridtool
from tests.support import write_netcdf


@pytest.mark.parametrize(
    ("dims", "speed", "kind", "shape"),
    [
        ("time cell", 1, "curvilinear", [20, 30]),
        ("time cell", 0, "unstructured", [30]),
        ("cell time", 1, "track", [30, 20]),
    ],
)
def test_extent_is_that_of_all_steps(tmp_path, dims, speed, kind, shape):
    step, cell = np.meshgrid(np.arange(20.0), np.arange(30.0), indexing="ij" if dims[0] == "t" else "xy")
    lat, lon = 50 - cell, -70 - speed * step - cell / 4
    variables = {
        "time": ("time", np.arange(20), {"units": "seconds since 2024-03-28"}),
        "lat": (dims, lat, {"units": "degrees_north"}),
        "lon": (dims, lon, {"units": "degrees_east"}),
        "no2": (dims, cell, {"coordinates": "lat lon"}),
    }
    [grid] = gridtool.info(write_netcdf(tmp_path / "a.nc", variables))["grids"]
    assert (grid["kind"], grid["shape"]) == (kind, shape)
    assert (grid["longitude"]["west"], grid["longitude"]["east"]) == (lon.min(), lon.max())
