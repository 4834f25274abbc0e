"""`--codec pcodec` and `--codec small`."""

import json
from itertools import count

import numpy as np
import pytest
import xarray as xr
import zarr
from numcodecs import AsType, PCodec

import gridtool
from gridtool.conversion.smallest import sample_boxes
from gridtool.formats.detect import open_path
from tests.support import files_in

pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs", "ignore:Consolidated metadata")
DIMS = ("time", "y", "x")


def weather(steps=6):
    """Tenths, blank at first, suit pcodec. A repeated pattern suits zstd."""
    random = np.random.default_rng(0)
    smooth = (random.integers(-3, 4, (steps, 40, 64)).cumsum(-1) * 0.1 + 280).astype("f4")
    smooth[0] = np.nan
    tiled = np.tile(random.random(256, "f4"), steps * 10).reshape(smooth.shape)
    time = np.datetime64("2020-01-01", "ns") + np.arange(steps) * np.timedelta64(1, "h")
    return xr.Dataset({"smooth": (DIMS, smooth), "tiled": (DIMS, tiled)}, {"time": time})


def saved(dataset, path):
    dataset.to_netcdf(path)
    return path


def manifest(store):
    return json.loads((store / "gridtool.json").read_text())


def by_zarr_python(path):
    array = zarr.open_array(path)
    try:
        return array[...]
    except TypeError:  # before 0.16.4, numcodecs refuses the buffers that it is handed in format 2
        assert array.metadata.zarr_format == 2
        chunks = [array.compressors[0].decode(it.read_bytes()) for it in sorted(path.glob("[0-9]"))]
        return np.concatenate(chunks)[: int(array.size)]


def codecs(store):
    return {name: it["codec"].split(":")[0] for name, it in manifest(store)["content"]["layouts"].items()}


@pytest.mark.parametrize("zarr_format", [3, 2])
def test_pcodec_keeps_every_bit_of_every_type(tmp_path, zarr_format):
    random, source = np.random.default_rng(0), zarr.open_group(tmp_path / "in.zarr", zarr_format=2)
    held = ["f2", "f4", "f8", ">f4", ">i8", "i2", "i4", "i8", "u2", "u4", "u8"]
    arrays = {
        it: np.frombuffer(random.bytes(700 * np.dtype(it).itemsize), it).copy()
        for it in [*held, "i1", "u1", "c8"]
    }
    for it in ("f2", "f4", "f8"):
        arrays[it][:400] = np.arange(400) * 0.1  # so that the odd ones are outliers of a pattern
        arrays[it][:3] = -0.0, np.inf, -np.inf
        arrays[it].view(f"u{it[1]}")[3:6] = np.iinfo(f"u{it[1]}").max - np.arange(3, dtype=f"u{it[1]}")
    arrays |= {"bool": random.random(700) < 0.5, "scalar": np.array(1.5)}
    arrays = {name.replace(">", "big_"): it for name, it in arrays.items()}
    for name, it in arrays.items():
        dims = {"_ARRAY_DIMENSIONS": ["x"][: it.ndim]}
        source.create_array(name, shape=it.shape, dtype=it.dtype, fill_value=None, attributes=dims)[...] = it
    store = tmp_path / "out.zarr"
    gridtool.convert(tmp_path / "in.zarr", store, codec="pcodec", chunks="x=512", zarr_format=zarr_format)

    assert {name for name, it in codecs(store).items() if it != "pcodec"} == {"i1", "u1", "c8", "bool"}
    with gridtool.open_grid(store, decode=False) as grid:
        for name, it in arrays.items():
            expected = it.astype(it.dtype.newbyteorder("=")).tobytes()
            assert np.asarray(by_zarr_python(store / name)).tobytes() == expected, name
            assert np.asarray(grid[name][...]).tobytes() == expected, name


@pytest.mark.parametrize("access", ["maps", "series"])
def test_small_picks_for_each_variable_whatever_the_machine(tmp_path, access):
    source, one, two = saved(weather(), tmp_path / "in.nc"), tmp_path / "1.zarr", tmp_path / "2.zarr"
    planned = gridtool.convert(source, one, codec="small", access=access, dry_run=True)
    done = gridtool.convert(source, one, codec="small", access=access, workers=1)
    gridtool.convert(source, two, codec="small", access=access, workers=3, max_memory="8GB")

    assert codecs(one) == {"smooth": "pcodec", "tiled": "zstd", "time": "zstd"}
    assert [it.codec for it in planned.variables] == [it.codec for it in done.variables]
    assert done.codec == "small" and files_in(one) == files_in(two)
    assert gridtool.convert(source, two, codec="small", access=access).status == "up to date"
    xr.testing.assert_equal(xr.open_zarr(one), weather())


@pytest.mark.parametrize("suffix", ["zarr", "icechunk"])
def test_edits_keep_the_choices_and_choose_for_new_variables(tmp_path, suffix):
    whole, store = weather(8), tmp_path / f"out.{suffix}"
    gridtool.convert(
        saved(whole[["tiled"]].isel(time=slice(6)), tmp_path / "a.nc"), store, codec="small", update=True
    )
    if suffix == "zarr":
        assert manifest(store)["version"] == 1
    whole["tiled"][6:] = whole["smooth"][6:].values
    result = gridtool.convert(saved(whole, tmp_path / "b.nc"), store, update=True)

    chosen = {it.name: it.codec.split(":")[0] for it in result.variables}
    assert (result.codec, chosen["tiled"], chosen["smooth"]) == ("small", "zstd", "pcodec")
    xr.testing.assert_equal(xr.open_dataset(store, engine="gridtool"), whole)
    if suffix == "zarr":
        assert manifest(store)["version"] == 2


