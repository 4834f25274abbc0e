import numpy as np
import pytest
import xarray as xr

from gridtool.model.arrays import InMemory
from gridtool.model.joined import Rearranged

LENGTHS = {"a": 2, "b": 3, "c": 4, "d": 5, "1": 1}


@pytest.mark.parametrize(
    ("own", "dims"), [("abc", "cab"), ("a1b", "ab"), ("1", ""), ("", "bc"), ("ca", "bacd"), ("c1a", "abc")]
)
def test_equal_to_xarrays_whole_and_tile_by_tile(own, dims):
    values = np.random.default_rng(0).random([LENGTHS[it] for it in own])
    kept = xr.Variable(list(own), values).squeeze()
    expected = kept.set_dims({it: LENGTHS[it] for it in dims}).values
    view = Rearranged(InMemory(values), own, dims, LENGTHS)
    np.testing.assert_array_equal(view.read(), expected, strict=True)
    for box in view.tiling.tiles():
        np.testing.assert_array_equal(view.read(box), expected[box])
