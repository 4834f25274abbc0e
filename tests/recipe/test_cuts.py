"""What a cut or a join would make untrue is brought up to date, or refused by name."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import gridtool
from gridtool import GridtoolError
from tests.support import HOURS, field, write_netcdf

FACES = np.array([[0, 1, 2, -1], [1, 2, 3, 4], [3, 4, 5, -1]])


def write_mesh(path, first=0):
    mesh = {"cf_role": "mesh_topology", "node_coordinates": "x", "face_node_connectivity": "corners"}
    counting = {"start_index": first, "_FillValue": np.int32(-1)}
    corners, beside = FACES, np.array([[1, -1], [0, 2], [1, -1]])
    variables = {
        "mesh": ("", np.int32(0), mesh | {"face_face_connectivity": "beside"}),
        "x": ("n", np.arange(6) * 10.0),
        "corners": ("f four", np.where(corners < 0, -1, corners + first).astype("i4"), counting),
        "beside": ("f two", np.where(beside < 0, -1, beside + first).astype("i4"), counting),
    }
    return write_netcdf(path, variables)


def corners_of(x, corners, first):
    return [[float(x[int(at) - first]) for at in face if at >= 0] for face in corners]


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("through", ["mesh.nc", "mesh.raw"])
def test_a_mesh_keeps_its_corners_and_neighbours(tmp_path, first, through):
    gridtool.convert(write_mesh(tmp_path / "mesh.nc", first), tmp_path / "mesh.raw")
    options = {"isel": "node=5,4,3,2,1,f=1:", "rename": "n=node,x=east,corners=around"}
    gridtool.convert(tmp_path / through, tmp_path / "cut.zarr", **options)
    cut = xr.open_zarr(tmp_path / "cut.zarr")
    assert corners_of(cut.east.values, cut.around.values, first) == [[10, 20, 30, 40], [30, 40, 50]]
    np.testing.assert_array_equal(cut.beside - first, [[np.nan, 1], [0, np.nan]])
    assert cut.mesh.face_node_connectivity == "around"
    assert gridtool.verify(tmp_path / "cut.zarr", against=tmp_path / through).ok


def test_a_face_that_loses_a_corner_is_refused(tmp_path):
    path = write_mesh(tmp_path / "mesh.nc")
    with pytest.raises(GridtoolError, match=r"corners counts positions along n.* --drop corners"):
        gridtool.open_grid(path, isel="n=1:")
    assert gridtool.open_grid(path, isel="n=1:", drop="corners")["x"][0] == 10


def test_mpas_counts_from_one_and_has_zero_for_no_neighbour(tmp_path):
    path = write_netcdf(tmp_path / "a.nc", {"cellsOnCell": ("nCells two", [[2, 0], [1, 3], [2, 0]])})
    assert gridtool.open_grid(path, isel="nCells=1:")["cellsOnCell"][:].tolist() == [[0, 2], [1, 0]]


def write_radar(path, start=0):
    variables = {
        "time": ("time", np.arange(start, start + 8.0), {"units": "seconds since 2020-01-01"}),
        "sweep_start_ray_index": ("sweep", np.array([0, 4], "i4")),
        "sweep_end_ray_index": ("sweep", np.array([3, 7], "i4")),
        "DBZ": ("time range", field(8, 2)),
    }
    return write_netcdf(path, variables)


@pytest.mark.parametrize(
    ("isel", "sweeps"),
    [
        ("time=2:", [[2, 3], [4, 5, 6, 7]]),
        ("time=1::2", [[1, 3], [5, 7]]),
        ("time=5:7,sweep=1", [[5, 6]]),
        ("time=:", [[0, 1, 2, 3], [4, 5, 6, 7]]),
    ],
)
def test_sweeps_keep_their_rays(tmp_path, isel, sweeps):
    grid = gridtool.open_grid(write_radar(tmp_path / "a.nc"), isel=isel)
    ends = zip(grid["sweep_start_ray_index"][:], grid["sweep_end_ray_index"][:], strict=True)
    assert [grid["time"][start : end + 1].tolist() for start, end in ends] == sweeps


@pytest.mark.parametrize("isel", ["time=4:", "time=:4", "time=::-1"])
def test_an_empty_or_reversed_sweep_is_refused(tmp_path, isel):
    with pytest.raises(GridtoolError, match="--drop sweep_start_ray_index,sweep_end_ray_index"):
        gridtool.open_grid(write_radar(tmp_path / "a.nc"), isel=isel)


@pytest.mark.parametrize("rename", [{"time": "ray"}, {"sweep_start_ray_index": "first", "time": "ray"}])
def test_sweeps_keep_their_rays_under_new_names(tmp_path, rename):
    path, start = write_radar(tmp_path / "a.nc"), rename.get("sweep_start_ray_index", "sweep_start_ray_index")
    gridtool.convert(path, tmp_path / "a.zarr", rename=rename)
    for grid in (
        gridtool.open_grid(path, rename=rename, isel="ray=2:"),
        gridtool.open_grid(tmp_path / "a.zarr", isel="ray=2:"),
        gridtool.open_grid(tmp_path / "a.zarr", rename="ray=time", isel="time=2:"),
    ):
        assert (grid[start][:].tolist(), grid["sweep_end_ray_index"][:].tolist()) == ([0, 2], [1, 5])


def test_an_empty_sweep_is_refused_in_any_group(tmp_path):
    path = tmp_path / "a.nc"
    for group, (starts, ends) in {"a": ([0, 2, 4], [1, 3, 7]), "b": ([0], [7])}.items():
        sweeps = {"sweep_start_ray_index": ("sweep", starts), "sweep_end_ray_index": ("sweep", ends)}
        xr.Dataset(sweeps | {"v": ("time", field(8))}).to_netcdf(
            path, "a" if path.exists() else "w", group=group
        )
    with pytest.raises(GridtoolError, match="a/sweep_start_ray_index"):
        gridtool.open_grid(path, isel={"time": "0,1,4,5"})


def test_radar_files_are_not_joined_under_the_first_ones_sweeps(tmp_path):
    paths = [write_radar(tmp_path / f"{start}.nc", start) for start in (0, 8)]
    with pytest.raises(GridtoolError, match="sweep_start_ray_index"):
        gridtool.open_grid(paths)
    gridtool.convert(paths[0], tmp_path / "a.zarr", append=True)
    with pytest.raises(GridtoolError, match="sweep_start_ray_index"):
        gridtool.convert(paths[1], tmp_path / "a.zarr", append=True)
    assert gridtool.open_grid(paths, drop="sweep_*").dims["time"] == 16


def test_polygons_are_not_cut(tmp_path):
    shapes = {"geometry_type": "polygon", "node_count": "count", "node_coordinates": "x"}
    variables = {"shapes": ("", 0, shapes), "count": ("basin", [3, 4]), "x": ("node", field(7))}
    with pytest.raises(GridtoolError, match="count counts positions along basin"):
        gridtool.open_grid(write_netcdf(tmp_path / "a.nc", variables), isel="basin=1")


def write_raster(path, west=500.0, rows=slice(None), coordinates=True, time=0, transform=None):
    transform = transform or f"{west} 30 0 900 0 -10"
    variables = {
        "time": ("time", [time], HOURS),
        "crs": ("", 0, {"GeoTransform": transform}),
        "v": ("time y x", field(1, 9, 12), {"grid_mapping": "crs"}),
    }
    if coordinates:
        variables |= {
            "x": ("x", west + 15 + 30 * np.arange(12)),
            "y": ("y", (895.0 - 10 * np.arange(9))[rows]),
        }
    return write_netcdf(path, variables)


def centres(grid):
    """Where the transform puts each column and row."""
    x, dx, _, y, _, dy = map(float, grid["crs"].attrs["GeoTransform"].split())
    return [
        list(at + step * (np.arange(grid.dims[dim]) + 0.5)) for at, step, dim in ((x, dx, "x"), (y, dy, "y"))
    ]


@pytest.fixture(scope="module")
def rasters(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rasters")
    return write_raster(folder / "a.nc"), write_raster(folder / "bare.nc", coordinates=False)


@given(st.slices(12), st.slices(9))
def test_a_transform_places_the_cells_that_are_left(rasters, x, y):
    if range(12)[x] and range(9)[y]:
        labelled, bare = (gridtool.open_grid(path, isel={"x": x, "y": y}) for path in rasters)
        assert centres(labelled) == centres(bare) == [list(labelled["x"][:]), list(labelled["y"][:])]


def test_a_transform_of_rows_stored_from_the_south_stays_north_up(tmp_path):
    grid = gridtool.open_grid(write_raster(tmp_path / "a.nc", rows=slice(None, None, -1)), sel="y=820..850")
    assert grid["y"][:].tolist() == [825, 835, 845]
    assert centres(grid)[1] == [845, 835, 825]


@pytest.mark.parametrize("isel", ["y=::-1", "y=4:0:-2"])
def test_rows_from_the_south_that_are_turned_over_match_their_transform(tmp_path, isel):
    grid = gridtool.open_grid(write_raster(tmp_path / "a.nc", rows=slice(None, None, -1)), isel=isel)
    assert centres(grid)[1] == grid["y"][:].tolist()


def test_a_transform_follows_longitudes_across_the_seam(tmp_path):
    variables = {
        "x": ("x", np.arange(12) * 30.0 + 15, {"units": "degrees_east"}),
        "crs": ("", 0, {"GeoTransform": "0 30 0 90 0 -90"}),
        "v": ("y x", field(2, 12), {"grid_mapping": "crs"}),
    }
    grid = gridtool.open_grid(write_netcdf(tmp_path / "a.nc", variables), sel="x=-60..30")
    assert centres(grid)[0] == grid["x"][:].tolist() == [-45, -15, 15]


@pytest.mark.parametrize(("isel", "transform"), [("x=0,1,5", None), ("x=2:", "500 30 0 900 -10")])
def test_a_transform_that_cannot_be_true_is_left_out(tmp_path, isel, transform):
    grid = gridtool.open_grid(write_raster(tmp_path / "a.nc", transform=transform), isel=isel)
    assert "GeoTransform" not in grid["crs"].attrs
    assert "crs:GeoTransform" in grid.notes[0]


def test_joined_tiles_have_a_true_transform_or_none(tmp_path):
    west, east, far = (write_raster(tmp_path / f"{at}.nc", at) for at in (500.0, 860.0, 2000.0))
    grid = gridtool.open_grid([west, east], concat_dim="x")
    assert centres(grid)[0] == grid["x"][:].tolist()
    for paths in ([west, far], [east, west]):
        assert "GeoTransform" not in gridtool.open_grid(paths, concat_dim="x")["crs"].attrs


def test_rasters_of_different_places_are_not_joined_in_time(tmp_path):
    paths = [write_raster(tmp_path / f"{n}.nc", 500.0 + n, coordinates=False, time=n) for n in (0, 1)]
    with pytest.raises(GridtoolError, match="crs:GeoTransform"):
        gridtool.open_grid(paths)


def test_a_group_with_an_unlabelled_time_of_the_same_length_is_cut_alike(tmp_path):
    root = xr.Dataset({"v": ("time", [0, 1, 2])}, {"time": ("time", [0, 24, 48], HOURS)})
    root.to_netcdf(tmp_path / "a.nc")
    with netCDF4.Dataset(tmp_path / "a.nc", "a") as file:
        file.createGroup("g").createDimension("time", 3)
        file["g"].createVariable("w", "i4", ("time",))[:] = [0, 1, 2]
    grid = gridtool.open_grid(tmp_path / "a.nc", sel="time=2000-01-03,2000-01-02")
    assert grid["g/w"][:].tolist() == grid["v"][:].tolist() == [2, 1]


def test_a_group_that_was_joined_in_step_stays_so_in_later_cuts(tmp_path):
    for start, length in ((0, 2), (2, 3)):
        steps = np.arange(start, start + length)
        with netCDF4.Dataset(
            write_netcdf(tmp_path / f"{start}.nc", {"time": ("time", steps, HOURS)}), "a"
        ) as file:
            file.createGroup("g").createDimension("scan", length)
            file["g"].createVariable("w", "i4", ("scan",))[:] = steps
    gridtool.convert(tmp_path / "*.nc", tmp_path / "a.zarr")
    for source in ("*.nc", "a.zarr"):
        assert gridtool.open_grid(tmp_path / source, isel="time=4,1")["g/w"][:].tolist() == [4, 1]
