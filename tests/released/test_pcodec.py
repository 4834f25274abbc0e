"""Stores of format version 2, made from 0.1.0's `day0.nc` with `--codec pcodec`, open and grow."""

import shutil
from pathlib import Path

import pytest

import gridtool
from tests.support import assert_same_bits, stored_by_netcdf4

HERE = Path(__file__).parent
DAYS = [HERE / f"0.1.0/inputs/day{day}.nc" for day in range(2)]


@pytest.mark.parametrize("name", ["v3.zarr", "v2.zarr"])
def test_it_opens_and_grows(tmp_path, name):
    store = shutil.copytree(HERE / "pcodec-2" / name, tmp_path / name)
    with gridtool.open_grid(store, decode=False) as grid:
        assert_same_bits({name: grid[name][...] for name in grid.variables}, stored_by_netcdf4(DAYS[0]))
    assert gridtool.convert(DAYS[1], store, append=True).codec == "pcodec:9"
    assert gridtool.verify(store, against=DAYS).ok
