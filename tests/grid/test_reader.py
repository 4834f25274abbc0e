import multiprocessing
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import netCDF4
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import gridtool
from gridtool import GridtoolError
from tests.support import (
    HOURS,
    assert_close,
    physical_by_xarray,
    stored_by_netcdf4,
    write_netcdf,
    write_weather,
)

SHAPE = (12, 9, 16)


@pytest.fixture(scope="module", params=["0.nc", "?.nc", "a.zarr", "maps.raw", "series.raw"])
def backend(request, tmp_path_factory):
    """A path, and the physical values that xarray finds in its sources."""
    folder, name = tmp_path_factory.mktemp("grid"), request.param
    periods = [(0, 5), (5, 1), (6, 6)] if name == "?.nc" else [(0, 12)]
    files = [write_weather(folder / f"{start}.nc", steps, start, seed=start) for start, steps in periods]
    if name.endswith(".zarr"):
        gridtool.convert(files, folder / name, chunks="time=5,lat=4,lon=7")
    elif name.endswith(".raw"):
        gridtool.convert(files, folder / name, access=name[:-4])
    values = [physical_by_xarray(file) for file in files]
    return folder / name, {
        name: np.concatenate([it[name] for it in values]).astype("f4") for name in ("t2m", "msl")
    }


@st.composite
def numpy_keys(draw):
    def item(length):
        position = st.integers(-length, length - 1)
        lists = npst.arrays(
            np.int64, draw(st.sampled_from([(0,), (1,), (3,), (3,), (2, 1)])), elements=position
        )
        return draw(
            st.one_of(
                position,
                st.slices(length),
                lists,
                st.lists(position, min_size=3, max_size=3),
                npst.arrays(bool, length),
            )
        )

    items = [item(length) for length in SHAPE]
    first, last = sorted(draw(st.tuples(st.integers(0, 3), st.integers(0, 3))))
    items = draw(st.sampled_from([items, items[:first], [*items[:first], ..., *items[last:]]]))
    if draw(st.integers(0, 4)) == 0:
        items.insert(draw(st.integers(0, len(items))), None)
    return tuple(items)


@settings(max_examples=200)
@given(
    st.lists(numpy_keys(), min_size=1, max_size=3),
    st.sampled_from([0, "1MB"]),
    st.sampled_from(["t2m", "msl"]),
)
def test_every_backend_gives_numpys_answer(backend, keys, cache, name):
    path, values = backend
    with gridtool.open_grid(path, cache=cache) as grid:
        for key in keys:
            try:
                expected = values[name][key]
            except IndexError:
                with pytest.raises(IndexError):
                    grid[name][key]
            else:
                np.testing.assert_array_equal(grid[name][key], expected, strict=True)


@pytest.mark.parametrize("key", [12, (0, 0, 0, 0), [0, 12], 1.5, "a", (..., ...), np.ones(5, bool)])
def test_a_bad_index(backend, key):
    with pytest.raises((IndexError, TypeError)):
        gridtool.open_grid(backend[0])["t2m"][key]


def test_a_mask_over_two_axes(backend):
    mask = backend[1]["t2m"][0] % 3 == 0
    np.testing.assert_array_equal(gridtool.open_grid(backend[0])["t2m"][:, mask], backend[1]["t2m"][:, mask])


def test_read_fills_the_callers_buffers(backend):
    path, values = backend
    grid, wide = gridtool.open_grid(path), np.zeros((2, 3, 32), "f4")
    out = {"t2m": wide[..., ::2]}
    found = grid.read(["t2m", "msl", "lon"], time=[7, 2], lat=[0, 8, 3], out=out)
    assert found["t2m"] is out["t2m"] and found["lon"].shape == (16,) and not wide[..., 1::2].any()
    for name in values:
        np.testing.assert_array_equal(found[name], values[name][[7, 2]][:, [0, 8, 3]])
    with pytest.raises(GridtoolError, match=r"must be float32 \(9, 16\)"):
        grid.read("t2m", time=0, out=out)
    with pytest.raises(GridtoolError, match="no dimension tiem"):
        grid.read("t2m", tiem=0)


def test_changing_a_result_changes_nothing_else(backend):
    path, values = backend
    grid = gridtool.open_grid(path)
    for step in [*range(12), *[3] * 6]:
        found = grid["t2m"][step]
        np.testing.assert_array_equal(found, values["t2m"][step])
        found[...] = 0


def read_all(grid):
    return np.stack([grid["msl"][step] for step in range(12)])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_forks_and_pickles(backend):
    path, values = backend
    grid = gridtool.open_grid(path, cache="20kB")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(read_all, [grid] * 8))
    for step in range(4):
        grid["msl"][step]  # so that a prefetch is under way at the fork
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_close(read_all(grid), values["msl"])
    )
    child.start()
    child.join(20)
    assert child.exitcode == 0 and len(pickle.dumps(grid["msl"])) < 2000
    for found in [
        *results,
        read_all(pickle.loads(pickle.dumps(grid))),
        pickle.loads(pickle.dumps(grid["msl"]))[:],
    ]:
        np.testing.assert_array_equal(found, values["msl"])


def test_closing_releases_the_files(backend):
    with gridtool.open_grid(backend[0]) as grid:
        read_all(grid)
    assert not [it for it in psutil.Process().open_files() if it.path.startswith(str(backend[0].parent))]


