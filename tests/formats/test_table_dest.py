"""CSV and Parquet as DEST."""

import csv
import shutil
from datetime import datetime

import netCDF4
import numpy as np
import polars as pl
import pytest

import gridtool
from gridtool import GridtoolError
from gridtool.cache.folder import RECEIPTS
from gridtool.formats.rows import sink

NAMES = ["=A1", "-x", "00123", 'Å, "b"\nc']
VALUES = np.random.default_rng(0).normal(280, 9, (4, 600)).astype("f4")


def stations(path, calendar="standard"):
    with netCDF4.Dataset(path, "w") as file:
        for dim, length in {"site": 4, "time": 600, "two": 2, "letters": 3}.items():
            file.createDimension(dim, length)
        time = file.createVariable("time", "f8", ("time",))
        time.setncatts({"units": "hours since 2001-02-28", "calendar": calendar, "bounds": "edges"})
        time[:] = np.arange(600) * 48
        file.createVariable("edges", "f8", ("time", "two"))[:] = 0
        file.createVariable("site", str, ("site",))[:] = np.array(NAMES, object)
        code = np.array([b"a", b"bb", b"ccc", b"d"]).view("S1").reshape(4, 3)
        file.createVariable("code", "S1", ("site", "letters"))[:] = code
        file.createVariable("t", "f4", ("site", "time"))[:] = VALUES
        packed = file.createVariable("p", "i2", ("time", "site"), fill_value=-1)
        packed.scale_factor = 0.5
        packed[:] = np.ma.masked_equal(np.arange(2400).reshape(600, 4) / 2, 0.5)
    return path


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("calendar", "second"), [("standard", "03-02"), ("360_day", "02-30")])
def test_csv_has_a_row_for_each_time_and_place(tmp_path, monkeypatch, calendar, second):
    monkeypatch.setattr(sink, "_BATCH_CELLS", 1)
    done = gridtool.convert(stations(tmp_path / "a.nc", calendar), tmp_path / "a.csv", access="series")
    rows = rows_of(tmp_path / "a.csv")
    assert list(rows[0]) == ["time", "site", "code", "t", "p"]
    assert [it["site"] for it in rows[-4:]] == ["'=A1", "'-x", *NAMES[2:]]
    assert [it["code"] for it in rows[:4]] == ["a", "bb", "ccc", "d"]
    assert rows[4]["time"] == f"2001-{second} 00:00:00"
    assert [it["p"] for it in rows[:4]] == ["0.0", "", "1.0", "1.5"]
    np.testing.assert_array_equal(np.array([it["t"] for it in rows], "f4"), VALUES.T.ravel())
    assert "edges" in done.notes[-1]


def test_parquet_keeps_types_and_has_channels_as_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(sink, "_BATCH_CELLS", 1)
    gridtool.convert(stations(tmp_path / "a.nc"), tmp_path / "a.parquet", stack="p,t", drop="code")
    table = pl.read_parquet(tmp_path / "a.parquet")
    assert table.columns == ["time", "site", "p", "t"]
    assert table.row(1) == (datetime(2001, 2, 28), "-x", None, VALUES[1, 0])
    np.testing.assert_array_equal(table["t"].to_numpy(), VALUES.T.ravel(), strict=True)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_rerun_is_up_to_date_and_no_file_is_replaced(tmp_path, suffix):
    source, dest = stations(tmp_path / "a.nc"), tmp_path / f"a.{suffix}"
    gridtool.convert(source, dest)
    shutil.rmtree(RECEIPTS.entry_for(dest).parent)
    assert gridtool.convert(source, dest).status == "up to date"
    assert gridtool.verify(dest, against=source).ok
    assert not gridtool.verify(dest, against=source, keepbits=3).ok
    with pytest.raises(GridtoolError, match="never replaces a file"):
        gridtool.convert(source, dest, isel="time=0:5", overwrite=True)
    assert not list(tmp_path.glob(f".a.{suffix}*"))


def test_nanoseconds_are_kept(tmp_path):
    table = pl.DataFrame({"at": pl.Series([1_600_000_000_123_456_789, None]).cast(pl.Datetime("ns"))})
    table.write_parquet(tmp_path / "a.parquet")
    gridtool.convert(tmp_path / "a.parquet", tmp_path / "b.parquet")
    assert pl.read_parquet(tmp_path / "b.parquet")["at"].to_physical().equals(table["at"].to_physical())


def test_a_whole_archive_is_refused(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        dims = [file.createDimension(it, 1000) for it in "tyx"]
        file.createVariable("v", "f4", dims, chunksizes=(1, 1000, 1000))
    with pytest.raises(GridtoolError, match=r"1,000,000,000 rows.*10,000,000.*--points or --sel"):
        gridtool.convert(tmp_path / "a.nc", tmp_path / "a.csv")


def test_a_table_keeps_its_labels_dates_and_long_integers(tmp_path):
    text = (
        "kind,day,id\nred,2020-01-02 03:04:05.250,9007199254740993\n,,2\nred,,\nred,1500-01-01 00:00:00,1\n"
    )
    (tmp_path / "a.csv").write_text(text)
    gridtool.convert(tmp_path / "a.csv", tmp_path / "b.parquet")
    gridtool.convert(tmp_path / "b.parquet", tmp_path / "c.csv")
    assert rows_of(tmp_path / "c.csv") == rows_of(tmp_path / "a.csv")
