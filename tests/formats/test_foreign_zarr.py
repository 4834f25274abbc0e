import gzip
import json

import numpy as np
import pytest
import zarr

import gridtool
from gridtool import GridtoolError
from tests.support import physical_by_xarray, stored_by_zarr


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("dtype", ["f4", "i2"])
@pytest.mark.parametrize(("fill", "last"), [(-9999, np.nan), (0, -9999), (1, -9999)])
def test_nodata_in_the_fill_value_alone(tmp_path, zarr_format, dtype, fill, last):
    root = zarr.open_group(tmp_path / "a.zarr", zarr_format=zarr_format)
    root.create_array("v", data=np.array([0, 1, -9999], dtype), fill_value=fill)
    np.testing.assert_array_equal(gridtool.open_grid(tmp_path / "a.zarr")["v"][:], [0, 1, last])
    for dest in (tmp_path / "b.zarr", tmp_path / "b.nc"):
        gridtool.convert(tmp_path / "a.zarr", dest)
        np.testing.assert_array_equal(physical_by_xarray(dest)["v"], [0, 1, last])


def test_a_fill_value_that_the_type_cannot_hold_masks_nothing(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=np.uint8([241]), attributes={"_FillValue": -9999})
    assert gridtool.open_grid(tmp_path / "a.zarr")["data"][:].tolist() == [241]


@pytest.mark.parametrize("cut", [0, 100, 200, 400])
def test_gzip_chunks_of_several_members(tmp_path, cut):
    data = (values := np.arange(100, dtype="<f4")).tobytes()
    zarr.create_array(tmp_path / "a.zarr", data=values, compressors=zarr.codecs.GzipCodec())
    (tmp_path / "a.zarr/c/0").write_bytes(gzip.compress(data[:cut]) + gzip.compress(data[cut:]))
    np.testing.assert_array_equal(gridtool.open_grid(tmp_path / "a.zarr")["data"][:], values)


@pytest.mark.parametrize(
    ("zarr_format", "edit", "cause"),
    [
        (2, {"compressor": {"id": "jpeg9"}}, "jpeg9"),
        (2, {"dtype": "<q7"}, "q7"),
        (3, {"codecs": [{"name": "jpeg9"}]}, "jpeg9"),
        (3, {"data_type": "int5"}, "int5"),
        (3, {"dimension_names": ["x"]}, "x has length 4 in it and 3 elsewhere"),
        (3, None, "unreadable"),
    ],
)
def test_an_array_that_is_left_out_blocks_nothing(tmp_path, zarr_format, edit, cause):
    source = tmp_path / "a.zarr"
    root = zarr.open_group(source, zarr_format=zarr_format)
    root.create_array("g/x", data=np.arange(3), attributes={"_ARRAY_DIMENSIONS": ["x"]})
    root.create_array("g/odd", shape=(4,), dtype="u1")
    document = source / "g/odd" / (".zarray" if zarr_format == 2 else "zarr.json")
    document.write_text(json.dumps(json.loads(document.read_text()) | edit) if edit else "{")
    with pytest.raises(GridtoolError, match=f"g/odd .*{cause}.*--vars g/x"):
        gridtool.convert(source, tmp_path / "b.zarr")
    for option, name in (("vars", "x"), ("drop", "odd")):
        gridtool.convert(source, tmp_path / f"{option}.zarr", **{option: name})
        assert stored_by_zarr(tmp_path / f"{option}.zarr")["g/x"].tolist() == [0, 1, 2]
