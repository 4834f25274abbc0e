"""An append that is taken up again checks what its first run left, staged or stored."""

import itertools
import shutil

import pytest

import gridtool
from gridtool import GridtoolError
from tests.conversion.test_append import Killed, killed_at
from tests.support import write_weather


def interrupted(source, dest, is_far_enough):
    start = shutil.copytree(dest, dest.with_name("start"))
    for step in itertools.count():
        with pytest.raises(Killed), killed_at(step):
            gridtool.convert(source, dest, append=True)
        if is_far_enough():
            return
        for folder in (dest, dest.with_name(f".{dest.name}.partial")):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(start, dest)


def flip(path):
    data = bytearray(path.read_bytes())
    data[4099] ^= 1
    path.write_bytes(data)


@pytest.fixture
def days(tmp_path):
    days = [write_weather(tmp_path / f"{n}.nc", 5, 5 * n, seed=n) for n in range(2)]
    gridtool.convert(days[0], tmp_path / "a.raw", access="series", vars="t2m", append=True)
    return [gridtool.convert(it, it.with_suffix(".zarr"), vars="t2m").dest for it in days]


def test_a_damaged_staged_file_is_made_again(days, tmp_path):
    dest = tmp_path / "a.raw"
    interrupted(days[1], dest, lambda: "appending" in (dest / "gridtool.json").read_text())
    flip(next((tmp_path / ".a.raw.partial").rglob("t2m.npy")))
    gridtool.convert(days[1], dest, append=True)
    assert gridtool.verify(dest, against=days).ok


def test_a_file_that_was_damaged_after_it_arrived_is_not_copied(days, tmp_path):
    dest = tmp_path / "a.raw"
    size = (dest / "t2m.npy").stat().st_size
    interrupted(days[1], dest, lambda: (dest / "t2m.npy").stat().st_size > size)
    shutil.rmtree(tmp_path / ".a.raw.partial")
    flip(dest / "t2m.npy")
    with pytest.raises(GridtoolError, match="damaged"):
        gridtool.convert(days[1], dest, append=True)
