"""One rule says which variables hold latitudes and longitudes."""

import numpy as np
import pytest

import gridtool
from gridtool.model import roles
from gridtool.model.arrays import InMemory
from gridtool.model.dataset import Variable
from tests.support import write_netcdf


@pytest.mark.parametrize(
    ("name", "attrs", "expected"),
    [
        ("y", {"units": "degree_N"}, "latitude"),
        ("x", {"standard_name": "longitude"}, "longitude"),
        ("XLONG_U", {}, "longitude"),
        ("ULAT", {"units": "degrees"}, "latitude"),
        ("latEdge", {"units": "radians"}, "latitude"),
        ("lat", {"standard_name": "grid_latitude", "units": "degrees_north"}, None),
        ("model/rlon", {"units": "degrees_east"}, None),
        ("flux_long", {"units": "W m-2"}, None),
        ("sst_long_mean", {"units": "degC"}, None),
    ],
)
def test_what_holds_an_angle(name, attrs, expected):
    assert roles.angle(name, Variable(("n",), InMemory(np.zeros(1)), attrs)) == expected


def test_a_named_field_keeps_positions_that_have_no_units(tmp_path):
    north, east = np.meshgrid([50.0, 51], [3.0, 4], indexing="ij")
    values = {"XLAT": ("y x", north), "XLONG": ("y x", east), "v": ("y x", north * east)}
    write_netcdf(tmp_path / "a.nc", values)
    with gridtool.open_grid(tmp_path / "a.nc") as grid:
        assert grid.at(51, 4, "v")["v"] == 204
