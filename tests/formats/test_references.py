"""Kerchunk references: written for plain xarray, and read from anyone."""

import base64
import gzip
import json
import random
import shutil
from contextlib import closing, suppress

import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool import GridtoolError
from gridtool.indexing.references import index_references
from gridtool.io.paths import locate
from gridtool.recipe.sources import open_sources
from tests.formats import grib_messages
from tests.support import HOURS, assert_same_bits, field, stored_by_netcdf4, write_netcdf, write_weather
from tests.web_server import WebServer


def write(sources, out, check=False, **recipe):
    return index_references(sources, out, check, **recipe)["status"]


def by_xarray(path, **options):
    return xr.open_dataset("reference://", engine="zarr", storage_options={"fo": str(path)}, **options)


def values(path):
    with closing(open_sources(locate(path))) as dataset:
        assert not dataset.unreadable
        return {name: it.data.read() for name, it in dataset.variables.items()}


def day(path, start, steps=4, attrs=(), dtype="f4", units=HOURS, **options):
    times = ("time", np.arange(start, start + steps, dtype="i4"), units)
    cells = ("time y x", field(steps, 3, 5, seed=start, dtype=dtype), attrs, options)
    return write_netcdf(path, {"time": times, "v": cells})


@pytest.mark.parametrize("options", [{}, {"format": "NETCDF3_64BIT_OFFSET", "unlimited": ["time"]}])
def test_xarray_finds_the_values_of_unequal_files(tmp_path, options):
    paths = [write_weather(tmp_path / f"{n}.nc", 3 + n, 3 * n, seed=n, **options) for n in (0, 1)]
    write(paths, out := tmp_path / "all.json")
    for decode in True, False:
        expected = xr.concat([xr.load_dataset(it, decode_cf=decode) for it in paths], "time")
        xr.testing.assert_identical(by_xarray(out, decode_cf=decode).load(), expected)
    assert_same_bits(values(out), {name: it.values for name, it in expected.variables.items()})
    assert json.loads(out.read_text())["refs"]["msl/3.0.0"][0] == str(paths[1])


def test_rebased_times_and_big_endian_cells(tmp_path):
    options = {"dtype": ">f4", "endian": "big", "zlib": True, "chunksizes": (2, 2, 5)}
    later = {"units": "hours since 2000-01-01 08:00"}
    paths = [day(tmp_path / "a.nc", 0, **options), day(tmp_path / "b.nc", 0, 3, units=later, **options)]
    write(paths, out := tmp_path / "all.json")
    xr.testing.assert_identical(by_xarray(out).load(), xr.concat(map(xr.load_dataset, paths), "time"))


@pytest.mark.parametrize("options", [{}, {"zlib": True, "chunksizes": (1, 3, 5)}])
@pytest.mark.parametrize("recipe", [{"overlap": "last"}, {"overlap": "first", "isel": "time=1:5"}])
def test_overlaps_and_selections(tmp_path, options, recipe):
    paths = [day(tmp_path / f"{n}.nc", n, **options) for n in (0, 2)]
    write(paths, out := tmp_path / "all.json", **recipe)
    expected = xr.concat(map(xr.load_dataset, paths), "time").drop_duplicates("time", keep=recipe["overlap"])
    xr.testing.assert_identical(
        by_xarray(out).load(), expected.isel(time=slice(1, 5)) if "isel" in recipe else expected
    )


def test_members_with_a_gap(tmp_path):
    cells, paths = field(2, 2, 3, 5), []
    for member, time in (0, 0), (0, 1), (1, 0):
        number = ("", member, {"standard_name": "realization"})
        values = ("time y x", cells[member, time : time + 1], {"coordinates": "number"})
        variables = {"time": ("time", [time], HOURS), "number": number, "v": values}
        paths.append(write_netcdf(tmp_path / f"{member}{time}.nc", variables))
    write(paths, out := tmp_path / "all.json", fill_gaps=True)
    cells[1, 1] = np.nan
    np.testing.assert_array_equal(by_xarray(out)["v"].transpose("number", "time", ...), cells)


