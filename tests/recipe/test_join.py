import resource

import netCDF4
import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool import GridtoolError
from tests.support import HOURS, assert_close, field, physical_by_xarray, write_netcdf, write_weather


@pytest.fixture
def join(tmp_path):
    """Write a file for each dict of variables, convert them, and give xarray's view and the notes."""

    def run(*files, **options):
        paths = [
            write_netcdf(tmp_path / f"{name}.nc", variables)
            for name, variables in zip("abcdef", files, strict=False)
        ]
        dest = tmp_path / f"{len(list(tmp_path.iterdir()))}.zarr"
        result = gridtool.convert(paths, dest, **options)
        assert gridtool.verify(dest, against=paths).ok
        return xr.open_zarr(dest).load(), "\n".join(result.notes)

    return run


def period(*hours, name="v", shift=0, time=HOURS, attrs=None, **more):
    """A variable whose values are its hours."""
    values = np.add.outer(np.float32(hours) + shift, np.zeros(2, "f4"))
    return {
        "time": ("time", np.int32(hours), time),
        "x": ("x", [1.0, 2.0]),
        name: ("time x", values, attrs or {}),
        **more,
    }


def projection(meridian):
    return "", 0, {"grid_mapping_name": "transverse_mercator", "longitude_of_central_meridian": meridian}


def hours(times):
    return ((times.values - np.datetime64("2000-01-01")) / np.timedelta64(1, "h")).tolist()


def test_chunks_span_files_of_unequal_length_in_time_order(tmp_path):
    paths = [
        write_weather(tmp_path / f"{9 - n}.nc", steps, start, seed=n)
        for n, (start, steps) in enumerate([(0, 3), (3, 1), (4, 7)])
    ]
    gridtool.convert(tmp_path / "*.nc", tmp_path / "a.zarr", chunks="time=5")
    found = physical_by_xarray(tmp_path / "a.zarr", engine="zarr")
    for name in ("time", "t2m", "msl"):
        assert_close(found[name], np.concatenate([physical_by_xarray(path)[name] for path in paths]))


def test_split_by_time_and_by_variable(join):
    both = period(0, 1) | period(0, 1, name="w", shift=10)
    found, notes = join(period(2, name="w", shift=10), both, period(2), {"height": ("x", [5.0, 6.0])})
    assert (found["v"][:, 0].values.tolist(), found["w"][:, 0].values.tolist()) == ([0, 1, 2], [10, 11, 12])
    assert found["height"].dims == ("x",) and not notes


def test_interleaved_files_and_gaps(join):
    found, notes = join(period(0, 2, 9), period(1, 3))
    assert found["v"][:, 0].values.tolist() == [0, 1, 2, 3, 9]
    assert "gap in time from 2000-01-01 03:00 to 2000-01-01 09:00" in notes


def test_months_are_not_gaps(join):
    assert not join(period(0, 31 * 24), period(60 * 24, 91 * 24))[1]


def test_a_counter_that_never_moves_gives_way_to_real_times(join):
    files = [period(0, shift=n, centre=("time", [n], HOURS)) for n in (2, 0, 1)]
    found, notes = join(*files)
    assert found["v"][:, 0].values.tolist() == [0, 1, 2] and "by centre" in notes


def test_without_times_the_order_given_holds(join):
    found, notes = join(*({"v": ("Time y x", np.full((1, 1, 1), n))} for n in (2, 0, 1)))
    assert found["v"].values.ravel().tolist() == [2, 0, 1] and "order given" in notes


def test_a_scalar_time_becomes_a_dimension(join):
    def moment(n):
        time = {"time": ("", n, HOURS | {"bounds": "bnds"}), "bnds": ("nv", [n, n + 1])}
        return {**time, "x": ("x", [1.0, 2.0]), "v": ("x", [n, n], {"coordinates": "time"})}

    found, _ = join(moment(5), moment(4))
    assert found["v"].values.tolist() == [[4, 4], [5, 5]] and hours(found["bnds"]) == [[4, 5], [5, 6]]


def test_a_new_dimension(join):
    found, _ = join(period(0, 1), period(0, 1, shift=5), concat_dim="member")
    assert found["v"].dims == ("member", "time", "x") and found["v"][:, 1, 0].values.tolist() == [1, 6]
    assert hours(found["time"]) == [0, 1]


