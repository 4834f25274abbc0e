import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool import GridtoolError
from tests.support import HOURS, files_in, write_netcdf

LEVELS = [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]
UPPER, SURFACE = ["z", "t", "u", "v", "r"], ["t2m", "u10", "v10", "msl", "tp"]


def download(path, names, hours, is_new, levels=()):
    """An ERA5 file in the old or the new naming. Returns its values, with levels ascending."""
    time, level = ("valid_time", "pressure_level") if is_new else ("time", "level")
    order = slice(None, None, -1 if is_new else 1)
    rng, grid = np.random.default_rng([hours[0], len(levels)]), "latitude longitude"
    values = {name: rng.random((len(hours), *[len(levels)] * bool(levels), 3, 4), "f4") for name in names}
    variables = {time: (time, hours, HOURS), "latitude": ("latitude", [1.0, 0, -1])}
    if levels:
        variables[level] = (level, levels[order], {"units": "hPa" if is_new else "millibars"})
    for name, own in values.items():
        variables[name] = (
            (f"{time} {level} {grid}", own[:, order]) if levels else (f"{time} {grid}", own, {"units": "m"})
        )
    write_netcdf(path, variables)
    return values


def test_the_documented_way_from_era5_to_fuxi_windows(cli, tmp_path):
    (tmp_path / "era5").mkdir()
    days = [
        download(tmp_path / f"era5/upper{day}.nc", UPPER, range(24 * day, 24 * day + 24), day, [10, *LEVELS])
        | download(tmp_path / f"era5/surface{day}.nc", SURFACE, range(24 * day, 24 * day + 24), day)
        for day in (0, 1)
    ]
    page = (Path(__file__).parents[2] / "docs/reading.md").read_text()
    (command,) = re.findall(r"^gridtool (convert 'era5/\*\.nc' fuxi\.zarr.*?)\n```", page, re.S | re.M)
    cli(*shlex.split(command.replace("\\\n", " ")))

    source = {name: np.concatenate([day[name] for day in days]) for name in UPPER + SURFACE}
    source["tp"] = xr.DataArray(source["tp"].astype("f8")).rolling(dim_0=6).sum().values * 1000
    expected = np.concatenate(
        [source[name][:, 1:] if name in UPPER else source[name][:, None] for name in source], axis=1
    )[6:]
    grid = gridtool.open_grid(tmp_path / "fuxi.zarr")
    windows = grid.windows("data", length=2, step=6)
    assert len(windows) == 36 and windows[20].shape == (2, 70, 3, 4)
    np.testing.assert_allclose(windows[20], expected[[20, 26]], rtol=3e-7)
    stored = xr.open_zarr(tmp_path / "fuxi.zarr")
    assert (
        stored["channel"].values.tolist()
        == [f"{name}{level}" for name in UPPER for level in LEVELS] + SURFACE
    )
    assert stored["channel_units"].values[-1] == "0.001 m"
    np.testing.assert_allclose(stored["channel_mean"], expected.mean(axis=(0, 2, 3)), rtol=1e-6)
    np.testing.assert_allclose(stored["channel_std"], expected.std(axis=(0, 2, 3)), rtol=1e-6)


def mixed(path, hours):
    rng = np.random.default_rng(hours[0])
    sst = 1e6 + rng.random((2, len(hours), 3))
    sst[0, 0] = np.nan
    variables = {
        "time": ("time", hours, HOURS),
        "level": ("level", [500, 10, 850]),
        "u": ("time level y x", rng.integers(0, 99, (len(hours), 3, 2, 3), "i2"), {"scale_factor": 0.5}),
        "u10": ("time y x", rng.random((len(hours), 2, 3))),
        "sst": ("y time x", sst),
        "orog": ("y x", np.arange(6).reshape(2, 3)),
        "other": ("time", np.int8(hours)),
    }
    return write_netcdf(path, variables)


