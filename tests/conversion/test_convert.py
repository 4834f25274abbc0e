import json
import os
import shutil

import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool import GridtoolError
from tests.support import (
    HOURS,
    assert_close,
    assert_same_bits,
    field,
    files_in,
    flip_bit,
    physical_by_xarray,
    stored_by_netcdf4,
    stored_by_tensorstore,
    stored_by_zarr,
    write_netcdf,
    write_weather,
)


@pytest.fixture
def source(tmp_path):
    return write_weather(tmp_path / "in.nc")


@pytest.mark.parametrize("codec", ["lz4", "zstd:5", "zlib", "none"])
@pytest.mark.parametrize("chunks", [None, "time=5,lat=4,lon=-1"])
def test_zarr_keeps_stored_values(source, tmp_path, codec, chunks):
    dest = tmp_path / "out.zarr"
    gridtool.convert(source, dest, codec=codec, chunks=chunks)
    expected = stored_by_netcdf4(source)
    assert_same_bits(stored_by_zarr(dest), expected)
    assert_same_bits({name: stored_by_tensorstore(dest / name) for name in expected}, expected)
    with xr.open_zarr(dest) as found, xr.open_dataset(source) as original:
        xr.testing.assert_identical(found.load(), original)
        assert chunks is None or found["t2m"].encoding["chunks"] == (5, 4, 16)


@pytest.mark.parametrize("access", ["maps", "series"])
def test_raw_holds_aligned_physical_values(source, tmp_path, access):
    gridtool.convert(source, tmp_path / "out.raw", access=access)
    for name, expected in physical_by_xarray(source).items():
        assert_close(np.load(tmp_path / "out.raw" / f"{name}.npy"), expected)
    msl = np.load(tmp_path / "out.raw/msl.npy", mmap_mode="r")
    assert (msl.offset, msl.dtype, msl.flags.f_contiguous) == (4096, np.float32, access == "series")


def test_vars_keeps_coordinates_bounds_and_projection(tmp_path):
    source = write_netcdf(
        tmp_path / "in.nc",
        {
            "t": ("t", [0, 1], {**HOURS, "bounds": "t_bnds"}),
            "t_bnds": ("t nv", [[0, 1], [1, 2]]),
            "crs": ("", 0),
            "height": ("", 2.0),
            "depth": ("depth", [5.0]),
            "a": ("t", [1.0, 2.0], {"coordinates": "height", "grid_mapping": "crs"}),
            "b": ("t depth", [[1.0], [2.0]]),
        },
    )
    gridtool.convert(source, tmp_path / "out.zarr", vars="a")
    assert set(stored_by_zarr(tmp_path / "out.zarr")) == {"t", "t_bnds", "crs", "height", "a"}


def test_time_is_found_by_its_units_not_its_name(tmp_path):
    values = np.zeros((200, 300, 64), "f4")
    variables = {"step": ("step", np.arange(300), HOURS), "v": ("time step x", values, {}, {"zlib": True})}
    source = write_netcdf(tmp_path / "in.nc", variables)
    plan = gridtool.convert(source, tmp_path / "out.zarr", access="series", dry_run=True)
    time, step, _ = plan.variables[1].chunks
    assert step == 300 and time < 200


def test_bytes_do_not_depend_on_workers_or_the_sources_place(tmp_path):
    source = write_netcdf(tmp_path / "a.nc", {"v": ("time y x", field(30, 100, 200), {}, {"zlib": True})})
    shutil.copy(source, tmp_path / "b.nc")
    gridtool.convert(source, tmp_path / "a.zarr", access="series", workers=1)
    gridtool.convert(tmp_path / "b.nc", tmp_path / "b.zarr", access="series", workers=3)
    assert files_in(tmp_path / "a.zarr") == files_in(tmp_path / "b.zarr")


@pytest.mark.parametrize("name", ["out.zarr", "out.raw"])
def test_a_rerun_does_nothing_until_a_value_changes(source, tmp_path, name):
    dest = tmp_path / name
    gridtool.convert(source, dest)
    written = (dest / "gridtool.json").stat().st_mtime_ns
    assert gridtool.convert(source, dest).status == "up to date"
    os.utime(source, (1, 1))
    assert gridtool.convert(source, dest, overwrite=True).status == "up to date"
    assert (dest / "gridtool.json").stat().st_mtime_ns == written

    flip_bit(source, source.read_bytes().index(stored_by_netcdf4(source)["msl"][5].tobytes()))
    os.utime(source, (1, 1))
    with pytest.raises(GridtoolError, match="--overwrite"):
        gridtool.convert(source, dest)
    assert gridtool.convert(source, dest, overwrite=True).status == "converted"
    assert_close(gridtool.open_grid(dest)["msl"][:], physical_by_xarray(source)["msl"])
    assert sorted(os.listdir(tmp_path)) == ["in.nc", name]


