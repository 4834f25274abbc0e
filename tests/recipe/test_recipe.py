import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool import GridtoolError
from tests.support import field, stored_by_zarr, write_netcdf


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    lon = np.arange(0, 360, 10.0)
    time = {"units": "days since 2000-01-01", "calendar": "360_day"}
    variables = {
        "time": ("time", np.arange(90) + 0.5, time),
        "level": ("level", [1000, 850, 500]),
        "lat": ("lat", np.float32([0.3, 0.2, 0.1, 0])),
        "lon": ("lon", lon, {"units": "degrees_east", "bounds": "lon_bnds"}),
        "lon_bnds": ("lon nv", np.stack([lon - 5, lon + 5], axis=1)),
        "v": ("time level lat lon", field(90, 3, 4, 36), {"coordinates": "h"}, {"chunksizes": (7, 2, 4, 20)}),
        "h": ("", 2.0),
        "station": ("station", ["Oslo", "Lima"]),
    }
    return write_netcdf(tmp_path_factory.mktemp("recipe") / "in.nc", variables)


def converted(source, tmp_path, **options):
    gridtool.convert(source, tmp_path / "a.zarr", **options)
    assert gridtool.verify(tmp_path / "a.zarr", against=source).ok
    return xr.open_zarr(tmp_path / "a.zarr").load()


@pytest.mark.parametrize(
    ("options", "positions"),
    [
        ({"sel": "time=2000-02"}, {"time": slice(30, 60)}),
        ({"sel": "time=2000-01-29..2000-02-30"}, {"time": slice(28, 60)}),
        ({"sel": "time=2000/03/05T12:00..,level=500,1000"}, {"time": slice(64, None), "level": [2, 0]}),
        ({"sel": {"lat": slice(0.1, 0.3), "lon": [-10, 20]}}, {"lat": slice(0, 3), "lon": [35, 2]}),
        ({"sel": ["lat=0.2..0", "station=Lima"]}, {"lat": slice(1, 4), "station": [1]}),
        (
            {"isel": "time=3:80:6,lon=::-1,level=-1"},
            {"time": slice(3, 80, 6), "lon": slice(None, None, -1), "level": [2]},
        ),
        ({"isel": {"time": [50, 3, 4, 49], "lon": slice(5)}}, {"time": [50, 3, 4, 49], "lon": slice(5)}),
    ],
)
def test_subsets_equal_xarrays(source, tmp_path, options, positions):
    with xr.open_dataset(source) as original:
        xr.testing.assert_equal(converted(source, tmp_path, **options), original.isel(positions))


@pytest.mark.parametrize("span", ["-10..30", "350..30"])
def test_longitudes_wrap_around(source, tmp_path, span):
    found = converted(source, tmp_path, sel=f"lon={span}")
    assert found["lon"].values.tolist() == [-10, 0, 10, 20, 30] and found["lon_bnds"][0, 0] == -15
    np.testing.assert_array_equal(found["v"], field(90, 3, 4, 36)[..., [35, 0, 1, 2, 3]])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sel": "time=1999"}, "there is no 1999; it runs from 2000-01-01 12:00 to 2000-03-30 12:00"),
        ({"sel": "time=2000-01-31"}, "360_day calendar has no such date"),
        ({"sel": "time=01.02.2000"}, "write dates like"),
        ({"sel": "lat=5..6"}, "selects nothing"),
        ({"sel": "level=700"}, "there is no 700; it has 1000, 850, 500"),
        ({"sel": "nv=0"}, "use --isel"),
        ({"isel": "time=5:5"}, "selects nothing"),
        ({"isel": "level=3"}, "3 positions"),
        ({"drop": "w"}, "no variable 'w'"),
        ({"rename": "v=h"}, "would both be h"),
        ({"rename": "v=../x"}, "write it like"),
        ({"rename": "v=zarr.json"}, "cannot hold the name"),
    ],
)
def test_bad_choices_name_the_cause(source, tmp_path, options, cause):
    with pytest.raises(GridtoolError, match=cause):
        gridtool.convert(source, tmp_path / "a.zarr", **options)


def test_rename_and_drop_keep_references_true(source, tmp_path):
    found = converted(source, tmp_path, rename="lon=x,lon_bnds=x_bnds,v=w", drop="h,stat*")
    assert set(found.variables) == {"time", "level", "lat", "x", "x_bnds", "w"}
    assert found["w"].dims[-1] == "x" and found["x"].attrs["bounds"] == "x_bnds"
    assert "coordinates" not in found["w"].encoding


def test_keepbits_spares_missing_values_coordinates_and_times(tmp_path):
    values = np.float32([1.2345678, -9999, np.nan, 3.4e38, -9990, 9.969209968386869e36])
    fine = np.arange(6) + 0.123456789
    variables = {
        "x": ("x", fine),
        "seen": ("x", fine, {"units": "days since 2000-01-01"}),
        "v": ("x", values, {"_FillValue": np.float32(-9999), "missing_value": np.float32(-9984)}),
        "packed": ("x", np.int16([12345] * 6), {"scale_factor": np.float32(1e-4)}),
    }
    source = write_netcdf(tmp_path / "in.nc", variables)
    assert "add --unpack" in gridtool.convert(source, tmp_path / "a.zarr", keepbits=4).notes[0]
    gridtool.convert(source, tmp_path / "b.zarr", keepbits=4, unpack=True)
    kept, unpacked = stored_by_zarr(tmp_path / "a.zarr"), stored_by_zarr(tmp_path / "b.zarr")
    np.testing.assert_array_equal(kept["v"], np.float32([1.25, *values[1:4], -10240, values[5]]))
    assert kept["x"].tolist() == kept["seen"].tolist() == fine.tolist()
    assert (kept["packed"][0], unpacked["packed"][0]) == (12345, 1.25)


@pytest.mark.parametrize("lon", [[-20, -10, 0, 30, 40], [40, 30, 0, -10, -20]])
def test_a_falling_range_on_a_regional_grid_does_not_wrap(tmp_path, lon):
    source = write_netcdf(tmp_path / "in.nc", {"lon": ("lon", lon, {"units": "degrees_east"})})
    assert converted(source, tmp_path, sel="lon=30..-10")["lon"].values.tolist() == lon[1:4]
