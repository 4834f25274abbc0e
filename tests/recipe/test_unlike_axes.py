"""Files that run along different axes do not join."""

import numpy as np
import pytest

import gridtool
from tests.support import field, write_netcdf


def test_a_variable_on_two_different_time_axes_is_an_error(tmp_path):
    for n, dim in enumerate(["t", "t", "valid_time", "valid_time"]):
        variables = {
            dim: (dim, np.arange(2) + 2 * n, {"units": "hours since 2000-01-01"}),
            "a": (f"{dim} x", field(2, 3, seed=n)),
        }
        write_netcdf(tmp_path / f"{n}.nc", variables)
    with pytest.raises(gridtool.GridtoolError, match="--rename"):
        gridtool.open_grid(tmp_path / "*.nc")
