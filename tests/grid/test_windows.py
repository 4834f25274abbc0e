"""Windows at uneven offsets, along lead times, and without missing values."""

import pickle
from datetime import timedelta

import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool import GridtoolError, Loader
from gridtool.grid import missing
from tests.support import write_netcdf

SINCE = {"units": "hours since 2000-01-01"}
HOURS = [0, 3, 6, 9, 12, 15, 24, 27, 30, 33, 36]
LEADS = [0, 1, 2, 3, 4, 6, 8]


def write(path, hours=HOURS, holes=(), **options):
    values = np.add.outer(hours, [0.0, 0.5]).astype("f4")
    values[list(holes), 1] = np.nan
    variables = {"time": ("time", hours, SINCE), "v": ("time x", values, {}, options), "z": ("x", [5.0, 6])}
    return write_netcdf(path, variables)


def hours_of(dates):
    return ((dates - np.datetime64("2000")) / np.timedelta64(1, "h")).tolist()


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    return gridtool.open_grid(write(tmp_path_factory.mktemp("windows") / "a.nc", holes=[1]))


@pytest.fixture(scope="module")
def forecast(tmp_path_factory):
    values = np.add.outer(LEADS, [0.0, 100, 200])[None]
    values[0, 2, 1] = np.nan
    variables = {
        "time": ("time", [0, 100, 200], SINCE),
        "step": ("step", LEADS, {"units": "hours", "standard_name": "forecast_period"}),
        "v": ("x step time", values),
        "start": ("time", [1.0, 2, np.nan]),
    }
    return gridtool.open_grid(write_netcdf(tmp_path_factory.mktemp("forecast") / "a.nc", variables))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"offsets": [-1, 0, 3]}, [[0, 3, 12], [3, 6, 15], [24, 27, 36]]),
        ({"offsets": ["-3h", "0h", "540min"]}, [[0, 3, 12], [3, 6, 15], [24, 27, 36]]),
        (
            {"offsets": [timedelta(hours=-3), 0, np.timedelta64(9, "h")]},
            [[0, 3, 12], [3, 6, 15], [24, 27, 36]],
        ),
        ({"offsets": np.array([4, 0, 1])}, [[12, 0, 3], [15, 3, 6], [36, 24, 27]]),
        ({"offsets": "-6h,-0.5d"}, [[6, 0], [9, 3], [30, 24]]),
        ({"offsets": [5]}, [[15]]),
        ({"length": 3, "step": "6h"}, [[0, 6, 12], [3, 9, 15], [24, 30, 36]]),
        ({"length": 3, "step": 2, "skip_missing": True}, [[0, 6, 12], [24, 30, 36]]),
        ({"offsets": ["-6h", "6h"], "skip_missing": True}, [[0, 12], [24, 36]]),
        ({"offsets": ["0h", "1d"]}, []),
        ({"offsets": [-99, 0], "skip_missing": True}, []),
    ],
)
def test_windows_hold_the_times_at_their_offsets(grid, arguments, expected):
    windows = pickle.loads(pickle.dumps(grid.windows("v", **arguments)))
    assert [item[:, 0].tolist() for item in windows] == expected
    assert windows[:][..., 0].tolist() == hours_of(windows.times) == expected


def test_starts_are_where_the_offsets_count_from(grid):
    assert grid.windows("v", offsets=[-4, -2]).starts.tolist() == [4, 5, 10]


@pytest.mark.parametrize(
    ("hours", "step", "starts"),
    [
        ([0, 1.005, 2, 2.995, 4, 7, 8], "2h", [0, 1, 2]),
        ([0, 1, 2, 0, 1, 2], "2h", [0, 3]),
        (np.cumsum([0, 31, 29, 31, 30]) * 24, "31d", [0, 2]),
    ],
)
def test_durations_follow_jitter_restarts_and_months(tmp_path, hours, step, starts):
    grid = gridtool.open_grid(write(tmp_path / "a.nc", hours))
    assert grid.windows("v", 2, step).starts.tolist() == starts


def test_windows_along_lead_time_keep_within_a_run(forecast):
    windows = pickle.loads(pickle.dumps(forecast.windows("v", offsets=[0, 3], dim="step")))
    expected = [[run + lead, run + lead + 3] for run in (0, 100, 200) for lead in (0, 1)]
    assert [item[0].tolist() for item in windows] == hours_of(windows.times) == expected
    assert windows.take([5, 0]).tolist() == [[expected[5]], [expected[0]]]
    assert (windows.runs.tolist(), windows.starts.tolist()) == ([0, 0, 1, 1, 2, 2], [0, 1] * 3)


