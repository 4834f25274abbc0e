"""Time axes as files really have them, under windows, sums and stacks."""

import numpy as np
import pytest

import gridtool
from gridtool import GridtoolError
from tests.support import HOURS, write_netcdf


def along(path, dim, steps, attrs):
    return write_netcdf(path, {dim: (dim, steps, attrs), "tp": (dim, np.ones(len(steps), "f4"))})


def test_the_rounding_of_float32_days_is_no_gap(tmp_path):
    days = (43829 + np.delete(np.arange(49), 30) / 24).astype("f4")
    grid = gridtool.open_grid(along(tmp_path / "a.nc", "time", days, {"units": "days since 1900-01-01"}))
    assert grid.windows("tp", 2).starts.tolist() == [*range(29), *range(30, 47)]


@pytest.mark.parametrize(("dim", "role"), [("time", "time"), ("step", "forecast_period")])
def test_hours_that_count_from_no_date_have_gaps_too(tmp_path, dim, role):
    source = along(tmp_path / "a.nc", dim, [0, 1, 2, 10, 11, 12], {"units": "hours", "standard_name": role})
    grid = gridtool.open_grid(source, accumulate="tp=2")
    assert grid.windows("tp", 2).starts.tolist() == [0, 1, 3, 4]
    np.testing.assert_array_equal(grid["tp"][:], [np.nan, 2, 2, np.nan, 2, 2])
    assert "2 of the 6 sums of tp are missing" in grid.notes[0]


@pytest.mark.parametrize("stamp", [("time", [-99], HOURS), ("", -99, HOURS)])
def test_a_static_field_with_one_time_is_repeated_in_a_stack(tmp_path, stamp):
    mask = ("time x", [[0.0, 1.0]]) if stamp[0] else ("x", [0.0, 1.0])
    write_netcdf(tmp_path / "mask.nc", {"time": stamp, "lsm": mask})
    write_netcdf(
        tmp_path / "t.nc", {"time": ("time", [0, 1, 2], HOURS), "t": ("time x", np.full((3, 2), 5.0))}
    )
    grid = gridtool.open_grid(tmp_path / "*.nc", stack="t,lsm")
    assert grid["data"][:].tolist() == [[[5, 5], [0, 1]]] * 3
    assert "took lsm as static" in grid.notes[0]


@pytest.mark.parametrize("name", ["a.zarr", "a.raw"])
def test_statistics_are_never_those_of_other_steps(tmp_path, name):
    for n in range(2):
        steps = {"time": ("time", [2 * n, 2 * n + 1], HOURS), "tp": ("time x", np.full((2, 3), 10.0 * n))}
        write_netcdf(tmp_path / f"{n}.nc", steps)
    gridtool.convert(tmp_path / "0.nc", tmp_path / name, append=True, stack="tp")
    earlier = gridtool.open_grid(tmp_path / name)
    gridtool.convert(tmp_path / "1.nc", tmp_path / name, append=True, stack="tp")
    with pytest.raises(GridtoolError, match="open the store again"):
        earlier["channel_mean"][:]
    assert gridtool.open_grid(tmp_path / name, drop="channel_std", isel="time=2:")["channel_mean"][0] == 10
