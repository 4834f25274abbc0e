"""A date that many rows share is spelled as one that has a row to itself."""

import csv

import netCDF4
import numpy as np
import pytest
import xarray

import gridtool


@pytest.mark.parametrize("cells", [1, 3])
def test_every_row_has_its_date(tmp_path, cells):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
        file.createDimension("time", 4), file.createDimension("x", cells)
        file.createVariable("v", "f4", ("time", "x"))[:] = 1
        seen = file.createVariable("seen", "f8", ("time",), fill_value=-1)
        seen.units, seen[:] = "seconds since 2000-01-01", [0, 1.25, -1, 0]
    gridtool.convert(tmp_path / "in.nc", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        found = [row["seen"] for row in csv.DictReader(file)]
    dates = ["2000-01-01 00:00:00", "2000-01-01 00:00:01.250", "", "2000-01-01 00:00:00"]
    assert found == np.repeat(dates, cells).tolist()


@pytest.mark.parametrize("units", ["hours since 2020-01-01", "nanoseconds since 1970-01-01"])
@pytest.mark.parametrize("calendar", ["standard", "proleptic_gregorian"])
def test_the_missing_time_that_xarray_writes_is_an_empty_cell(tmp_path, units, calendar):
    times = np.array(["2020-01-01T06", "NaT"], "M8[ns]")
    encoding = {"seen": {"units": units, "calendar": calendar, "dtype": "i8"}}
    xarray.Dataset({"seen": ("x", times), "v": ("x", [1, 2])}).to_netcdf(tmp_path / "a.nc", encoding=encoding)
    gridtool.convert(tmp_path / "a.nc", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        assert [row["seen"] for row in csv.DictReader(file)] == ["2020-01-01 06:00:00", ""]
