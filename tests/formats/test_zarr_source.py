import shutil

import numpy as np
import pytest
import xarray as xr
import zarr
from zarr import codecs

import gridtool
from gridtool import DamageError, GridtoolError
from tests.support import (
    assert_close,
    assert_same_bits,
    field,
    flip_bit,
    physical_by_xarray,
    stored_by_netcdf4,
    stored_by_zarr,
    write_weather,
)

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_xarrays_stores(tmp_path, zarr_format):
    source = write_weather(tmp_path / "in.nc")
    with xr.open_dataset(source) as dataset:
        dataset.attrs = {"nested": {"a": [1, None]}, "flag": True}
        dataset["name"] = ("time", np.array(list("abcdefghijkl"), object))
        dataset.to_zarr(tmp_path / "a.zarr", zarr_format=zarr_format, encoding={"t2m": {"chunks": (5, 4, 7)}})
    grid = gridtool.open_grid(tmp_path / "a.zarr")
    for name, expected in physical_by_xarray(source).items():
        assert_close(grid[name][:], expected)
    gridtool.convert(tmp_path / "a.zarr", tmp_path / "b.nc")
    assert_same_bits(stored_by_netcdf4(tmp_path / "b.nc"), stored_by_zarr(tmp_path / "a.zarr"))
    assert_close(physical_by_xarray(tmp_path / "b.nc")["msl"], physical_by_xarray(source)["msl"])


@pytest.mark.parametrize(
    "options",
    [
        {"shards": (4, 6)},
        {"shards": {"shape": (4, 6), "index_location": "start"}},
        {
            "compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()],
            "serializer": codecs.BytesCodec(endian="big"),
        },
        {"filters": [codecs.TransposeCodec(order=(1, 0))]},
        {"chunk_key_encoding": {"name": "v2", "separator": "."}, "compressors": None},
        {"zarr_format": 2, "order": "F"},
        {
            "zarr_format": 2,
            "compressors": {"id": "zlib"},
            "chunk_key_encoding": {"name": "v2", "separator": "/"},
        },
    ],
)
def test_other_codecs_keys_and_unwritten_chunks(tmp_path, options):
    root = zarr.open_group(tmp_path / "a.zarr", zarr_format=options.get("zarr_format", 3))
    rest = {key: value for key, value in options.items() if key != "zarr_format"}
    root.create_array("v", shape=(9, 8), chunks=(2, 3), dtype="i8", fill_value=7, **rest)[:3, 1:] = field(
        3, 7
    )
    np.testing.assert_array_equal(gridtool.open_grid(tmp_path / "a.zarr")["v"][:], root["v"][:])


def test_our_store_is_read_as_anyones_once_another_tool_changes_it(tmp_path):
    gridtool.convert(write_weather(tmp_path / "a.nc"), tmp_path / "a.zarr")
    with xr.open_dataset(write_weather(tmp_path / "b.nc", start=12, seed=5)) as more:
        more.to_zarr(tmp_path / "a.zarr", append_dim="time")
        assert_close(gridtool.open_grid(tmp_path / "a.zarr")["t2m"][12:], more["t2m"].values)
    with pytest.raises(GridtoolError, match="as gridtool wrote it"):
        gridtool.convert(write_weather(tmp_path / "c.nc", start=24), tmp_path / "a.zarr", append=True)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("harm", [flip_bit, lambda path: path.unlink(), lambda path: path.write_bytes(b"x")])
def test_damage_to_our_store_raises_instead_of_reading_as_fill(tmp_path, zarr_format, harm):
    gridtool.convert(write_weather(tmp_path / "a.nc"), tmp_path / "a.zarr", zarr_format=zarr_format)
    harm(tmp_path / "a.zarr/t2m" / ("c/0/0/0" if zarr_format == 3 else "0.0.0"))
    with pytest.raises(DamageError, match=r"t2m\[0:12, 0:9, 0:16\] is damaged"):
        gridtool.open_grid(tmp_path / "a.zarr")["t2m"][0]


def test_a_store_replaced_while_open_is_not_mixed_with_the_new_one(tmp_path):
    gridtool.convert(write_weather(tmp_path / "a.nc"), tmp_path / "a.zarr")
    grid = gridtool.open_grid(tmp_path / "a.zarr")
    shutil.rmtree(tmp_path / "a.zarr")
    gridtool.convert(write_weather(tmp_path / "a.nc", seed=3), tmp_path / "a.zarr")
    with pytest.raises(GridtoolError, match="was replaced"):
        grid["t2m"][0]


def test_zeros_in_a_plain_format_2_array_are_not_missing(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=np.arange(3), zarr_format=2)
    assert gridtool.open_grid(tmp_path / "a.zarr")["data"][:].tolist() == [0, 1, 2]
