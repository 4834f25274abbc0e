"""Stations on grids with holes, in lists with holes, and the dates that come with them."""

import numpy as np
import pytest
import xarray

import gridtool
from gridtool.recipe.stations.sphere import vectors
from tests.recipe.test_stations import EAST, NORTH, write
from tests.support import write_netcdf


def test_at_gives_the_dates(tmp_path):
    write(tmp_path / "a.nc", "regular", np.arange(3.0), np.arange(3.0), start=30)
    with gridtool.open_grid(tmp_path / "a.nc") as grid, xarray.open_dataset(tmp_path / "a.nc") as expected:
        for place in (1, 1), ([1, 2, 0], [1, 2, 0]):
            np.testing.assert_array_equal(grid.at(*place)["time"], expected.time.values)


@pytest.mark.parametrize("dims", ["y x", "cell"])
@pytest.mark.parametrize("fill", [np.nan, -1.0, 1e20])
def test_a_cell_with_no_position_is_never_taken(tmp_path, dims, fill):
    north, east = np.meshgrid(np.arange(-5.0, 15), np.arange(-5.0, 15), indexing="ij")
    north[12:, 12:] = east[12:, 12:] = fill
    if fill == -1:  # a real place too, so no other cell may hold that number
        north, east = (np.where(it == fill, -1.01, it) for it in (north, east))
        north[12:, 12:] = east[12:, 12:] = fill
    marks = {"_FillValue": fill} if fill == -1 else {}
    shape = (-1,) if dims == "cell" else north.shape
    places = {
        "lat": (dims, north.reshape(shape), NORTH | marks),
        "lon": (dims, east.reshape(shape), EAST | marks),
    }
    write_netcdf(tmp_path / "a.nc", places | {"v": (dims, np.arange(400.0).reshape(shape))})
    with gridtool.open_grid(tmp_path / "a.nc") as grid:
        assert grid.at([-1, 6.3, 10], [-1, 10, 6.3])["v"].tolist() == [84, 235, 311]
        with pytest.raises(gridtool.GridtoolError, match="outside"):
            grid.at(12, 12)


def test_empty_cells_of_a_list(tmp_path):
    write(tmp_path / "a.nc", "regular", np.arange(3.0), np.arange(3.0))
    frame = {"name": ["A", np.nan], "lat": [1, 2], "lon": [1, 2]}
    with gridtool.open_grid(tmp_path / "a.nc", points=frame) as grid:
        assert grid["point"][:].tolist() == ["A", "2N 2E"]
    (tmp_path / "s.csv").write_text("name,lat,lon\nA,1,1\nB,2,2\nC,1\n")
    with pytest.raises(gridtool.GridtoolError, match="station C has no longitude"):
        gridtool.open_grid(tmp_path / "a.nc", points=tmp_path / "s.csv")


def test_a_chance_gap_in_a_mesh_is_not_its_edge(tmp_path):
    random = np.random.default_rng(15)
    cells, places = random.uniform(-10, 10, (2, 400)), random.uniform(-8, 8, (2, 1000))
    positions = {"lat": ("cell", cells[0], NORTH), "lon": ("cell", cells[1], EAST)}
    write_netcdf(tmp_path / "a.nc", positions | {"v": ("cell", np.arange(400.0))})
    with gridtool.open_grid(tmp_path / "a.nc") as grid:
        expected = (vectors(*places) @ vectors(*cells).T).argmax(axis=1)
        np.testing.assert_array_equal(grid.at(*places)["v"], expected)
        for outside in (12, 0), (0, -12), (0, 180):
            with pytest.raises(gridtool.GridtoolError, match="outside"):
                grid.at(*outside)


def test_stations_beside_an_abrupt_refinement_are_inside(tmp_path):
    def square(half, step):
        return np.reshape(np.meshgrid(*[np.arange(step / 2 - half, half, step)] * 2), (2, -1))

    coarse, fine = square(6, 1), square(2, 0.05)
    island, stray = abs(fine).max(axis=0) < 1, [[-30], [0]]
    cells = np.hstack([coarse[:, abs(coarse).max(axis=0) > 2], fine[:, ~island], stray])
    positions = {"lat": ("cell", cells[0], NORTH), "lon": ("cell", cells[1], EAST)}
    write_netcdf(tmp_path / "a.nc", positions | {"v": ("cell", np.arange(cells.shape[1]))})
    places = np.random.default_rng(0).uniform((2, -3), (3, 3), (200, 2)).T
    with gridtool.open_grid(tmp_path / "a.nc") as grid:
        expected = (vectors(*places) @ vectors(*cells).T).argmax(axis=1)
        np.testing.assert_array_equal(grid.at(*places)["v"], expected)
        for outside in (0, 0), (0.1, 7.5), (-10, 0.1):
            with pytest.raises(gridtool.GridtoolError, match="outside"):
                grid.at(*outside)


@pytest.mark.parametrize(
    ("rows", "columns", "corners"),
    [
        (np.arange(-90, 91, 2), np.arange(0, 360, 2), [(80, 0), (90, 360)]),
        (np.arange(0, 11), np.arange(0, 5, 0.016), [(0, 0.2), (10, 4.8)]),
    ],
    ids=["round a pole", "long cells"],
)
def test_stations_between_a_mesh_s_distant_rows_are_inside(tmp_path, rows, columns, corners):
    cells = np.reshape(np.meshgrid(rows, columns), (2, -1)).astype(float)
    positions = {"lat": ("cell", cells[0], NORTH), "lon": ("cell", cells[1], EAST)}
    write_netcdf(tmp_path / "a.nc", positions | {"v": ("cell", cells[0])})
    places = np.random.default_rng(0).uniform(*corners, (300, 2)).T
    with gridtool.open_grid(tmp_path / "a.nc") as grid:
        expected = cells[0, (vectors(*places) @ vectors(*cells).T).argmax(axis=1)]
        np.testing.assert_array_equal(grid.at(*places)["v"], expected)
        for outside in [(12, 2), (-2, 2), (5, 8)] if rows[0] == 0 else ():
            with pytest.raises(gridtool.GridtoolError, match="outside"):
                grid.at(*outside)
