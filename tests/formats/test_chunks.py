"""The chunk table and the codecs, held to numcodecs, h5py and zarr-python."""

import json

import h5py
import numcodecs
import numpy as np
import pytest
import zarr

import gridtool
from gridtool.errors import DamageError, GridtoolError
from gridtool.formats.chunked import ENTRY, LocatedArray
from gridtool.formats.codecs import Chain, codec_of
from gridtool.formats.detect import open_path
from gridtool.formats.zarr.array import ZarrArray
from gridtool.io.places import SourceFile

VALUES = np.random.default_rng(0).integers(0, 1000, (40, 60)).astype("i4")
ZLIB, SHUFFLE = {"id": "zlib", "level": 1}, {"id": "shuffle", "elementsize": 4}
CHAINS = [
    [],
    [SHUFFLE, ZLIB],
    [{"id": "fletcher32"}, SHUFFLE, ZLIB],
    [{"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 2}, {"id": "crc32"}],
    [{"id": "gzip", "level": 1}],
    [{"id": "delta", "dtype": "<i4"}, {"id": "lzma"}],
    [{"id": "astype", "encode_dtype": "<f8", "decode_dtype": "<i4"}, ZLIB],
    [{"id": "fixedscaleoffset", "scale": 1, "offset": 7, "dtype": "<i4", "astype": "<i2"}, {"id": "bz2"}],
]


def chain_of(configs):
    return Chain(codec_of(it["id"], **it) for it in configs)


@pytest.mark.parametrize("configs", CHAINS)
def test_numcodecs_decodes_what_a_chain_encodes_from_its_stored_form(configs):
    chain = chain_of(configs)
    data = b"".join(chain.encode(VALUES))
    chain.decode(data, out := np.empty_like(VALUES))
    for config in reversed(json.loads(json.dumps([it.config for it in chain]))):
        data = numcodecs.get_codec(config).decode(data)
    assert bytes(data) == out.tobytes() == VALUES.tobytes()


@pytest.mark.parametrize("irregular", [False, True])
@pytest.mark.parametrize("configs", [[SHUFFLE, ZLIB], [SHUFFLE]])  # without zlib, wrong bytes decode too
def test_a_mapped_table_over_several_files(tmp_path, irregular, configs):
    chain, table, expected = chain_of(configs), np.zeros((4, 6), ENTRY), VALUES.copy()
    for row, column in np.ndindex(table.shape):
        skipped = len(configs) * (irregular and row == column)
        cells = VALUES[10 * row :, 10 * column :][:10, :10].copy()
        data = b"".join(chain.without(skipped).encode(cells))
        with open(tmp_path / str(row // 2), "ab") as file:
            table[row, column] = row // 2, skipped, file.tell(), file.write(data)
    if irregular:
        table["length"][3, 0], expected[30:, :10] = 0, -1
    np.save(tmp_path / "table.npy", table)
    mapped, files = np.load(tmp_path / "table.npy", "r"), [SourceFile(tmp_path / it) for it in "01"]
    array = LocatedArray("v", VALUES.shape, (10, 10), VALUES.dtype, chain, -1, mapped, files)
    for box in np.s_[0:40, 0:60], np.s_[3:18, 5:57], np.s_[25:26, 31:33]:
        np.testing.assert_array_equal(array.read(box), expected[box])


def write_v2(path, configs, values=VALUES):
    codecs = [numcodecs.get_codec(it) for it in configs]
    zarr.create_array(path, data=values, chunks=(19, 31), zarr_format=2, filters=codecs, compressors=None)
    return path


@pytest.mark.parametrize("configs", CHAINS[1:])
def test_filters_of_zarr_2_need_no_library(tmp_path, configs):
    array = open_path(write_v2(tmp_path / "a.zarr", configs)).variables["data"].data
    assert isinstance(array, ZarrArray)
    np.testing.assert_array_equal(array.read(), VALUES)
    np.testing.assert_array_equal(array.read(np.s_[1:2, 0:60]), VALUES[1:2])
    chunk = tmp_path / "a.zarr/1.1"
    chunk.write_bytes(chunk.read_bytes()[:30])
    with pytest.raises(DamageError, match=r"\[19:38, 31:60\] is damaged"):
        array.read()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("dtype", "is_direct"), [("<i4", True), ("<f4", False)])
def test_filters_of_zarr_3(tmp_path, dtype, is_direct):
    scaled = {
        "name": "numcodecs.fixedscaleoffset",
        "configuration": {"scale": 1, "offset": 7, "dtype": "<i4"},
    }
    compressors = [{"name": f"numcodecs.{it}", "configuration": {}} for it in ("shuffle", "lz4")]
    options = {"chunks": (10, 10), "shards": (20, 30), "filters": [scaled], "compressors": compressors}
    try:
        stored = zarr.create_array(tmp_path / "a.zarr", data=VALUES.astype(dtype), **options)
    except (KeyError, AttributeError):
        pytest.skip("this zarr-python cannot write with numcodecs' codecs")
    array = open_path(tmp_path / "a.zarr").variables["data"].data
    assert isinstance(array, ZarrArray) == is_direct
    np.testing.assert_array_equal(array.read(), stored[:])


@pytest.mark.parametrize("dtype", ["i4", "U3", "M8[s]"])
@pytest.mark.parametrize("order", "CF")  # only zarr-python reads the second
def test_nothing_is_unpickled(tmp_path, dtype, order):
    path = write_v2(tmp_path / "a.zarr", [{"id": "pickle"}], VALUES.astype(dtype))
    (path / ".zarray").write_text(json.dumps(json.loads((path / ".zarray").read_text()) | {"order": order}))
    with pytest.raises(GridtoolError, match=r"unpickles|'pickle'"):
        gridtool.open_grid(path)["data"][:]


def test_shuffled_cells_too_wide_for_blosc(tmp_path):
    values = VALUES.astype("S300")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        data = file.create_dataset("v", data=values, chunks=values.shape, shuffle=True).id.read_direct_chunk(
            (0, 0)
        )
    chain_of([{"id": "shuffle", "elementsize": 300}]).decode(data[1], out := np.empty_like(values))
    np.testing.assert_array_equal(out, values)
