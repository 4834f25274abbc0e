"""Writing and checking a table notes only what is really lost or unchecked."""

from pathlib import Path

import gridtool
from tests.support import field, write_netcdf


def write_levels(path: Path) -> Path:
    variables = {
        "level": ("level", [500, 850], {"units": "hPa"}),
        "z": ("time level y x", field(3, 2, 2, 2)),
    }
    write_netcdf(path, variables)
    return path


def test_levels_that_became_columns_are_not_called_lost(tmp_path):
    result = gridtool.convert(write_levels(tmp_path / "a.nc"), tmp_path / "a.csv", stack="z")
    assert (tmp_path / "a.csv").read_text().splitlines()[0].endswith("z500,z850")
    assert not result.notes


def test_a_file_compared_whole_is_not_called_unchecked(tmp_path):
    source = write_levels(tmp_path / "a.nc")
    for dest in (tmp_path / "b.csv", tmp_path / "b.nc"):
        gridtool.convert(source, dest)
        compared = gridtool.verify(dest, against=source)
        assert compared.ok
        assert not compared.notes
    assert "no gridtool checksums" in gridtool.verify(dest).notes[0]
