"""The manual's FuXi command, on downloads as the data store has delivered them over the years."""

import re
import zipfile
from itertools import product

import eccodes
import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool import GridtoolError
from tests.support import stored_by_zarr, write_netcdf

LEVELS, GRID = [50, 500, 850], "latitude longitude"
FUXI = {"accumulate": "tp=6", "scale": "tp=1000", "sel": "level=50,500,850", "stack": "z,t,t2m,tp"}
START = 1_051_896  # 2020, in hours since 1900


def truth(name, hours, level=0, version=1):
    """Whole numbers, which packing keeps."""
    base = {"z": 0, "t": 2000, "t2m": 4000, "tp": 6000}[name] + level + 3000 * (version - 1)
    return (base + 7 * np.array(hours)[:, None, None] + np.arange(6).reshape(2, 3)).astype("f4")


def download(path, names, hours, is_new, aloft=False, versions=None):
    hours, packing = np.array(hours), {"scale_factor": 0.5, "_FillValue": np.int16(-32767)}
    each = np.broadcast_to(versions or 1, len(hours))
    time, level = ("valid_time", "pressure_level") if is_new else ("time", "level")
    levels, real = LEVELS[:: -1 if is_new else 1], "f8" if is_new else "f4"
    variables = {
        "latitude": ("latitude", np.array([0.1, 0], real)),
        "longitude": ("longitude", np.array([0, 0.1, 0.2], real)),
        time: (time, (START + hours).astype("i4"), {"units": "hours since 1900-01-01"}),
    }
    if aloft:
        units = {"units": "hPa" if is_new else "millibars"}
        variables[level] = (level, np.array(levels, "f8" if is_new else "i4"), units)
    if is_new:
        variables[time] = (time, 1_577_836_800 + 3600 * hours, {"units": "seconds since 1970-01-01"})
        labels = [f"000{it}" for it in each]
        variables |= {"number": ("", 0), "expver": (time, labels) if len(hours) > 1 else ("", labels[0])}
    elif versions:
        variables["expver"] = ("expver", np.int32([1, 5]))
    for name in names.split():
        values = np.stack([truth(name, hours, it) for it in levels], 1) if aloft else truth(name, hours)
        values = (values.T + 3000 * (each - 1)).T.astype("f4")
        dims = f"{level} {GRID}" if aloft else GRID
        units = {"units": {"z": "m**2 s**-2", "tp": "m"}.get(name, "K")}
        if is_new:
            attrs = units | {
                "coordinates": "number expver",
                "GRIB_paramId": 129,
                "_FillValue": np.float32("nan"),
            }
            variables[name] = (f"{time} {dims}", values, attrs)
            continue
        offset = 9000.0 + hours[0]
        values = (2 * (values - offset)).astype("i2")
        if versions:
            values = np.stack([np.where(each == it, values.T, -32767).T for it in (1, 5)], 1).astype("i2")
        variables[name] = (
            f"{time} {'expver' * bool(versions)} {dims}",
            values,
            units | packing | {"add_offset": offset},
        )
    return write_netcdf(path, variables)


def day(folder, number, is_new, every=1, **options):
    hours = range(24 * number, 24 * number + 24)
    return [
        download(folder / f"pl{number}.nc", "z t", hours[::every], is_new, aloft=True),
        download(folder / f"sl{number}.nc", "z t2m tp", hours, is_new, **options),
    ]


def check(store, hours, sources):
    hours = np.array(hours)
    rain = sum(truth("tp", hours - back).astype("f8") for back in range(6)) * 1000
    aloft = [truth(name, hours, level) for name in "zt" for level in LEVELS]
    found = stored_by_zarr(store)
    np.testing.assert_array_equal(
        found["data"], np.stack([*aloft, truth("t2m", hours), rain], 1).astype("f4")
    )
    np.testing.assert_array_equal(found["z_surface"], truth("z", hours))
    with xr.open_zarr(store, consolidated=False) as opened:
        assert ((opened.time - np.datetime64("2020")) / np.timedelta64(1, "h")).values.tolist() == list(hours)
    assert not gridtool.verify(store, against=sources).problems


