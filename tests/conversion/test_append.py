import contextlib
import itertools
import os
import shutil
import threading
from functools import partial

import numpy as np
import pytest

import gridtool
from gridtool import GridtoolError
from tests.support import HOURS, assert_close, files_in, physical_by_xarray, write_netcdf, write_weather

TARGETS = {
    "v3.zarr": {"chunks": "time=4"},
    "v2.zarr": {"chunks": "time=4", "zarr_format": 2},
    "maps.raw": {},
    "series.raw": {"access": "series"},
}


def values_in(dest):
    """As other tools read them."""
    if dest.suffix == ".raw":
        return {path.stem: np.load(path) for path in dest.glob("*.npy")}
    return physical_by_xarray(dest, engine="zarr")


def assert_holds(found, paths):
    for name in ("time", "t2m", "msl"):
        assert_close(found[name][:], np.concatenate([physical_by_xarray(path)[name] for path in paths]))


@pytest.fixture
def days(tmp_path):
    return [write_weather(tmp_path / f"{n}.nc", 5, 5 * n, seed=n) for n in range(3)]


@pytest.mark.parametrize("name", TARGETS)
def test_appends_extend_and_skip_what_is_there(days, tmp_path, name):
    dest = tmp_path / name
    statuses = [gridtool.convert(days[:1], dest, append=True, **TARGETS[name]).status]
    reader = gridtool.open_grid(dest, cache=0)
    statuses += [gridtool.convert(paths, dest, append=True).status for paths in (days[1], days[1], days)]
    assert statuses == ["converted", "appended", "up to date", "appended"]
    assert_holds(values_in(dest), days)
    assert_holds(reader, days[:1])
    assert gridtool.verify(dest, against=days).ok
    assert sorted(os.listdir(tmp_path)) == ["0.nc", "1.nc", "2.nc", name]


class Killed(BaseException):
    pass


@contextlib.contextmanager
def killed_at(number):
    """Stop before the `number`th rename or flush that the main thread makes."""
    calls = itertools.count()

    def watched(function, *arguments, **options):
        if threading.current_thread() is threading.main_thread() and next(calls) == number:
            raise Killed
        return function(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "rename", "fsync"):
            patch.setattr(os, name, partial(watched, getattr(os, name)))
        yield


@pytest.mark.parametrize("name", TARGETS)
def test_an_append_stopped_at_any_step_keeps_old_cells_and_a_rerun_finishes_it(days, tmp_path, name):
    old, whole, dest = (tmp_path / f"{it}{name}" for it in ("old", "whole", ""))
    gridtool.convert(days[0], old, **TARGETS[name])
    gridtool.convert(days[1], shutil.copytree(old, whole), append=True)
    for step in itertools.count():
        shutil.copytree(old, dest)
        try:
            with killed_at(step):
                gridtool.convert(days[1], dest, append=True)
            break
        except Killed:
            grid = gridtool.open_grid(dest)
            assert_holds({name: grid[name][:5] for name in ("time", "t2m", "msl")}, days[:1])
            assert_close(values_in(dest)["t2m"][:5], grid["t2m"][:5])
        if step % 2:
            shutil.rmtree(tmp_path / f".{name}.partial")
        gridtool.convert(days[1], dest, append=True)
        assert files_in(dest) == files_in(whole)
        shutil.rmtree(dest)
    assert step > 8


def test_a_hard_linked_snapshot_does_not_grow(days, tmp_path):
    gridtool.convert(days[0], tmp_path / "a.raw")
    snapshot = shutil.copytree(tmp_path / "a.raw", tmp_path / "b.raw", copy_function=os.link)
    gridtool.convert(days[1], tmp_path / "a.raw", append=True)
    assert gridtool.verify(snapshot, against=days[0]).ok


def step(path, hour, scale=0.5, time=HOURS, **more):
    attrs = {"scale_factor": scale, "add_offset": 200.0}
    return write_netcdf(
        path, {"time": ("time", np.int16([hour]), time), "v": ("time", np.int16([40]), attrs), **more}
    )


