import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xarray

import gridtool
from gridtool import GridtoolError


def table(name, *labels):
    Path(name).write_text("x,label\n" + "".join(f"1.5,{it}\n" for it in labels))
    return name


@pytest.fixture(autouse=True)
def first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gridtool.convert(table("train.csv", "7", "cat", "dog", "fox", "dog"), "train.raw", stack="*")


@pytest.mark.parametrize(
    ("labels", "codes"),
    [(["fox", "dog", "fox"], [3, 2, 3]), (["fox", ""], [3, np.nan]), (["7"], [0]), ([""], [np.nan])],
)
def test_a_second_split_takes_the_codes_of_the_first(labels, codes):
    options = {"stack": "*", "labels_from": "train.raw"}
    gridtool.convert(table("val.csv", *labels), "val.raw", **options)
    pl.read_csv("val.csv").write_parquet("val.parquet")
    for path, given in {"val.raw": {}, "val.csv": options, "val.parquet": options}.items():
        np.testing.assert_array_equal(gridtool.open_grid(path, **given)["data"][:, 1], codes)
    assert gridtool.verify("val.raw", against="val.csv", labels_from="train.raw").ok
    shutil.rmtree("train.raw")
    assert gridtool.verify("val.raw", against="val.csv").ok


def test_a_label_that_the_first_lacks_is_an_error():
    with pytest.raises(GridtoolError, match="lacks: 'owl'"):
        gridtool.open_grid(table("val.csv", "dog", "owl"), labels_from="train.raw")
    assert gridtool.open_grid("val.csv", labels_from="train.raw", missing="owl")["label"][0] == 2


def test_plain_text_stays_text():
    gridtool.convert(table("ids.csv", "a", "b"), ids := "ids.raw")
    assert gridtool.open_grid(table("val.csv", "c", "c"), labels_from=ids)["label"][0] == "c"


def test_splits_with_shared_labels_are_appended():
    gridtool.convert("train.csv", "all.zarr")
    gridtool.convert(table("val.csv", "fox"), "val.zarr", labels_from="all.zarr")
    gridtool.convert("val.zarr", "all.zarr", append=True, concat_dim="row", overlap="keep")
    assert gridtool.open_grid("all.zarr")["label"][:].tolist() == [0, 1, 2, 3, 2, 3]


@pytest.mark.parametrize("labels", [["b", "a"], ["a", "c"], ["a"]])
def test_tables_that_number_their_labels_differently_are_not_joined(labels):
    for name, own in {"one": ["a", "b"], "two": labels}.items():
        pl.DataFrame({"label": pl.Series(own, dtype=pl.Enum(own))}).write_parquet(f"{name}.parquet")
        gridtool.convert(f"{name}.parquet", f"{name}.zarr")
    for sources, dest in [(["one.zarr", "two.zarr"], "both.zarr"), ("two.zarr", "one.zarr")]:
        with pytest.raises(GridtoolError, match="--labels-from"):
            gridtool.convert(sources, dest, append=dest == "one.zarr", concat_dim="row", overlap="keep")


FIRST = """n,x,day,label
1,0.5,2020-01-01T06:00,a
2,1.5,2020-01-02,b
3,,2020-01-02T12:00,b
900,9.5,2020-01-03,c
5,2.5,2021-01-01,b
,2,,
"""
SECOND = "id,n,x,day,label\n1,70,70.5,2030-01-01,a\n2,,,,\n3,70,70.5,2030-01-01,a\n"


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("csv", {}),
        ("parquet", {}),
        ("csv", {"stack": "n,x,label", "fill_missing": True}),
        ("csv", {"rename": "x=y", "fill_missing": True}),
    ],
)
def test_a_second_split_is_filled_from_the_first(suffix, options):
    Path("a.csv").write_text(FIRST)
    Path("b.csv").write_text(SECOND)
    pl.read_csv("b.csv", try_parse_dates=True).write_parquet("b.parquet")
    gridtool.convert("a.csv", "a.zarr", **options)
    rename = options.get("rename")
    gridtool.convert(f"b.{suffix}", "b.zarr", labels_from="a.zarr", fill_missing=True, rename=rename)
    found = xarray.open_zarr("b.zarr")
    assert found.n.values.tolist() == [70, 3, 70]
    assert found["y" if rename else "x"].values.tolist() == [70.5, 2, 70.5]
    assert found.label.values.tolist() == [0, 1, 0]
    assert found.day.values.astype("M8[h]").astype(str).tolist()[:2] == ["2030-01-01T00", "2020-01-02T12"]
    shutil.rmtree("a.zarr")
    assert gridtool.verify("b.zarr", against=f"b.{suffix}").ok


@pytest.mark.parametrize("options", [{"drop": "x"}, {"scale": "x=10"}, {"scale": "x=10", "stack": "n,x"}])
def test_a_fill_that_the_first_split_cannot_give_is_an_error(options):
    Path("a.csv").write_text(FIRST)
    Path("b.csv").write_text(SECOND)
    gridtool.convert("a.csv", "a.zarr", **options)
    with pytest.raises(GridtoolError, match="column x has missing cells"):
        gridtool.convert("b.csv", "b.zarr", labels_from="a.zarr", fill_missing=True)


def filled_from(median, value, dtype):
    Path("a.csv").write_text("k,x\n" + f"0,{median}\n" * 2)
    gridtool.convert("a.csv", "a.zarr")
    pl.DataFrame({"x": pl.Series([value, None], dtype=dtype)}).write_parquet("b.parquet")
    gridtool.convert("b.parquet", "b.zarr", labels_from="a.zarr", fill_missing=True)
    return gridtool.open_grid("b.zarr")["x"][...].tolist()


@pytest.mark.parametrize(
    ("median", "value", "dtype"), [(2**64 - 1, 1, pl.Int64), (1e300, 1, pl.Int64), (1e300, 0.5, pl.Float32)]
)
def test_a_column_widens_for_the_fill_of_another_split(median, value, dtype):
    assert filled_from(median, value, dtype) == [value, median]


@pytest.mark.parametrize(("median", "value"), [(1.5, 2**60 + 1), (-5, 2**64 - 1), ("inf", 1)])
def test_a_fill_that_a_column_cannot_hold_is_refused(median, value):
    with pytest.raises(GridtoolError, match="column x has missing cells"):
        filled_from(median, value, pl.UInt64)
