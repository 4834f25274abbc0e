"""Common slips end with a clear message."""

import os
import subprocess
import sys

import pytest

import gridtool
from gridtool.cli.index import command as index_command
from gridtool.text.dialect import DialectOptions
from tests.support import field, write_netcdf, write_weather


@pytest.mark.parametrize("workers", [0, -1, "2"])
@pytest.mark.parametrize(
    "name",
    [
        "bench",
        "cache_warm",
        "convert",
        "index",
        "open_grid",
        "open_pack",
        "pack",
        "protect",
        "tune",
        "verify",
    ],
)
def test_bad_worker_count_is_refused(tmp_path, name, workers):
    dest = [tmp_path / "out.zarr"] * (name in ("convert", "pack"))
    with pytest.raises(gridtool.GridtoolError, match="--workers must be at least 1"):
        getattr(gridtool, name)(write_weather(tmp_path / "a.nc"), *dest, workers=workers)


def test_unknown_keyword_is_named(tmp_path):
    with pytest.raises(TypeError, match="'cahce' is not an option"):
        gridtool.open_grid(write_weather(tmp_path / "a.nc"), cahce="1GB")


def test_command_line_has_every_dialect_option_and_sets_none():
    parsed = index_command.make_context("index", ["a.csv"]).params
    assert {parsed[name] for name in DialectOptions.__annotations__} == {None}


def test_convert_without_dest_asks_for_it(cli):
    assert "a SOURCE and a DEST" in cli("convert", "a.nc", status=2).stderr


@pytest.mark.parametrize("words", [["verify", "a.zarr"], ["info", "a.zarr"], ["cache", "status"]])
def test_closed_pipe_is_quiet_and_no_failed_check(tmp_path, words):
    gridtool.convert(write_weather(tmp_path / "a.nc"), tmp_path / "a.zarr")
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        command = [sys.executable, "-m", "gridtool", *words]
        done = subprocess.run(command, cwd=tmp_path, stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("words", [["info", "absent.nc"], ["--version"]])
def test_an_error_that_cannot_be_printed_is_no_failed_check(words):
    with open("/dev/full", "wb") as full:
        assert (
            subprocess.run([sys.executable, "-m", "gridtool", *words], stdout=full, stderr=full).returncode
            == 2
        )


def test_long_names_stay_whole_in_80_columns(tmp_path, cli):
    name = "tendency_of_atmosphere_mass_content_of_water_vapor_due_to_advection"
    write_netcdf(tmp_path / "a.nc", {name: ("time latitude longitude", field(4, 3, 2))})
    for words in (["convert", "a.nc", "a.zarr"], ["info", "a.zarr"]):
        assert name in cli(*words, env=os.environ | {"COLUMNS": "80"}).stdout.splitlines()


def test_terminal_gets_errors_broken_between_words():
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "gridtool", "convert", "a.nc", "a.zarr", "--access", "map"]
    environment = os.environ | {"COLUMNS": "80"}
    piped = subprocess.run(command, capture_output=True, env=environment).stderr
    subprocess.run(command, stderr=terminal, env=environment)
    shown = os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert shown.split() == piped.split()
    assert max(map(len, shown.splitlines())) <= 80 < len(piped.splitlines()[0])
