"""`--points` and `grid.at`, held to a search of every cell by the haversine formula."""

import numpy as np
import pytest
import xarray

import gridtool
from gridtool import GridtoolError
from tests.support import write_netcdf

NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}
POLE = {"grid_north_pole_latitude": 40.0, "grid_north_pole_longitude": -170.0}


def haversine(lat, lon, north, east):
    lat, lon, north, east = map(np.radians, (lat, lon, north, east))
    h = np.sin((lat - north) / 2) ** 2 + np.cos(lat) * np.cos(north) * np.sin((lon - east) / 2) ** 2
    return 2 * 6371.0088 * np.arcsin(np.sqrt(h))


def write(path, kind, lat, lon, start=0):
    """Each value is its cell's number, plus a million for each hour."""
    north, east = np.meshgrid(lat, lon, indexing="ij")
    dims, places = {
        "regular": ("lat lon", {"lat": ("lat", lat, NORTH), "lon": ("lon", lon, EAST)}),
        "curvilinear": ("y x", {"lat": ("y x", north, NORTH), "lon": ("y x", east, EAST)}),
        "mesh": ("cell", {"lat": ("cell", north.ravel(), NORTH), "lon": ("cell", east.ravel(), EAST)}),
    }[kind]
    hours = np.arange(start, start + 2)
    cells = np.arange(north.size).reshape(-1 if kind == "mesh" else north.shape)
    time = ("time", hours, {"units": "hours since 2020-01-01"})
    write_netcdf(path, {"time": time, **places, "v": (f"time {dims}", np.add.outer(hours * 1e6, cells))})
    return north.ravel(), east.ravel()


@pytest.fixture
def region(tmp_path):
    write(tmp_path / "a.nc", "regular", np.arange(70.0, 49, -1), np.arange(-10.0, 21))
    return tmp_path / "a.nc"


@pytest.mark.parametrize("kind", ["regular", "curvilinear", "mesh"])
def test_the_nearest_cell_anywhere_on_the_globe(tmp_path, kind):
    north, east = write(tmp_path / "a.nc", kind, np.arange(87.0, -88, -6), np.arange(0.0, 360, 9))
    lat, lon = np.random.default_rng(0).uniform((-90, -180), (90, 360), (200, 2)).T
    lat[:3], lon[:3] = (89.99, -89.99, 1), (1, 100, -0.1)
    apart = haversine(lat[:, None], lon[:, None], north, east)
    with gridtool.open_grid(tmp_path / "a.nc") as grid:
        found, one = grid.at(lat, lon), grid.at(lat[5], lon[5])
    np.testing.assert_array_equal(found["v"], np.add.outer([0, 1e6], apart.argmin(axis=1)))
    np.testing.assert_array_equal(found["longitude"], east[apart.argmin(axis=1)])
    np.testing.assert_allclose(found["distance_km"], apart.min(axis=1))
    np.testing.assert_array_equal(one["v"], found["v"][:, 5], strict=True)


@pytest.mark.parametrize("kind", ["regular", "curvilinear", "mesh"])
def test_a_station_outside_is_named(tmp_path, kind):
    write(tmp_path / "a.nc", kind, np.arange(50.0, 60), np.arange(350.0, 370) % 360)
    with gridtool.open_grid(tmp_path / "a.nc") as grid:
        assert grid.at([49.6, 59.4], [-10.4, 9.4])["v"][0].tolist() == [0, 199]
    for place in (61, 0), (55, 12), (55, -13), (-55, 180):
        with pytest.raises(GridtoolError, match=r"outside the grid of \S+ Far \("):
            gridtool.open_grid(tmp_path / "a.nc", points={"Near": (55, 0), "Far": place})
    with pytest.raises(GridtoolError, match="swapped"):
        gridtool.open_grid(tmp_path / "a.nc", points=[(5, 55)])