@pytest.mark.parametrize("every", [1, 6])
@pytest.mark.parametrize("are_new", [(0, 0, 0), (1, 1, 1), (0, 1, 1), (1, 1, 0), (1, 0, 0)])
def test_fuxi_at_once_and_day_by_day(tmp_path, are_new, every):
    days = [day(tmp_path, number, is_new, every) for number, is_new in enumerate(are_new)]
    files, options = [it for own in days for it in own], FUXI | {"isel": f"time=6::{every}"}
    gridtool.convert(files, tmp_path / "all.zarr", **options)
    check(tmp_path / "all.zarr", range(6, 72, every), files)
    for number in range(3):
        given = files[max(0, 2 * number - 2) : 2 * number + 2]
        gridtool.convert(given, tmp_path / "daily.zarr", append=True, **options)
    check(tmp_path / "daily.zarr", range(6, 72, every), files)


@pytest.mark.parametrize("selection", [{}, {"isel": "time=6:"}, {"sel": "time=2020-01-02"}])
def test_the_error_names_a_selection_that_works(tmp_path, selection):
    files = [*day(tmp_path, 0, False, 6), *day(tmp_path, 1, True, 6)]
    with pytest.raises(GridtoolError, match="there is no z, t for 2020") as caught:
        gridtool.convert(files, tmp_path / "a.zarr", **FUXI | selection)
    advice = re.search(r"--isel (\S+)$", str(caught.value))[1]
    with gridtool.open_grid(files, isel=advice) as grid:
        np.testing.assert_array_equal(grid["t"][-1, 0], truth("t", [42], 50)[0])


def test_no_sum_or_level_is_made_of_repeated_steps(tmp_path):
    hourly = download(tmp_path / "a.nc", "t2m", range(24), True)
    rain = download(tmp_path / "b.nc", "tp", range(0, 24, 6), True)
    with pytest.raises(GridtoolError, match="there is no tp"):
        gridtool.open_grid([hourly, rain], accumulate="tp=2", isel="time=6::6")
    once = download(tmp_path / "c.nc", "t", [6], True, aloft=True)
    with pytest.raises(GridtoolError, match=r"--isel valid_time=6$"):
        gridtool.open_grid([hourly, once], stack="t,t2m")


def test_new_names_stay_unless_an_old_one_is_asked_for(tmp_path):
    files = [day(tmp_path, number, number < 2)[0] for number in range(3)]
    with gridtool.open_grid(files[:2], sel="pressure_level=500") as grid:
        assert grid["z"].dims[:2] == ("valid_time", "pressure_level")
    gridtool.convert(files[0], tmp_path / "a.zarr", append=True, unpack=True)
    gridtool.convert(files, tmp_path / "a.zarr", append=True, unpack=True, isel="time=24:")
    assert stored_by_zarr(tmp_path / "a.zarr")["valid_time"].shape == (72,)
    assert not gridtool.verify(tmp_path / "a.zarr", against=files).problems


def test_a_rename_that_is_done_already(tmp_path):
    files = day(tmp_path, 0, False)
    options = FUXI | {"isel": "time=6:", "rename": "valid_time=time,pressure_level=level"}
    gridtool.convert(files, tmp_path / "a.zarr", **options)
    check(tmp_path / "a.zarr", range(6, 24), files)
    with pytest.raises(GridtoolError, match="no variable 'valid_time'"):
        gridtool.open_grid(files, rename="valid_time=date")


@pytest.mark.parametrize(
    ("options", "fields"),
    [({"vars": "z"}, "z"), ({"vars": "z_surface"}, "z_surface"), ({"drop": "z_surface,t*"}, "z")],
)
def test_either_z_can_be_chosen(tmp_path, options, fields):
    with gridtool.open_grid(day(tmp_path, 0, True), **options) as grid:
        assert list(grid.fields) == [fields]


