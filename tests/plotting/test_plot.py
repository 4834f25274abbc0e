"""`plot` puts each value where it belongs, and says which slice it shows."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import gridtool
from tests.support import write_netcdf

LAT, LON = np.arange(30.0, 61, 2), np.arange(-20.0, 21, 2)
NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}
TIME = "time", [0, 6, 12], {"units": "hours since 2020-02-29", "calendar": "360_day"}
SHADES = ".:-=+*#%@"


def slope(lat, lon):
    """Highest in the north-east, and rising faster northwards."""
    return 3 * lat + lon


def drawn(path, *names, **options):
    return str(gridtool.plot(path, *names, **{"width": 70, "height": 24, "color": False} | options))


def shades(text):
    rows = [row[8:] for row in text.splitlines() if len(row) > 8 and set(row[8:]) <= {*SHADES, " "}]
    return np.array([[SHADES.find(it) for it in row.ljust(max(map(len, rows)))] for row in rows])


def write_steps(path, attrs=None, name="t"):
    values = slope(LAT[:, None], LON) + 1000 * np.arange(3)[:, None, None]
    values[:, :3, :4] = -999
    own = {"units": "K", "_FillValue": -999.0} | (attrs or {})
    axes = {"time": TIME, "lat": ("lat", LAT, NORTH), "lon": ("lon", LON, EAST)}
    fields = {name: ("time lat lon", values, own), "u": ("time lat lon", -values, {"units": "m/s"})}
    write_netcdf(path, axes | fields)
    return path


def grids():
    lat, lon = np.meshgrid(LAT, LON, indexing="ij")
    values, order = slope(lat, lon), np.argsort(LON % 360)
    shuffled = np.random.default_rng(0).permutation(values.size)
    yield ("lat", LAT), ("lon", LON), ("lat lon", values)
    yield ("lat", LAT[::-1]), ("lon", LON[::-1]), ("lon lat", values[::-1, ::-1].T)
    yield ("lat", LAT), ("lon", LON[order] % 360), ("lat lon", values[:, order])
    yield ("lat", LAT), ("lon", LON % 360 - 180), ("lat lon", values)
    yield ("j i", lat.T), ("j i", lon.T % 360), ("j i", values.T)
    yield tuple(("cell", it.ravel()[shuffled]) for it in (lat, lon % 360, values))


@pytest.mark.parametrize(("lat", "lon", "values"), list(grids()))
def test_north_is_up_and_east_is_right_in_one_piece(tmp_path, lat, lon, values):
    write_netcdf(tmp_path / "a.nc", {"lat": (*lat, NORTH), "lon": (*lon, EAST), "t": values})
    found = shades(drawn(tmp_path / "a.nc"))
    height, width = found.shape
    expected = slope(np.linspace(60, 30, height)[:, None], np.linspace(-20, 20, width))
    assert abs(found + 0.5 - (expected - 70) / 130 * 9).max() < 1.1
    assert width / (2 * height) == pytest.approx(42 * np.cos(np.pi / 4) / 32, rel=0.1)


def test_title_and_scale_are_those_of_the_slice(tmp_path):
    path = write_steps(tmp_path / "a.nc")
    assert drawn(path).splitlines()[:2] == ["t (K)", "time 2020-02-29 00:00"]
    for choice in ({"sel": "time=2020-02-29T12"}, {"isel": "time=2"}):
        text = drawn(path, "t", **choice)
        assert "2020-02-29 12:00" in text
        assert re.search(r"2078 \S+ 2200 K   blank is missing", text)
    assert (shades(text)[-2:, :4] == -1).all()
    assert text.isascii()


def test_colour_shows_missing_cells_in_grey_and_fits(tmp_path, monkeypatch):
    monkeypatch.setenv("COLORTERM", "truecolor")
    lines = drawn(write_steps(tmp_path / "a.nc"), color=True, width=60, height=20).splitlines()
    rows = [re.findall(r"38;2;([\d;]+);48", it) for it in lines if "▀" in it]
    assert (rows[0][-1], rows[-1][0]) == ("253;231;37", "138;138;138")
    assert len(lines) < 20
    assert max(len(re.sub("\x1b.*?m", "", it)) for it in lines) <= 60


def test_channel_is_drawn_by_name_with_its_units(tmp_path):
    path = write_steps(tmp_path / "a.nc")
    gridtool.convert(path, tmp_path / "a.zarr", stack="t,u")
    assert drawn(tmp_path / "a.zarr", "u") == drawn(path, "u") != drawn(path, "t")
    with pytest.raises(gridtool.GridtoolError, match="no variable 'v'; it has t, u"):
        drawn(tmp_path / "a.zarr", "v")


def test_only_the_slice_is_read(tmp_path):
    gridtool.convert(write_steps(tmp_path / "a.nc"), tmp_path / "a.zarr", chunks="time=1", zarr_format=2)
    before = drawn(tmp_path / "a.zarr", "t")
    for chunk in (*tmp_path.glob("a.zarr/t/[12]*"), *tmp_path.glob("a.zarr/u/[0-9]*")):
        chunk.write_bytes(b"damaged")
    assert drawn(tmp_path / "a.zarr", "t") == before
    with pytest.raises(gridtool.GridtoolError):
        drawn(tmp_path / "a.zarr", "t", isel="time=1")


def test_names_stay_text(tmp_path):
    path = write_steps(tmp_path / "a.nc", {"long_name": "$\\bad{$ \x1b[2J<b>", "units": "$^$"})
    assert "$\\bad{$ \\x1b[2J<b>" in drawn(path)
    gridtool.plot(path, out=tmp_path / "a.svg")
    texts = set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    assert {"t: $\\bad{$ \\x1b[2J<b> ($^$)", "$^$", "missing"} <= texts
    with pytest.raises(gridtool.GridtoolError, match=r"must end in \.png or \.svg"):
        gridtool.plot(path, out=path)


def test_piped_command_has_no_colour_and_no_matplotlib(tmp_path):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "gridtool",
        "plot",
        write_steps(tmp_path / "a.nc"),
        "u",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("u (m/s)\n")
    assert "\x1b" not in done.stdout
    assert "matplotlib" not in done.stderr


def test_points_get_a_history_each(tmp_path):
    path, points = write_steps(tmp_path / "a.nc"), {"_high": (60, 20), "low": (40, 350), "lost": (30, -20)}
    lines = drawn(path, "t", points=points).splitlines()
    assert lines[-1] == "** _high   oo low   ++ lost (all missing)"
    assert re.fullmatch(r" *2020-02-29 00:00 .* 2020-02-29 12:00", lines[-2])
    rows = [it.partition("|")[2] for it in lines if "|" in it]
    assert (len(rows[0]), rows[-1][0]) == (max(map(len, rows)), "o")
    assert all(it.rfind("*") < it.rfind("o") for it in rows[1:-1])
    assert all("*" in it for it in rows[1:-1])


def test_section_has_the_ground_at_the_bottom(tmp_path):
    levels = np.array([1000.0, 700, 400, 100])
    axes = {
        "level": ("level", levels, {"units": "hPa"}),
        "lat": ("lat", LAT, NORTH),
        "lon": ("lon", LON, EAST),
    }
    values = np.broadcast_to(levels[:, None, None], (4, len(LAT), len(LON)))
    write_netcdf(tmp_path / "a.nc", axes | {"p": ("level lat lon", values)})
    assert "level 1000 hPa" in drawn(tmp_path / "a.nc")
    assert shades(drawn(tmp_path / "a.nc", sel="lon=0"))[[0, -1], 0].tolist() == [0, 8]


@pytest.mark.parametrize("color", [False, True])
@pytest.mark.parametrize("width", [24, 30, 45])
def test_scale_fits_a_narrow_terminal(tmp_path, width, color):
    text = re.sub("\x1b.*?m", "", drawn(write_steps(tmp_path / "a.nc"), width=width, color=color))
    assert max(map(len, text.splitlines())) <= width
    assert re.search(r"78 \S+ 200 K", text)