@pytest.mark.parametrize(
    ("units", "expected", "stored"),
    [
        ("days since 2000-01-02", 48, "int16"),
        ("hours since 2010-01-01", 87673, "int64"),
        ("minutes since 2000-01-01 05:29", 5.5, "float64"),
        ("minutes since 2000-01-01 05:19", 5 + 1 / 3, "int64"),
        ("hours since 2000-01-01 12:00:00 6:00", 7, "int16"),
    ],
)
def test_epochs_are_rebased_exactly_with_their_bounds(join, units, expected, stored):
    def file(number, units, calendar):
        time = {"units": units, "calendar": calendar, "bounds": "bnds"}
        return period(0) | {
            "time": ("time", np.int16([number]), time),
            "bnds": ("time nv", np.int16([[number] * 2])),
        }

    found, _ = join(file(1, units, "proleptic_gregorian"), file(0, HOURS["units"], "gregorian"))
    assert hours(found["time"]) == [0, expected] and hours(found["bnds"])[1] == [expected] * 2
    assert found["time"].encoding["dtype"] == stored


def test_differing_packing_is_decoded_file_by_file(join):
    def packed(hour, scale, offset, fill):
        attrs = {"scale_factor": scale, "add_offset": offset, "_FillValue": np.int16(fill)}
        return period(hour) | {"v": ("time x", np.int16([[100, 7]]), attrs | {"valid_max": np.int16(100)})}

    found, notes = join(packed(0, 0.5, 170.0, 7), packed(1, 0.25, 286.0, -1))
    np.testing.assert_array_equal(found["v"], [[220, np.nan], [311, 287.75]])
    assert "unpacked" in notes and "valid_max" not in found["v"].attrs


def test_old_and_new_era5_downloads(join):
    def download(hours, time, level, levels, units, wind, **more):
        values = np.add.outer(np.float32(hours), np.float32(levels))
        attrs = {"units": wind, "coordinates": " ".join(more)}
        axes = {time: (time, hours, HOURS), level: (level, levels, {"units": units})}
        return {**axes, "u": (f"{time} {level}", values, attrs), **more}

    new = ("valid_time", "pressure_level", [850.0, 500.0], "hPa", "m s**-1")
    found, notes = join(
        download([0], "time", "level", np.int32([500, 850]), "millibars", "m/s", expver=("", "0001")),
        download([1], *new, number=("", 0), expver=("", "0001")),
        download([2, 3], *new, number=("", 0), expver=("valid_time", ["0001", "0005"])),
        rename="valid_time=time,pressure_level=level",
    )
    assert found["u"].values.tolist() == [[500 + n, 850 + n] for n in range(4)]
    assert found["expver"].values.tolist() == ["0001", "0001", "0001", "0005"]
    assert "number" not in found.variables and "left out number" in notes


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (period(0), period(1, x=("x", [1.0, 2.5])), "grids differ: x has other values"),
        (period(0, y=("y", [1])), period(1, y=("y", [1, 2])), "grids differ: y has 1 points"),
        (period(0), period(1, time=HOURS | {"calendar": "noleap"}), "standard calendar .* noleap calendar"),
        (period(0, attrs={"units": "K"}), period(1, attrs={"units": "degC"}), "units 'K' .* 'degC'"),
        (period(0, attrs={"units": "m"}), period(1, attrs={"units": "mm"}), "units 'm' .* 'mm'"),
        (period(0, z=("x", [1, 2])), period(1, z=("x", [1, 3])), "z does not vary in time, yet differs"),
        (period(0) | period(0, name="w"), period(1), "w is in .* but not in"),
        (period(0, h=("", 2)), period(0, name="w", h=("", 10)), "h differs between"),
        (
            period(0, crs=projection(3)),
            period(1, crs=projection(9)),
            "crs has longitude_of_central_meridian 3",
        ),
        (
            period(0, attrs={"flag_meanings": "a b"}),
            period(1, attrs={"flag_meanings": "b a"}),
            "flag_meanings",
        ),
        ({"u": ("Time x", [[1]]), "v": ("Time x", [[1]])}, {"u": ("Time x", [[2]])}, "v is in .* but not in"),
        ({"u": ("Time", [1]), "v": ("Time", [1])}, {"u": ("Time", [2]), "w": ("Time", [2])}, "u differs"),
        (period(0, 1), period(1, 2), "01:00 is in both .*--overlap first drops the later"),
    ],
)
def test_files_that_disagree_are_both_named(join, first, second, cause):
    with pytest.raises(GridtoolError, match=cause) as error:
        join(first, second)
    assert "a.nc" in str(error.value) and "b.nc" in str(error.value)


