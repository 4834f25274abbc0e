import errno
import json
import os
import time

import netCDF4
import pytest

import gridtool
from gridtool import GridtoolError
from tests.support import assert_close, field, files_in, write_netcdf

STEP_BYTES = 64 * 128 * 4 + 4096


@pytest.fixture
def source(tmp_path):
    zlib = {"zlib": True, "chunksizes": (1, 64, 128)}
    variables = {name: ("time y x", field(40, 64, 128, seed=n), {}, zlib) for n, name in enumerate("ab")}
    variables["time"] = ("time", range(40), {"units": "days since 2020-01-01"})
    write_netcdf(tmp_path / "in.nc", variables)
    return tmp_path / "in.nc"


def test_a_plain_opening_hits_what_was_warmed_and_nothing_else(source, tmp_path):
    selection = {"vars": "a", "sel": "time=2020-02", "isel": "time=::2", "cache_dir": tmp_path / "tier"}
    assert gridtool.cache_warm(source, **selection).fetched_entries == 5
    assert gridtool.cache_warm(source, **selection).fetched_entries == 0
    with gridtool.open_grid(source, cache_dir=tmp_path / "tier", prefetch=False) as grid:
        with netCDF4.Dataset(source) as root:
            assert_close(grid["a"][31::2], root["a"][31::2])
        assert (grid.stats.hits, grid.stats.misses) == (5, 0)
        grid.read(time=32)
        assert grid.stats.misses == 2


def test_uncompressed_data_can_be_staged_too(source, tmp_path):
    gridtool.convert(source, tmp_path / "out.raw")
    gridtool.cache_warm(tmp_path / "out.raw", cache_dir=tmp_path / "tier")
    grid = gridtool.open_grid(tmp_path / "out.raw", cache_dir=tmp_path / "tier")
    assert (grid["a"][:] == gridtool.open_grid(source)["a"][:]).all()
    assert grid.stats.hits and not grid.stats.misses


def test_warm_says_what_it_cannot_stage(source, tmp_path, monkeypatch):
    tier = tmp_path / "tier"
    with pytest.raises(GridtoolError, match="--cache-dir-size"):
        gridtool.cache_warm(source, cache_dir=tier, cache_dir_size="1MB")

    def full(*paths):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    with pytest.raises(GridtoolError, match="No space"):
        gridtool.cache_warm(source, cache_dir=tier)
    assert gridtool.cache_status(cache_dir=tier).nbytes == 0


def test_prune_goes_by_age_then_size_and_removes_only_its_own(source, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / ("0" * 32)).write_text("named like an entry")
    (tmp_path / f"gridtool-{'0' * 32}").symlink_to(tmp_path / "mine")
    before = files_in(tmp_path)
    gridtool.cache_warm(source, vars="a", cache_dir=tmp_path)
    for name in files_in(tmp_path).keys() - {source.name}:
        os.utime(tmp_path / name, (0, time.time() - 31 * 86400))
    gridtool.cache_warm(source, vars="a", isel="time=:10", cache_dir=tmp_path)
    assert gridtool.cache_prune(cache_dir=tmp_path, older_than="30d").removed_entries == 30
    assert gridtool.cache_prune(cache_dir=tmp_path, max_size=4 * STEP_BYTES).kept_bytes == 4 * STEP_BYTES
    gridtool.cache_prune(cache_dir=tmp_path, max_size=0)
    assert files_in(tmp_path) == before and len(os.listdir(tmp_path)) == 3


def test_plan_matches_theory_and_marks_the_cheapest_that_is_fast_enough(source):
    # For uniformly random reads, a cache's hit rate is the share of the data that it holds.
    plan = gridtool.cache_plan(source, steps=1, tier_price=1e6, target_wait_ms=20)
    assert [it.hit_rate for it in plan.sizes] == pytest.approx([0, 0.125, 0.25, 0.5, 0.75, 1], abs=0.05)
    assert plan.sizes[0].wait_ms == pytest.approx(30 + source.stat().st_size / 40 / 1e5, rel=0.01)
    assert plan.sizes[0].monthly_cost == pytest.approx(2e6 / 1000 * 0.0004)
    assert plan.best == plan.sizes[3]
    assert gridtool.cache_plan(source, reads=10, target_wait_ms=0).best is None


def test_the_commands_and_open_grid_share_a_default_folder(source, quick_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    assert "holds 0 B" in quick_cli("cache", "status").stdout
    quick_cli("cache", "warm", "in.nc", "--isel", "time=3")
    with gridtool.open_grid(source, cache_dir=True) as grid:
        grid.read(time=3)
        assert grid.stats.misses == 0
    (dataset,) = json.loads(quick_cli("cache", "status", "--json").stdout)["datasets"]
    assert (dataset["name"], dataset["nbytes"]) == (str(source), 2 * STEP_BYTES)
    assert "cheapest" in quick_cli("cache", "plan", "in.nc", "--reads", 50).stdout
    assert "30d" in quick_cli("cache", "prune", "--older-than", "soon", status=2).stderr
    assert "holds 0 B" in quick_cli("cache", "prune", "--max-size", 0).stdout