@pytest.mark.parametrize("is_new", [False, True])
@pytest.mark.parametrize("overlap", ["error", "last"])
def test_final_values_beat_preliminary_ones(tmp_path, is_new, overlap):
    files = [
        download(tmp_path / "a.nc", "t2m", range(6), is_new, versions=[1, 1, 1, 1, 5, 5]),
        download(tmp_path / "b.nc", "t2m", [2], True, versions=[5]),
        download(tmp_path / "c.nc", "t2m", [4], True, versions=[1]),
        download(tmp_path / "d.nc", "tp", range(6), True, versions=[1, 1, 1, 1, 1, 1]),
    ]
    done = gridtool.convert(files, tmp_path / "a.zarr", overlap=overlap, unpack=True)
    expected = np.concatenate([truth("t2m", range(5)), truth("t2m", [5], version=5)])
    found = stored_by_zarr(tmp_path / "a.zarr")
    np.testing.assert_array_equal(found["t2m"], expected)
    assert not is_new or found["expver"].tolist() == ["0001"] * 5 + ["0005"]
    assert any("in place of the preliminary" in it for it in done.notes)
    assert not gridtool.verify(tmp_path / "a.zarr", against=files).problems


def test_the_expver_dimension_stays_in_a_copy_or_when_asked_for(tmp_path):
    file = download(tmp_path / "a.nc", "t2m", range(2), False, versions=[1, 5])
    for options, shape in (({}, (2, 2, 2, 3)), ({"sel": "expver=1", "accumulate": "t2m=1"}, (2, 1, 2, 3))):
        with gridtool.open_grid(file, **options) as grid:
            assert grid["t2m"].shape == shape
    with gridtool.open_grid(file, stack="t2m") as grid:
        assert grid["data"][:, :, 0, 0].tolist() == [[4000], [16007]]


def test_an_append_keeps_final_steps(tmp_path):
    gridtool.convert(download(tmp_path / "a.nc", "t2m", range(2), True), tmp_path / "a.zarr", append=True)
    later = download(tmp_path / "b.nc", "t2m", range(1, 3), True, versions=[5, 5])
    gridtool.convert(later, tmp_path / "a.zarr", append=True)
    assert stored_by_zarr(tmp_path / "a.zarr")["t2m"][:, 0, 0].tolist() == [4000, 4007, 16014]


def test_the_zip_of_instants_and_sums(tmp_path):
    with zipfile.ZipFile(tmp_path / "sl.nc", "w", zipfile.ZIP_DEFLATED) as archive:
        for kind, names in (("instant", "z t2m"), ("accum", "tp")):
            file = download(tmp_path / f"data_stream-oper_stepType-{kind}.nc", names, range(24), True)
            archive.write(file, file.name)
    files = [tmp_path / "sl.nc", download(tmp_path / "pl.nc", "z t", range(0, 24, 6), True, aloft=True)]
    gridtool.convert(files, tmp_path / "a.zarr", **FUXI, isel="time=6::6")
    check(tmp_path / "a.zarr", [6, 12, 18], files)


def grib(path, names, hours, aloft=False, version=1):
    """As ERA5 has it: each sum is an hour of the forecast from 06 or 18 o'clock."""
    grid = {"Ni": 3, "Nj": 2, "iDirectionIncrement": 100, "jDirectionIncrement": 100}
    grid |= {"latitudeOfFirstGridPoint": 100, "latitudeOfLastGridPoint": 0}
    grid |= {"longitudeOfFirstGridPoint": 0, "longitudeOfLastGridPoint": 200}
    with path.open("wb") as file:
        for hour, name, level in product(hours, names.split(), LEVELS if aloft else [0]):
            lead = (hour - 7) % 12 + 1 if name == "tp" else 0
            start = (np.datetime64("2020-01-01T00") + hour - lead).item()
            keys = grid | {"dataDate": int(f"{start:%Y%m%d}"), "dataTime": 100 * start.hour}
            keys |= {"paramId": {"z": 129, "t": 130, "t2m": 167, "tp": 228}[name], "level": level}
            keys |= {"marsClass": "ea", "experimentVersionNumber": f"000{version}"}
            if lead:
                keys |= {"marsType": "fc", "stepType": "accum", "stepRange": f"{lead - 1}-{lead}"}
            message = eccodes.codes_grib_new_from_samples(f"regular_ll_{'pl' if aloft else 'sfc'}_grib1")
            for key, value in (keys | {"bitsPerValue": 16}).items():
                eccodes.codes_set(message, key, value)
            eccodes.codes_set_values(message, truth(name, [hour], level, version).ravel().astype(float))
            eccodes.codes_write(message, file)
            eccodes.codes_release(message)
    return path


