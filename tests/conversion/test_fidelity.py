"""Whatever a NetCDF file holds comes out the same."""

import json
import subprocess
import sys
import warnings

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import gridtool
from gridtool import GridtoolError
from tests.support import (
    assert_same_bits,
    field,
    files_in,
    flip_bit,
    stored_by_netcdf4,
    stored_by_tensorstore,
    stored_by_zarr,
    walk_groups,
    write_netcdf,
    write_weather,
)

pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning", "ignore:endian-ness")


@pytest.fixture(scope="module")
def oddities(tmp_path_factory):
    path = write_netcdf(
        tmp_path_factory.mktemp("odd") / "odd.nc",
        {
            "month": ("month", [0, 1, 2], {"units": "months since 1958-1-1"}),
            "unwritten_time": ("x", [0, 9.969209968386869e36], {"units": "days since 2000-01-01"}),
            "model_time": ("x", [0.5, 1.5], {"units": "days since 0001-01-01", "calendar": "none"}),
            "chars": ("x strlen", np.array([list("ab "), list("cde")], "S1"), {"_FillValue": b" "}),
            "names": ("x", ["Zürich", ""], {"_FillValue": "?"}),
            "label": ("", "0001"),
            "scalar": ("", np.uint64(2**63 + 1)),
            "empty": ("none x", np.empty((0, 2), "f4")),
            "square": ("x x", field(2, 2)),
            "big": ("month x", field(3, 2, dtype=">f8"), {"top": np.float32("inf")}, {"endian": "big"}),
            "unsigned": ("x", np.int8([-1, 3]), {"_Unsigned": "true", "_FillValue": np.int8(3)}),
            "conflicting": (
                "x",
                np.float32([1e20, 0]),
                {"_FillValue": np.float32(-9), "missing_value": np.float32(1e20)},
            ),
            "textual": (
                "x",
                np.int32([1, 2]),
                {"missing_value": "-1.e+34f", "scale_factor": np.float32(0.1)},
            ),
        },
        unlimited=["month", "none"],
        attrs={"latin": b"caf\xe9", "utf8": "café".encode(), "list": ["a", "b"], "shorts": np.int16([1, 2])},
    )
    with netCDF4.Dataset(path, "a") as root:
        root.setncattr_string("string", "typed")
        group = root.createGroup("outer/inner")
        group.nan = np.nan
        group.createDimension("y", 3)
        kind = root.createEnumType("u1", "sky", {"clear": 0, "cloudy": 1})
        group.createVariable("cloud", kind, ("x", "y"))[:] = np.uint8([[0, 1, 1], [1, 0, 0]])
    return path


def header(path):
    """Everything but the values, by netCDF4 and, for the attributes' types, h5py."""

    def attrs(owner, stored):
        return {
            name: (repr(owner.getncattr(name, "latin-1")), stored.attrs.get_id(name).dtype.kind)
            for name in owner.ncattrs()
        }

    with netCDF4.Dataset(path) as root, h5py.File(path) as hdf5:
        return [
            (
                group.path,
                attrs(group, hdf5[group.path]),
                [(name, len(dim), dim.isunlimited()) for name, dim in group.dimensions.items()],
                {name: kind.enum_dict for name, kind in group.enumtypes.items()},
                [
                    (name, it.dimensions, str(it.datatype), attrs(it, hdf5[group.path][name]))
                    for name, it in group.variables.items()
                ],
            )
            for group in walk_groups(root)
        ]