def test_a_contiguous_variable_is_read_in_part(tmp_path):
    cells = np.arange(2**19, dtype=">i4").reshape(512, -1)
    (tmp_path / "cells.bin").write_bytes(cells.tobytes())
    refs = {"v/.zarray": array([500, 1024], [256, 1024], ">i4")}
    refs |= {f"v/{n}.0": ["cells.bin", n << 20, 1 << 20] for n in (0, 1)}
    (path := tmp_path / "refs.json").write_text(json.dumps(refs))
    assert (values(path)["v"] == cells[:500]).all()
    assert gridtool.info(path)["variables"]["v"]["chunks"] is None


def test_text_scalars_and_chunks_never_written(tmp_path):
    import netCDF4

    path = write_netcdf(tmp_path / "a.nc", {"s": ("y", ["é", "", "c"]), "k": ("", 2.5), "x": ("x", [1, 2])})
    with netCDF4.Dataset(path, "a") as root:
        for name, fill in ("plain", None), ("filled", -1):
            inner = root.createGroup("g").createVariable(
                name, "i2", ("y", "x"), chunksizes=(1, 2), fill_value=fill
            )
            inner[1] = 7
    write(path, out := tmp_path / "a.json")
    assert_same_bits(values(out), expected := stored_by_netcdf4(path))
    assert by_xarray(out)["s"].values.tolist() == ["é", "", "c"]
    inner = xr.open_dataset(
        "reference://g", engine="zarr", storage_options={"fo": str(out)}, decode_cf=False, consolidated=False
    )
    assert all((inner[it].values == expected[f"g/{it}"]).all() for it in ("plain", "filled"))


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({"chunksizes": (1, 3, 5)}, {"chunksizes": (2, 3, 5)}, "different chunks"),
        ({"chunksizes": (3, 3, 5)}, {"chunksizes": (3, 3, 5)}, "cuts through"),
        ({"zlib": True}, {"chunksizes": (4, 3, 5)}, "different codecs"),
        ({"attrs": {"scale_factor": 2.0}}, {"attrs": {"scale_factor": 3.0}}, "pack it differently"),
        ({}, {"dtype": ">f4", "endian": "big"}, "byte orders"),
    ],
)
def test_what_cannot_be_expressed_is_refused(tmp_path, first, second, cause):
    paths = [day(tmp_path / "a.nc", 0, **first), day(tmp_path / "b.nc", 4, **second)]
    with pytest.raises(GridtoolError, match=f"express v: .*{cause}"):
        write(paths, tmp_path / "all.json")
    assert sorted(tmp_path.iterdir()) == paths


def test_archives_and_signed_urls_are_refused(tmp_path):
    path, out = day(tmp_path / "a.nc", 0), tmp_path / "a.json"
    with pytest.raises(GridtoolError, match="inside an archive"):
        write(shutil.make_archive(tmp_path / "a", "tar", tmp_path, path.name), out)
    with closing(WebServer(tmp_path)) as web:
        with pytest.raises(GridtoolError, match="secret") as refusal:
            write(f"{web.url}/a.nc?token=hush", out)
        assert "hush" not in str(refusal.value)
        write(f"{web.url}/a.nc", out)
        assert_same_bits(values(f"{web.url}/a.json"), stored_by_netcdf4(path))
        write(path, out)
        with pytest.raises(GridtoolError, match="remote and points at the local file"):
            values(f"{web.url}/a.json")


def test_reruns_and_changed_files(tmp_path):
    path, out = day(tmp_path / "a.nc", 0), tmp_path / "a.json"
    assert [write(path, out, check) for check in (True, False, False)] == ["missing", "built", "current"]
    day(path, 0, 5)
    with pytest.raises(GridtoolError, match=r"a\.nc changed since"):
        values(out)
    assert [write(path, out, check) for check in (True, False, True)] == ["stale", "rebuilt", "current"]
    with pytest.raises(GridtoolError, match="not references"):
        write(path, day(tmp_path.with_suffix(".nc"), 0))
    with pytest.raises(GridtoolError):
        gridtool.convert(out, path, overwrite=True)
    assert gridtool.info(tmp_path)["kind"] == "netcdf"
    path.unlink()
    assert gridtool.info(out)["points_at"] == {str(tmp_path): 1}
    with pytest.raises(GridtoolError, match=r"a\.nc is missing"):
        values(out)


