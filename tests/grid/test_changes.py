"""An open grid gives the new values or raises, and never old ones, whatever becomes of its files."""

import os
import pickle
import shutil

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

import gridtool
from gridtool import GridtoolError
from gridtool.formats.strided import StridedArray

CLASSIC = "NETCDF3_CLASSIC"


def write(path, value, hours=range(6), format="NETCDF4"):
    with netCDF4.Dataset(path, "w", format=format) as root:
        for dim, length in {"time": len(hours), "y": 3, "x": 4}.items():
            root.createDimension(dim, length)
        time = root.createVariable("time", "f8", ("time",))
        time.units, time[:] = "hours since 2000-01-01", hours
        root.createVariable("x", "f8", ("x",))[:] = range(4)
        root.createVariable("v", "f4", ("time", "y", "x"), zlib=format != CLASSIC)[:] = value
    return path


def edit_keeping_mtime(path, like):
    before = path.stat()
    assert like.stat().st_size == before.st_size
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the clock may be coarse
        with path.open("r+b") as file:
            file.write(like.read_bytes())
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def reads_of(grid):
    windows = grid.windows("v")
    return [
        lambda: grid["v"][0],
        lambda: grid["v"][:, [0, 1], [1, 2]],
        lambda: grid.read("v", time=[0, 2])["v"],
        lambda: windows.take([0, 1]),
        lambda: grid.to_xarray().v.values,
    ]


@pytest.fixture(params=[False, True], ids=["memory", "cache_dir"])
def options(request, tmp_path):
    return {"cache_dir": tmp_path / "cache"} if request.param else {}


def test_a_read_checks_the_files_that_it_touches_and_no_others(tmp_path, options):
    for hour in range(20):
        write(tmp_path / f"{hour}.nc", hour, [hour])
    grid = gridtool.open_grid(tmp_path / "*.nc", **options)
    grid["v"][:]
    write(tmp_path / "new", 99, [7]).replace(tmp_path / "7.nc")
    assert (grid["v"][8] == 8).all() and grid["time"][8] == 8 and grid["x"][:].tolist() == [0, 1, 2, 3]
    for name, index in [("v", 7), ("v", slice(None)), ("time", 7), ("time", slice(None))]:
        with pytest.raises(GridtoolError, match=r"7\.nc changed"):
            grid[name][index]


def test_a_file_of_the_same_size_and_mtime_is_another_file(tmp_path):
    for name, value in [("a.nc", 1), ("b.nc", 2)]:
        os.utime(write(tmp_path / name, value, format=CLASSIC), (1e9, 1e9))
    grid = gridtool.open_grid(tmp_path / "a.nc")
    (tmp_path / "b.nc").replace(tmp_path / "a.nc")
    for read in (lambda: grid["v"][0], lambda: grid["time"][0], lambda: pickle.loads(pickle.dumps(grid))):
        with pytest.raises(GridtoolError, match="open it again"):
            read()


@pytest.mark.parametrize("way", range(5))
@pytest.mark.parametrize("name", ["a.nc", "a.raw"])
def test_an_edit_whose_mtime_was_put_back_gives_the_new_values(tmp_path, options, name, way):
    old, new = write(tmp_path / "a.nc", 1, format=CLASSIC), write(tmp_path / "b.nc", 2, format=CLASSIC)
    if name == "a.raw":
        for path in (old, new):
            gridtool.convert(path, path.with_suffix(".raw"))
        old, new = tmp_path / "a.raw/v.npy", tmp_path / "b.raw/v.npy"
    read = reads_of(gridtool.open_grid(tmp_path / name, **options))[way]
    assert (read() == 1).all()
    edit_keeping_mtime(old, new)
    assert (read() == 2).all()


def test_a_hidden_edit_of_the_coordinates_is_an_error(tmp_path):
    grid = gridtool.open_grid(write(tmp_path / "a.nc", 1))
    pickled = pickle.dumps(grid)
    edit_keeping_mtime(tmp_path / "a.nc", write(tmp_path / "b.nc", 1, range(6, 12)))
    for read in (lambda: grid["v"][0], lambda: grid["time"][0], lambda: pickle.loads(pickled)):
        with pytest.raises(GridtoolError, match="open it again"):
            read()


@pytest.mark.parametrize("name", ["a.nc", "a.zarr", "a.raw"])
def test_chmod_and_a_new_link_stop_nothing(tmp_path, options, name):
    write(tmp_path / "a.nc", 1)
    if name != "a.nc":
        gridtool.convert(tmp_path / "a.nc", tmp_path / name)
    grid = gridtool.open_grid(tmp_path / name, **options)
    pickled, reads = pickle.dumps(grid), reads_of(grid)
    files = [it for it in [tmp_path / name, *(tmp_path / name).rglob("*")] if it.is_file()]
    for number, read in enumerate(reads):
        for place, file in enumerate(files):
            file.chmod(0o600)
            os.link(file, tmp_path / f"link{number}-{place}")
        assert (read() == 1).all()
    assert (pickle.loads(pickled)["v"][:] == 1).all()


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_chunks_that_another_tool_adds_rewrites_or_deletes(tmp_path, options, zarr_format):
    root = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=zarr_format)
    array = root.create_array("v", shape=(4, 3), chunks=(1, 3), dtype="f4", fill_value=0)
    grid = gridtool.open_grid(tmp_path / "a.zarr", **options)
    for value in (0, 1, 2, 0):  # zarr deletes a chunk that holds only the fill value
        array[1:3] = value
        np.testing.assert_array_equal(grid["v"][:], array[:])
    array.attrs["scale_factor"] = 2.0
    with pytest.raises(GridtoolError, match="open it again"):
        grid["v"][:]


