import numpy as np
import pytest
import xarray as xr

import gridtool
from tests.support import HOURS, assert_close, physical_by_xarray, write_netcdf

NAN = np.nan


@pytest.mark.filterwarnings("ignore:.*multiple fill values")
@pytest.mark.parametrize(
    ("stored", "attrs", "expected"),
    [
        (
            np.int16([4, -999]),
            {"scale_factor": "0.5", "add_offset": " 10", "missing_value": "-999"},
            [12, NAN],
        ),
        (np.float32([4, 1e20]), {"missing_value": "1.e+20f"}, [4, NAN]),
        (np.float32([4, -99.9, -1]), {"missing_value": "-99.9, -1"}, [4, NAN, NAN]),
        (np.int32([4, 7]), {"scale_factor": "2.5D-1", "missing_value": "7.0"}, [1, NAN]),
        (np.uint8([4, 241]), {"missing_value": "-9999"}, [4, 241]),
        (np.float32([4, 0]), {"missing_value": "none"}, [4, 0]),
    ],
)
def test_text_means_its_number_everywhere(tmp_path, stored, attrs, expected):
    source, expected = write_netcdf(tmp_path / "a.nc", {"v": ("x", stored, attrs)}), np.float64(expected)
    assert_close(gridtool.open_grid(source)["v"][:], expected)
    for name, options in {"3.zarr": {}, "2.zarr": {"zarr_format": 2}, "b.nc": {}}.items():
        gridtool.convert(source, tmp_path / name, **options)
        assert_close(gridtool.open_grid(tmp_path / name)["v"][:], expected)
        assert_close(physical_by_xarray(tmp_path / name)["v"], expected)
    assert_close(xr.open_dataset(source, engine="gridtool")["v"].values, expected)


def test_files_whose_texts_differ_join_by_their_meaning(tmp_path):
    for step, missing in enumerate(["1", "2", np.int16(1)]):
        variables = {
            "time": ("time", [step], HOURS),
            "v": ("time x", np.int16([[1, 2]]), {"missing_value": missing}),
        }
        write_netcdf(tmp_path / f"{step}.nc", variables)
    gridtool.convert(tmp_path / "*.nc", tmp_path / "a.zarr")
    assert_close(physical_by_xarray(tmp_path / "a.zarr")["v"], np.array([[NAN, 2], [1, NAN], [NAN, 2]]))
