import numpy as np
import pytest

from gridtool.benchmark.agreement import count_differences
from gridtool.benchmark.kind import count_unequal

PACKED = {"scale_factor": 0.001, "add_offset": 280.0}
NEXT_FLOAT = np.nextafter(np.float32(290), np.float32(300))


@pytest.mark.parametrize(
    ("value", "expected", "stored", "attrs", "differences"),
    [
        (NEXT_FLOAT, 290, "i2", PACKED, 0),
        (NEXT_FLOAT, 290, "f4", {}, 1),
        (290.001, 290, "i2", PACKED, 1),
        (np.nan, np.nan, "f4", {}, 0),
        (np.nan, 290, "f4", {}, 1),
        (290, np.nan, "f4", {}, 1),
        (np.nan, 9.969209968386869e36, "f4", {}, 0),
        (np.nan, 280 - 32.767, "i2", PACKED, 0),
    ],
)
def test_only_rounding_and_default_fill_may_differ(value, expected, stored, attrs, differences):
    arrays = np.float32([[value], [expected]])
    assert count_differences(*arrays, np.dtype(stored), attrs) == differences


@pytest.mark.parametrize("delivered", [[1], [1, 2, 3], [1, 3]])
def test_a_missing_extra_or_wrong_record_differs(delivered):
    assert count_unequal(list(np.uint8(delivered)), list(np.uint8([1, 2])), "file") == "1 of 2 files differ"
