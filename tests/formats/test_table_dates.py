"""Dates of one layout are parsed at a fixed width, to the times that Python's own parser gives."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import gridtool

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def column(tmp_path, cells, **options):
    (path := tmp_path / "t.csv").write_text("when,n\n" + "".join(f"{it},1\n" for it in cells))
    return gridtool.open_grid(path, **options)["when"]


@pytest.mark.parametrize(
    "clock", ["", " %H:%M", "T%H:%M:%SZ", " %H:%M:%S.%f", "T%H:%M:%S.%f-05:30", " %H:%M+02", "T%H:%M:%S-0030"]
)
def test_times_equal_pythons(tmp_path, clock):
    steps = np.random.default_rng(0).integers(-(10**15), 3 * 10**15, 50).tolist()
    cells = [f"{EPOCH + timedelta(microseconds=it):%Y-%m-%d{clock}}" for it in steps]
    times = [it if it.tzinfo else it.replace(tzinfo=UTC) for it in map(datetime.fromisoformat, cells)]
    found = column(tmp_path, cells)
    unit = timedelta(**{found.attrs["units"].split()[0]: 1})
    assert [EPOCH + it * unit for it in found[:].tolist()] == times


@pytest.mark.parametrize("odd", ["2023-02-29 10:00:00", "2023-02-28 24:00:00", "2016-12-31 23:59:60"])
def test_a_time_that_never_was_keeps_the_column_as_text(tmp_path, odd):
    cells = ["2023-01-01 10:00:00", odd, "2023-01-02 10:00:00"]
    assert column(tmp_path, cells)[:].tolist() == cells


def test_a_date_can_stand_for_missing(tmp_path):
    found = column(tmp_path, ["1970-01-03", "1900-01-01", ""], missing=["1900-01-01"])
    np.testing.assert_array_equal(found[:], [2, np.nan, np.nan])
