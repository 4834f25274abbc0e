"""From the timed part of a grid to all of it."""

import shlex

import eccodes
import numpy as np
import pytest
import xarray

import gridtool
from gridtool.benchmark.grids import GridKind
from gridtool.benchmark.kind import BenchSettings
from gridtool.benchmark.workspace import Workspace
from gridtool.cli import cli


@pytest.fixture
def kind(tmp_path, monkeypatch):
    """Ten files of 24 steps, which compress so well that all fit in the limit. Their first 48 steps do."""
    monkeypatch.chdir(tmp_path)
    names = [f"it's day {day}.nc" for day in range(10)]
    for day, name in enumerate(names):
        time = ("time", 24 * day + np.arange(24), {"units": "hours since 2000-01-01"})
        values = np.full((24, 32, 32), day, "f4")
        data = xarray.Dataset({"t": (("time", "y", "x"), values)}, {"time": time})
        data.to_netcdf(name, encoding={"t": {"zlib": True, "chunksizes": (6, 32, 32)}})
    (tmp_path / "work").mkdir()
    settings = BenchSettings(24, 0, 0, 2, 48 * 32 * 32 * 4)
    return GridKind(names, [tmp_path / it for it in names], settings, Workspace(tmp_path / "work"))


def test_reads_and_copies_are_scaled_to_all_files(kind):
    assert kind.describe()["part"] == "the first 48 steps of 240, in 2 of 10 files"
    kind.task("series"), kind.task("window")
    assert kind.whole_read_s("series", "netcdf", 1, 10) == 5 * 11
    assert len(kind.enter("direct", "series").typical[1].requests) == 1  # no chunk is decoded twice
    kind.task("rollout")
    assert kind.enter("direct", "rollout").typical[0].cache_bytes == 512_000_000
    assert kind.whole_read_s("series", "indexed", 1, 10) == 1 + 5 * 10
    assert kind.whole_read_s("series", "chunked", 1, 10) == 11
    assert kind.whole_read_s("window", "direct", 1, 10) == pytest.approx(5 + 10, 0.01)
    copy = kind.enter("mmap", "series").layout
    assert kind.whole_copy(copy)[0] == 5 * copy.stored_bytes

    cli.main(shlex.split(copy.command)[1:], standalone_mode=False)
    assert len(copy.command) < 80
    assert np.load("data-series.raw/t.npy").mean() == 4.5


def brief(path, limit_bytes, allowed_s=None):
    (work := path.parent / "work").mkdir(exist_ok=True)
    settings = BenchSettings(24, 0, 0, 2, limit_bytes, is_brief=True, allowed_s=allowed_s)
    return GridKind([str(path)], [path], settings, Workspace(work))


def write(path, chunks, noisy=4, flat=0):
    random, shape = np.random.default_rng(0), (24, 60, 100)
    fields = [np.zeros(shape, "f4")] * flat + [random.random(shape, "f4") for _ in range(noisy)]
    data = xarray.Dataset(
        {f"v{number}": (("time", "y", "x"), it) for number, it in enumerate(fields)},
        {"time": ("time", np.arange(24), {"units": "hours since 2000-01-01"})},
    )
    data.to_netcdf(path, encoding={it: {"zlib": True, "complevel": 1, "chunksizes": chunks} for it in data})
    return data


def test_the_disk_rests_on_variables_that_are_not_timed(tmp_path):
    write(source := tmp_path / "a.nc", (1, 60, 100), noisy=2, flat=1)
    kind = brief(source, 7 * 24_000)
    assert kind.describe()["part"] == "the first 7 steps of 24, 1 of 3 variables"
    nbytes, _ = kind.whole_copy(kind.enter("chunked", "window").layout)
    assert nbytes == pytest.approx(gridtool.convert(source, tmp_path / "a.zarr").stored_bytes, 0.1)


def test_of_long_chunks_a_corner_is_timed_and_scaled_by_the_chunks_read(tmp_path):
    data = write(source := tmp_path / "a.nc", (24, 10, 20))
    kind = brief(source, 400_000)
    assert kind.describe()["part"] == "the first 24 steps of 24, 10 of 60 along y"
    task = kind.task("window")
    assert task.description == "2 steps of 4 variables"
    assert kind.whole_read_s("window", "netcdf", 0, 1) == 6
    assert kind.whole_read_s("window", "traditional", 0, 1) == 6 * 12
    for name in ("traditional", "netcdf", "direct", "mmap"):
        with kind.methods[name].open(kind.enter(name, "window").source, 2) as read:
            read(task, delivery := task.blank(None))
        wanted = data["v3"].isel(time=task.requests[0].selection["time"], y=slice(10))
        np.testing.assert_array_equal(delivery.values[0]["v3"], wanted)


def test_a_default_run_times_less_of_what_is_slow_to_decode_and_no_vast_chunk(tmp_path, monkeypatch):
    write(source := tmp_path / "a.nc", (1, 60, 100))
    monkeypatch.setattr("gridtool.benchmark.grid_part._DECODING_S", 1e-4)
    assert brief(source, 2_000_000, allowed_s=26).settings.limit_bytes < 1_000_000
    with pytest.raises(gridtool.GridtoolError, match="24 kB is the least"):
        brief(source, 5000, allowed_s=26)


def test_a_folder_stands_for_the_grid_files_at_any_depth(kind, tmp_path):
    for path in kind.paths:
        (folder := tmp_path / "all" / path.stem[-1]).mkdir(parents=True)
        path.rename(folder / path.name)
    assert GridKind.accepts(tmp_path / "all")
    assert brief(tmp_path / "all", 48 * 32 * 32 * 4).describe() == kind.describe()


def test_a_default_run_spares_cfgrib_a_long_list_of_messages(tmp_path, monkeypatch):
    message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
    with (source := tmp_path / "a.grib2").open("wb") as file:
        for day in (1, 2, 3):
            eccodes.codes_set(message, "dataDate", 20240100 + day)
            eccodes.codes_write(message, file)
    monkeypatch.setattr("gridtool.benchmark.grids._MOST_CFGRIB_MESSAGES", 2)
    assert "to list 3 messages" in brief(source, 10**6, allowed_s=27).enter("cfgrib", "window").reason
