"""A stack may round a fraction, but never changes an integer or overflows."""

import numpy as np
import pytest

import gridtool
from gridtool import GridtoolError
from tests.support import HOURS, write_netcdf


def write(tmp_path, values, attrs=()):
    variables = {"time": ("time", [0], HOURS), "id": ("time x", values[None], dict(attrs))}
    return write_netcdf(tmp_path / "a.nc", variables)


@pytest.mark.parametrize(
    ("values", "attrs"),
    [
        (np.array([1, 20200101], "i4"), {}),
        (np.array([1, -16777217], "i8"), {}),
        (np.array([1, 2**32 - 2], "u4"), {}),
        (np.array([-9, 20200101], "i4"), {"_FillValue": np.int32(-9)}),
        (np.array([np.nan, 20200101]), {}),
        (np.array([0.5, 1e40]), {}),
    ],
)
def test_a_number_that_float32_would_change_needs_float64(tmp_path, values, attrs):
    path, dest = write(tmp_path, values, attrs), tmp_path / "a.zarr"
    with pytest.raises(GridtoolError, match=r"id in .*a\.nc has .* --stack-dtype float64"):
        gridtool.convert(path, dest, stack="id")
    assert not dest.exists()
    with pytest.raises(GridtoolError, match="--stack-dtype float64"):
        gridtool.open_grid(path, stack="id")["data"][..., 1]
    gridtool.convert(path, dest, stack="id", stack_dtype="float64")
    assert gridtool.open_grid(dest)["data"][0, 0, 1] == values[1]
    assert gridtool.verify(dest, against=path).ok


@pytest.mark.parametrize(
    "values",
    [
        np.array([2**24, 2**30]),
        np.array([20200101.0, 20200101.5]),
        np.array([np.inf, 1e30]),
        np.array([0.1, 2]),
    ],
)
def test_fractions_are_rounded_and_round_integers_pass(tmp_path, values):
    data = gridtool.open_grid(write(tmp_path, values), stack="id", cache=0)["data"]
    assert [data[0, 0, 0], data[0, 0, 1]] == list(values.astype("f4"))


def test_an_integer_past_float64_is_refused(tmp_path):
    with pytest.raises(GridtoolError, match="9007199254740993, which float64 cannot hold"):
        gridtool.open_grid(write(tmp_path, np.array([2**53 + 1])), stack="id", stack_dtype="float64")["data"][
            :
        ]


def test_scaling_does_not_overflow_unseen(tmp_path):
    path = write(tmp_path, np.array([1e30], "f4"))
    with pytest.raises(GridtoolError, match=r"id in .* float32 cannot hold"):
        gridtool.open_grid(path, stack="id", scale="id=1e10")["data"][:]
    grid = gridtool.open_grid(path, stack="id", scale="id=1e10", stack_dtype="float64")
    assert grid["data"][0, 0, 0] == pytest.approx(1e40)


@pytest.mark.parametrize("rows_before", [1, 20_000])
@pytest.mark.parametrize(
    ("usual", "large"), [("1", "20200101"), ("", "16777217"), ("1.0", "20200101.0"), ("1.5", "1e40")]
)
def test_a_column_that_float32_would_change_needs_float64(tmp_path, rows_before, usual, large):
    (path := tmp_path / "a.csv").write_text("x,day\n" + f"0.5,{usual}\n" * rows_before + f"0.5,{large}\n")
    with pytest.raises(GridtoolError, match=r"day .*--stack-dtype float64"):
        gridtool.convert(path, tmp_path / "a.raw", stack="x,day")
    gridtool.convert(path, tmp_path / "a.raw", stack="x,day", stack_dtype="float64")
    assert np.load(tmp_path / "a.raw/data.npy")[-1].tolist() == [0.5, float(large)]


def test_the_fill_of_a_64_bit_integer_is_missing_in_a_stack(tmp_path):
    path = write(tmp_path, np.array([-9, 7], "i8"), {"_FillValue": np.int64(-9)})
    with gridtool.open_grid(path, stack="id") as grid:
        np.testing.assert_array_equal(grid["data"][:].ravel(), [np.nan, 7])
