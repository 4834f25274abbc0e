import json
import os

import netCDF4
import pytest

import gridtool
from tests.support import HOURS, field, flip_bit, write_netcdf, write_weather


@pytest.fixture
def source(tmp_path):
    variables = {"time": ("time", range(8), HOURS), "v": ("time y x", field(8, 512, 512), {"units": "K"})}
    return write_netcdf(tmp_path / "in.nc", variables)


def cut(path):
    os.truncate(path, path.stat().st_size - 100)


@pytest.mark.parametrize(
    ("name", "options", "key", "harm", "kind", "steps"),
    [
        ("a.zarr", {"codec": "none"}, "v/c/0/0/0", lambda path: flip_bit(path, 5_500_000), "corrupt", [5, 6]),
        ("a.zarr", {}, "v/c/0/0/0", cut, "cut short", [0, 8]),
        ("a.zarr", {}, "v/c/0/0/0", os.unlink, "missing", [0, 8]),
        ("a.zarr", {"zarr_format": 2}, "v/3.0.0", flip_bit, "corrupt", [3, 4]),
        ("a.raw", {}, "v.npy", lambda path: flip_bit(path, 5_500_000), "corrupt", [5, 6]),
        ("a.raw", {}, "v.npy", cut, "cut short", [7, 8]),
        ("a.raw", {}, "v.npy", os.unlink, "missing", [0, 8]),
    ],
)
def test_damage_is_traced_to_a_variable_and_region(source, tmp_path, name, options, key, harm, kind, steps):
    gridtool.convert(source, tmp_path / name, chunks="time=1" if name == "a.zarr" else None, **options)
    assert gridtool.verify(tmp_path / name).ok
    harm(tmp_path / name / key)
    (problem,) = gridtool.verify(tmp_path / name).problems
    assert (problem.variable, problem.object, problem.region["time"]) == ("v", key, steps)
    assert problem.message.endswith(kind)


@pytest.mark.parametrize("name", ["a.zarr", "a.raw"])
@pytest.mark.parametrize("harm", [flip_bit, os.unlink])
def test_harm_to_any_file_of_a_store_is_found(tmp_path, name, harm):
    gridtool.convert(write_weather(tmp_path / "in.nc"), tmp_path / name)
    for path in [path for path in (tmp_path / name).rglob("*") if path.is_file()]:
        sound = path.read_bytes()
        harm(path)
        assert not gridtool.verify(tmp_path / name).ok, path
        path.write_bytes(sound)


@pytest.mark.parametrize("name", ["a.zarr", "a.raw", "a.nc"])
def test_against_finds_one_changed_value(source, tmp_path, name):
    gridtool.convert(source, tmp_path / name, access="series")
    assert gridtool.verify(tmp_path / name, against=source).ok
    with netCDF4.Dataset(source, "a") as root:
        root["v"][6, 300, 7] = -1
    (problem,) = gridtool.verify(tmp_path / name, against=source).problems
    assert problem.region == {"time": [6, 7], "y": [300, 301], "x": [7, 8]} and "-1.0 in" in problem.message


def test_command_line(quick_cli, tmp_path):
    for number in range(3):
        write_weather(tmp_path / f"in{number}.nc", start=12 * number)
    quick_cli("convert", "in*.nc", "a.nc", "--vars", "msl")
    assert (
        "is sound"
        in quick_cli(
            "verify", "a.nc", "--against", "in[01].nc", "--against", "in2.nc", "--vars", "msl"
        ).stdout
    )
    report = json.loads(quick_cli("verify", "a.nc", "--against", "in0.nc", "--json", status=1).stdout)
    assert {problem["variable"] for problem in report["problems"]} == {"t2m"}
    cut(tmp_path / "a.nc")
    assert "truncated" in quick_cli("verify", "a.nc", status=1).stdout