def test_a_rotated_grid_without_true_positions(tmp_path):
    axes = {
        "rlat": ("rlat", np.arange(-5.0, 6), {"standard_name": "grid_latitude", "units": "degrees"}),
        "rlon": ("rlon", np.arange(-5.0, 6), {"standard_name": "grid_longitude", "units": "degrees"}),
    }
    values = ("rlat rlon", np.arange(121.0).reshape(11, 11), {"grid_mapping": "pole"})
    write_netcdf(tmp_path / "a.nc", axes | {"pole": ("", np.int32(0), POLE), "v": values})
    with gridtool.open_grid(tmp_path / "a.nc") as grid:
        found = grid.at([50.1, 53, 50], [10, 10, 11.5])
    assert found["v"].tolist() == [60, 93, 61]
    np.testing.assert_allclose([found["latitude"][:2], found["longitude"][:2]], [[50, 53], [10, 10]])


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("\ufeffID;LAT;Lng\r\n007;60,4;5,3\r\n010;55;-3,2\r\n;;\r\n", ["007", "010"]),
        ('id,Longitude,Latitude,Station\n1,5.3,60.4,"Å, N"\n2,356.8,55,"Å, N"\n', ["Å, N", "Å, N"]),
        ("lat\tlon\n60.4\t5.3\n55 N\t3.2 W\n", ["60.4N 5.3E", "55N 3.2W"]),
    ],
)
def test_the_list_as_people_save_it(region, tmp_path, text, names):
    (tmp_path / "s.csv").write_bytes(text.encode())
    gridtool.convert(region, tmp_path / "out.nc", points=tmp_path / "s.csv")
    found = xarray.load_dataset(tmp_path / "out.nc", engine="netcdf4")
    assert found.v.dims == ("time", "point")
    assert found.point.values.tolist() == names
    assert (found.v.latitude.values.tolist(), found.v.longitude.values.tolist()) == ([60, 55], [5, -3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "name,lat,lon\nTokyo,139.7,35.7\n",
            "Tokyo has latitude '139.7'; are latitude and longitude swapped",
        ),
        ("name,lat,lon\nA,,5\nB,60,5\n", "A has no latitude"),
        ("name,lat,lon\nA,NA,NA\nB,60,5\nC,60,5\n", "A has latitude 'NA'"),
        ("name,lat,lon\nA,north,east\nB,60,5\nC,60,5\n", "A has latitude 'north'"),
        ("name,lat,lon\nA,60,-999\n", "A has longitude '-999'"),
        ("name,x,y\nA,60,5\n", "needs columns named latitude and longitude"),
        ("name,lat,lon\n", "lists no station"),
    ],
)
def test_a_bad_list(region, tmp_path, text, message):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(GridtoolError, match=message):
        gridtool.open_grid(region, points=tmp_path / "s.csv")


@pytest.mark.parametrize("edit", ["append", "update"])
def test_a_store_remembers_its_stations(region, tmp_path, edit):
    later, store = tmp_path / "b.nc", tmp_path / "s.zarr"
    write(later, "regular", np.arange(70.0, 49, -1), np.arange(-10.0, 21), start=2)
    gridtool.convert(region, store, points=[("A", 70, -9), ("A", 69, -10)])
    for others in [("B", 70, -9), ("A", 69, -10)], [("A", 60, -9), ("A", 69, -10)]:
        with pytest.raises(GridtoolError, match="other stations"):
            gridtool.convert(later, store, points=others, **{edit: True})
    gridtool.convert(later, store, **{edit: True})
    np.testing.assert_array_equal(xarray.open_zarr(store).v, np.add.outer(np.arange(4) * 1e6, [1, 31]))
    gridtool.convert(store, tmp_path / "copy.zarr")
    for sources in [region, later], later, tmp_path / "copy.zarr":
        assert not gridtool.verify(store, against=sources).problems


def test_a_label_that_is_not_there_names_the_nearest(region):
    with pytest.raises(GridtoolError, match=r"there is no 60.6; the nearest are 60.0 and 61.0.*--points"):
        gridtool.open_grid(region, sel={"lat": 60.6})


@pytest.mark.parametrize("dims", ["time lat lon", "lon time lat"])
@pytest.mark.parametrize("chunks", [(5, 6, 7), (5, 2, 3), (2, 4, 4)])
def test_cells_are_picked_out_of_any_chunks(tmp_path, dims, chunks):
    values = np.random.default_rng(0).random((5, 6, 7))
    axes = {"lat": np.arange(6.0), "lon": np.arange(7.0)}
    source = xarray.Dataset({"v": (("time", "lat", "lon"), values)}, axes).transpose(*dims.split())
    sizes = dict(zip(("time", "lat", "lon"), chunks, strict=True))
    encoding = {"zlib": True, "shuffle": True, "chunksizes": [sizes[it] for it in dims.split()]}
    source.to_netcdf(tmp_path / "a.nc", encoding={"v": encoding}, engine="netcdf4")
    rows, columns = [5, 1, 2, 1, 4], [6, 1, 2, 1, 3]
    gridtool.convert(tmp_path / "a.nc", tmp_path / "b.nc", points=list(zip(rows, columns, strict=True)))
    found = xarray.load_dataset(tmp_path / "b.nc", engine="netcdf4").v.transpose("time", "point")
    np.testing.assert_array_equal(found, values[:, rows, columns])