def test_other_packing_needs_unpack(tmp_path):
    first, second = step(tmp_path / "0.nc", 0), step(tmp_path / "1.nc", 1, scale=2.0)
    gridtool.convert(first, tmp_path / "packed.zarr")
    gridtool.convert(first, tmp_path / "unpacked.zarr", unpack=True)
    for dest, unpack in (("packed.zarr", False), ("packed.zarr", True), ("unpacked.zarr", False)):
        with pytest.raises(GridtoolError, match="--unpack"):
            gridtool.convert(second, tmp_path / dest, append=True, unpack=unpack)
    gridtool.convert(second, tmp_path / "unpacked.zarr", append=True, unpack=True)
    assert values_in(tmp_path / "unpacked.zarr")["v"].tolist() == [220, 280]


@pytest.mark.parametrize("name", ["a.zarr", "a.raw"])
def test_times_widen_and_scalars_spread(tmp_path, name):
    gridtool.convert(step(tmp_path / "0.nc", 0, expver=("", "1"), number=("", 0)), tmp_path / name)
    later = step(tmp_path / "1.nc", 0, time={"units": "hours since 2010-01-01"}, expver=("", "55"))
    gridtool.convert(later, tmp_path / name, append=True)
    found = values_in(tmp_path / name)
    assert (found["time"].tolist(), found["expver"].tolist(), found["number"]) == ([0, 87672], ["1", "55"], 0)
    assert gridtool.verify(tmp_path / name).ok


def test_files_without_times_are_not_appended_twice(tmp_path):
    for number in (0, 1, 1, 2, 1, 0):
        source = write_netcdf(tmp_path / "in.nc", {"v": ("Time x", [[number, 7]])})
        gridtool.convert(source, tmp_path / "a.zarr", append=True)
    assert values_in(tmp_path / "a.zarr")["v"][:, 0].tolist() == [0, 1, 2]


def test_without_times_a_step_that_is_the_same_everywhere_is_not_taken_for_a_repeat(tmp_path):
    source, dest = (
        write_netcdf(tmp_path / "in.nc", {"v": ("Time x", [[0.0, -9, 0.0]], {"_FillValue": -9.0})}),
        tmp_path / "a.zarr",
    )
    gridtool.convert(source, dest, append=True)
    with pytest.raises(GridtoolError, match="--overlap keep appends it"):
        gridtool.convert(source, dest, append=True)
    for overlap, steps in (("first", 1), ("keep", 2)):
        gridtool.convert(source, dest, append=True, overlap=overlap)
        assert len(values_in(dest)["v"]) == steps


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ({"start": 7, "seed": 9}, {}, "other values of t2m"),
        ({"start": 0}, {}, "does not come after"),
        ({"start": 10, "lats": 8}, {}, "grids differ"),
        ({"start": 10}, {"keepbits": 5}, "converted with no --keepbits"),
        ({"start": 10}, {"vars": "t2m"}, "has msl, which .* lacks"),
    ],
)
def test_a_refused_append_changes_nothing(days, tmp_path, arguments, options, cause):
    gridtool.convert(days[1], tmp_path / "a.zarr")
    source, before = write_weather(tmp_path / "new.nc", 5, **arguments), files_in(tmp_path)
    with pytest.raises(GridtoolError, match=cause):
        gridtool.convert(source, tmp_path / "a.zarr", append=True, **options)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("name", ["a.zarr", "a.raw"])
def test_times_move_to_a_finer_unit_without_fooling_an_open_reader(tmp_path, name):
    def file(day, hour):
        time = ("time", np.int64([0]), {"units": f"days since 2000-01-0{day} {hour}:00"})
        return write_netcdf(tmp_path / f"{day}{hour}.nc", {"time": time, "v": ("time", [hour])})

    gridtool.convert([file(1, 0), file(2, 0)], tmp_path / name)
    reader = gridtool.open_grid(tmp_path / name)
    gridtool.convert(file(2, 1), tmp_path / name, append=True)
    time = gridtool.open_grid(tmp_path / name)["time"]
    assert time[:].tolist() == [0, 24, 25] and time.attrs["units"].startswith("hours since 2000-01-01")
    with pytest.raises(GridtoolError, match="changed the units of time"):
        reader["time"][:]


def test_a_first_append_names_its_own_failure_though_dest_has_appeared(tmp_path, days):
    def meddle(done, total):
        (tmp_path / "a.raw").mkdir(exist_ok=True)
        os.utime(days[0], (done, done))

    with pytest.raises(GridtoolError, match="changed"):
        gridtool.convert(days[0], tmp_path / "a.raw", append=True, progress=meddle)