@pytest.mark.parametrize("zarr_format", [3, 2])
def test_oddities_survive_zarr_and_the_way_back(oddities, tmp_path, zarr_format):
    store, back, expected = tmp_path / "a.zarr", tmp_path / "back.nc", stored_by_netcdf4(oddities)
    gridtool.convert(oddities, store, zarr_format=zarr_format)
    assert_same_bits(stored_by_zarr(store), expected)
    numeric = {name: values for name, values in expected.items() if values.dtype.kind in "iuf"}
    assert_same_bits({name: stored_by_tensorstore(store / name) for name in numeric}, numeric)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # format 2 keeps the repeated dimension
        opened = xr.open_zarr(store, chunks=None).load()
    assert opened["month"].attrs == {"original_units": "months since 1958-1-1"}
    np.testing.assert_array_equal(opened["conflicting"], [np.nan, 0])
    np.testing.assert_array_equal(opened["unsigned"], [255, np.nan])
    assert xr.open_zarr(store, group="outer/inner")["cloud"].values.sum() == 3

    gridtool.convert(store, back)
    assert_same_bits(stored_by_netcdf4(back), expected)
    assert header(back) == header(oddities)
    assert gridtool.convert(store, back, overwrite=True).status == "up to date"


def test_oddities_as_raw(oddities, tmp_path):
    gridtool.convert(oddities, tmp_path / "a.raw", access="series")
    loaded = {name: np.load(tmp_path / f"a.raw/{name}.npy") for name in stored_by_netcdf4(oddities)}
    assert loaded["names"].tolist() == ["Zürich", ""] and loaded["big"].dtype.isnative
    assert loaded["scalar"] == 2**63 + 1 and loaded["outer/inner/cloud"].shape == (2, 3)
    np.testing.assert_array_equal(loaded["unwritten_time"], [0, np.nan])
    gridtool.convert(tmp_path / "a.raw", tmp_path / "b.zarr")
    assert_same_bits(stored_by_zarr(tmp_path / "b.zarr"), loaded)


@settings(max_examples=60)
@given(st.data())
def test_random_shapes_chunkings_types_and_filters(new_folder, data):
    folder, draw = new_folder(), data.draw
    shape = draw(st.lists(st.integers(1, 14), min_size=1, max_size=4))
    dims = [f"d{axis}" for axis in range(len(shape))]
    dtype = np.dtype(draw(st.sampled_from(["i1", "u2", ">i2", "i4", "u8", "f4", ">f4", "f8", "S1"])))
    values = np.frombuffer(np.random.default_rng(0).bytes(int(np.prod(shape)) * dtype.itemsize), dtype)
    options = {"endian": "big" if dtype.byteorder == ">" else "native"}
    if draw(st.booleans()):
        options["chunksizes"] = [draw(st.integers(1, length)) for length in shape]
        options["compression"] = draw(st.sampled_from([None, "zlib"]))
        options |= {"shuffle": draw(st.booleans()), "fletcher32": draw(st.booleans())}
    unlimited = draw(st.lists(st.sampled_from(dims), max_size=2))
    variables = {"v": (" ".join(dims), values.reshape(shape), {}, options)}
    source = write_netcdf(folder / "in.nc", variables, unlimited=unlimited)

    name, zarr_format = draw(st.sampled_from([("a.zarr", 3), ("a.zarr", 2), ("a.nc", 3)]))
    chunks = {dim: draw(st.integers(3, 15)) for dim in dims}
    codec = draw(st.sampled_from(["zlib", "zstd", "none"] if netCDF4.__has_zstandard_support__ else ["zlib"]))
    gridtool.convert(source, folder / name, chunks=chunks, codec=codec, zarr_format=zarr_format)
    read = stored_by_netcdf4 if name == "a.nc" else stored_by_zarr
    assert_same_bits(read(folder / name), stored_by_netcdf4(source))
    assert gridtool.verify(folder / name, against=source).ok


