"""Groups stay in step through appends and sums, and NetCDF copies remember how they were derived."""

import netCDF4
import numpy as np
import pytest

import gridtool
from gridtool import GridtoolError
from tests.conversion.test_append_lineage import hours
from tests.support import write_netcdf


def grouped(folder, times, dim):
    with netCDF4.Dataset(path := hours(folder, times), "a") as root:
        group = root.createGroup("g")
        group.createDimension(dim, len(times))
        group.createDimension("band", 3)
        group.createVariable("w", "f4", (dim,))[:] = np.add(times, 100)
        group["w"].gain = float(times[0] > 2)
        group.createVariable("centre", "f4", ("band",))[:] = [5, 6, 7]
    return path


@pytest.mark.parametrize("dim", ["time", "nscan"])
@pytest.mark.parametrize("name", ["a.zarr", "a.raw"])
def test_an_append_keeps_a_group_in_step(tmp_path, dim, name):
    dest, files = tmp_path / name, [grouped(tmp_path, it, dim) for it in ([0, 1, 2], [2, 3, 4], [5, 6])]
    gridtool.convert(files[0], dest, append=True)
    for file in files[1:]:
        assert gridtool.convert(file, dest, append=True, overlap="first").status == "appended"
    assert gridtool.convert(files[2], dest, append=True, overlap="first").status == "up to date"
    grid = gridtool.open_grid(dest)
    assert grid["g/w"][:].tolist() == list(range(100, 107))
    assert grid["g/w_gain"][:].tolist() == [0] * 5 + [1] * 2
    assert grid["g/centre"][:].tolist() == [5, 6, 7]
    assert gridtool.verify(dest, against=files, overlap="first").ok


def test_a_lone_file_is_not_reordered_past_a_group_that_may_run_in_step(tmp_path):
    with pytest.raises(GridtoolError, match="g/nscan, which is as long"):
        gridtool.convert(grouped(tmp_path, [6, 5], "nscan"), tmp_path / "a.zarr", overlap="first")


def test_a_group_in_step_is_not_summed_across_a_gap(tmp_path):
    grid = gridtool.open_grid(grouped(tmp_path, [0, 1, 2, 9, 10], "time"), accumulate="g/w=2")
    np.testing.assert_array_equal(grid["g/w"][:], [np.nan, 201, 203, np.nan, 219])


@pytest.mark.parametrize(
    "options", [{"scale": "tp=1000"}, {"keepbits": 5}, {"accumulate": "tp=2", "stack": "t,tp"}]
)
def test_a_netcdf_copy_carries_its_options(tmp_path, options):
    first, second = hours(tmp_path, range(4)), hours(tmp_path, range(3, 8))
    names = [first, *(tmp_path / it for it in ("a.zarr", "b.nc", "c.nc", "d.zarr"))]
    for n in range(4):
        gridtool.convert(names[n], names[n + 1], **({} if n else options))
    with pytest.raises(GridtoolError, match="was converted with --"):
        gridtool.convert(second, names[-1], append=True, overlap="first", stack=options.get("stack"))
    assert gridtool.convert(second, names[-1], append=True, **options).status == "appended"


def test_netcdf_without_a_record_joins_unless_it_shows_a_difference(tmp_path):
    files = [tmp_path / "old.nc", tmp_path / "new.nc"]
    for n, file in enumerate(files):
        gridtool.convert(hours(tmp_path, [n]), file, keepbits=5)
    with netCDF4.Dataset(files[0], "a") as root:
        for name in ("t", "tp"):
            root[name].delncattr("gridtool_derived")
    assert gridtool.open_grid(files)["tp"].shape[0] == 2
    assert gridtool.convert(tmp_path / "000.nc", files[0], keepbits=5).status == "up to date"
    files[1].unlink()
    gridtool.convert(hours(tmp_path, [1]), files[1], scale="tp=1000")
    with pytest.raises(GridtoolError, match="--scale tp=1000"):
        gridtool.convert(files, tmp_path / "a.zarr")


def test_verify_holds_its_cap_over_the_times(tmp_path):
    times = (
        np.arange(100_000),
        {"units": "seconds since 2020-01-01"},
        {"chunksizes": [100_000], "zlib": True},
    )
    source = write_netcdf(tmp_path / "a.nc", {"time": ("time", *times)})
    gridtool.convert(source, tmp_path / "a.zarr", append=True, overlap="first")
    with pytest.raises(GridtoolError, match="reading a chunk of the times"):
        gridtool.verify(tmp_path / "a.zarr", against=source, max_memory="1MB")
