"""The short cuts of an update give the values that the long way would."""

import numpy as np
import pytest
import xarray as xr

import gridtool


def _field(steps, dims=("time", "y", "x")):
    values = np.random.default_rng(0).random((steps, 128, 130), np.float32)
    times = np.datetime64("2020-01-01", "ns") + np.arange(steps) * np.timedelta64(1, "h")
    return xr.DataArray(values, {"time": times}, ("time", "y", "x")).transpose(*dims)


@pytest.mark.parametrize("dims", [("time", "y", "x"), ("y", "time", "x")])
def test_steps_kept_from_the_comparison_land_in_their_place(tmp_path, dims):
    data, store = xr.Dataset({"a": _field(12, dims), "b": -_field(12, dims)}), tmp_path / "s.zarr"
    data.to_netcdf(tmp_path / "old.nc")
    gridtool.convert(tmp_path / "old.nc", store, update=True, zarr_format=2, chunks="time=1")
    data["a"][{"time": [3, 4, 5, 8]}] += 1
    data["b"][{"time": 6, "y": 1, "x": 1}] = 5  # one cell, which a sample misses
    data.isel(time=slice(2, 10)).to_netcdf(tmp_path / "new.nc")
    assert gridtool.convert(tmp_path / "new.nc", store, update=True).changes.steps.replaced == 5
    xr.testing.assert_equal(xr.open_dataset(store, engine="zarr"), data)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_new_variable_is_missing_in_every_part_that_it_does_not_reach(tmp_path, zarr_format):
    store, times = tmp_path / "s.zarr", np.datetime64("2020-01-01", "ns") + np.arange(43) * 3600 * 10**9
    old = xr.DataArray(np.zeros((43, 1000, 1000), np.float32), {"time": times}, ("time", "y", "x"))
    old.to_dataset(name="a").to_netcdf(tmp_path / "old.nc")
    gridtool.convert(tmp_path / "old.nc", store, update=True, zarr_format=zarr_format)
    (old[15:17] + 1).to_dataset(name="b").to_netcdf(tmp_path / "new.nc")
    gridtool.convert(tmp_path / "new.nc", store, update=True)
    expected = (old[15:17, -1] + 1).reindex(time=times)
    xr.testing.assert_equal(xr.open_dataset(store, engine="zarr")["b"][:, -1], expected)
