"""What a read holds in memory, waits for, and remembers of its source."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import zarr

import gridtool
from tests.support import HOURS, field, write_netcdf

FORKS_BESIDE_READS = """
import os, sys, threading, time, gridtool
read = lambda: gridtool.open_grid(sys.argv[1])["v"][0]
read()
threading.Thread(target=lambda: [read() for _ in iter(int, 1)], daemon=True).start()
for _ in range(60):
    time.sleep(0.002)
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
os._exit(0)
"""


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    values = np.broadcast_to(np.arange(64, dtype="f4")[:, None, None], (64, 512, 512))
    variables = {"v": ("time y x", values, {}, {"zlib": True, "complevel": 1, "chunksizes": (1, 512, 512)})}
    return write_netcdf(
        tmp_path_factory.mktemp("maps") / "a.nc", variables | {"time": ("time", range(64), HOURS)}
    )


@pytest.mark.parametrize("options", [{}, {"isel": "y=::500,x=::500"}])
def test_a_strided_read_does_not_hold_what_lies_between_its_cells(maps, options):
    variable, step = gridtool.open_grid(maps, cache=0, workers=1, **options)["v"], 1 if options else 500
    tracemalloc.start()
    try:
        values, (_, peak_bytes) = variable[:, ::step, ::step], tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert values.tolist() == [[[n, n]] * 2 for n in range(64)]
    assert peak_bytes < 64 * 512 * 512 * 4 / 3


def test_a_fork_does_not_wait_for_ever_on_a_thread_that_reads(tmp_path):
    source = write_netcdf(tmp_path / "a.nc", {"v": ("t y x", field(4, 9, 9), {}, {"zlib": True})})
    command = [sys.executable, "-W", "ignore", "-c", FORKS_BESIDE_READS, source]
    assert subprocess.run(command, timeout=120).returncode == 0


def test_the_disk_cache_notices_a_change_behind_a_linked_folder(tmp_path):
    array = zarr.create_array(tmp_path / "elsewhere", data=np.zeros(4), dimension_names=["x"], fill_value=-1)
    zarr.open_group(tmp_path / "a.zarr")
    (tmp_path / "a.zarr" / "v").symlink_to(tmp_path / "elsewhere")
    for value in (1, 2):
        array[:] = value
        assert gridtool.open_grid(tmp_path / "a.zarr", cache_dir=tmp_path / "cache")["v"][0] == value


def test_windows_that_do_not_overlap_are_read_ahead_without_filling_the_cache(maps):
    with gridtool.open_grid(maps) as grid:
        for start in range(0, 16, 2):
            assert grid["v"][start : start + 2][:, 0, 0].tolist() == [start, start + 1]
        misses = grid.stats.misses
        grid["v"][9]
        assert grid.stats.misses == misses + 1


def test_strided_text(tmp_path):
    names = [f"station {n}" for n in range(9000)]
    grid = gridtool.open_grid(write_netcdf(tmp_path / "a.nc", {"name": ("s", names)}))
    assert grid["name"][3::2].tolist() == names[3::2]
