"""Shuffled bytes go from NetCDF to Blosc as they are, and give the bytes that the cells would."""

import zlib

import netCDF4
import numpy as np
import pytest
import zarr
from numcodecs import blosc

import gridtool
from gridtool.formats import blosc_frames
from gridtool.formats.codecs import Chain, hdf5_codec
from gridtool.formats.zarr import compressing


@pytest.mark.parametrize("shuffle", [blosc.SHUFFLE, blosc.BITSHUFFLE])
@pytest.mark.parametrize(("dtype", "level"), [("f4", 5), ("i2", 5), ("f8", 9), ("f4", 1), ("u1", 5)])
@pytest.mark.parametrize(("nbytes", "noise_bits"), [(2 << 20, 3), (2_345_672, 3), (2_345_672, 64)])
def test_the_frame_is_the_one_that_blosc_makes(shuffle, dtype, level, nbytes, noise_bits):
    size = np.dtype(dtype).itemsize
    bits = np.frombuffer(np.random.default_rng(0).bytes(nbytes), f"u{size}")
    cells = bits >> max(0, 8 * size - noise_bits)
    frame = blosc_frames.compress_planes(cells.view("u1").reshape(-1, size).T.copy(), level, shuffle)
    assert b"".join(frame) == blosc.compress(cells, b"lz4", level, shuffle)


def test_a_store_has_the_same_bytes_from_shuffled_chunks_as_from_plain_ones(tmp_path, monkeypatch):
    values = np.random.default_rng(0).integers(-2, 3, (3, 721, 1440)).cumsum(-1).astype("f4")
    compressed, stores = [], {}
    monkeypatch.setattr(
        compressing, "compress_planes", lambda *it: compressed.append(1) or blosc_frames.compress_planes(*it)
    )
    for is_shuffled in (True, False):
        with netCDF4.Dataset(source := tmp_path / f"{is_shuffled}.nc", "w") as file:
            for dim, length in {"time": 3, "lat": 721, "lon": 1440}.items():
                file.createDimension(dim, length)
            options = {"shuffle": is_shuffled, "complevel": 1, "chunksizes": (1, 721, 1440), "fill_value": -1}
            file.createVariable("v", "f4", tuple(file.dimensions), "zlib", **options)[::2] = values[::2]
        gridtool.convert(source, store := source.with_suffix(".zarr"), chunks="time=1")
        stores[is_shuffled] = [it.read_bytes() for it in sorted(store.glob("v/c/*/*/*"))]
    values[1] = -1  # never written
    assert len(compressed) == 2 and stores[True] == stores[False]
    assert np.array_equal(zarr.open_array(tmp_path / "True.zarr/v")[:], values)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_tiny_deflated_chunks_are_inflated_together_or_found_unsound(is_shuffled):
    chain = Chain([hdf5_codec(2, [4])] * is_shuffled + [hdf5_codec(1, [1])])
    cells = np.random.default_rng(0).integers(9, size=(30, 50)).astype("i4")
    rows = [it.view("u1").reshape(-1, 4).T if is_shuffled else it for it in cells]
    stored = [zlib.compress(it.tobytes()) for it in rows]
    assert chain.decode_many(stored, out := np.empty_like(cells)) and np.array_equal(out, cells)
    # The last is as long as its cells, which is how Blosc marks a block that it did not compress.
    for unsound in (stored[0][:-1] + b"?", zlib.compress(bytes(196)), zlib.compress(bytes(204)), bytes(200)):
        assert not chain.decode_many([*stored[:-1], unsound], out)


@pytest.mark.parametrize("shuffle", [blosc.SHUFFLE, blosc.BITSHUFFLE])
@pytest.mark.parametrize(("dtype", "cells"), [("u4", 26_880), ("u2", 40_001), ("u8", 8192), ("u4", 999)])
@pytest.mark.parametrize("noisy_rows", [0, 1, 5])
def test_rows_compress_together_as_each_does_alone(shuffle, dtype, cells, noisy_rows):
    rows = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=(5, cells), dtype=dtype)
    rows[noisy_rows:] &= 0x107
    expected = [blosc.compress(it, b"lz4", 5, shuffle) for it in rows]
    assert blosc_frames.compress_each(rows, 5, shuffle) == expected