@pytest.mark.parametrize("codec", ["small", "pcodec"])
def test_a_stack_grows_with_its_statistics(tmp_path, codec):
    whole, store = weather(8), tmp_path / "out.zarr"
    for name, steps in {"a.nc": slice(6), "b.nc": slice(6, 8)}.items():
        source = saved(whole.isel(time=steps), tmp_path / name)
        gridtool.convert(source, store, codec=codec, stack="smooth,tiled", append=True)
    stack = next(it for it in xr.open_zarr(store).values() if it.ndim == 4)
    np.testing.assert_array_equal(stack[:, 0], whole["smooth"])


@pytest.mark.parametrize("dest, cause", [("out.nc", "NetCDF readers lack it"), ("out.raw", "no codec")])
@pytest.mark.parametrize("codec", ["small", "pcodec"])
def test_other_formats_refuse_it(tmp_path, dest, cause, codec):
    with pytest.raises(gridtool.GridtoolError, match=cause):
        gridtool.convert(saved(weather(), tmp_path / "in.nc"), tmp_path / dest, codec=codec)


@pytest.mark.parametrize("codec", ["small:3", "pcodec:13", "pcodec:0", "zstd:12"])
def test_levels_are_checked(tmp_path, codec):
    with pytest.raises(gridtool.GridtoolError, match="pcodec from 1 to 12"):
        gridtool.convert(saved(weather(), tmp_path / "in.nc"), tmp_path / "out.zarr", codec=codec)


def test_info_shows_each_codec(tmp_path):
    gridtool.convert(saved(weather(), tmp_path / "in.nc"), tmp_path / "out.zarr", codec="small")
    found = {name: it["codec"] for name, it in gridtool.info(tmp_path / "out.zarr")["variables"].items()}
    assert found == {"smooth": "pcodec:9", "tiled": "zstd:5", "time": "zstd:5"}


def test_a_sample_of_histories_decodes_few_maps(tmp_path):
    names = ["time", "y", "x"]
    group = zarr.open_group(tmp_path / "huge.zarr")
    group.create_array(
        "a", shape=(90_000, 700, 1400), chunks=(1, 700, 1400), dtype="f4", dimension_names=names
    )
    array = open_path(tmp_path / "huge.zarr").variables["a"].data
    boxes = sample_boxes(array, (90_000, 2, 2))
    assert sum(map(array.touched_bytes, boxes)) < 100e6
    assert boxes[0][0].start < 20_000 and boxes[-1][0].start > 70_000


@pytest.mark.parametrize("zarr_format", [3, 2])
def test_others_pcodec_is_read_and_a_short_chunk_is_damage(tmp_path, zarr_format):
    values, store = weather()["smooth"].values, tmp_path / "theirs.zarr"
    codec = {"serializer": {"name": "numcodecs.pcodec", "configuration": {}}, "compressors": None}
    zarr.open_group(store, zarr_format=zarr_format).create_array(
        "a", data=values, chunks=(4, 40, 64), **(codec if zarr_format == 3 else {"compressors": PCodec()})
    )
    with gridtool.open_grid(store, decode=False) as grid:
        assert grid["a"][...].tobytes() == values.tobytes()
    (store / "a" / ("c/0/0/0" if zarr_format == 3 else "0.0.0")).write_bytes(PCodec().encode(values[:3]))
    with gridtool.open_grid(store) as grid, pytest.raises(gridtool.GridtoolError, match="10,240 numbers"):
        grid["a"][...]


def test_others_pcodec_is_read_behind_a_filter(tmp_path):
    values, group = np.arange(500.0), zarr.open_group(tmp_path / "a.zarr", zarr_format=2)
    group.create_array("a", data=values, filters=[AsType("i2", "f8")], compressors=PCodec())
    with gridtool.open_grid(tmp_path / "a.zarr", decode=False) as grid:
        np.testing.assert_array_equal(grid["a"][...], values)


def test_damage_is_found_and_repaired(tmp_path):
    source, store = saved(weather(), tmp_path / "in.nc"), tmp_path / "out.zarr"
    gridtool.convert(source, store, codec="small")
    pytest.importorskip("pyeclib")
    gridtool.protect(store)
    sound, shard = files_in(store), store / "smooth/c/0/0/0"
    shard.write_bytes(b"x" + shard.read_bytes()[1:])
    assert not gridtool.verify(store).ok
    gridtool.verify(store, repair=True)
    assert files_in(store) == sound and gridtool.verify(store, against=source).ok


@pytest.mark.parametrize(
    "dest, options, is_named",
    [
        ("a.zarr", {}, True),
        ("a.zarr", {"codec": "small"}, False),
        ("a.zarr", {"codec": "none"}, False),
        ("a.zarr", {"stack": "a"}, False),
        ("a.raw", {}, False),
    ],
)
def test_a_store_larger_than_its_source_names_small(tmp_path, dest, options, is_named):
    values = np.random.default_rng(0).integers(16, size=(4, 400, 400)) * np.float32(0.1)
    source = xr.Dataset({"a": (DIMS, values.astype("f4"))}, {"time": weather(4).time})
    source.to_netcdf(tmp_path / "in.nc", encoding={"a": {"zlib": True, "complevel": 1, "shuffle": False}})
    notes = gridtool.convert(tmp_path / "in.nc", tmp_path / dest, **options).notes
    assert any("--codec small" in it for it in notes) == is_named


def test_a_cap_that_fitted_is_not_refused_for_what_sampling_leaves(tmp_path, monkeypatch):
    monkeypatch.setattr("gridtool.conversion.budget.resident_bytes", count(0, 10**9).__next__)
    source = saved(weather(), tmp_path / "in.nc")
    gridtool.convert(source, tmp_path / "a.zarr", codec="small", max_memory="1GB")
    assert codecs(tmp_path / "a.zarr")["smooth"] == "pcodec"
