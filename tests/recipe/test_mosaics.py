"""Files that are split along several dimensions, held to the dataset that they were cut from."""

import itertools
import pickle
import random

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import gridtool
from gridtool.errors import GridtoolError

HOUR = np.timedelta64(1, "h").astype("m8[ns]")
pytestmark = pytest.mark.filterwarnings("ignore:Object at")
DIMS = ("time", "step", "number", "level", "lat", "lon")


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def forecast(runs=2, dims=DIMS, dtype="f4"):
    coords = {
        "time": ("time", pd.date_range("2024-01-01", periods=runs, freq="12h", unit="ns")),
        "step": ("step", np.array([0, 12, 24]) * HOUR, {"standard_name": "forecast_period"}),
        "number": ("number", [0, 1]),
        "level": ("level", [1000, 850, 500], {"units": "hPa"}),
        "lat": ("lat", [3.0, 2, 1, 0], {"units": "degrees_north"}),
        "lon": ("lon", [10.0, 11, 12, 13], {"units": "degrees_east"}),
    }
    shape = [len(coords[dim][1]) for dim in dims]
    values = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    whole = xr.Dataset({"t": (dims, values), "u": (dims, values + 1)}, {dim: coords[dim] for dim in dims})
    if "step" in dims:
        whole.coords["valid_time"] = (whole.time + whole.step).assign_attrs(standard_name="time")
        whole.time.attrs["standard_name"] = "forecast_reference_time"
    return whole


def cut(whole, **cuts):
    return [whole.isel(dict(zip(cuts, it, strict=True))) for it in itertools.product(*cuts.values())]


def write(pieces, prefix="f"):
    pieces = random.Random(0).sample(pieces, len(pieces))
    for number, piece in enumerate(pieces):
        piece.to_netcdf(f"{prefix}{number}.nc")
    return [f"{prefix}{number}.nc" for number in range(len(pieces))]


def stored():
    return xr.open_dataset("out.zarr", engine="zarr", decode_timedelta=True, consolidated=False).load()


def converted(pieces, **options):
    gridtool.convert(write(pieces), "out.zarr", overwrite=True, **options)
    return stored()


HALVES = [slice(0, 2), slice(2, None)]
LEADS = ("time", "step", "lat", "lon")


@pytest.mark.parametrize(
    "cuts",
    [
        {"time": [0, 1], "step": [0, 1, 2], "number": [0, 1]},
        {"lat": HALVES, "lon": HALVES, "time": [[0], [1]]},
        {"level": HALVES, "step": HALVES},
        {"level": [[0, 2], [1]], "number": [[0], [1]]},
    ],
)
def test_tiles_make_the_whole(cuts):
    whole = forecast()
    xr.testing.assert_equal(converted(cut(whole, **cuts)), whole)


def test_tiles_that_are_also_split_by_variable_equal_xarrays():
    whole = forecast(3, ("time", "level", "lat", "lon"))
    pieces = [
        *cut(whole[["t"]], lat=HALVES, time=HALVES),
        *cut(whole[["u"]], level=HALVES, time=[[0], [1, 2]]),
    ]
    pieces.append(whole.t.isel(time=0, level=0, drop=True).to_dataset(name="orography"))
    xr.testing.assert_equal(converted(pieces), xr.combine_by_coords(pieces))
    grid = pickle.loads(pickle.dumps(gridtool.open_grid("f*.nc")))
    np.testing.assert_array_equal(grid["t"][1:, :, 1:3], whole.t[1:, :, 1:3])


def test_levels_without_a_time_and_members_with_names():
    whole = forecast(dims=("number", "level", "lon")).assign_coords(number=["a", "b"]).sortby("level")
    xr.testing.assert_equal(converted(cut(whole, number=[0, 1], level=[0, 1, 2])), whole)


def test_a_scalar_that_varies_with_time_is_no_dimension():
    whole = forecast(3, ("time", "number", "lon")).assign_coords(expver=("time", [1, 1, 5]))
    xr.testing.assert_equal(converted(cut(whole, time=[0, 1, 2], number=[0, 1])), whole)


def test_one_run_follows_its_valid_time_unless_dimensions_are_named():
    whole = forecast(1, LEADS)
    pieces = cut(whole, time=[0], step=[0, 1, 2])
    assert converted(pieces).t.dims == ("valid_time", "lat", "lon")
    xr.testing.assert_equal(converted(pieces, concat_dim="time,step"), whole)


def test_packing_and_attributes_that_differ_between_tiles():
    whole = forecast(dims=("time", "number", "lon"))
    pieces = [it.copy(deep=True) for it in cut(whole, number=[0, 1], time=[0, 1])]
    for piece, slope in zip(pieces, [1.0, 1.0, 2.0, 3.0], strict=True):
        piece.t.attrs["Slope"] = slope
        piece.u.encoding = {"dtype": "i2", "scale_factor": 0.5, "add_offset": slope, "_FillValue": -99}
    found = converted(pieces)
    assert found.t_Slope.values.tolist() == [[1, 2], [1, 3]] and "Slope" not in found.t.attrs
    xr.testing.assert_equal(found.drop_vars("t_Slope"), whole)