def test_overwrite_mends_a_damaged_store(source, tmp_path):
    dest = tmp_path / "out.zarr"
    gridtool.convert(source, dest)
    whole = files_in(dest)
    flip_bit(dest / "t2m/c/0/0/0")
    gridtool.convert(source, dest, overwrite=True)
    assert files_in(dest) == whole


def test_overwrite_spares_what_gridtool_did_not_write(source, tmp_path):
    (tmp_path / "theirs.zarr").mkdir()
    (tmp_path / "theirs.zarr/keep").write_text("x")
    (tmp_path / "file.zarr").write_text("x")
    gridtool.convert(source, tmp_path / "added.zarr")
    (tmp_path / "added.zarr/notes.txt").write_text("x")
    gridtool.convert(source, tmp_path / "holds.zarr")
    shutil.copy(source, tmp_path / "holds.zarr/in.nc")
    before = files_in(tmp_path)
    for origin, dest, cause in [
        (source, "theirs.zarr", "did not write it"),
        (source, "file.zarr", "never replaces a file"),
        (source, "added.zarr", "notes.txt"),
        (tmp_path / "holds.zarr/in.nc", "holds.zarr", "one inside the other"),
        (tmp_path / "added.zarr", "added.zarr", "also a source"),
    ]:
        with pytest.raises(GridtoolError, match=cause):
            gridtool.convert(origin, tmp_path / dest, codec="zstd", overwrite=True)
    assert files_in(tmp_path) == before


def cut(format, keep):
    def write(path):
        data = write_netcdf(path, {"v": ("t x", field(50, 99))}, unlimited=["t"], format=format).read_bytes()
        path.write_bytes(data[:keep])

    return write


def corrupt_chunk(path):
    write_netcdf(path, {"v": ("t x", field(200, 999), {}, {"zlib": True})})
    flip_bit(path)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "no such file"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_bytes(b"a,b\n1,2\n"), "not a NetCDF file"),
        (lambda path: path.write_bytes(b"PK\x03\x04..."), "damaged: the zip"),
        (cut("NETCDF4", -1), "truncated"),
        (cut("NETCDF3_CLASSIC", -1), "truncated"),
        (cut("NETCDF3_64BIT_OFFSET", 30), "truncated"),
        (cut("NETCDF3_64BIT_DATA", 5000), "truncated"),
        (corrupt_chunk, r"v\[0:200, 0:999\] is damaged"),
    ],
)
def test_a_bad_source_is_named_and_leaves_nothing(tmp_path, write, cause):
    write(tmp_path / "in.nc")
    with pytest.raises(GridtoolError, match=f"in.nc.*{cause}"):
        gridtool.convert(tmp_path / "in.nc", tmp_path / "out.zarr")
    assert set(os.listdir(tmp_path)) <= {"in.nc"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"vars": "t3m"}, "no variable 't3m'; it has time, lat"),
        ({"chunks": "level=1"}, "no dimension 'level'"),
        ({"chunks": "time=0"}, "1 or more"),
        ({"chunks": "time"}, "time=24"),
        ({"codec": "gzip"}, "lz4, zstd, zlib, pcodec, small or none"),
        ({"codec": "zstd:30"}, "1 to 9"),
        ({"access": "fast"}, "maps, series, balanced"),
        ({"to": "raw", "chunks": {"time": 1}}, "no chunks"),
    ],
)
def test_a_bad_option_is_named(source, tmp_path, options, cause):
    with pytest.raises(GridtoolError, match=cause):
        gridtool.convert(source, tmp_path / "out.zarr", **options)


def test_command_line(cli, source, tmp_path):
    assert "memory" in cli("convert", "in.nc", "out.zarr", "--dry-run").stdout
    assert os.listdir(tmp_path) == ["in.nc"]
    report = json.loads(cli("convert", "in.nc", "out", "--to", "zarr", "--json").stdout)
    assert report["stored_bytes"] == sum(map(len, files_in(tmp_path / "out").values()))
    assert cli("convert", "in.nc", "out", "--to", "zarr").stdout == "out is up to date\n"
    failure = cli("convert", "in.nc", "out", status=2)
    assert (failure.stdout, failure.stderr.count("\n")) == ("", 1) and "--to" in failure.stderr


def test_a_damaged_raw_source_does_not_become_a_sound_store(source, tmp_path):
    gridtool.convert(source, tmp_path / "a.raw")
    flip_bit(tmp_path / "a.raw/t2m.npy", 5000)
    with pytest.raises(GridtoolError, match=r"t2m\.npy is damaged"):
        gridtool.convert(tmp_path / "a.raw", tmp_path / "b.zarr")
