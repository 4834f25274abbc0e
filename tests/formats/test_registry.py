"""The registry of formats, and a format that joins it from outside the package."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray

import gridtool
from gridtool import GridtoolError
from gridtool.formats import registry

TOY = Path(__file__).with_name("toy_format.py")
VALUES = np.arange(24, dtype="f4").reshape(4, 6)


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("y", 4)
        file.createDimension("x", 6)
        file.createVariable("v", "f4", ("y", "x"))[:] = VALUES


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    return runpy.run_path(str(TOY))["Toy"]()


def test_the_library_takes_a_registered_format(toy):
    assert gridtool.convert("in.nc", "a.toy").to == "toy"
    assert Path("a.toy").read_bytes().endswith(VALUES.tobytes())
    assert gridtool.convert("in.nc", "a.toy").status == "up to date"
    shutil.copy("a.toy", "unnamed")
    with gridtool.open_grid("unnamed") as grid:
        np.testing.assert_array_equal(grid["v"][1:3], VALUES[1:3])
    found = gridtool.info("unnamed")
    assert (found["kind"], found["maker"], found["dims"]) == ("toy", "a test", {"y": 4, "x": 6})
    gridtool.convert("a.toy", "back.nc", isel={"y": slice(2)})
    np.testing.assert_array_equal(xarray.load_dataset("back.nc")["v"], VALUES[:2])

    assert gridtool.verify("a.toy", against="in.nc").compared_variables == 1
    Path("a.toy").write_bytes(Path("a.toy").read_bytes()[:-1] + b"\0")
    assert "v[y=3:4, x=5:6]" in gridtool.verify("a.toy", against="in.nc").problems[0].message
    os.truncate("a.toy", Path("a.toy").stat().st_size - 1)
    assert "cut short" in gridtool.verify("a.toy").problems[0].message


@pytest.mark.parametrize(
    ("dest", "options", "cause"),
    [
        ("a.toy", {"codec": "zstd"}, "toy layout has no chunks and no codec"),
        ("a.toy", {"append": True}, "never changes a toy file"),
        (
            "a.other",
            {},
            r"\.nc, \.parquet, \.csv or \.toy, or pass --to zarr\|raw\|icechunk\|netcdf\|parquet\|csv\|toy",
        ),
    ],
)
def test_what_a_format_declares_is_held_to(toy, dest, options, cause):
    with pytest.raises(GridtoolError, match=cause):
        gridtool.convert("in.nc", dest, **options)


def test_a_name_is_taken_once(toy):
    toy.name = "zarr"
    with pytest.raises(GridtoolError, match="named zarr already"):
        gridtool.register_format(toy)


def test_the_command_line_finds_an_installed_format(tmp_path):
    (installed := tmp_path / "site/toy-1.dist-info").mkdir(parents=True)
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: toy\nVersion: 1\n")
    (installed / "entry_points.txt").write_text("[gridtool.plugins]\ntoy = toy_format\n")
    shutil.copy(TOY, installed.parent)
    paths = [installed.parent, Path(gridtool.__file__).parents[1]]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONVERBOSE": "1"}

    def run(line):
        command = [sys.executable, "-m", "gridtool", *line.split()]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True)

    assert "netcdf|parquet|csv|toy]" in run("convert --help").stdout
    assert "import 'toy_format'" in run("convert in.nc out --to toy").stderr
    assert json.loads(run("info out --json").stdout)["kind"] == "toy"
    assert "equal their sources" in run("verify out --against in.nc").stdout
    run("convert out back.raw")
    np.testing.assert_array_equal(np.load("back.raw/v.npy"), VALUES)
    for line in ("--help", "info back.raw"):
        assert "import 'toy_format'" not in run(line).stderr


@pytest.mark.parametrize("name", ["a.psv", "a.tab"])
def test_info_and_verify_take_the_tables_that_open_grid_takes(name):
    Path(name).write_text("a|b\n1|2\n3|4\n")
    found = gridtool.info(name)
    with gridtool.open_grid(name) as grid:
        assert (found["kind"], found["fields"], found["dims"]) == ("table", list(grid.fields), {"row": 2})
    assert gridtool.verify(name).ok


@pytest.mark.parametrize("function", [gridtool.info, gridtool.verify, gridtool.open_grid])
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.dat", b"some words", "a.dat is in an unknown format$"),
        ("a.dat", b"ARROW1\x00...", "a.dat is an Arrow file$"),
        ("a.grib", b"<html>", "a.grib is not a GRIB file: it is a web page"),
        ("a.nc", b"<html>", "a.nc is not a NetCDF file: it is a web page"),
    ],
)
def test_another_file_is_called_what_it_is(function, name, content, cause):
    Path(name).write_bytes(content)
    with pytest.raises(GridtoolError, match=cause):
        function(name)