@pytest.mark.parametrize("kind", ["compound", "ragged", "opaque"])
@pytest.mark.filterwarnings("ignore:WARNING")
def test_a_type_that_cannot_be_held_is_refused_by_name(tmp_path, kind):
    source = write_netcdf(tmp_path / "in.nc", {"x": ("x", [1, 2]), "plain": ("x", [3.0, 4.0])})
    if kind == "opaque":
        with h5py.File(source, "a") as root:
            root["odd"] = np.array([b"ab", b"cd"], "V2")
            root["kind"] = np.dtype("V2")
    else:
        with netCDF4.Dataset(source, "a") as root:
            pair = np.dtype([("a", "f4"), ("b", "i2")])
            made = root.createCompoundType(pair, "t") if kind == "compound" else root.createVLType("i4", "t")
            root.createVariable("odd", made, ("x",))
    with pytest.raises(GridtoolError, match=rf"odd \({kind}\); pass --vars plain "):
        gridtool.convert(source, tmp_path / "a.zarr")
    gridtool.convert(source, tmp_path / "a.zarr", vars="plain")


def test_attributes_of_such_types_keep_their_values_as_json(tmp_path):
    source = write_netcdf(tmp_path / "in.nc", {"x": ("x", [1, 2]), "v": ("x", [3.0, 4.0])})
    pair, ragged = np.dtype([("a", "f4"), ("b", "i2", 2)]), h5py.vlen_dtype("i4")
    with h5py.File(source, "a") as root:
        root["pair"], root["ragged"], root["opaque"] = pair, ragged, np.dtype("V2")
        root["v"].attrs.create("pairs", np.array([(1.5, (2, 3))], pair), dtype=root["pair"])
        root["v"].attrs.create("blob", np.array([b"ab"], "V2"), dtype=root["opaque"])
        runs = np.array([np.array([1], "i4"), np.array([2, 3], "i4")], ragged)
        root.attrs.create("runs", runs, dtype=root["ragged"])
    assert len(gridtool.convert(source, tmp_path / "a.nc").notes) == 3
    with netCDF4.Dataset(tmp_path / "a.nc") as root:
        assert json.loads(root["v"].pairs) == [{"a": 1.5, "b": [2, 3]}]
        assert (json.loads(root["v"].blob), json.loads(root.runs)) == (["6162"], [[1], [2, 3]])


def test_unchanged_chunks_pass_through_but_not_when_damaged(tmp_path):
    options = {"zlib": True, "complevel": 1, "chunksizes": (1, 90, 80)}
    source = write_netcdf(tmp_path / "in.nc", {"v": ("t y x", field(40, 90, 80), {}, options)})
    gridtool.convert(source, tmp_path / "a.nc", chunks="t=1,y=-1,x=-1")
    with h5py.File(source) as before, h5py.File(tmp_path / "a.nc") as after:
        assert before["v"].id.read_direct_chunk((3, 0, 0)) == after["v"].id.read_direct_chunk((3, 0, 0))
        offset = before["v"].id.get_chunk_info(3).byte_offset
    flip_bit(source, offset + 50)
    with pytest.raises(GridtoolError, match=r"v\[3:4, 0:90, 0:80\] is damaged"):
        gridtool.convert(source, tmp_path / "b.nc", chunks="t=1,y=-1,x=-1")


def test_a_netcdf_file_is_never_replaced(cli, tmp_path):
    for number in range(3):
        write_weather(tmp_path / f"{number}.nc", start=12 * number)
    before = files_in(tmp_path)
    assert "never replaces" in cli("convert", "0.nc", "1.nc", "2.nc", "--overwrite", status=2).stderr
    assert files_in(tmp_path) == before


def test_a_file_with_strings_can_be_open_elsewhere_in_the_process(tmp_path):
    """HDF5 crashes when a second handle on such a file is closed, so gridtool must not share the first."""
    path = write_netcdf(tmp_path / "a.nc", {"expver": ("t", ["0001"] * 9), "label": ("", "a")})
    program = f"""if True:
        import gridtool, netCDF4
        theirs = netCDF4.Dataset({str(path)!r})
        for _ in range(20):
            gridtool.open_grid({str(path)!r})["expver"][:]
        assert theirs["expver"][0] == "0001"
    """
    subprocess.run([sys.executable, "-c", program], check=True)