def test_vars_skips_other_series_but_not_a_hole_in_its_own(join):
    assert hours(join(period(0), period(0, 1, 2, name="w"), vars="v")[0]["time"]) == [0]
    with pytest.raises(GridtoolError, match=r"v is in .*a\.nc but not in .*b\.nc"):
        join(period(0) | period(0, name="w"), period(1, name="w"), vars="v")


@pytest.mark.parametrize(
    ("overlap", "expected"), [("first", [0, 1, 12]), ("last", [0, 11, 12]), ("keep", [11, 12, 0, 1])]
)
def test_overlap(join, overlap, expected):
    found, _ = join(period(1, 2, shift=10), period(0, 1), overlap=overlap)
    assert found["v"][:, 0].values.tolist() == expected and hours(found["time"]) == [n % 10 for n in expected]


def test_differing_global_attributes_get_a_note(tmp_path):
    for number in range(2):
        write_netcdf(tmp_path / f"{number}.nc", period(number), attrs={"history": str(number), "same": "x"})
    (note,) = gridtool.convert(tmp_path / "*.nc", tmp_path / "a.zarr").notes
    assert "(history)" in note


def test_more_files_than_descriptors(cli, tmp_path):
    values = field(150, 30, 30)
    for step in range(150):
        variables = {
            "time": ("time", np.int32([step]), HOURS),
            "v": ("time y x", values[step : step + 1], {}, {"zlib": True}),
        }
        write_netcdf(tmp_path / f"{step}.nc", variables, format=["NETCDF4", "NETCDF3_CLASSIC"][step % 2])
    cli(
        "convert",
        "*.nc",
        "all",
        "--to",
        "netcdf",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48)),
    )
    with netCDF4.Dataset(tmp_path / "all") as root:
        np.testing.assert_array_equal(root["v"][:], values)


@pytest.mark.parametrize("units", ["days since 0000-01-01", "day as %Y%m%d.%f"])
def test_times_that_do_not_decode_still_order_the_files(join, units):
    later, earlier = period(2, 3, time={"units": units}), period(0, 1, time={"units": units})
    assert join(later, earlier)[0]["v"][:, 0].values.tolist() == [0, 1, 2, 3]
    with pytest.raises(GridtoolError, match="time 0 is in both"):
        join(earlier, earlier)


def test_a_missing_time_is_named(join):
    with pytest.raises(GridtoolError, match=r"b\.nc has no time for step 1"):
        join(period(0), period(1, -9, time=HOURS | {"_FillValue": np.int32(-9)}))


def test_durations_in_the_units_that_xarray_picked(join):
    files = [
        period(n, step=("time", [1], {"units": units, "dtype": "timedelta64[ns]"}))
        for n, units in enumerate(["days", "hours"])
    ]
    assert (join(*files)[0]["step"].values / np.timedelta64(1, "h")).tolist() == [24, 1]


def test_groups_with_times_of_their_own(tmp_path):
    for day in (1, 0):
        with netCDF4.Dataset(tmp_path / f"{1 - day}.nc", "w") as root:
            for name, steps in (("fast", 2), ("slow", 1)):
                group = root.createGroup(name)
                group.createDimension("time", steps)
                group.createVariable("time", "i4", ("time",))[:] = 24 * day + 12 * np.arange(steps)
                group["time"].setncatts(HOURS)
                group.createVariable("v", "f4", ("time",))[:] = group["time"][:]
    grid = gridtool.open_grid(tmp_path / "*.nc")
    assert (grid["fast/v"][:].tolist(), grid["slow/v"][:].tolist()) == ([0, 12, 24, 36], [0, 24])
