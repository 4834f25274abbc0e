"""Parquet as a table source."""

from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
import xarray as xr

import gridtool
from gridtool import GridtoolError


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
