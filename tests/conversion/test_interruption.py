"""Large enough for several parts, so that a run can be stopped between them."""

import json
import os
import re
import resource
import signal
import subprocess
import sys

import netCDF4
import numpy as np
import pytest

import gridtool
from gridtool import GridtoolError
from tests.support import HOURS, files_in, write_netcdf, write_weather

# Sends itself a signal once the first of three parts is in the journal.
STOPPED_RUN = """
import os, sys
import gridtool.cli, gridtool.store.staging as staging
record = staging.Staging.record
def record_then_stop(self, task, *rest, **options):
    record(self, task, *rest, **options)
    if task.startswith("v"):
        os.kill(os.getpid(), {})
staging.Staging.record = record_then_stop
gridtool.cli.main()
"""


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    values = np.add.outer(np.arange(50, dtype="f4"), np.arange(500_000, dtype="f4").reshape(500, 1000) // 64)
    options = {"zlib": True, "complevel": 1, "chunksizes": (1, 500, 1000)}
    variables = {"time": ("time", np.arange(50), HOURS), "v": ("time y x", values, {}, options)}
    return write_netcdf(tmp_path_factory.mktemp("large") / "in.nc", variables)


def stop(number, *args):
    command = [sys.executable, "-c", STOPPED_RUN.format(int(number)), "convert", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("suffix", ["zarr", "raw", "nc"])
def test_a_killed_run_resumes_to_the_same_bytes(large, tmp_path, suffix):
    whole, dest = tmp_path / f"whole.{suffix}", tmp_path / f"dest.{suffix}"
    gridtool.convert(large, whole, access="series")
    assert stop(signal.SIGKILL, large, dest, "--access", "series").returncode == -signal.SIGKILL
    assert not dest.exists()
    assert "resumed" in gridtool.convert(large, dest, access="series").notes[0]
    assert files_in(dest) == files_in(whole) and len(os.listdir(tmp_path)) == 2


def test_ctrl_c_leaves_the_old_dataset_and_a_changed_source_starts_afresh(tmp_path):
    source, dest = write_netcdf(tmp_path / "in.nc", {"v": ("x", [1]), "w": ("x", [1])}), tmp_path / "a.zarr"
    gridtool.convert(write_weather(tmp_path / "old.nc"), dest)
    old = files_in(dest)
    stopped = stop(signal.SIGINT, source, dest, "--overwrite")
    assert stopped.returncode == 130 and "again to resume" in stopped.stderr and files_in(dest) == old
    with netCDF4.Dataset(source, "a") as root:
        root["v"][0] = 2
    assert not gridtool.convert(source, dest, overwrite=True).notes
    assert gridtool.open_grid(dest)["v"][0] == 2


def test_a_failed_write_is_named_and_resumable(cli, large, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000_000, 50_000_000))

    assert "a.raw: File too large" in cli("convert", large, "a.raw", preexec_fn=limit, status=2).stderr
    assert not (tmp_path / "a.raw").exists()
    assert "resumed" in cli("convert", large, "a.raw").stderr
    assert gridtool.verify(tmp_path / "a.raw", against=large).ok


def test_a_second_run_on_the_same_dest_is_refused(cli, tmp_path):
    source, refusals = write_weather(tmp_path / "in.nc"), []

    def meanwhile(done, total):
        refusals.append(refusals or cli("convert", source, "a.zarr", status=2).stderr)

    gridtool.convert(source, tmp_path / "a.zarr", progress=meanwhile)
    assert "another gridtool run" in refusals[0] and gridtool.verify(tmp_path / "a.zarr").ok


def test_a_small_cap_is_refused_with_one_that_works_by_spilling(cli, large, tmp_path):
    arguments = ("convert", large, "a.zarr", "--access", "series", "--max-memory")
    (needed,) = re.findall(r"needs --max-memory (\d+MB)", cli(*arguments, "20MB", status=2).stderr)
    assert not os.listdir(tmp_path)
    report = json.loads(cli(*arguments, needed, "--json").stdout)
    assert report["variables"][1]["stage"] == "spill"
    assert gridtool.convert(large, tmp_path / "b.zarr", access="series").variables[1].stage == "memory"
    assert files_in(tmp_path / "a.zarr") == files_in(tmp_path / "b.zarr")


def test_too_little_disk_is_refused_with_the_figure(tmp_path):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as root:
        root.createDimension("x", 50_000)
        root.createVariable("v", "f8", ("x", "x", "x"), chunksizes=(1, 10, 50_000))
    with pytest.raises(GridtoolError, match=r"needs about 1 PB of disk, and .* is free"):
        gridtool.convert(tmp_path / "in.nc", tmp_path / "a.raw")
    assert os.listdir(tmp_path) == ["in.nc"]
