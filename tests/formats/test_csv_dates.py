"""A date that many rows share is spelled as one that has a row to itself."""

import csv
from datetime import datetime

import netCDF4
import numpy as np
import polars as pl
import pytest
import xarray

import gridtool
from tests.support import write_netcdf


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
    waits = np.array([6, "NaT"], "m8[h]").astype("m8[ns]")
    encoding["wait"] = {"units": "hours", "dtype": "i8"}
    xarray.Dataset({"seen": ("x", times), "wait": ("x", waits)}).to_netcdf(
        tmp_path / "a.nc", encoding=encoding
    )
    gridtool.convert(tmp_path / "a.nc", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        rows = [(row["seen"], row["wait"]) for row in csv.DictReader(file)]
    assert rows == [("2020-01-01 06:00:00", "6"), ("", "")]
    gridtool.convert(tmp_path / "a.nc", tmp_path / "out.parquet")
    rows = pl.read_parquet(tmp_path / "out.parquet", columns=["seen", "wait"]).rows()
    assert rows == [(datetime(2020, 1, 1, 6), 6), (None, None)]


@pytest.mark.parametrize("dtype", ["i4", "i8", "f8"])
@pytest.mark.parametrize(("suffix", "read"), [("csv", pl.read_csv), ("parquet", pl.read_parquet)])
def test_times_too_far_for_dates_stay_numbers(tmp_path, dtype, suffix, read):
    """An ice sheet's history starts before the last ice age. An unwritten cell is no such time."""
    attrs, fill = {"units": "days since 2000-01-01", "calendar": "noleap"}, netCDF4.default_fillvals[dtype]
    columns = {"far": [-125_000 * 365, 0, fill], "near": [1, 0, fill]}
    write_netcdf(tmp_path / "a.nc", {name: ("x", np.array(it, dtype), attrs) for name, it in columns.items()})
    gridtool.convert(tmp_path / "a.nc", dest := tmp_path / f"out.{suffix}")
    assert read(dest)["far"].to_list() == [-125_000 * 365, 0, None]
    assert read(dest)["near"].to_list() == ["2000-01-02 00:00:00", "2000-01-01 00:00:00", None]


@pytest.mark.parametrize("first", ["2020-01-01", "1960-01-01T06:00:59.999999901", "2020-01-01T00:00:00.25"])
def test_nanoseconds_are_kept_whatever_they_count_from(tmp_path, first):
    times = np.datetime64(first, "ns") + np.array([0, 1, 10**12 + 7], "m8[ns]")
    xarray.Dataset({"seen": ("x", times)}).to_netcdf(tmp_path / "a.nc")  # which counts from the first
    gridtool.convert(tmp_path / "a.nc", tmp_path / "out.parquet")
    np.testing.assert_array_equal(pl.read_parquet(tmp_path / "out.parquet")["seen"].to_numpy(), times)