def test_a_selection_does_not_outlive_the_coordinate_that_it_went_by(tmp_path):
    gridtool.convert(write(tmp_path / "a.nc", 1), tmp_path / "a.zarr")
    grid = gridtool.open_grid(tmp_path / "a.zarr", sel={"x": "1"})
    zarr.open_array(tmp_path / "a.zarr/x", mode="r+")[:] = [1, 2, 3, 4]
    with pytest.raises(GridtoolError, match="open it again"):
        grid["v"][:]


def test_values_that_were_read_ahead_are_checked_too(tmp_path):
    gridtool.convert(write(tmp_path / "a.nc", 1), tmp_path / "a.raw")
    grid = gridtool.open_grid(tmp_path / "a.raw")
    for step in range(4):
        grid["v"][step]
    assert [it.future.result() for it in grid.session._prefetcher._ahead.values()]
    mapped = np.load(tmp_path / "a.raw/v.npy", mmap_mode="r+")
    mapped[:] = 2
    mapped.flush()
    assert (grid["v"][4] == 2).all()


def test_a_change_during_the_read_that_fills_the_cache(tmp_path, monkeypatch):
    path, new = write(tmp_path / "a.nc", 1, format=CLASSIC), write(tmp_path / "b.nc", 2, format=CLASSIC)
    read_into = StridedArray.read_into

    def read_then_edit(*arguments):
        read_into(*arguments)
        monkeypatch.undo()
        edit_keeping_mtime(path, new)

    grid = gridtool.open_grid(path, cache_dir=tmp_path / "cache")
    monkeypatch.setattr(StridedArray, "read_into", read_then_edit)
    assert (grid["v"][:] == 2).all()
    assert (gridtool.open_grid(path, cache_dir=tmp_path / "cache")["v"][:] == 2).all()


@pytest.mark.parametrize(("name", "more"), [("a.raw", {}), ("a.zarr", {}), ("a.zarr", {"zarr_format": 2})])
def test_appends_leave_an_open_grid_at_its_old_length(tmp_path, options, name, more):
    gridtool.convert(write(tmp_path / "a.nc", 1), tmp_path / name, **more)
    grid = gridtool.open_grid(tmp_path / name, isel={"time": "-4:"}, **options)
    reads = reads_of(grid)
    for first in (6, 12):
        assert all((read() == 1).all() for read in reads)
        later = write(tmp_path / "b.nc", 2, range(first, first + 6))
        gridtool.convert(later, tmp_path / name, append=True, **more)
    assert all((read() == 1).all() for read in reads) and grid["time"][:].tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize("name", ["a.nc", "classic.nc", "a.raw/v.npy", "a.zarr/v/c/0/0/0", "a.csv"])
def test_a_file_that_is_cut_between_reads_is_an_error(tmp_path, name):
    write(tmp_path / "a.nc", 1), write(tmp_path / "classic.nc", 1, format=CLASSIC)
    (tmp_path / "a.csv").write_text("v,w\n1,2\n3,4\n")
    source = tmp_path / name.split("/")[0]
    if not source.exists():
        gridtool.convert(tmp_path / "a.nc", source)
    variable = gridtool.open_grid(source)["v"]
    variable[:], variable[[0, 1]]
    os.truncate(tmp_path / name, 0)
    for index in (slice(None), [0, 1], np.ones(variable.shape, bool)):
        with pytest.raises(GridtoolError):
            variable[index]


@pytest.mark.parametrize("source", ["*.nc", "a.zarr"])
def test_dask_names_come_from_the_files_and_their_stamps(tmp_path, monkeypatch, source):
    if "*" in source and tuple(map(int, xr.__version__.split(".")[:2])) < (2026, 7):
        pytest.skip("this xarray takes chunks= only for a path that exists")

    def opened(folder):
        monkeypatch.chdir(tmp_path / folder)
        return xr.open_dataset(source, engine="gridtool", chunks={}).v

    for run in (1, 5):
        (tmp_path / f"run{run}").mkdir()
        gridtool.convert(write(tmp_path / f"run{run}/a.nc", run), tmp_path / f"run{run}/a.zarr")
        os.utime(tmp_path / f"run{run}/a.zarr", (1e9, 1e9))
    assert float((opened("run5") - opened("run1")).mean()) == 4
    old = opened("run1").persist()
    assert opened("run1").data.name == old.data.name
    shutil.copy(tmp_path / "run5/a.nc", tmp_path / "run1/a.nc")
    zarr.open_array(tmp_path / "run1/a.zarr/v", mode="r+")[:] = 5
    assert float((opened("run1") - old).mean()) == 4


def test_a_loader_drops_its_samples_when_the_source_changes(tmp_path, options):
    gridtool.convert(write(tmp_path / "a.nc", 1), tmp_path / "a.zarr")
    with gridtool.Loader(gridtool.open_grid(tmp_path / "a.zarr")["v"], 3, cache="1MB", **options) as loader:
        for value in (1, 2):
            zarr.open_array(tmp_path / "a.zarr/v", mode="r+")[:] = value
            assert {float(it) for batch in loader for it in batch.flat} == {value}