def assert_true_statistics(path):
    found = gridtool.open_grid(path)
    data = found["data"][:].astype("f8")
    np.testing.assert_allclose(found["channel_mean"], np.nanmean(data, axis=(0, 2, 3)), rtol=1e-12)
    np.testing.assert_allclose(found["channel_std"], np.nanstd(data, axis=(0, 2, 3)), rtol=1e-7)
    np.testing.assert_array_equal(found["channel_missing"], np.isnan(data).sum(axis=(0, 2, 3)))


@pytest.mark.parametrize(
    ("sel", "channels"), [(None, ["u_10", "u500", "u850"]), ("level=850,500", ["u850", "u500"])]
)
@pytest.mark.parametrize("name", ["a.zarr", "a.raw", "a.nc"])
def test_channels_come_in_the_order_asked(tmp_path, name, sel, channels):
    source = mixed(tmp_path / "in.nc", range(4))
    gridtool.convert(source, tmp_path / name, stack="sst,u*,orog", sel=sel, access="series")
    found, original = xr.load_dataset(tmp_path / name, engine="gridtool"), xr.load_dataset(source)
    assert found["channel"].values.tolist() == ["sst", *channels, "u10", "orog"]
    assert found["data"].dims == ("time", "channel", "y", "x") and found["other"].dtype == np.int8
    for channel, expected in {
        "u850": original["u"].sel(level=850),
        **original[["sst", "u10", "orog"]],
    }.items():
        expected = expected.broadcast_like(original["u10"]).transpose("time", "y", "x")
        np.testing.assert_array_equal(found["data"].sel(channel=channel), expected.astype("f4"))
    assert_true_statistics(tmp_path / name)


@pytest.mark.parametrize(("name", "options"), [("a.zarr", {"chunks": "time=3,channel=4"}), ("a.raw", {})])
def test_statistics_stay_true_through_appends_and_subsets(tmp_path, name, options):
    files = [mixed(tmp_path / f"{start}.nc", range(start, start + 4)) for start in (0, 4, 8)]
    for count in (1, 2, 3):
        gridtool.convert(files[:count], tmp_path / name, stack="u,sst", append=True, **options)
        assert_true_statistics(tmp_path / name)
    assert gridtool.verify(tmp_path / name, against=files).ok
    for workers in (1, 2):
        gridtool.convert(
            tmp_path / name, tmp_path / f"{workers}.zarr", isel="time=1:3", keepbits=3, workers=workers
        )
    assert_true_statistics(tmp_path / "1.zarr")
    assert files_in(tmp_path / "1.zarr") == files_in(tmp_path / "2.zarr")


def test_a_sum_that_lacks_steps_is_missing(tmp_path):
    hours, rain = [0, 1, 2, 3, 7, 8, 9, 10, 11], np.int16([1, 2, 4, 8, 1, 2, 4, -1, 8])
    attrs = {"units": "m", "GRIB_units": "m", "_FillValue": np.int16(-1)}
    source = write_netcdf(tmp_path / "a.nc", {"time": ("time", hours, HOURS), "tp": ("time", rain, attrs)})
    tp = gridtool.open_grid(source, accumulate="tp=3", scale="tp=10", isel="time=1:")["tp"]
    np.testing.assert_array_equal(tp[:], [np.nan, 70, 140, np.nan, np.nan, 70, np.nan, np.nan])
    assert tp.attrs["units"] == "0.1 m" and "GRIB_units" not in tp.attrs


def test_variables_on_other_grids_are_refused(tmp_path):
    variables = {
        "u": ("time y xu", np.zeros((1, 2, 3))),
        "t": ("time y x", np.zeros((1, 2, 2))),
        "s": ("x", ["a", "b"]),
    }
    source = write_netcdf(tmp_path / "a.nc", variables)
    for stack, cause in (("u,t", "not on the grid of"), ("t,s", "s in .* does not hold numbers")):
        with pytest.raises(GridtoolError, match=cause):
            gridtool.convert(source, tmp_path / "a.zarr", stack=stack)
