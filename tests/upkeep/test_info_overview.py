import json

import cftime
import netCDF4
import numpy as np
import pytest

import gridtool
from tests.support import HOURS, write_netcdf

NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}


def described(tmp_path, **variables):
    return gridtool.info(write_netcdf(tmp_path / "a.nc", variables))


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_months_and_their_gap(tmp_path, calendar):
    attrs = {"units": "days since 2000-01-01", "calendar": calendar}
    dates = [cftime.datetime(2001, month, 1, calendar=calendar) for month in (1, 2, 3, 4, 6, 7)]
    (time,) = described(tmp_path, t=("t", cftime.date2num(dates, **attrs), attrs), v=("t", [0.0] * 6))[
        "times"
    ]
    assert (time["first"], time["last"], time["step"]) == ("2001-01-01 00:00", "2001-07-01 00:00", "1 month")
    assert time["breaks"] == [{"from": "2001-04-01 00:00", "to": "2001-06-01 00:00", "kind": "gap"}]


@pytest.mark.parametrize(
    ("hours", "facts"),
    [
        ([0, 720, 1440, 2160], ("30 d", 0, 0, False)),
        ([18, 12, 6, -6], ("6 h", 1, 0, True)),
        ([0, 1, 1, 2], ("1 h", 0, 1, False)),
        ([5], (None, 0, 0, False)),
    ],
)
def test_steps(tmp_path, hours, facts):
    (time,) = described(tmp_path, t=("t", hours, HOURS), v=("t", np.zeros(len(hours))))["times"]
    assert (time["step"], time["gaps"], time["uneven"], time["backward"]) == facts


@pytest.mark.parametrize(
    ("lons", "arc"),
    [
        (np.arange(0, 360, 10), (0, 350, True)),
        (np.arange(-180, 181, 10), (-180, 180, True)),
        ([340, 350, 0, 10], (340, 10, False)),
        ([170, 180, -170], (170, -170, False)),
        (np.arange(10, 340, 10), (10, 330, False)),
    ],
)
def test_longitudes(tmp_path, lons, arc):
    field = "y x", np.zeros((2, len(lons)))
    (grid,) = described(tmp_path, y=("y", [5, -5], NORTH), x=("x", lons, EAST), v=field)["grids"]
    assert tuple(map(grid["longitude"].get, ("west", "east", "global", "step"))) == (*arc, 10)
    assert (grid["kind"], grid["latitude"]["south"], grid["latitude"]["north"]) == ("regular", -5, 5)


def test_meshes_in_radians_and_projections(tmp_path):
    lat, lon = (np.radians(it.ravel()) for it in np.mgrid[-2:3, 10:15])
    (grid,) = described(tmp_path, latCell=("n", lat), lonCell=("n", lon), v=("n", lat))["grids"]
    assert (grid["kind"], grid["spacing_km"]) == ("unstructured", 111)
    assert grid["longitude"]["east"] == pytest.approx(14)
    axes = {it: (it, [0, 3, 6], {"units": "km"}) for it in "yx"}
    crs = "", 0, {"grid_mapping_name": "mercator"}
    (grid,) = described(tmp_path, **axes, crs=crs, v=("y x", np.eye(3), {"grid_mapping": "crs"}))["grids"]
    assert (grid["projection"], grid["x"]["max"], grid["y"]["step"]) == ("mercator", 6, 3)


def test_wrf_and_its_index_without_the_files(tmp_path):
    lat, lon = np.mgrid[-1:2, 179:183][:, None].astype("f4")
    dims, paths = "Time south_north west_east", []
    for hour in (0, 6, 18):
        variables = {
            "Times": ("Time DateStrLen", np.frombuffer(b"2020-01-01_%02d:00:00" % hour, "S1")[None]),
            "XTIME": ("Time", [hour * 60.0], {"units": "minutes since 2020-01-01"}),
            "XLAT": (dims, lat, {"units": "degree_north"}),
            "XLONG": (dims, (lon + 180) % 360 - 180, {"units": "degree_east"}),
            "T2": (dims, lat, {"coordinates": "XLONG XLAT XTIME"}),
        }
        paths.append(write_netcdf(tmp_path / f"{hour}.nc", variables, unlimited=["Time"]))
    found = gridtool.info(paths)
    (time,), (grid,) = found["times"], found["grids"]
    assert (time["name"], time["step"], time["gaps"]) == ("Times", "6 h", 1)
    assert (grid["kind"], grid["shape"], grid["spacing_km"]) == ("curvilinear", [3, 4], 111)
    assert (grid["longitude"]["west"], grid["longitude"]["east"]) == (179, -178)
    gridtool.index(paths, out=tmp_path / "a.gidx")
    for path in paths:
        path.unlink()
    indexed = gridtool.info(tmp_path / "a.gidx")
    assert (indexed["times"][0]["breaks"], indexed["notes"]) == (time["breaks"], found["notes"])


