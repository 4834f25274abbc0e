"""From the timed part of a grid to all of it."""

import shlex

import numpy as np
import pytest
import xarray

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
    assert kind.whole_read_s("series", "indexed", 1, 10) == 1 + 5 * 10
    assert kind.whole_read_s("series", "chunked", 1, 10) == 11
    assert kind.whole_read_s("window", "direct", 1, 10) == pytest.approx(5 + 10, 0.01)
    copy = kind.enter("mmap", "series").layout
    assert kind.whole_copy(copy)[0] == 5 * copy.stored_bytes

    cli.main(shlex.split(copy.command)[1:], standalone_mode=False)
    assert len(copy.command) < 80
    assert np.load("data-series.raw/t.npy").mean() == 4.5
