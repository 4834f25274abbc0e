"""Sound files read as netCDF4 reads them, wherever they lie and whatever stands guard."""

import zipfile
from contextlib import closing

import netCDF4
import numpy as np
import pytest

import gridtool
from tests.web_server import WebServer

# It starts like a global heap of 64 bytes, and goes on like a garbled one.
LIKE_A_HEAP = np.frombuffer(b"GCOL\1\0\0\0\x40".ljust(9000, b"\0"), "u1")
WORDS = np.array([f"é{it}" * (it % 4) for it in range(9000)], object)


def strings(root):
    root.createDimension("record", None)
    root.createVariable("record", "i4", "record")[:] = [0, 1]
    for dim, length in (("few", 5), ("many", 9000)):
        root.createDimension(dim, length)
        root.createVariable(f"whole_{dim}", str, dim, chunksizes=[length // 2])[:] = WORDS[:length]
        root.createVariable(f"unwritten_{dim}", str, dim, chunksizes=[length // 2], fill_value="none")
        root.createVariable(f"holed_{dim}", str, dim, chunksizes=[length // 2], fill_value="none")[1] = "é"
        root.createVariable(f"short_{dim}", str, ("record", dim), fill_value="none")[0] = WORDS[:length]
        (latin := root.createVariable(f"latin_{dim}", str, dim))._Encoding = "latin-1"
        latin[:] = WORDS[:length]


def numbers_like_a_heap(root):
    for dim, length in (("few", 64), ("many", 9000)):
        root.createDimension(dim, length)
        root.createVariable(f"in_{dim}", "u1", dim, chunksizes=[32])[:] = LIKE_A_HEAP[:length]


def strings_like_a_heap(root):
    root.createDimension("x", 9000)
    words = ["GCOL\1" if it % 7 else "x" * (it % 23) for it in range(9000)]
    root.createVariable("name", str, "x")[:] = np.array(words, object)


def mostly_header(root):
    root.setncatts({f"a{it}": "text" * 30 for it in range(50)})
    root.createVariable("height", "f8")[...] = 2


@pytest.mark.parametrize("fill", [strings, numbers_like_a_heap, strings_like_a_heap, mostly_header])
def test_a_sound_file_reads_alike_in_every_place(tmp_path, fill):
    kind = "NETCDF3_CLASSIC" if fill is mostly_header else "NETCDF4"
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w", format=kind) as root:
        fill(root)
        expected = {name: it[...].tolist() for name, it in root.variables.items()}
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(path, path.name)
    with closing(WebServer(tmp_path)) as server:
        for source in (path, tmp_path / "a.zip", f"{server.url}/a.nc"):
            with gridtool.open_grid(source, decode=False) as grid:
                assert {name: grid[name][...].tolist() for name in expected} == expected