def test_grib_and_then_netcdf(tmp_path):
    files = [
        grib(tmp_path / "pl.grib", "z t", range(0, 24, 6), aloft=True),
        grib(tmp_path / "sl.grib", "z t2m tp", range(24)),
        *day(tmp_path, 1, True, 6),
    ]
    for count in (2, 4):
        gridtool.convert(files[:count], tmp_path / "a.zarr", append=True, **FUXI, isel="time=6::6")
        check(tmp_path / "a.zarr", range(6, 12 * count, 6), files[:count])


@pytest.mark.parametrize("selection", [{}, {"isel": "time=6:"}])
def test_grib_levels_are_not_stacked_at_times_that_they_lack(tmp_path, selection):
    files = [
        grib(tmp_path / "pl.grib", "z t", range(0, 24, 6), aloft=True),
        grib(tmp_path / "sl.grib", "z t2m tp", range(24)),
    ]
    with pytest.raises(GridtoolError, match=r"there is no .*t.* for 2020.*--isel time=[06]:19:6"):
        gridtool.open_grid(files, **FUXI | selection)
    done = gridtool.convert(files, tmp_path / "a.zarr", **FUXI, isel="time=6:19:6")
    check(tmp_path / "a.zarr", [6, 12, 18], files)
    assert not any("NaN" in it for it in done.notes)
    for options in ({}, {"fill_gaps": True, "isel": "time=:2"}):
        with gridtool.open_grid(files, **options) as grid:
            assert np.isnan(grid["t"][1]).all()


@pytest.mark.parametrize("is_new", [False, True])
@pytest.mark.parametrize(("in_grib", "in_netcdf"), [(1, 5), (5, 1)])
def test_final_values_win_between_grib_and_netcdf(tmp_path, in_grib, in_netcdf, is_new):
    files = [
        grib(tmp_path / "a.grib", "t2m", range(4), version=in_grib),
        grib(tmp_path / "b.grib", "tp", range(3), version=in_grib),
        download(tmp_path / "c.nc", "t2m tp", range(2, 6), is_new, versions=[in_netcdf] * 4),
    ]
    gridtool.convert(files, tmp_path / "a.zarr")
    for name, end in (("t2m", 4), ("tp", 3)):
        versions = [in_grib] * 2 + [1] * (end - 2) + [in_netcdf] * (6 - end)
        expected = [truth(name, [hour], version=it)[0] for hour, it in enumerate(versions)]
        np.testing.assert_array_equal(stored_by_zarr(tmp_path / "a.zarr")[name], expected)


@pytest.mark.parametrize("is_new", [False, True])
def test_the_expver_dimension_is_appended(tmp_path, is_new):
    first = download(tmp_path / "a.nc", "t2m", range(2), is_new)
    later = download(tmp_path / "b.nc", "t2m", range(1, 4), False, versions=[1, 1, 5])
    last = download(tmp_path / "c.nc", "t2m", range(4, 6), False, versions=[5, 5])
    for name, files in (("a.zarr", [first, later, last]), ("b.zarr", [later, last])):
        for file in files:
            gridtool.convert(file, tmp_path / name, append=True, unpack=True)
        assert stored_by_zarr(tmp_path / name)["t2m"][-5:, 0, 0].tolist() == [4007, 4014, 16021, 16028, 16035]
        if is_new and first in files:
            assert stored_by_zarr(tmp_path / name)["expver"].tolist() == ["0001"] * 3 + ["0005"] * 3
    assert not gridtool.verify(tmp_path / "b.zarr", against=[later, last]).problems
