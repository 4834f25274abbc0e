import os

import numpy as np
import pytest

import gridtool
from gridtool import GridtoolError
from tests.formats.test_hdf5_parts import VALUES, link, plain, storage, virtual, write_last


@pytest.mark.parametrize("kind", [virtual, link, storage])
def test_a_rerun_after_a_part_changed_is_not_up_to_date(tmp_path, kind):
    source, dest = tmp_path / "a.h5", tmp_path / "out.zarr"
    write_last(kind, tmp_path / "part")
    kind(source, "part")
    assert [gridtool.convert(source, dest).status for _ in "12"] == ["converted", "up to date"]
    write_last(kind, tmp_path / "part", VALUES + 1)
    os.utime(tmp_path / "part", (1, 1))
    with pytest.raises(GridtoolError, match="--overwrite"):
        gridtool.convert(source, dest)
    gridtool.convert(source, dest, overwrite=True)
    np.testing.assert_array_equal(gridtool.open_grid(dest)["v"][:], VALUES + 1)


def test_a_part_is_never_overwritten(tmp_path):
    plain(tmp_path / "part.nc")
    virtual(tmp_path / "a.h5", "part.nc")
    with pytest.raises(GridtoolError, match=r"part\.nc is also a source"):
        gridtool.convert(tmp_path / "a.h5", tmp_path / "part.nc", overwrite=True)
