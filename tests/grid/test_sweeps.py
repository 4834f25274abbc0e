"""Tiles that a rollout has passed make room for the next ones, unless it comes back to them."""

import netCDF4
import numpy as np
import pytest

import gridtool
from gridtool.grid.reading import sweep

STEPS, STEP_BYTES = 15, 128 * 128 * 4


@pytest.fixture
def grid(tmp_path, monkeypatch):
    monkeypatch.setattr(sweep, "_KEPT_BY_SWEEPS_BYTES", 0)
    with netCDF4.Dataset(tmp_path / "steps.nc", "w") as file:
        for dim, length in {"t": STEPS, "y": 128, "x": 128}.items():
            file.createDimension(dim, length)
        variable = file.createVariable("v", "f4", ("t", "y", "x"), "zlib", chunksizes=(1, 128, 128))
        variable[:] = np.arange(STEPS).reshape(-1, 1, 1)
    with gridtool.open_grid(tmp_path / "steps.nc") as grid:
        yield grid


def roll(grid):
    for start in range(STEPS - 1):
        assert grid["v"][start : start + 2].max(axis=(1, 2)).tolist() == [start, start + 1]


def test_a_rollout_decodes_each_step_once_and_keeps_few(grid):
    roll(grid)
    assert grid.stats.misses + grid.stats.prefetched == STEPS
    assert grid.session.fetcher.cache.used_bytes <= 5 * STEP_BYTES


def test_passes_that_repeat_end_up_in_the_cache(grid):
    for _ in range(3):
        roll(grid)
    decoded = grid.stats.misses + grid.stats.prefetched
    roll(grid)
    assert grid.stats.misses + grid.stats.prefetched == decoded


def test_a_rollout_leaves_what_was_preheated(grid):
    grid.preheat(["v"])
    roll(grid)
    roll(grid)
    assert (grid.stats.misses, grid.stats.prefetched) == (0, STEPS)
