"""The search for the nearest cells, against every distance worked out."""

import numpy as np
import pytest

from gridtool.model.arrays import InMemory
from gridtool.recipe.stations import nearest as module
from gridtool.recipe.stations.sphere import vectors
from gridtool.recipe.stations.surfaces import Surface


@pytest.mark.parametrize("count", [1, 5, 32])
@pytest.mark.parametrize("cells", [1, 20, 3000])
@pytest.mark.parametrize("degrees", [0.01, 90])
def test_the_nearest_cells_are_exact_and_ties_go_to_the_first(monkeypatch, count, cells, degrees):
    monkeypatch.setattr(module, "_BLOCK_CELLS", 1100)
    monkeypatch.setattr(module, "_PAIRS", 300)
    random = np.random.default_rng(cells)
    north, east = (random.uniform(-degrees, degrees, (2, cells)) * [[1], [2]]).astype("f4")
    north[3::7], east[3::7] = north[0], east[0]
    north[5::11], east[6::13] = np.nan, 1e20
    surface = Surface(("lat", "lon"), ("cell",), InMemory(north), InMemory(east))
    near = random.uniform(-degrees, degrees, (2, 40))
    places = vectors(*np.hstack([near, [[90, -90, 10, north[0]], [0, 0, 180, east[0]]]]))
    apart = np.nan_to_num(np.linalg.norm(places[:, None] - vectors(north, east), axis=2), nan=np.inf)
    known = min(count, np.isfinite(apart[0]).sum())

    for some in slice(None), slice(1), slice(-1, None):
        numbers, chords = module.nearest(surface, places[some], count)
        expected = np.argsort(apart[some], axis=1, kind="stable")[:, :known]
        np.testing.assert_array_equal(numbers[:, :known], expected)
        np.testing.assert_allclose(chords[:, :known], np.sort(apart[some], axis=1)[:, :known])
        assert np.isinf(chords[:, known:]).all()