def array(shape, chunks, dtype="<i2", **more):
    plain = {"compressor": None, "filters": None, "fill_value": None, "order": "C", "zarr_format": 2}
    return plain | {"shape": shape, "chunks": chunks, "dtype": dtype} | more


@pytest.fixture
def foreign(tmp_path):
    (tmp_path / "cells.bin").write_bytes(np.arange(6, dtype="<i2").tobytes())
    refs = {
        ".zgroup": '{"zarr_format": 2}',
        "g/a/.zarray": array([6], [2]),
        "b/.zarray": array([12], [6]),
        "b/0": ["{{f(name='cells')}}"],
        "b/1": "base64:" + base64.b64encode(bytes(12)).decode(),
        "s/.zarray": array([2], [2], "|O", filters=[{"id": "json2"}]),
        "s/0": '["x","y","|O",[2]]',
    }
    generator = {"key": "g/a/{{i}}", "url": "{{u}}", "offset": "{{(2 - i) * 4}}", "length": "4"}
    templates = {"u": f"file://{tmp_path}/cells.bin", "f": "{{name}}.bin"}
    return {
        "version": 1,
        "templates": templates,
        "gen": [generator | {"dimensions": {"i": {"stop": 3}}}],
        "refs": refs,
    }


def test_templates_inline_chunks_and_whole_files(tmp_path, foreign):
    (path := tmp_path / "refs.gz").write_bytes(gzip.compress(json.dumps(foreign).encode()))
    found = {name: it.tolist() for name, it in values(path).items()}
    assert found == {"g/a": [4, 5, 2, 3, 0, 1], "b": [*range(6), *[0] * 6], "s": ["x", "y"]}
    (tmp_path / "cells.bin").write_bytes(bytes(10))
    with pytest.raises(GridtoolError, match=r"cells\.bin is truncated|is damaged"):
        values(path)


@pytest.mark.parametrize("url", ["{{u.__class__}}", "{{open('x')}}", "{{9 ** 9 ** 9}}", "{% if u %}{{u}}"])
def test_a_template_runs_no_code(tmp_path, foreign, url):
    foreign["refs"]["b/0"] = [url]
    (path := tmp_path / "refs.json").write_text(json.dumps(foreign))
    with pytest.raises(GridtoolError, match="template"):
        values(path)


def test_version_0_with_grib_messages(tmp_path):
    grib_messages.write(path := tmp_path / "a.grib2", [grib_messages.field(shortName="2t")])
    expected = max(values(path).values(), key=np.size).reshape(-1)
    shape, codec = [expected.size], {"id": "grib", "var": "t2m", "dtype": "float64"}
    refs = {
        "t/.zarray": array(shape, shape, "<f8", filters=[codec]),
        "t/0": [str(path), 0, path.stat().st_size],
    }
    (out := tmp_path / "refs.txt").write_text(json.dumps(refs))
    assert (values(out)["t"].astype("f4") == expected).all()


def test_garbled_references_give_only_our_errors(tmp_path, foreign):
    chance, path = random.Random(0), tmp_path / "refs.json"
    junk = [None, -1, 0, 2**70, 1.5, "", "{{", "base64:!", [], [0], {}, ["none", 1, 2], "|O"]
    for _ in range(60):
        node = top = json.loads(json.dumps(foreign))
        while True:
            key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (isinstance(node[key], dict | list) and node[key] and chance.random() < 0.85):
                break
            node = node[key]
        node[key] = chance.choice(junk)
        path.write_text(json.dumps(top))
        with suppress(GridtoolError), closing(open_sources([path])) as dataset:
            for it in dataset.variables.values():
                it.data.read(tuple(slice(0, min(n, 12)) for n in it.shape))