@pytest.fixture
def forecast(tmp_path):
    packed = np.random.default_rng(0).integers(-1, 9, (3, 4, 2, 2, 3), dtype="i2")
    variables = {
        "time": ("time", [0, 12, 24], HOURS),
        "step": ("step", [0, 6, 12, 24], {"units": "hours", "standard_name": "forecast_period"}),
        "level": ("level", [500, 850], {"units": "hPa"}),
        "lat": ("lat", [0.0, 1.0], NORTH),
        "lon": ("lon", [0.0, 1.0, 2.0], EAST),
        "t": (
            "time step level lat lon",
            packed,
            {"_FillValue": -1, "scale_factor": 0.5, "add_offset": 200.0},
        ),
        "gone": ("lat lon", np.full((2, 3), np.nan)),
    }
    return write_netcdf(tmp_path / "a.nc", variables)


def assert_stats(row, values):
    expected = values.min(), values.mean(), values.max(), values.mask.mean()
    assert [row[key] for key in ("min", "mean", "max", "missing_share")] == pytest.approx(expected)


def test_a_forecast_in_text_and_json(quick_cli, forecast):
    text = quick_cli("info", "a.nc", "--stats").stdout
    for line in ("every 12 h, no gaps", "0, 6, 12, 24 h; every 6 h; 1 gap", "500, 850 hPa", "100%"):
        assert line in text
    t, gone = json.loads(quick_cli("info", "a.nc", "--stats", "--json", "--sel", "level=850").stdout)["stats"]
    with netCDF4.Dataset(forecast) as root:
        assert_stats(t, root["t"][:, :, 1])
    assert (gone["min"], gone["mean"], gone["missing"]) == (None, None, 6)


def test_each_channel_has_its_statistics(tmp_path, forecast):
    gridtool.convert(forecast, tmp_path / "a.zarr", stack="t")
    found = gridtool.info(tmp_path / "a.zarr", stats=True)
    rows = [it for it in found["stats"] if it["variable"] != "gone"]
    assert [it["channel"] for it in rows] == found["channels"]
    with netCDF4.Dataset(forecast) as root:
        for level, row in zip(range(2), rows, strict=True):
            assert_stats(row, root["t"][:, :, level])


def test_the_ends_of_a_large_grid_across_the_seam_are_exact(tmp_path):
    lon = np.random.default_rng(0).uniform(-20, 30, (400, 400)) % 360
    lon[7, 7], lon[9, 9] = 339.5, 30.5
    (grid,) = described(tmp_path, lat=("y x", lon * 0), lon=("y x", lon), v=("y x", lon))["grids"]
    assert (grid["longitude"]["west"], grid["longitude"]["east"]) == (339.5, 30.5)


def test_each_channel_has_its_own_units(tmp_path, quick_cli):
    fields = {
        "t": ("time x", np.ones((2, 3)), {"units": "K"}),
        "u": ("time x", np.ones((2, 3)), {"units": "m/s"}),
    }
    write_netcdf(tmp_path / "a.nc", {"time": ("time", [0, 1], {"units": "days since 2020-01-01"}), **fields})
    gridtool.convert(tmp_path / "a.nc", tmp_path / "a.zarr", stack="t,u")
    for path in ("a.nc", "a.zarr"):
        rows = [it.split() for it in quick_cli("info", path, "--stats").stdout.splitlines()[-2:]]
        assert [(it[0], it[-1]) for it in rows] == [("t", "K"), ("u", "m/s")]
