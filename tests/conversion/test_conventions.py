"""Conventions that tie values to each other, which a join, a selection or an append must not break."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

import gridtool
from gridtool import GridtoolError
from tests.support import HOURS, files_in, write_netcdf


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def series(path, times, attrs=HOURS, **others):
    return write_netcdf(path, {"time": ("time", times, attrs), "v": ("time", np.ones(len(times))), **others})


@pytest.mark.parametrize("name", ["a.raw", "a.zarr"])
def test_groups_with_times_of_their_own_are_not_appended_to_by_halves(tmp_path, name):
    for day in range(2):
        for mode, group, step in zip("wa", "ab", (6, 12), strict=True):
            steps = xr.Dataset(
                {"v": ("time", [1.0, 2.0])}, {"time": ("time", [24 * day, 24 * day + step], HOURS)}
            )
            steps.to_netcdf(f"{day}.nc", mode=mode, group=group)
    gridtool.convert("0.nc", name, append=True)
    before = files_in(tmp_path / name)
    with pytest.raises(GridtoolError, match="a/time, b/time"):
        gridtool.convert("1.nc", name, append=True)
    assert files_in(tmp_path / name) == before


def test_an_append_needs_the_stores_scale():
    gridtool.convert(series("0.nc", [0, 1]), "a.zarr", append=True, scale="v=1000")
    with pytest.raises(GridtoolError, match="--scale"):
        gridtool.convert(series("1.nc", [2, 3]), "a.zarr", append=True)


@pytest.mark.parametrize(
    "epoch",
    [
        *("2000-01-02 06", "2000-01-02T06Z", "2000-01-02 06 UTC", "2000-01-02  6:00:00", "20000102T0600"),
        *("2000-01-02, 06:00:00", "2000- 1- 2  6: 0: 0"),
        *("2000-01-02_06:00:00", "2000-01-02 08 +2", "2000-01-02 00:00:0.0 -6:00", "2000-1-2 7:30 UTC+01:30"),
    ],
)
def test_every_spelling_of_an_epoch_is_one_instant(epoch):
    sources = [series("0.nc", [0.0]), series("1.nc", [0.0, 6.0], {"units": f"hours since {epoch}"})]
    assert gridtool.open_grid(sources)["time"][:].tolist() == [0, 30, 36]


def test_labels_are_no_years_just_because_dates_run_beside_them():
    opened = ("station", [0, 4000, 8000, 9000], {"units": "days since 1990-01-01"})
    source = write_netcdf("in.nc", {"station": ("station", [1001, 1500, 2005, 3000]), "opened": opened})
    for number, (text, expected) in enumerate([("1000..2010", [1001, 1500, 2005]), ("1990-01", [1001])]):
        gridtool.convert(source, f"{number}.raw", sel={"station": text})
        assert np.load(f"{number}.raw/station.npy").tolist() == expected


def test_a_missing_time_matches_no_date():
    source = series("in.nc", [0.0, -9.0, 24.0, 9000.0], HOURS | {"_FillValue": -9.0})
    gridtool.convert(source, "a.raw", sel="time=2000-01-02..")
    assert np.load("a.raw/time.npy").tolist() == [24, 9000]


@pytest.mark.parametrize("options", [{"append": True}, {"isel": "station=1"}, {"isel": "obs=:2"}])
def test_a_ragged_array_is_never_cut_or_reordered(options):
    sizes = ("station", [2, 3], {"sample_dimension": "obs"})
    source = write_netcdf("in.nc", {"row_size": sizes, "time": ("obs", [0, 2, 1, 3, 4], HOURS)})
    with pytest.raises(GridtoolError, match="ragged array: row_size"):
        gridtool.convert(source, "a.zarr", **options)
    gridtool.convert(source, "a.raw")
    assert np.load("a.raw/time.npy").tolist() == [0, 2, 1, 3, 4]


def test_the_bounds_of_a_scalar_time_are_not_its_axis():
    for hour in (1, 0):
        variables = {
            "t": ("", hour + 0.5, HOURS | {"bounds": "time_bounds"}),
            "time_bounds": ("number_of_time_bounds", [hour, hour + 1.0], HOURS),
            "v": ("x", [hour, 7.0]),
        }
        write_netcdf(f"{hour}.nc", variables)
    grid = gridtool.open_grid("*.nc")
    assert (grid["v"][:].tolist(), grid["time_bounds"][:].tolist()) == ([[0, 7], [1, 7]], [[0, 1], [1, 2]])


def test_a_second_time_dimension_and_another_quantity_are_named():
    for n, method in enumerate(["mean", "maximum"]):
        rain = {"time1": ("time1", [n], HOURS), "p": ("time1", [float(n)])}
        series(f"{n}.nc", [n], t=("time", [1.0], {"cell_methods": f"time: {method}"}), **rain)
    with pytest.raises(GridtoolError, match="runs along time1"):
        gridtool.convert("*.nc", "a.zarr")
    assert "'time: maximum'" in gridtool.convert("*.nc", "a.zarr", vars="t").notes[0]


def test_rounding_spares_positions_and_keeps_valid_values_valid():
    exact = np.array([245.1234, 245.1334], "f4")
    variables = {
        "lev": ("lev", [1, 2], {"formula_terms": "a: hyam"}),
        "hyam": ("lev", exact),
        "east": ("lev", exact, {"units": "degrees_east"}),
        "day": ("lev", exact, {"units": "day as %Y%m%d.%f"}),
        "v": ("lev", np.array([349.9, 101], "f4"), {"valid_max": np.float32(350)}),
    }
    gridtool.convert(write_netcdf("in.nc", variables), "a.nc", keepbits=4)
    with netCDF4.Dataset("a.nc") as root:
        assert [root[name][:].tolist() for name in ("hyam", "east", "day")] == [exact.tolist()] * 3
        assert root["v"][:].tolist() == [np.float32(349.9), 100]


def test_a_range_in_a_wider_integer_is_unpacked_with_its_values():
    attrs = {"scale_factor": 0.5, "valid_range": np.array([7500, 65000], "i4")}
    gridtool.convert(
        write_netcdf("in.nc", {"v": ("x", np.array([8000, 7], "u2"), attrs)}), "a.nc", unpack=True
    )
    with netCDF4.Dataset("a.nc") as root:
        assert root["v"][:].tolist() == [4000, None]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_what_another_tool_adds_to_our_store_is_converted_too(zarr_format):
    gridtool.convert(series("in.nc", [0, 1]), "a.zarr", zarr_format=zarr_format)
    zarr.open_group("a.zarr", use_consolidated=False).create_array("added", data=np.arange(3.0))
    gridtool.convert("a.zarr", "b.raw")
    assert np.load("b.raw/added.npy").tolist() == [0, 1, 2]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_numpy_times_textual_fills_and_odd_names_in_anyones_zarr():
    root, dates = zarr.open_group("in.zarr"), np.array(["2020-01-01T06", "NaT"], "M8[s]")
    root.attrs.update({"@context": "a", "x/y": "b"})
    arrays = {"when": dates, "span": dates - dates[0], "v": np.array([1, 1e20]), "w": np.array([1.0, 2])}
    for name, values in arrays.items():
        root.create_array(name, data=values, dimension_names=["x"])
    root["v"].attrs["_FillValue"], root["w"].attrs["_FillValue"] = "1.000000e+20", "none"
    gridtool.convert("in.zarr", "a.nc")
    found = xr.load_dataset("a.nc")
    for name, values in (arrays | {"v": [1, np.nan]}).items():
        np.testing.assert_array_equal(found[name], values)
    assert found.attrs == {"original_@context": "a", "original_x_y": "b"}


def test_bounds_that_xarray_spread_over_time_keep_their_meaning():
    ends = np.array([[-45.0, 45], [45, 135], [135, 225], [225, 315]])
    extras = {
        "lon": ("lon", [0.0, 90, 180, 270], {"units": "degrees_east", "bounds": "lon_bnds"}),
        "lon_bnds": ("time lon two", [ends, ends]),
        "depth": ("", 0.5, {"bounds": "depth_bnds"}),
        "depth_bnds": ("time two", [[0, 1], [0, 1]]),
    }
    grid = gridtool.open_grid(series("in.nc", [0, 1], **extras), sel="lon=-90..0")
    assert (grid.time_dim, grid["lon_bnds"][:].tolist()) == ("time", [[[-135, -45], [-45, 45]]] * 2)


def test_times_that_cannot_be_decoded_are_still_appended_in_order():
    attrs = {"units": "day as %Y%m%d.%f"}
    gridtool.convert(series("0.nc", [20200103.0, 20200104.0], attrs), "a.zarr", append=True)
    with pytest.raises(GridtoolError, match="does not come after"):
        gridtool.convert(series("1.nc", [20200101.0, 20200102.0], attrs), "a.zarr", append=True)


def test_bounds_with_units_take_their_times_calendar():
    for day in (0, 1):
        attrs = {"units": f"days since 2001-01-0{1 + day}"}
        series(
            f"{day}.nc", [0.5], attrs | {"calendar": "noleap", "bounds": "b"}, b=("time two", [[0, 1]], attrs)
        )
        gridtool.convert(f"{day}.nc", "a.raw", append=True)
    assert np.load("a.raw/b.npy").tolist() == [[0, 1], [1, 2]]


@pytest.mark.parametrize("nanoseconds", [1000, 1001])
def test_counting_anew_keeps_a_missing_time_and_every_nanosecond_or_refuses(nanoseconds):
    for day in (1, 2):
        seen = ("time", [nanoseconds, -(2**63)], {"units": f"nanoseconds since 2000-01-0{day}"})
        series(f"{day}.nc", [2 * day, 2 * day + 1], seen=seen)
    if nanoseconds % 1000:
        with pytest.raises(GridtoolError, match="finer than a microsecond"):
            gridtool.open_grid("*.nc")
    else:
        np.testing.assert_array_equal(
            gridtool.open_grid("*.nc")["seen"][:], [1e3, np.nan, 864e11 + 1e3, np.nan]
        )


def test_rounding_spares_integers_that_masking_made_floats():
    source = write_netcdf("in.nc", {"flags": ("x", np.array([1025, -1], "i2"), {"_FillValue": np.int16(-1)})})
    gridtool.convert(source, "a.raw", keepbits=4)
    np.testing.assert_array_equal(np.load("a.raw/flags.npy"), [1025, np.nan])


def test_an_unsigned_range_in_a_wider_integer():
    attrs = {"_Unsigned": "true", "scale_factor": 0.5, "valid_range": np.array([0, -6], "i8")}
    grid = gridtool.open_grid(write_netcdf("in.nc", {"v": ("x", np.array([1], "i2"), attrs)}), unpack=True)
    assert grid["v"].attrs["valid_range"].tolist() == [0, 32765]


def test_a_forecast_is_summed_along_its_steps_and_a_second_time_makes_no_channels():
    lead = {"units": "hours", "standard_name": "forecast_period"}
    extras = {"step": ("step", [1, 2], lead), "tp": ("time step", [[1.0, 2], [10, 20]])}
    grid = gridtool.open_grid(series("runs.nc", [0, 12], **extras), accumulate="tp=2")
    assert grid["tp"][:, 1].tolist() == [3, 30]
    extras = {"time1": ("time1", [0, 3], HOURS), "t": ("time x", [[1.0]] * 3), "p": ("time1 x", [[1.0]] * 2)}
    with pytest.raises(GridtoolError, match="the stack along time"):
        gridtool.open_grid(series("two.nc", [0, 1, 2], **extras), stack="t,p")


def test_an_enum_keeps_its_fill_value():
    with netCDF4.Dataset("in.nc", "w") as root:
        root.createDimension("x", 2)
        kind = root.createEnumType("u1", "sky", {"clear": 0, "missing": 255})
        root.createVariable("cloud", kind, ("x",), fill_value=255)[0] = 0
    gridtool.convert("in.nc", "a.nc")
    with netCDF4.Dataset("a.nc") as root:
        assert (root["cloud"][:].tolist(), root["cloud"].datatype.name) == ([0, None], "sky")


def test_a_single_lead_time_is_summed_along_time():
    lead = ("step", [6], {"units": "hours", "standard_name": "forecast_period"})
    source = series("in.nc", [0, 6], step=lead, tp=("time step", [[1.0], [2.0]]))
    assert gridtool.open_grid(source, accumulate="tp=2")["tp"][1, 0] == 3


def test_a_gathered_variable_does_not_hold_back_the_others():
    land = ("land", [0, 2], {"compress": "lat"})
    source = write_netcdf("in.nc", {"sst": ("lat", [1.0, 2, 3]), "land": land})
    assert gridtool.open_grid(source, vars="sst", isel="lat=1:")["sst"][:].tolist() == [2, 3]
    with pytest.raises(GridtoolError, match="--drop land"):
        gridtool.open_grid(source, isel="lat=1:")