def test_durations_follow_lead_times_as_they_widen(forecast):
    windows = forecast.windows(["v", "start"], 2, "2h", dim="step", skip_missing=True)
    firsts = [0, 1, 2, 4, 6, 101, 104, 106]
    assert windows[:]["v"][:, 0].tolist() == hours_of(windows.times) == [[it, it + 2] for it in firsts]
    assert windows[:]["start"].tolist() == [1] * 5 + [2] * 3 and windows[-1]["start"] == 2


@pytest.mark.parametrize(("decode", "dtype"), [(True, "i2"), (False, "i2"), (True, "i8")])
def test_fill_values_are_missing(tmp_path, decode, dtype):
    values = np.array([1, 2, -9, 4, 5], dtype)
    path = write_netcdf(tmp_path / "a.nc", {"v": ("time", values, {"_FillValue": -9})})
    windows = gridtool.open_grid(path, decode=decode).windows("v", 2, skip_missing=True)
    assert windows[:].tolist() == [[1, 2], [4, 5]]


@pytest.mark.filterwarnings("ignore:Object at gridtool")
def test_only_a_store_that_is_known_to_be_complete_is_spared_the_pass(tmp_path, monkeypatch):
    passes, pieces_of = [], missing.pieces_of
    monkeypatch.setattr(missing, "pieces_of", lambda *it: passes.append(1) or pieces_of(*it))
    gridtool.convert(write(tmp_path / "a.nc"), tmp_path / "a.zarr", stack="v")
    gridtool.convert(write(tmp_path / "b.nc", holes=[9]), tmp_path / "b.zarr", stack="v")
    gridtool.convert(tmp_path / "b.nc", tmp_path / "d.zarr", stack="v", stats_period="..2000-01-01")
    with xr.open_zarr(tmp_path / "a.zarr", chunks=None, consolidated=False) as copy:
        copy["data"] = copy["data"].where(copy["data"] != 33)  # under the old statistics
        copy.drop_vars(["channel", "channel_units"]).to_zarr(tmp_path / "c.zarr", consolidated=False)
    for name, length, count in [("a", 11, 0), ("b", 10, 1), ("c", 10, 2), ("d", 10, 3)]:
        windows = gridtool.open_grid(tmp_path / f"{name}.zarr").windows("data", skip_missing=True)
        assert (len(pickle.loads(pickle.dumps(windows))), len(passes)) == (length, count)


def test_only_the_wanted_steps_are_read(tmp_path):
    values = np.arange(8.0).repeat(2**16).reshape(8, -1)
    variables = {"v": ("time x", values, {}, {"zlib": True, "chunksizes": (1, 2**16)})}
    grid = gridtool.open_grid(write_netcdf(tmp_path / "a.nc", variables), prefetch=False)
    assert grid.windows("v", offsets=[0, 2, 5])[0][:, 0].tolist() == [0, 2, 5]
    assert grid.stats.misses == 3


def test_a_loader_resumes_on_the_same_windows_only(grid, tmp_path):
    def loader(offsets, **more):
        return Loader(grid.windows("v", offsets=offsets, **more), shuffle=True, workers=0, cache_dir=tmp_path)

    first = loader(["0h", "3h", "9h"])
    batches = iter(first)
    next(batches)
    (second := loader([0, 1, 3])).load_state_dict(state := first.state_dict())
    np.testing.assert_array_equal(list(second), list(batches))
    other = loader(["0h", "6h", "9h"])
    assert {batch[0, 1, 0] - batch[0, 0, 0] for batch in other} == {6}
    for refusing in (other, loader([0, 1, 3], skip_missing=True)):
        with pytest.raises(GridtoolError):
            refusing.load_state_dict(state)


@pytest.mark.parametrize(
    "arguments",
    [
        *({"names": it} for it in ("nope", [], 3, ["v", 3], "z")),
        *({"length": it} for it in (0, 1.5, "2", None, 10**30)),
        *({"length": 2, "step": it} for it in (0, "-3h", "0h", "4h", 1.5, "soon", None)),
        *({"offsets": it} for it in ([], 3, np.array(3), {0, 1}, [0.5], [True], [[0, 1]], [None], [10**30])),
        *({"offsets": [0, it]} for it in ("1month", "3m", "181min", np.timedelta64("NaT", "h"))),
        *({"dim": it} for it in ("x", "step", 0, ["time"])),
        {"offsets": [0, 1], "length": 2},
        {"offsets": [0, 1], "step": "3h"},
        {"skip_missing": "no"},
    ],
    ids=str,
)
def test_wrong_arguments_are_refused(grid, arguments):
    with pytest.raises(GridtoolError):
        grid.windows(**{"names": "v", **arguments})


def test_durations_need_times(tmp_path):
    grid = gridtool.open_grid(write_netcdf(tmp_path / "a.nc", {"v": ("time", [1, 2])}))
    with pytest.raises(GridtoolError, match="give whole steps"):
        grid.windows("v", 2, "1h")
