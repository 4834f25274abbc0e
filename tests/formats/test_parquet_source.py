"""Parquet as a table source."""

import csv
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xarray as xr

import gridtool
from gridtool import GridtoolError

BY_PYARROW = Path(__file__).with_name("parquet")  # of kinds that polars does not write


def test_types_nulls_dates_and_categories(tmp_path):
    columns = {
        "small": pl.Series([1, 2, 3], dtype=pl.Int8),
        "gappy": [1, None, 3],
        "single": pl.Series([0.1, None, 3e30], dtype=pl.Float32),
        "flag": [True, False, True],
        "price": [Decimal("1.10"), None, Decimal("2.25")],
        "day": [date(2020, 1, 2), None, date(1960, 1, 1)],
        "at": pl.Series([datetime(2020, 1, 1, 6, tzinfo=UTC)] * 3).dt.convert_time_zone("Asia/Tokyo"),
        "id": ["007", "NA", "12"],
        "kind": pl.Series(["NA", None, "b"], dtype=pl.Categorical),
    }
    pl.DataFrame(columns).write_parquet(tmp_path / "a.dat")
    assert gridtool.info(tmp_path / "a.dat")["kind"] == "parquet"
    gridtool.convert(tmp_path / "a.dat", tmp_path / "a.nc")
    with xr.open_dataset(tmp_path / "a.nc") as found:
        for name, wanted in {
            "small": np.array([1, 2, 3], "i1"),
            "gappy": np.array([1, np.nan, 3]),
            "single": np.array([0.1, np.nan, 3e30], "f4"),
            "flag": np.array([1, 0, 1], "i1"),
            "price": np.array([1.1, np.nan, 2.25]),
            "kind": np.array([0, np.nan, 1], "f4"),
        }.items():
            np.testing.assert_array_equal(found[name].values, wanted, strict=True)
        assert found["day"].values.astype("M8[D]").tolist() == columns["day"]
        assert found["at"].values[0] == np.datetime64("2020-01-01T06")
        assert found["id"].values.tolist() == columns["id"]
        assert found["kind_labels"].values.tolist() == ["NA", "b"]


def test_many_files_take_the_table_options(tmp_path):
    pl.DataFrame({"a": [1, -999], "b": [7, 8]}).write_parquet(tmp_path / "1.parquet")
    pl.DataFrame({"b": [9], "a": [2.5]}).write_parquet(tmp_path / "2.parquet")
    with gridtool.open_grid(str(tmp_path / "*.parquet"), missing="-999", fill_missing=True, text="b") as grid:
        assert grid["a"][:].tolist() == [1, 1.75, 2.5]
        assert grid["b"][:].tolist() == ["7", "8", "9"]


def test_nested_columns_and_damage_are_named(tmp_path):
    pl.DataFrame({"a": [1], "tags": [[1, 2]]}).write_parquet(source := tmp_path / "a.parquet")
    with pytest.raises(GridtoolError, match=r"tags.*list"):
        gridtool.convert(source, tmp_path / "a.zarr")
    gridtool.convert(source, tmp_path / "a.zarr", drop="tags")
    source.write_bytes(source.read_bytes()[:-9])
    with pytest.raises(GridtoolError, match=r"a\.parquet cannot be read as Parquet"):
        gridtool.info(source)


def as_csv(source, folder):
    gridtool.convert(source, folder / "out.csv")
    with (folder / "out.csv").open(newline="") as file:
        return list(csv.reader(file))[1:]


@pytest.mark.parametrize(
    ("name", "wanted"),
    [("int96", ["9999-12-31 00:00:00", "1600-01-01 00:00:00", ""]), ("offset", ["1970-01-01 00:00:00"])],
)
def test_far_dates_of_spark_and_zones_that_are_offsets(tmp_path, name, wanted):
    assert as_csv(BY_PYARROW / f"{name}.parquet", tmp_path) == [[it] for it in wanted]


def test_far_dates_join_nanoseconds_unless_those_are_used(tmp_path):
    pl.DataFrame({"at": [datetime(9999, 1, 1)]}).write_parquet(far := tmp_path / "far.parquet")
    for count in (1, 1000):
        pl.DataFrame({"at": pl.Series([count]).cast(pl.Datetime("ns"))}).write_parquet(tmp_path / str(count))
    assert as_csv([far, tmp_path / "1000"], tmp_path) == [
        ["9999-01-01 00:00:00"],
        ["1970-01-01 00:00:00.000001"],
    ]
    with pytest.raises(GridtoolError, match="column at has nanoseconds"):
        gridtool.open_grid([far, tmp_path / "1"])


def test_decimals_and_times_of_day_keep_their_digits(tmp_path):
    wide, long = pl.Decimal(38, 18), "-12345678901234567.890000000000000000"
    columns = {
        "short": pl.Series([Decimal("-1200.1")], dtype=wide),
        "long": pl.Series([Decimal(long)], dtype=wide),
        "at": [time(1, 2, 3, 456789)],
    }
    pl.DataFrame(columns).write_parquet(tmp_path / "a.parquet")
    assert as_csv(tmp_path / "a.parquet", tmp_path) == [["-1200.1", long, "01:02:03.456789"]]


def test_a_folder_of_parts_is_one_table(tmp_path):
    (folder := tmp_path / "table.parquet").mkdir()
    (folder / "_SUCCESS").touch()
    (folder / ".part-2.parquet.crc").touch()
    for number in (2, 10):
        pl.DataFrame({"a": [number]}).write_parquet(folder / f"part-{number}.parquet")
    assert as_csv(folder, tmp_path) == [["2"], ["10"]]
    assert gridtool.info(folder)["kind"] == "parquet"
    with gridtool.open_grid(folder) as grid:
        assert grid["a"][:].tolist() == [2, 10]
    (folder / "part-3.parquet").touch()
    with pytest.raises(GridtoolError, match="part-3"):
        gridtool.open_grid(folder)
    (folder / "year=2020").mkdir()
    (folder / "part-3.parquet").rename(folder / "year=2020" / "part-3.parquet")
    with pytest.raises(GridtoolError, match="has subfolders"):
        gridtool.open_grid(folder)
