"""Dates select by interval where there are bounds, and labels by the decimals that they stand for."""

import numpy as np
import pytest

import gridtool
from tests.support import HOURS, write_netcdf

MONTHS = np.cumsum([0] + [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31] * 3).astype("f8")
NOLEAP = {"units": "days since 2000-01-01", "calendar": "noleap"}


def selected(tmp_path, labels, attrs, sel, bounds=None):
    variables = {"at": ("at", labels, attrs), "n": ("at", np.arange(len(labels)))}
    if bounds is not None:
        variables |= {"at": ("at", labels, attrs | {"bounds": "ends"}), "ends": ("at two", bounds)}
    with gridtool.open_grid(write_netcdf(tmp_path / "a.nc", variables), sel={"at": sel}) as grid:
        return grid["n"][:].tolist()


@pytest.mark.parametrize("stamps", [MONTHS[1:], MONTHS[:-1], MONTHS[:-1] + 14])
@pytest.mark.parametrize(
    ("sel", "months"),
    [
        ("2001", range(12, 24)),
        ("2000-03,2000-01", [2, 0]),
        ("2001-02-10", [13]),
        ("2000-01-20..2000-03-01", [0, 1, 2]),
        ("..2000-02", [0, 1]),
        ("2002-12..", [35]),
    ],
)
def test_a_date_selects_by_the_interval(tmp_path, stamps, sel, months):
    assert selected(tmp_path, stamps, NOLEAP, sel, np.c_[MONTHS[:-1], MONTHS[1:]]) == list(months)


def test_a_step_across_two_periods_belongs_to_one(tmp_path):
    noons = np.arange(5) * 24.0 + 12
    assert selected(tmp_path, noons + 24, HOURS, "2000-01-03", np.c_[noons, noons + 24]) == [1]


@pytest.mark.parametrize("starts", [0.0, np.nan, 1e6], ids=["running totals", "unset", "other units"])
def test_bounds_that_place_no_step_leave_it_to_the_stamps(tmp_path, starts):
    hours = np.arange(1, 9) * 12.0
    bounds = np.c_[np.full(8, starts), hours + starts]
    assert selected(tmp_path, hours, HOURS, "2000-01-03", bounds) == [3, 4]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_labels_that_were_float32_match_their_decimals(tmp_path, dtype):
    tenths = (np.arange(350, 360) / 10).astype("f4").astype(dtype)
    assert selected(tmp_path, tenths, {}, "35.1..35.4") == [1, 2, 3, 4]
    assert selected(tmp_path, tenths, {}, "35.3,35.1") == [3, 1]
    for first in (0, 7305):
        days = (first + np.arange(48) / 24).astype("f4").astype(dtype)
        day = np.datetime64("2000-01-01") + first
        for hour in range(1, 5):
            sel = f"{day}T{hour:02}..{day}T{hour + 16}:00"
            assert selected(tmp_path, days, {"units": "days since 2000-01-01"}, sel) == [
                *range(hour, hour + 17)
            ]


def test_longitudes_that_were_turned_after_float32_match_too(tmp_path):
    turned = (np.arange(3500, 3510) / 10).astype("f4").astype("f8") - 360
    assert selected(tmp_path, turned, {"units": "degrees_east"}, "-9.9..-9.4") == [1, 2, 3, 4, 5, 6]


def test_exact_labels_match_only_themselves(tmp_path):
    assert selected(tmp_path, 16e6 + np.arange(4.0), {}, "16000001") == [1]
    assert selected(tmp_path, [1.0, 1.00000001, 2.0], {}, "1") == [0]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_labels_that_were_computed_in_float32_match_near_zero(tmp_path, dtype):
    labels = (np.arange(1801, dtype="f4") * np.float32(0.1) - np.float32(90)).astype(dtype)
    assert selected(tmp_path, labels, {}, "0.3..0.7") == list(range(903, 908))
    assert selected(tmp_path, labels, {}, "0.1,-0.2") == [901, 898]
    assert selected(tmp_path, labels, {}, "0.301..0.699") == list(range(904, 907))


def test_a_grid_with_both_0_and_360_gives_that_meridian_once(tmp_path):
    longitudes = np.arange(0.0, 361, 90)
    assert selected(tmp_path, longitudes, {"units": "degrees_east"}, "-90..90") == [3, 0, 1]
