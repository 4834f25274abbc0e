import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool import GridtoolError
from tests.support import write_netcdf


def write_wrf(path, hours, spelling="2020-01-01_{:02}:00:00", strings=False):
    texts = [spelling.format(hour) for hour in hours]
    times = ("Time", texts) if strings else ("Time DateStrLen", np.array([list(it) for it in texts], "S1"))
    rain = np.add.outer(np.float32(hours), np.zeros(2, "f4"))
    return write_netcdf(path, {"Times": times, "RAIN": ("Time x", rain)}, unlimited=["Time"])


def rain(path):
    return xr.open_zarr(path)["RAIN"][:, 0].values.tolist()


@pytest.mark.parametrize("strings", [False, True])
@pytest.mark.parametrize(
    ("spelling", "first"),
    [
        ("2020-01-01_{:02}:00:00", "2020-01-01T00"),
        ("2020-01-01T{:02}:30:01.25Z  ", "2020-01-01T00:30:01.25"),
        ("2020-03-01 {:02}:00+05:30", "2020-02-29T18:30"),
        ("2020-03-01 {:02}:00-03:30", "2020-03-01T03:30"),
        ("20200101T{:02}0000", "2020-01-01T00"),
    ],
)
def test_windows_stop_at_gaps(tmp_path, spelling, first, strings):
    grid = gridtool.open_grid(write_wrf(tmp_path / "w.nc", [0, 1, 2, 12, 13], spelling, strings))
    windows = grid.windows("RAIN", length=2)
    assert windows[:][:, :, 0].tolist() == [[0, 1], [1, 2], [12, 13]]
    assert windows.times[0, 0] == np.datetime64(first)


@pytest.mark.parametrize("names", [None, "RAIN"])
def test_order_gaps_sums_and_selection(tmp_path, names):
    paths = [write_wrf(tmp_path / "a.nc", [12, 13]), write_wrf(tmp_path / "b.nc", [0, 1, 2])]
    result = gridtool.convert(paths, tmp_path / "a.zarr", vars=names, accumulate="RAIN=2")
    np.testing.assert_equal(rain(tmp_path / "a.zarr"), [np.nan, 1, 3, np.nan, 25])
    assert "there is a gap in time from 2020-01-01 02:00 to 2020-01-01 12:00" in result.notes
    gridtool.convert(paths, tmp_path / "b.zarr", vars=names, sel="Time=2020-01-01T02..2020-01-01T12")
    assert rain(tmp_path / "b.zarr") == [2, 12]


def test_overlaps_and_appends(tmp_path):
    paths = [write_wrf(tmp_path / "a.nc", [1, 2]), write_wrf(tmp_path / "b.nc", [2, 3])]
    with pytest.raises(GridtoolError, match="2020-01-01 02:00 is in both"):
        gridtool.convert(paths, tmp_path / "a.zarr")
    for path in paths:
        gridtool.convert(path, tmp_path / "a.zarr", append=True)
    assert rain(tmp_path / "a.zarr") == [1, 2, 3]
    with pytest.raises(GridtoolError, match="does not come after"):
        gridtool.convert(write_wrf(tmp_path / "c.nc", [0]), tmp_path / "a.zarr", append=True)


def test_text_that_is_no_date_keeps_the_order_given(tmp_path):
    paths = [write_wrf(tmp_path / f"{n}.nc", [n], "0000-00-00_00:00:00") for n in (2, 1)]
    gridtool.convert(paths, tmp_path / "a.zarr")
    assert rain(tmp_path / "a.zarr") == [2, 1]
