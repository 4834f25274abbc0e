import pickle

import dask.array
import numpy as np
import pytest
import xarray as xr

import gridtool
from tests.support import write_netcdf, write_weather


@pytest.mark.parametrize("name", ["in.nc", "a.zarr", "a.raw"])
@pytest.mark.parametrize("chunks", [None, {}, {"time": -1}])
def test_equals_xarrays_own_reading(tmp_path, name, chunks):
    source = write_weather(tmp_path / "in.nc", attrs={"title": "T"})
    if name != "in.nc":
        gridtool.convert(source, tmp_path / name)
    with (
        xr.open_dataset(tmp_path / name, engine="gridtool", chunks=chunks) as found,
        xr.open_dataset(source) as expected,
    ):
        assert chunks is None or isinstance(found["t2m"].data, dask.array.Array)
        picks = {"time": [5, 1, 1], "lat": slice(None, None, -2), "lon": 3}
        xr.testing.assert_identical(pickle.loads(pickle.dumps(found)).isel(picks), expected.isel(picks))
        found.to_netcdf(tmp_path / "again.nc")


def test_nothing_is_read_until_it_is_wanted(tmp_path):
    grid = gridtool.open_grid(write_weather(tmp_path / "a.nc", lats=100, lons=100), prefetch=False)
    dataset = grid.to_xarray()
    before = grid.stats.misses
    dataset["t2m"].sel(time="2000-01-01T03").load()
    assert grid.stats.misses == before + 1 and before < 12


def test_stored_values_and_dropped_variables(tmp_path):
    options = {"mask_and_scale": False, "decode_times": False, "drop_variables": ["t2m"]}
    source = write_weather(tmp_path / "a.nc")
    xr.testing.assert_identical(
        xr.open_dataset(source, engine="gridtool", **options), xr.load_dataset(source, **options)
    )


def test_times_that_xarray_refuses_or_misreads(tmp_path):
    units = {"month": "months since 1958-1-1", "time": "seconds since 2021-09-22 15:00:06 0:00"}
    source = write_netcdf(tmp_path / "a.nc", {name: (name, [1], {"units": it}) for name, it in units.items()})
    found = xr.open_dataset(source, engine="gridtool")
    assert found["time"].values[0] == np.datetime64("2021-09-22T15:00:07") and found["month"].values[0] == 1


def test_it_takes_no_file_unasked(tmp_path):
    assert not xr.backends.list_engines()["gridtool"].guess_can_open(write_weather(tmp_path / "a.nc"))


def test_dask_tells_a_rewritten_file_from_the_old_one(tmp_path):
    def opened(value):
        write_netcdf(tmp_path / "new.nc", {"v": ("x", [value])}).replace(tmp_path / "a.nc")
        return gridtool.open_grid(tmp_path / "a.nc").to_xarray(chunks={})["v"].persist()

    assert (opened(1.0) - opened(3.0)).values.tolist() == [-2]


def test_a_tree_of_groups(tmp_path):
    tree = xr.DataTree.from_dict(
        {"/": xr.Dataset(coords={"x": [1, 2]}), "/a/b": xr.Dataset({"v": ("x", [3.0, 4])})}
    )
    tree.to_netcdf(tmp_path / "a.nc")
    xr.testing.assert_identical(xr.open_datatree(tmp_path / "a.nc", engine="gridtool"), tree)
