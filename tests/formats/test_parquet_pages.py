"""pyarrow wrote the file, with `write_page_checksum=True`, two row groups and no compression."""

import struct
from pathlib import Path

import pytest

import gridtool
from gridtool.errors import DamageError
from gridtool.recipe.stations.listed import stations_of

SOUND = Path(__file__).parent / "parquet/checksums.parquet"


def latitudes(path):
    with gridtool.open_grid(path) as grid:
        return grid["lat"][...].tolist()


def test_sound_pages_are_read():
    assert latitudes(SOUND) == [1.5, 2.5, -3, 7.25]


@pytest.mark.parametrize("read", [latitudes, gridtool.open_text, stations_of])
def test_a_changed_value_fails_its_pages_checksum(tmp_path, read):
    old, new = struct.pack("<2d", -3, 7.25), struct.pack("<2d", -3, 7.5)
    (path := tmp_path / "a.parquet").write_bytes(SOUND.read_bytes().replace(old, new))
    with pytest.raises(DamageError, match=r"a\.parquet is damaged: a page of column 'lat'"):
        read(path)


def test_a_pages_header_may_be_long():
    """pyarrow wrote this one too. The header has the least and the greatest text, of 200 letters each."""
    assert latitudes(SOUND.with_name("long_header.parquet")) == [1.5]
