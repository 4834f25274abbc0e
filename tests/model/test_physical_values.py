import numpy as np
import pytest

import gridtool
from tests.support import assert_close, physical_by_xarray, write_netcdf

NAN = np.nan
f4, f8, i1, i2 = np.float32, np.float64, np.int8, np.int16


def physical(tmp_path, values, attrs):
    path = write_netcdf(tmp_path / "a.nc", {"v": ("x", values, attrs)})
    return gridtool.open_grid(path)["v"], path


@pytest.mark.parametrize(
    ("values", "attrs", "dtype"),
    [
        (i2([1, -5, 300]), {"scale_factor": f8(0.01), "add_offset": f8(273.15), "_FillValue": i2(-5)}, f4),
        (i2([1, -5, 300]), {"scale_factor": f4(0.01), "add_offset": f4(-3)}, f4),
        (i2([1, 2, 3]), {"scale_factor": f8(1e-6), "add_offset": f8(1e5)}, f8),
        (i2([1, -1, -32767]), {"_Unsigned": "true", "_FillValue": i2(-1), "scale_factor": f4(2)}, f4),
        (i2([1, -32767, -32768]), {"_FillValue": i2(-32768), "scale_factor": f4(2)}, f4),
        (i1([1, -1]), {"_Unsigned": "true"}, np.uint8),
        (i2([1, 2, -32767]), {}, i2),
        (i2([1, 2, 3]), {"_FillValue": i2(1), "missing_value": i2([2, 9])}, f4),
        (np.int32([1, 2**30 + 1]), {"_FillValue": np.int32(1)}, f8),
        (f4([1, 1e20]), {"missing_value": f4(1e20), "valid_range": f4([5, 6])}, f4),
        (f4([1, -999]), {"missing_value": "N/A"}, f4),
        (f4([1, 2]), {"scale_factor": f4(3)}, f4),
    ],
)
def test_equal_to_xarrays(tmp_path, values, attrs, dtype):
    variable, path = physical(tmp_path, values, attrs)
    assert variable.dtype == dtype
    assert_close(variable[:], physical_by_xarray(path)["v"])
    assert not {"scale_factor", "add_offset", "_Unsigned"} & variable.attrs.keys()


@pytest.mark.parametrize(
    ("values", "attrs", "expected"),
    [
        (f4([1, 9.969209968386869e36]), {}, f4([1, NAN])),
        (f4([1, 1e20]), {"missing_value": f8(1e20)}, f4([1, NAN])),  # as xarray does from 2026.12 on
        (i2([4, -32767]), {"scale_factor": f4(0.5)}, f4([2, NAN])),
        (np.int64([2**62 + 1, -1]), {"_FillValue": np.int64(-1)}, np.int64([2**62 + 1, -1])),
    ],
)
def test_where_they_differ_from_xarrays(tmp_path, values, attrs, expected):
    np.testing.assert_array_equal(physical(tmp_path, values, attrs)[0][:], expected, strict=True)


def test_a_packed_range_is_unpacked_with_the_values(tmp_path):
    variable, _ = physical(tmp_path, i2([1]), {"scale_factor": f4(-2), "valid_range": i2([0, 10])})
    assert variable.attrs["valid_range"].tolist() == [-20, 0]
