import numpy as np
import pytest

import gridtool
from tests.support import assert_close, physical_by_xarray, write_weather


@pytest.fixture(scope="module", params=["nc", "maps.zarr", "series.zarr", "maps.raw", "series.raw"])
def backend(request, tmp_path_factory):
    source = write_weather(tmp_path_factory.mktemp("grid") / "nc")
    path = source.with_name(request.param)
    if path != source:
        chunks = "time=5,lat=4" if path.suffix == ".zarr" else None
        gridtool.convert(source, path, access=path.stem, chunks=chunks)
    return path, physical_by_xarray(source, engine="netcdf4")


@pytest.mark.parametrize("key", [..., 3, (-1, 2, 5), np.s_[2:9, ::-2], np.s_[:, 3, 4], np.s_[4:2]])
@pytest.mark.parametrize("cache", [0, "1MB"])
def test_basic_indexing(backend, key, cache):
    path, expected = backend
    with gridtool.open_grid(path, cache=cache) as grid:
        for name in ("t2m", "msl"):
            assert_close(grid[name][key], expected[name][key])
