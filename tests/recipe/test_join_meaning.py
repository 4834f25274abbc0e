"""What a join must keep true besides the values: attributes, groups, and which file won."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_equal

import gridtool
from gridtool import GridtoolError
from tests.support import HOURS, stored_by_zarr, write_netcdf


def write(path, hours, dim="time", value=0, units=HOURS, more=None, **attrs):
    values = np.add.outer(np.float32(hours) + value, np.zeros(2, "f4"))
    variables = {dim: (dim, np.int32(hours), units), "v": (f"{dim} x", values, attrs)}
    return write_netcdf(path, variables | (more or {}))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (0.5, 0.25, [0.5, 0.5, 0.25]),
        (None, np.int16(3), [np.nan, np.nan, 3]),
        ("0.5", "2", [0.5, 0.5, 2]),
        ([1.0, 2.0], 3.0, [[1, 2], [1, 2], [3, np.nan]]),
        (2**60 + 1, 2**60, [2**60 + 1, 2**60 + 1, 2**60]),
    ],
)
def test_an_attribute_that_differs_is_given_for_each_step(tmp_path, first, second, expected):
    paths = [
        write(tmp_path / "a.nc", [1, 2], Slope=second, actual_range=[1, 2], data_max=2, same=np.float32(0.1)),
        write(
            tmp_path / "b.nc", [0, 1], actual_range=[0, 1], same=0.1, **({"Slope": first} if first else {})
        ),
    ]
    gridtool.convert(paths, tmp_path / "a.zarr", overlap="first")
    found = xr.open_zarr(tmp_path / "a.zarr", mask_and_scale=False)
    assert_equal(found["v_Slope"].values.tolist(), expected)
    assert set(found.variables) == {"time", "v", "v_Slope"}
    assert set(found["v"].attrs) - {"_FillValue"} == {"same"}
    assert gridtool.verify(tmp_path / "a.zarr", against=paths).ok


def test_a_joined_store_joins_as_its_files_do(tmp_path):
    taken = {"v_gain": ("x", [7, 8])}
    paths = [write(tmp_path / f"{n}.nc", [n], more=taken, gain=it) for n, it in enumerate([1, 2, [3, 4]])]
    gridtool.convert(paths[:2], tmp_path / "a.zarr")
    gridtool.convert([paths[2], tmp_path / "a.zarr"], tmp_path / "b.zarr")
    found = stored_by_zarr(tmp_path / "b.zarr")
    assert_equal(found["v_gain_2"], [[1, np.nan], [2, np.nan], [3, 4]])
    assert found["v_gain"].tolist() == [7, 8] and len(found) == 4
    gridtool.convert(tmp_path / "b.zarr", tmp_path / "c.zarr", vars="v", isel="time=1:")
    assert xr.open_zarr(tmp_path / "c.zarr")["v_gain_2"][:, 0].values.tolist() == [2, 3]


def test_attributes_of_static_variables_and_of_rebased_times(tmp_path):
    paths = [
        write(
            tmp_path / f"{n}.nc",
            [0],
            units={"units": f"hours since 2000-01-0{n}", "drift": n},
            more={"band": ("x", [1, 2], {"gain": 10 * n})},
        )
        for n in (2, 1)
    ]
    gridtool.convert(paths, tmp_path / "a.zarr")
    found = stored_by_zarr(tmp_path / "a.zarr")
    assert (found["band_gain"].tolist(), found["time_drift"].tolist()) == ([10, 20], [1, 2])


def test_an_attribute_that_differs_at_one_time_is_left_out(tmp_path):
    paths = [
        write_netcdf(
            tmp_path / f"{name}.nc",
            {"time": ("time", [0], HOURS), "x": ("x", [1.0], {"id": n}), name: ("time x", [[1.0]])},
        )
        for n, name in enumerate("uv")
    ]
    assert "left out x:id" in " ".join(gridtool.convert(paths, tmp_path / "a.zarr").notes)
    assert "id" not in xr.open_zarr(tmp_path / "a.zarr")["x"].attrs


@pytest.mark.parametrize("dim", ["time", "nscan"])
@pytest.mark.parametrize(("overlap", "expected"), [("first", [10, 11, 12, 23]), ("last", [10, 21, 22, 23])])
def test_a_group_stays_in_step_with_the_root(tmp_path, dim, overlap, expected):
    paths = []
    for value, hours in ((20, [3, 2, 1]), (10, [0, 1, 2])):
        paths.append(write(tmp_path / f"{value}.nc", hours, value=value))
        with netCDF4.Dataset(paths[-1], "a") as root:
            group = root.createGroup("g")
            group.createDimension(dim, 3)
            group.createDimension("band", 3)
            group.createVariable("w", "f4", (dim,))[:] = np.add(hours, value)
            group["w"].gain = value
            group.createVariable("centre", "f4", ("band",))[:] = [5, 6, 7]
    gridtool.convert(paths, tmp_path / "a.nc", overlap=overlap)
    with netCDF4.Dataset(tmp_path / "a.nc") as root:
        assert root["v"][:, 0].tolist() == root["g/w"][:].tolist() == expected
        assert root["g/w_gain"][:].tolist() == [it // 10 * 10 for it in expected]
        assert root["g/w"].dimensions == root["g/w_gain"].dimensions == (dim,)
        assert root["g/centre"][:].tolist() == [5, 6, 7]


def test_the_note_names_the_files_that_won(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [write("early.nc", [0]), write("late.nc", [1, 2]), write("final.nc", [0, 1, 2], value=10)]
    (note,) = gridtool.convert(paths, "a.zarr", overlap="last").notes
    assert note.endswith("those of late.nc (2), final.nc (1), not of final.nc (2), early.nc (1)")
    assert stored_by_zarr("a.zarr")["v"][:, 0].tolist() == [10, 1, 2]


def test_time_dimensions_of_two_names(tmp_path):
    paths = [write(tmp_path / "old.nc", [0]), write(tmp_path / "new.nc", [1], "valid_time")]
    with pytest.raises(GridtoolError, match=r"old\.nc.*new\.nc.*pass --rename valid_time=time$"):
        gridtool.convert(paths, tmp_path / "a.zarr")
    gridtool.convert(paths, tmp_path / "a.zarr", rename="valid_time=time")
    assert stored_by_zarr(tmp_path / "a.zarr")["time"].tolist() == [0, 1]