def test_stored_values_groups_coordinates_and_attributes(tmp_path):
    path = write_weather(tmp_path / "a.nc", attrs={"title": "T"})
    with netCDF4.Dataset(path, "a") as root:
        root.createGroup("g").createVariable("v", "f4", ("lat",))[:] = 1
    grid, stored = gridtool.open_grid(path), stored_by_netcdf4(path)["msl"]
    np.testing.assert_array_equal(grid.read("msl", decode=False)["msl"], stored, strict=True)
    assert gridtool.open_grid(path, decode=False)["msl"].attrs["scale_factor"] == 0.25
    assert (grid.attrs, grid.time_dim, grid.fields) == ({"title": "T"}, "time", ["t2m", "msl", "g/v"])
    group = grid.groups["g"]
    assert list(group) == ["v"] and group.coords["lat"][0] == 80 and group["v"][0] == grid["g/v"][0] == 1


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_a_rewritten_source_never_serves_old_data(tmp_path, name):
    def write(seed):
        source = write_weather(tmp_path / "new.nc", seed=seed)
        values = physical_by_xarray(source)["t2m"]
        if name == "a.zarr":
            gridtool.convert(source, tmp_path / name, overwrite=True)
        else:
            shutil.copy(source, tmp_path / name)
        return values

    write(0)
    before = gridtool.open_grid(tmp_path / name, cache_dir=tmp_path / "cache")
    before["t2m"][:]
    expected = write(1)
    assert_close(gridtool.open_grid(tmp_path / name, cache_dir=tmp_path / "cache")["t2m"][:], expected)
    with pytest.raises(GridtoolError, match="open it again"):
        before["t2m"][:]


def test_preheat_and_the_disk_tier_turn_misses_into_hits(tmp_path):
    path = write_weather(tmp_path / "a.nc", lats=100, lons=100)
    first = gridtool.open_grid(path, cache_dir=tmp_path / "cache", prefetch=False)
    first.preheat(["t2m"], time=slice(0, 4))
    first["t2m"][2:6]
    assert (first.stats.hits, first.stats.misses, first.stats.prefetched) == (
        2,
        2,
        4,
    ) and first.stats.wait_s > 0
    second = gridtool.open_grid(path, cache=0, cache_dir=tmp_path / "cache")
    assert_close(second["t2m"][:7], physical_by_xarray(path)["t2m"][:7])
    assert (second.stats.hits, second.stats.misses) == (6, 1)
    assert not os.stat(next((tmp_path / "cache").iterdir())).st_mode & 0o077


def test_windows_never_span_a_gap(tmp_path):
    hours = np.array([0, 1, 2, 3, 4, 10, 11, 12, 13, 20])
    variables = {"time": ("time", hours, HOURS), "v": ("time x", hours[:, None] + [0.0]), "z": ("x", [5.0])}
    grid = gridtool.open_grid(write_netcdf(tmp_path / "a.nc", variables))
    windows, expected = (
        pickle.loads(pickle.dumps(grid.windows("v", length=2, step=3))),
        [[0, 3], [1, 4], [10, 13]],
    )
    assert [item[:, 0].tolist() for item in windows] == expected and windows[-1].shape == (2, 1)
    assert ((windows.times - np.datetime64("2000")) / np.timedelta64(1, "h")).tolist() == expected
    batch = grid.windows(["v", "z"], length=2, step=3).take([2, 0])
    assert batch["v"][..., 0].tolist() == [[10, 13], [0, 3]] and batch["z"].tolist() == [[5], [5]]
    assert len(grid.windows("v", length=30)) == 0


@pytest.mark.parametrize(
    ("hours", "starts"),
    [([0, 6, 12, 18, 22, 26, 34, 40], [0, 1, 2, 6]), (np.cumsum([0, 31, 28, 31, 30, 61]) * 24, [0, 1, 2, 3])],
)
def test_windows_keep_to_the_usual_step(tmp_path, hours, starts):
    path = write_netcdf(tmp_path / "a.nc", {"time": ("time", hours, HOURS), "v": ("time", range(len(hours)))})
    windows = gridtool.open_grid(path).windows("v", length=2)
    assert (
        windows[:][:, 0].tolist() == starts
        and windows.take([False, True, False, True])[:, 0].tolist() == starts[1::2]
    )


@pytest.mark.parametrize(
    ("hours", "cause"), [([0, np.nan, 2], "no time for step 1"), ([2, 1, 0], "runs backwards")]
)
def test_windows_refuse_times_that_they_cannot_follow(tmp_path, hours, cause):
    path = write_netcdf(tmp_path / "a.nc", {"time": ("time", hours, HOURS)})
    with pytest.raises(GridtoolError, match=cause):
        gridtool.open_grid(path).windows("time", length=2)


@pytest.mark.parametrize("cache", [0, "1MB"])
def test_a_pickle_does_not_outlive_its_source(tmp_path, cache):
    pickled = pickle.dumps(gridtool.open_grid(write_weather(tmp_path / "a.nc"), cache=cache)["t2m"])
    write_weather(tmp_path / "b.nc", seed=1).replace(tmp_path / "a.nc")
    with pytest.raises(GridtoolError, match="has changed since"):
        pickle.loads(pickled)


def test_results_that_are_kept_are_not_recycled(tmp_path):
    path = write_weather(tmp_path / "a.nc", lats=512, lons=512)
    with gridtool.open_grid(path, cache="40MB") as grid:
        rows = [grid["t2m"][step][step] for step in [*range(12), *range(12)]]
    np.testing.assert_array_equal(rows, [*physical_by_xarray(path)["t2m"][range(12), range(12)]] * 2)


@pytest.mark.parametrize(("cache", "hits"), [("8MB", [0, 12, 24]), ("1MB", [0, 0, 12]), ("100kB", [0, 0, 0])])
def test_a_large_read_earns_its_place_in_the_cache(tmp_path, cache, hits):
    path = write_weather(tmp_path / "a.nc", lats=100, lons=100)
    grid = gridtool.open_grid(path, cache=cache, prefetch=False)
    for expected in hits:
        assert_close(grid["t2m"][:], physical_by_xarray(path)["t2m"])
        assert grid.stats.hits == expected
