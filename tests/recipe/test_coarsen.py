"""`--coarsen`, against NumPy and xarray."""

import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool import GridtoolError

LAT, LON = {"units": "degrees_north"}, {"units": "degrees_east"}
DIMS = ("time", "lat", "lon")


def weather(lat=None, hours=range(0, 30, 6), calendar="standard"):
    lat = np.linspace(90, -90, 13) if lat is None else lat
    values = np.random.default_rng(0).normal(280, 20, (60, len(lat), 10)).astype("f4")
    time = ("time", np.array(hours, "i4"), {"units": "hours since 2000-02-27", "calendar": calendar})
    coords = {"time": time, "lat": ("lat", lat, LAT), "lon": ("lon", np.arange(10) * 36.0, LON)}
    return xr.Dataset({"t": (DIMS, values[np.array(hours) // 6])}, coords)


def means(field, weights, **sizes):
    weights = field.notnull() * weights
    sums = [it.astype("f8").coarsen(sizes, boundary="pad").sum() for it in (field * weights, weights)]
    return (sums[0] / sums[1]).values


@pytest.fixture
def convert(tmp_path):
    def run(dataset, dest="out.zarr", **options):
        source = tmp_path / f"{len(list(tmp_path.iterdir()))}.nc"
        dataset.to_netcdf(source)
        gridtool.convert(source, tmp_path / dest, **options)
        return xr.load_dataset(tmp_path / dest, engine="zarr", decode_times=False)

    return run


@pytest.mark.parametrize("packing", [{}, {"dtype": "i2", "scale_factor": 0.125, "_FillValue": -1}])
def test_means_are_weighted_by_area_and_skip_missing_cells(convert, packing):
    source = weather()
    source["t"] = (source.t * 8).round() / 8
    source.t[3, :5, :5] = np.nan
    source.t.encoding = packing | {"chunksizes": (1, 5, 3)}
    found = convert(source, coarsen="lat=4,lon=3,time=3")
    areas = -np.diff(np.sin(np.radians(np.clip(np.linspace(97.5, -97.5, 14), -90, 90))))
    expected = means(source.t, xr.DataArray(areas, dims="lat"), lat=4, lon=3, time=3)
    np.testing.assert_allclose(found.t, expected, rtol=2e-7)
    assert found.lat.values.tolist() == [67.5, 7.5, -52.5, -90]
    assert found.time.values.tolist() == [6, 21]
    assert found.t.cell_methods == "time: lat: lon: mean"


def test_any_box_has_the_same_bits(tmp_path):
    source = weather().astype("f8")
    source.t[1, :4, :4] = np.nan
    source.to_netcdf(tmp_path / "a.nc", encoding={"t": {"chunksizes": (2, 3, 4)}})
    with gridtool.open_grid(tmp_path / "a.nc", coarsen={"lat": 4, "lon": 4}, cache=0) as grid:
        everything = grid["t"][:]
        assert np.isnan(everything).sum() == 1
        for at in np.ndindex(2, 4, 3):
            np.testing.assert_array_equal(grid["t"][at], everything[at])


def test_gaussian_rows_have_their_own_weights(convert):
    sines, weights = np.polynomial.legendre.leggauss(32)
    source = weather(np.degrees(np.arcsin(sines)).astype("f4"))
    expected = means(source.t, xr.DataArray(weights, dims="lat"), lat=4)
    np.testing.assert_allclose(convert(source, coarsen="lat=4").t, expected, rtol=2e-7)


def test_bounds_give_the_weights_and_follow(convert):
    source = weather(np.array([60.0, 30, 0]), [0, 6])
    source["lat_bnds"] = ("lat", "nv"), [[40.0, 90], [20, 40], [-5, 20]]
    source["time_bnds"] = ("time", "nv"), [[0, 2], [2, 12]]
    source.lat.attrs["bounds"], source.time.attrs["bounds"] = "lat_bnds", "time_bnds"
    found = convert(source, coarsen="lat=2,time=2")
    weights = np.sin(np.radians(source.lat_bnds)).diff("nv")[:, 0] * source.time_bnds.diff("nv")[:, 0]
    np.testing.assert_allclose(found.t, means(source.t, weights, lat=2, time=2), rtol=2e-7)
    assert found.lat_bnds.values.tolist() == [[20, 90], [-5, 20]]
    assert found.time_bnds.values.tolist() == [[0, 12]]


def test_cell_measures_weigh_and_add_up(convert):
    source = weather()
    source["area"] = ("lon", "lat"), np.random.default_rng(1).uniform(1, 9, (10, 13))
    source.t.attrs["cell_measures"] = "area: area"
    found = convert(source, coarsen="lat=4,lon=4")
    np.testing.assert_allclose(found.t, means(source.t, source.area, lat=4, lon=4), rtol=2e-7)
    np.testing.assert_allclose(found.area, source.area.coarsen(lat=4, lon=4, boundary="pad").sum())


@pytest.mark.parametrize("has_corners", [False, True])
def test_a_curvilinear_grid_across_the_seam(convert, has_corners):
    lon, lat = np.meshgrid(np.arange(177.0, 185), np.arange(70.0, 78))

    def wrapped(it):
        return (it + 180) % 360 - 180

    source = xr.Dataset(
        {"t": (("y", "x"), lat**2)}, {"lat": (("y", "x"), lat, LAT), "lon": (("y", "x"), wrapped(lon), LON)}
    )
    if has_corners:
        source["lat_v"] = ("y", "x", "v"), lat[..., None] + [0.5, -0.5, -0.5, 0.5]
        source["lon_v"] = ("y", "x", "v"), wrapped(lon[..., None] + [-0.5, -0.5, 0.5, 0.5])
        source.lat.attrs["bounds"], source.lon.attrs["bounds"] = "lat_v", "lon_v"
    found = convert(source, coarsen="y=4,x=4")
    np.testing.assert_allclose(found.t, means(source.t, np.cos(np.radians(source.lat)), y=4, x=4), rtol=1e-5)
    np.testing.assert_allclose(found.lon, [[178.5, -177.5]] * 2)
    np.testing.assert_allclose(found.lat[:, 0], [71.5, 75.5], atol=0.01)
    if has_corners:
        assert found.lat_v.values[0, 0].tolist() == [73.5, 69.5, 69.5, 73.5]
        assert found.lon_v.values[0, 0].tolist() == [176.5, 176.5, -179.5, -179.5]


def test_longitudes_and_directions_go_the_short_way_round(convert):
    wind = ("lon", [350.0, 20, 80, 100], {"standard_name": "wind_from_direction", "units": "degree"})
    found = convert(xr.Dataset({"wind": wind}, {"lon": ("lon", [358.0, 2, 6, 10], LON)}), coarsen="lon=2")
    np.testing.assert_allclose([found.lon, found.wind], [[0, 8], [5, 90]], atol=1e-9)


def test_the_geotransform_follows(convert):
    crs = ((), 0, {"GeoTransform": "100 10 0 500 0 -10"})
    source = xr.Dataset({"t": (("y", "x"), np.ones((4, 6)), {"grid_mapping": "crs"}), "crs": crs})
    assert convert(source, coarsen="y=4,x=2").crs.GeoTransform == "100.0 20.0 0.0 500.0 0.0 -40.0"
    assert "GeoTransform" not in convert(source, "short.zarr", coarsen="x=4").crs.attrs


def test_flags_and_integers_are_refused_by_name(convert):
    source = weather()
    source["count"] = "lon", np.arange(10)
    source["kind"] = "lon", np.ones(10), {"flag_values": [1.0]}
    with pytest.raises(GridtoolError, match=r"count \(integers\), kind \(flags\).*--scale count=1"):
        convert(source, coarsen="lon=5")
    assert convert(source, coarsen="lon=5", drop="kind", scale="count=1")["count"].values.tolist() == [2, 7]


def test_a_gap_does_not_shift_later_blocks(convert):
    source = weather(hours=[0, 6, 18, 48, 54, 60, 66], calendar="360_day")
    found = convert(source, coarsen="time=4")
    assert found.time.values.tolist() == [9, 57]
    np.testing.assert_allclose(found.t, [source.t[:3].mean("time"), source.t[3:].mean("time")], rtol=3e-7)


def test_it_comes_after_sums_and_selection_and_before_the_stack(convert):
    source = weather()
    found = convert(source, coarsen="lon=2", accumulate="t=2", isel="lon=1:,time=1:", stack="t")
    expected = means(source.t.rolling(time=2).sum()[1:, :, 1:], 1, lon=2)
    np.testing.assert_allclose(found.data[:, 0], expected, rtol=3e-7)
    np.testing.assert_allclose(found.channel_mean, expected.mean(), rtol=1e-6)


@pytest.mark.parametrize("edit", ["append", "update"])
def test_a_store_grows_by_whole_blocks_or_not_at_all(convert, edit):
    def grow(start, stop, size=4):
        return convert(weather(hours=range(start, stop, 6)), coarsen={"time": size}, **{edit: True})

    grow(0, 24)
    with pytest.raises(GridtoolError, match="do not line up"):
        grow(30, 78)
    with pytest.raises(GridtoolError, match="--coarsen time="):
        grow(24, 48, 2)
    grown = grow(24, 60)
    xr.testing.assert_equal(grown, convert(weather(hours=range(0, 60, 6)), "whole.zarr", coarsen="time=4"))
    xr.testing.assert_equal(grow(24, 60), grown)
    for start in (48, 60, 72):
        with pytest.raises(GridtoolError, match="ends in a short block"):
            grow(start, 96)
    with pytest.raises(GridtoolError, match="is short"):
        grow(24, 36)


def test_the_channels_of_a_stack_are_not_averaged(convert, tmp_path):
    convert(weather().assign(u=weather().t * 2), stack="t,u")
    with pytest.raises(GridtoolError, match="different quantities"):
        gridtool.open_grid(tmp_path / "out.zarr", coarsen="channel=2")


@pytest.mark.parametrize("is_apart", [False, True])
def test_choosing_variables_does_not_change_the_weights(tmp_path, is_apart):
    source = weather()
    source["area"] = ("lat", "lon"), np.random.default_rng(1).uniform(1, 9, (13, 10))
    source.area.attrs["standard_name"], source.t.attrs["cell_measures"] = "cell_area", "area: area"
    for number, part in enumerate([source[["t"]], source[["area"]]] if is_apart else [source]):
        part.to_netcdf(tmp_path / f"{number}.nc")
    with gridtool.open_grid(tmp_path / "*.nc", vars="t", coarsen="lat=4,lon=4") as grid:
        np.testing.assert_allclose(grid["t"][:], means(source.t, source.area, lat=4, lon=4), rtol=2e-7)


@pytest.mark.parametrize("dim", ["time", "sample"])
def test_blocks_without_dates_do_not_grow(convert, dim):
    def grow(hours):
        source = weather(hours=hours).assign_coords(time=list(hours)).rename(time=dim)
        return convert(source, coarsen={dim: 4}, concat_dim=dim, append=True)

    grow(range(0, 36, 6))
    with pytest.raises(GridtoolError, match="no dates"):
        grow(range(36, 60, 6))


def test_stores_of_means_are_appended_only_where_they_line_up(convert, tmp_path):
    def grow(start, stop):
        convert(weather(hours=range(start, stop, 6)), f"{start}.zarr", coarsen="time=4")
        gridtool.convert(tmp_path / f"{start}.zarr", tmp_path / "all.zarr", append=True)

    grow(0, 48)
    with pytest.raises(GridtoolError, match="do not line up"):
        grow(54, 102)
    grow(48, 108)
    with pytest.raises(GridtoolError, match="ends in a short block"):
        grow(120, 168)


def test_radians_that_do_not_say_so(convert):
    cells = {"latCell": ("cell", [0.1, 0.1]), "lonCell": ("cell", [6.2, 0.3])}
    found = convert(xr.Dataset({"t": ("cell", [1.0, 2.0])}, cells), coarsen="cell=2")
    np.testing.assert_allclose(found.lonCell, 3.25 - np.pi)