@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "f4"},
        {"dtype": "i2"},
        {"dtype": "i8"},
        {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1},
        {"dtype": "i2", "scale_factor": 0.5},
    ],
)
@pytest.mark.filterwarnings("ignore:saving variable")
def test_a_hole_is_named_or_filled(encoding):
    whole = forecast(dims=LEADS)
    whole.t.encoding = encoding
    pieces = cut(whole, time=[0, 1], step=[0, 1, 2])[:-1]
    with pytest.raises(GridtoolError, match=r"no file has t at time=2024-01-01 12:00, step=24h.*--fill-gaps"):
        converted(pieces)
    expected = whole.copy(deep=True)
    expected.t[1, 2] = expected.u[1, 2] = np.nan
    xr.testing.assert_equal(converted(pieces, fill_gaps=True), expected)


def test_skipped_times_and_a_variables_missing_period_are_filled():
    whole = forecast(5, LEADS)
    pieces = [whole.isel(time=[0, 1]), whole[["t"]].isel(time=[2]), whole.isel(time=[4])]
    expected = whole.copy(deep=True)
    expected.t[3] = expected.u[2:4] = np.nan
    xr.testing.assert_equal(converted(pieces, fill_gaps=True), expected)
    xr.testing.assert_equal(converted([it[["t"]] for it in pieces], fill_gaps=True), expected[["t"]])


@pytest.mark.parametrize("fill_gaps", [False, True])
@pytest.mark.parametrize(("times", "shift"), [([0, 1], 100), ([0, 0], 0.5), ([0, 1], 0.001)])
def test_other_grids_are_no_mosaic(times, shift, fill_gaps):
    first, second = cut(forecast(dims=("time", "lat", "lon")), time=[[it] for it in times])
    second = second.assign_coords(lon=second.lon.copy(data=second.lon.values + shift))
    with pytest.raises(GridtoolError, match=f"grids differ: lon .* by up to {shift} degrees_east"):
        converted([first, second], fill_gaps=fill_gaps)


def test_float32_rounding_is_one_grid():
    whole = forecast(dims=("time", "lat", "lon"))
    pieces = cut(whole.assign_coords(lat=whole.lat.astype("f4") + 0.1), time=[[0], [1]], lat=HALVES)
    pieces[2:] = [it.assign_coords(lat=np.nextafter(it.lat, np.float32(9))) for it in pieces[2:]]
    np.testing.assert_array_equal(converted(pieces).t, whole.t)
    np.testing.assert_array_equal(converted(pieces[::2]).t, whole.t[:, :2])


def test_a_new_run_is_appended():
    whole = forecast(4, ("time", "step", "number", "lon"))
    runs = [write(cut(whole, time=[n], step=[0, 1, 2], number=[0, 1]), f"r{n}_") for n in range(3)]
    gridtool.convert(runs[0] + runs[1], "out.zarr", append=True)
    gridtool.convert(runs[2], "out.zarr", append=True)
    xr.testing.assert_equal(stored(), whole.isel(time=[0, 1, 2]))
    assert gridtool.verify("out.zarr", against="r*.nc").ok

    short = write(cut(whole, time=[3], step=[0, 1], number=[0, 1]))
    with pytest.raises(GridtoolError, match="step"):
        gridtool.convert(short, "out.zarr", append=True)
    gridtool.convert(short, "out.zarr", append=True, fill_gaps=True)
    whole.t[3, 2] = whole.u[3, 2] = np.nan
    xr.testing.assert_equal(stored(), whole)


def test_goes_files_join_along_their_scalar_time():
    attrs = {"units": "seconds since 2000-01-01 12:00:00", "axis": "T", "standard_name": "time"}
    pieces = [
        xr.Dataset(
            {"Rad": (("y", "x"), np.full((3, 4), n, "i2")), "star_id": ("looks", [n, 7])},
            {
                "t": ((), 600.0 * n, attrs),
                "t_star": ("looks", [600.0 * n, 5], attrs),
                "band": ("looks", [n, 2]),
            },
        )
        for n in range(3)
    ]
    found = converted(pieces)
    assert found.Rad.dims == ("t", "y", "x") and found.Rad[:, 0, 0].values.tolist() == [0, 1, 2]
    assert found.band[:, 0].values.tolist() == [0, 1, 2]


