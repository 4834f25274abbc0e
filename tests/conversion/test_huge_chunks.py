import tracemalloc

import numpy as np
import pytest
import zarr

from gridtool.conversion.engine import Engine
from gridtool.conversion.plan import plan_route
from gridtool.formats.detect import open_path
from gridtool.model.layout import Compression, Layout
from tests.conversion.test_plan import Unread
from tests.support import write_netcdf

LZ4, SHAPE = Compression.parse("lz4"), (10, 1000, 1000)
MAPS = Layout((1, 1000, 1000), (2, 1000, 1000), LZ4)


def assert_true_and_tight(source):
    route = plan_route(source, MAPS, 1, 10**9)
    tracemalloc.start()
    try:
        list(Engine({"v": route}, lambda name, part, chunks: len(list(chunks))).run())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= route.peak_bytes <= peak + 4 * route.nbytes(MAPS.chunks)


@pytest.mark.parametrize("chunks", [SHAPE, (9, 1000, 1000)])
def test_the_plan_for_a_huge_netcdf_chunk(tmp_path, chunks):
    options = {"zlib": True, "complevel": 1, "chunksizes": chunks}
    path = write_netcdf(tmp_path / "a.nc", {"v": ("t y x", np.ones(SHAPE, "f4"), {}, options)})
    assert_true_and_tight(open_path(path).variables["v"].data)


def test_a_target_chunk_of_1_gb_fits_in_little_over_three():
    shape = (250, 1000, 1000)
    route = plan_route(Unread(shape, MAPS.chunks), Layout(shape, shape, LZ4), 4, 3_100_000_000)
    assert route.peak_bytes <= 3_100_000_000


def test_the_plan_for_a_huge_zarr_chunk(tmp_path):
    codec = zarr.codecs.BloscCodec(cname="lz4")
    zarr.create_array(tmp_path / "a.zarr", data=np.ones(SHAPE, "f4"), chunks=SHAPE, compressors=codec)
    assert_true_and_tight(open_path(tmp_path / "a.zarr").variables["data"].data)
