"""Kerchunk references with indexes, buckets, caches and the commands for text."""

import json
import pickle
from contextlib import closing

import netCDF4
import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool import GridtoolError
from gridtool.formats.references.writer import write_references
from gridtool.recipe.sources import open_sources
from tests.formats import grib_messages
from tests.formats.test_references import array, by_xarray, day, values
from tests.servers import S3
from tests.support import assert_same_bits, stored_by_netcdf4
from tests.web_server import WebServer


@pytest.mark.parametrize("options", [{}, {"zlib": True, "chunksizes": (2, 3, 5)}])
@pytest.mark.parametrize("recipe", [{}, {"isel": "time=2:6"}])
def test_an_index_gives_the_references_of_its_files(tmp_path, options, recipe):
    paths = [day(tmp_path / f"{n}.nc", n, **options) for n in (0, 4)]
    gridtool.index(paths, out=tmp_path / "all.gidx")
    gridtool.index(tmp_path / "all.gidx", out=(out := tmp_path / "all.json"), **recipe)
    expected = xr.concat(map(xr.load_dataset, paths), "time")
    xr.testing.assert_identical(
        by_xarray(out).load(), expected.isel(time=slice(2, 6) if recipe else slice(8))
    )
    assert gridtool.index(paths, out=out, check=True, **recipe)["files"][0]["status"] == "current"


def test_a_disk_cache_notices_that_a_remote_file_changed(tmp_path):
    (served := tmp_path / "served").mkdir()
    with closing(WebServer(served)) as web:
        refs = {"v/.zarray": array([4], [4]), "v/0": [f"{web.url}/cells.bin", 0, 8]}
        (path := tmp_path / "refs.json").write_text(json.dumps(refs))
        for length, misses in (4, 1), (5, 1), (0, 0):
            if length:
                (served / "cells.bin").write_bytes((cells := np.full(length, length, "<i2")).tobytes())
            with gridtool.open_grid(path, cache_dir=tmp_path / "cache") as grid:
                assert (grid["v"][:] == cells[:4]).all()
                assert grid.stats.misses == misses


def test_files_in_a_bucket(tmp_path, monkeypatch):
    path, out = day(tmp_path / "a.nc", 0, zlib=True), tmp_path / "a.json"
    with closing(S3()) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        (client := server.client()).create_bucket(Bucket="referred")
        client.put_object(Bucket="referred", Key="a.nc", Body=path.read_bytes())
        gridtool.index("s3://referred/*.nc", out=out)
        assert json.loads(out.read_text())["refs"]["v/0.0.0"][0] == "s3://referred/a.nc"
        assert_same_bits(values(out), stored_by_netcdf4(path))
        client.put_object(Bucket="referred", Key="a.nc", Body=day(path, 1, zlib=True).read_bytes())
        with pytest.raises(GridtoolError, match=r"a\.nc changed since"):
            values(out)


@pytest.mark.parametrize("key", ["2.0", "0", "0.0.0", "0/0", "00.0"])
@pytest.mark.parametrize("chunk", ["base64:AAAAAA==", ["cells.bin", 0, 4]])
def test_a_chunk_outside_its_array_is_refused(tmp_path, key, chunk):
    (tmp_path / "cells.bin").write_bytes(bytes(4))
    refs = {"v/.zarray": array([2, 2], [1, 2]), "v/1.0": chunk, f"v/{key}": chunk}
    (path := tmp_path / "refs.json").write_text(json.dumps(refs))
    with pytest.raises(GridtoolError, match=f"v/{key} is no chunk of v"):
        values(path)


def test_references_are_not_taken_for_text(tmp_path):
    gridtool.index(day(tmp_path / "a.nc", 0), out=(out := tmp_path / "a.json"))
    for use in gridtool.open_text, gridtool.index:
        with pytest.raises(GridtoolError, match="kerchunk references"):
            use(out)
    with gridtool.open_text(out, format="lines") as text:
        assert len(text) == 1


def test_grib_is_refused(tmp_path):
    grib_messages.write(path := tmp_path / "a.grib2", [grib_messages.field(shortName="2t")])
    with pytest.raises(GridtoolError, match=r"express t2m: it is GRIB"):
        gridtool.index(path, out=tmp_path / "a.json")


def test_a_skipped_filter_is_refused(tmp_path):
    import h5py

    path = day(tmp_path / "a.nc", 0, zlib=True, shuffle=False, chunksizes=(2, 3, 5))
    with h5py.File(path, "a") as file:
        file["v"].id.write_direct_chunk((2, 0, 0), bytes(120), filter_mask=1)
    with pytest.raises(GridtoolError, match=r"express v: .* skip a filter"):
        gridtool.index(path, out=tmp_path / "a.json")


def test_what_only_the_library_reads_is_refused(tmp_path):
    import h5py

    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as root:
        root.createDimension("x", 2)
    with h5py.File(path, "a") as file:
        file.create_dataset("v", data=np.arange(15).reshape(3, 5), scaleoffset=0)
    with pytest.raises(GridtoolError, match="express v: only the NetCDF library"):
        gridtool.index(path, out=tmp_path / "a.json")


def test_files_that_other_processes_scanned(tmp_path):
    path, out = day(tmp_path / "a.nc", 0), tmp_path / "a.json"
    with closing(open_sources([path])) as dataset:
        write_references(pickle.loads(pickle.dumps(dataset)), out)
    assert_same_bits(values(out), stored_by_netcdf4(path))