@pytest.mark.parametrize("dim", ["lat", "lon"])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_an_absent_row_or_column_of_tiles_is_a_hole(dim, dtype):
    labels = (np.arange(8) * (2 if dtype == "i4" else 0.1)).astype(dtype)
    whole = forecast(dims=("time", "lat", "lon")).isel(lat=[0, 1, 2, 3] * 2, lon=[0, 1, 2, 3] * 2)
    whole = whole.assign_coords(lat=whole.lat.copy(data=labels[::-1]), lon=whole.lon.copy(data=labels))
    pieces = cut(whole, **{"lat": HALVES, "lon": HALVES} | {dim: [slice(0, 3), slice(5, 8)]})
    with pytest.raises(GridtoolError, match=rf"no file has t at .*{dim}=\S+\.\..*--fill-gaps"):
        converted(pieces)
    expected = whole.copy(deep=True)
    expected.t[{dim: [3, 4]}] = expected.u[{dim: [3, 4]}] = np.nan
    found = converted(pieces, fill_gaps=True)
    xr.testing.assert_allclose(found, expected)
    assert found[dim].dtype == dtype


def test_an_uneven_axis_has_a_hole_only_where_its_spacing_jumps():
    whole = forecast(dims=("time", "lon")).isel(lon=[0, 1, 2, 3] * 2)
    whole = whole.assign_coords(lon=whole.lon.copy(data=1.4 ** np.arange(8)))
    xr.testing.assert_equal(converted(cut(whole, lon=[slice(0, 6), slice(6, 8)])), whole)
    with pytest.raises(GridtoolError, match=r"no file has lon between 1\.4 and 7\.5"):
        converted(cut(whole, lon=[slice(0, 2), slice(6, 8)]), fill_gaps=True)


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
@pytest.mark.parametrize("freq", ["MS", "ME", "QS", "YS", "middle"])
def test_skipped_months_are_filled(freq, calendar):
    times = xr.date_range(
        "2003-10-01", periods=9, freq=freq.replace("middle", "MS"), calendar=calendar, use_cftime=True
    ).values
    times = times[:-1] + np.diff(times) / 2 if freq == "middle" else times[:-1]
    whole = xr.Dataset({"t": ("time", np.arange(8.0))}, {"time": times})
    whole.time.encoding = {"units": "hours since 2000-01-01"}
    done = gridtool.convert(write(cut(whole, time=[[0, 1, 2], [5, 6, 7]])), "out.zarr", fill_gaps=True)
    found = stored()
    np.testing.assert_array_equal(found.t, [0, 1, 2, np.nan, np.nan, 5, 6, 7])
    np.testing.assert_array_equal(*(it.time.dt.strftime("%Y%m%d%H") for it in (found, whole)))
    assert not any("there is a gap" in it for it in done.notes)


def test_tiles_are_benchmarked(tmp_path):
    files = write(cut(forecast(dims=LEADS), time=[0, 1], step=[0, 1], lat=HALVES))
    report = gridtool.bench(
        files, workload="window", method="netcdf,direct", repeat=1, work_dir=tmp_path / "w"
    )
    assert report.ok and len(report.results) >= 2


@pytest.mark.parametrize("freq", ["MS", "D"])
def test_filled_steps_get_their_bounds(freq):
    edges = xr.date_range("2003-10-01", periods=9, freq=freq, calendar="noleap", use_cftime=True).values
    whole = xr.Dataset(
        {"t": ("time", np.arange(8.0)), "time_bnds": (("time", "nv"), np.stack([edges[:-1], edges[1:]], 1))},
        {"time": ("time", edges[:-1] + np.diff(edges) / 2, {"bounds": "time_bnds"})},
    )
    whole.time.encoding = {"units": "hours since 2000-01-01"}
    found = converted(cut(whole, time=[[0, 1, 2], [5, 6, 7]]), fill_gaps=True)
    np.testing.assert_array_equal(found.time_bnds, whole.time_bnds)


def across_the_seam(west):
    whole = forecast(dims=("time", "lon")).isel(lon=[0, 1, 2, 3] * 3)
    whole.t[:] = np.arange(whole.t.size).reshape(whole.t.shape)
    labels = (np.arange(-6.0, 6) % 360) + west
    return whole.assign_coords(lon=whole.lon.copy(data=labels))


@pytest.mark.parametrize("fill_gaps", [False, True])
@pytest.mark.parametrize("west", [0, -180])
@pytest.mark.parametrize("edges", [(0, 6, 12), (0, 4, 8, 12)])
def test_a_region_across_the_seam_has_no_hole(edges, west, fill_gaps):
    whole = across_the_seam(west)
    pieces = cut(whole, lon=[slice(*it) for it in itertools.pairwise(edges)])
    xr.testing.assert_equal(converted(pieces, fill_gaps=fill_gaps), whole.sortby("lon"))


def test_holes_are_still_found_around_the_seam():
    whole = across_the_seam(0)
    pieces = cut(whole, lon=[slice(0, 6), slice(6, 8), slice(10, 12)])
    whole.t[:, 8:10] = whole.u[:, 8:10] = np.nan
    xr.testing.assert_equal(converted(pieces, fill_gaps=True), whole.sortby("lon"))
    globe = whole.assign_coords(lon=whole.lon.copy(data=np.arange(12) * 30.0))
    with pytest.raises(GridtoolError, match=r"no file has t at .*lon=120\.\.210"):
        converted(cut(globe, lon=[slice(0, 4), slice(8, 12)]))
