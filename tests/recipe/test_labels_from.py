import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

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
