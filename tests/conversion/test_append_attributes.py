import netCDF4
import pytest
from numpy.testing import assert_equal

import gridtool
from tests.recipe.test_join_meaning import write


def contents(path):
    with gridtool.open_grid(path) as grid:
        return {name: (grid[name][...], sorted(grid[name].attrs)) for name in ("v", "v_Slope")}


@pytest.mark.parametrize("to", ["zarr", "raw"])
@pytest.mark.parametrize(
    "batches", [[[0], [1], [2], [3], [4]], [[0, 1, 2], [2, 3, 4]], [[0], [1, 2, 3], [4]]]
)
def test_appends_give_the_attributes_that_one_conversion_gives(tmp_path, to, batches):
    attrs = [{"Slope": 1.0}, {"Slope": 1.0}, {"Slope": 2.0}, {"Slope": [3.0, 4.0]}, {"Slope": [5, 6, 7]}]
    paths = [write(tmp_path / f"{n}.nc", [n], **it) for n, it in enumerate(attrs)]
    paths.append(write(tmp_path / "5.nc", [5]))
    for batch in [*batches, [5], [5]]:
        gridtool.convert([paths[n] for n in batch], tmp_path / "grown", to=to, append=True)
    gridtool.convert(paths, tmp_path / "whole", to=to)
    assert_equal(contents(tmp_path / "grown"), contents(tmp_path / "whole"))
    assert_equal(contents(tmp_path / "grown")["v_Slope"][0][:5, 0], [1, 1, 2, 3, 5])
    assert gridtool.verify(tmp_path / "grown", against=paths).ok


def test_a_group_that_runs_in_step_is_not_left_behind(tmp_path):
    for n in range(2):
        with netCDF4.Dataset(write(tmp_path / f"{n}.nc", [n]), "a") as root:
            root.createGroup("g").createDimension("scan", 1)
            root["g"].createVariable("w", "f4", ("scan",))[:] = n
    gridtool.convert(tmp_path / "0.nc", tmp_path / "a.zarr", append=True)
    gridtool.convert(tmp_path / "1.nc", tmp_path / "a.zarr", append=True)
    assert gridtool.open_grid(tmp_path / "a.zarr")["g/w"][:].tolist() == [0, 1]
