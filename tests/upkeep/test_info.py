import json

import numpy as np
import pytest

import gridtool
from tests.support import HOURS, write_netcdf


@pytest.mark.parametrize("suffix", ["zarr", "raw"])
@pytest.mark.parametrize("access", ["maps", "series"])
def test_says_which_reads_a_layout_favours(tmp_path, suffix, access):
    values = ("t y x", np.zeros((200, 100, 200), "f4"), {}, {"zlib": True})
    source = write_netcdf(tmp_path / "a.nc", {"t": ("t", np.arange(200), HOURS), "v": values})
    gridtool.convert(source, tmp_path / f"a.{suffix}", access=access)
    found = gridtool.info(tmp_path / f"a.{suffix}")
    assert (found["kind"], found["favours"], found["time_dim"]) == (suffix, access, "t")
    assert found["variables"]["v"]["shape"] == [200, 100, 200]


def test_text_from_a_file_stays_text(quick_cli, tmp_path):
    write_netcdf(tmp_path / "a.nc", {"v": ("x", [1.0], {"units": "[red]\x1b[2J", "top": np.inf})})
    assert r"[red]\x1b[2J" in quick_cli("info", "a.nc").stdout
    assert (
        json.loads(quick_cli("info", "a.nc", "--json").stdout)["variables"]["v"]["attrs"]["top"] == "Infinity"
    )


def test_an_indexed_text_file(quick_cli, tmp_path):
    (tmp_path / "a.log").write_text("x\ny\n")
    gridtool.index(tmp_path / "a.log")
    assert ["records", "2"] in [line.split() for line in quick_cli("info", "a.log").stdout.splitlines()]
