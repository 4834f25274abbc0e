"""An index of grids gives what its files give, and never what they gave once."""

import json
import os
import pickle
import random
import shutil
from pathlib import Path

import netCDF4
import numpy as np
import pytest

import gridtool
from gridtool import GridtoolError
from gridtool.formats.index.catalog import Catalog
from gridtool.formats.index.pages import Body
from gridtool.formats.schema import describe
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.sources import Opening, prepare
from tests.formats import grib_messages
from tests.servers import S3
from tests.support import (
    HOURS,
    assert_same_bits,
    field,
    files_in,
    flip_bit,
    stored_by_netcdf4,
    write_netcdf,
    write_weather,
)
from tests.web_server import WebServer

RELEASED = Path(__file__).parent.parent / "released" / "grid-index-1"


def plain(folder, **options):
    return [write_weather(folder / f"{n}.nc", 2, 2 * n, seed=n, **options) for n in (0, 1, 3)]


def awkward(folder):
    """Unequal lengths, packing and epochs, a static field, text, a series, a scalar, and an overlap."""
    paths = []
    for n, (start, steps) in enumerate([(4, 3), (0, 2), (2, 3)]):
        packing = {"scale_factor": 0.5 + n, "_FillValue": np.int16(-1)}
        variables = {
            "time": ("time", np.arange(steps), {"units": f"hours since 2000-01-01 {start}:00"}),
            "lat": ("lat", [1.0, 2, 3]),
            "t2m": ("time lat lon", field(steps, 3, 4, seed=n, dtype="i2"), packing, {"zlib": True}),
            "msl": ("time lat lon", field(steps, 3, 4, seed=n, dtype=">f4"), {}, {"endian": "big"}),
            "height": ("lat lon", field(3, 4)),
            "words": ("time lat", np.full((steps, 3), f"é{n}")),
            "mean": ("time", field(steps, seed=n)),
            "run": ("", np.float32(n)),
        }
        paths.append(write_netcdf(folder / f"{n}.nc", variables, attrs={"history": str(n)}))
    return paths


def tiles(folder):
    def tile(step, row):
        values = field(1, 2, 4, seed=step + 2 * row, dtype="i2")
        variables = {"time": ("time", [step], HOURS), "lat": ("lat", [2.0 * row, 2 * row + 1])}
        return write_netcdf(folder / f"{step}{row}.nc", variables | {"t2m": ("time lat lon", values)})

    return [tile(0, 0), tile(0, 1), tile(1, 0)]


def versions(folder):
    values = field(2, 2, 2, 2)
    values[0, 1] = values[1, 0] = np.nan
    grid = {"latitude": ("latitude", [0.0, 1]), "longitude": ("longitude", [0.0, 1])}
    both = {"expver": ("expver", [1, 5]), "t2m": ("time expver latitude longitude", values)}
    final = {"t2m": ("time latitude longitude", field(2, 2, 2))}
    return [
        write_netcdf(folder / f"{n}.nc", grid | {"time": ("time", [2 * n, 2 * n + 1], HOURS)} | it)
        for n, it in enumerate([final, both])
    ]


def grib(folder):
    for hour in (0, 6):
        messages = [
            grib_messages.aloft("t", level, dataTime=100 * hour) for level in (500, 850)[: 2 - hour // 6]
        ]
        grib_messages.write(
            folder / f"{hour}.grib", [*messages, grib_messages.field(dataTime=100 * hour, shortName="2t")]
        )
    return sorted(folder.glob("*.grib"))


def outcome(paths, **options):
    try:
        dataset = prepare(paths, Recipe.parse(**options), Opening(in_full=True)).dataset
    except GridtoolError:
        return None, {}
    values = {name: it.data.read() for name, it in dataset.variables.items()}
    return (describe(dataset), list(values), dataset.notes), values


RECIPES = [
    {},
    {"isel": {"time": "1"}},
    {"vars": "t2m", "rename": {"time": "when"}, "isel": {"when": "0:2"}},
    {"drop": "msl", "unpack": True},
    {"vars": "lat"},
    {"overlap": "last", "fill_gaps": True},
    {"stack": "t2m"},
]


@pytest.mark.filterwarnings("ignore:endian")
@pytest.mark.parametrize(
    ("write", "options"),
    [
        (plain, {}),
        (lambda folder: plain(folder, format="NETCDF3_CLASSIC", unlimited=["time"]), {}),
        (awkward, {"overlap": "first"}),
        (tiles, {"fill_gaps": True}),
        (versions, {}),
        (grib, {}),
    ],
)
def test_an_index_gives_what_its_files_give(tmp_path, write, options):
    paths, out = write(tmp_path), tmp_path / "all.gidx"
    gridtool.index(paths, out=out, **options)
    assert outcome([out])[0]
    for recipe in RECIPES:
        found, expected = outcome([out], **recipe), outcome(paths, **options | recipe)
        assert found[0] == expected[0], recipe
        assert_same_bits(found[1], expected[1])


@pytest.fixture
def archive(tmp_path):
    (folder := tmp_path / "archive" / "days").mkdir(parents=True)
    paths = plain(folder)
    gridtool.index(folder / "*.nc", out=folder.parent / "all.gidx")
    return folder.parent / "all.gidx", paths


def edit(path):
    before = path.stat()
    with netCDF4.Dataset(path, "r+") as file:
        file["msl"][1, 1, 1] = 1e5
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def test_commands_take_an_index_alone_or_among_files(archive, tmp_path):
    index, paths = archive
    later = write_weather(tmp_path / "later.nc", 2, 8)
    for n, (ours, theirs) in enumerate(
        [([index], paths), ([index, later], [*paths, later]), ([index, *paths], paths)]
    ):
        gridtool.convert(ours, a := tmp_path / f"a{n}.zarr")
        gridtool.convert(theirs, b := tmp_path / f"b{n}.zarr")
        assert files_in(a) == files_in(b)
    assert gridtool.verify(index).ok
    assert gridtool.verify(a, against=index).ok
    assert gridtool.info(index)["points_at"] == {str(paths[0].parent): 3}
    grid = gridtool.open_grid(index)
    for copy in (
        pickle.loads(pickle.dumps(grid))["t2m"],
        pickle.loads(pickle.dumps(prepare([index]).dataset)).variables["t2m"].data.read(),
    ):
        assert (copy[2:4] == stored_by_netcdf4(paths[1])["t2m"]).all()


@pytest.mark.parametrize("spoil", [edit, Path.unlink])
@pytest.mark.parametrize("options", [{}, {"overlap": "first"}])
def test_only_reads_of_a_changed_file_fail(archive, tmp_path, spoil, options):
    index, paths = archive
    gridtool.convert(index, tmp_path / "a.zarr", **options)
    opened = gridtool.open_grid(index, **options)
    opened["t2m"][:]
    spoil(paths[1])
    for grid in (opened, gridtool.open_grid(index, **options)):
        assert (grid["t2m"][:2] == stored_by_netcdf4(paths[0])["t2m"]).all()
        with pytest.raises(GridtoolError, match=r"1\.nc .*run `gridtool index .*all\.gidx`"):
            grid["t2m"][2]
    with pytest.raises(GridtoolError, match=r"1\.nc"):
        gridtool.convert(index, tmp_path / "a.zarr", **options)
    assert not gridtool.verify(index).ok
    assert gridtool.index(index, check=True)["files"][0]["status"] == "stale"


def test_a_second_run_reads_only_what_is_new(archive):
    index, paths = archive
    before = index.stat()
    assert gridtool.index(index)["files"][0]["status"] == "current"
    assert index.stat().st_ino == before.st_ino
    edit(paths[1])
    paths[2].unlink()
    added = write_weather(paths[0].with_name("2.nc"), 2, 4)
    (entry,) = gridtool.index(index)["files"]
    assert [entry[it] for it in ("read", "added", "changed", "removed")] == [
        2,
        *([str(it)] for it in (added, *paths[1:])),
    ]
    assert outcome([index])[0] == outcome([*paths[:2], added])[0]
    added.write_bytes(added.read_bytes()[:900])
    kept = index.read_bytes()
    with pytest.raises(GridtoolError, match=r"2\.nc"):
        gridtool.index(index)
    assert index.read_bytes() == kept


@pytest.mark.parametrize("lons", [16, 40_000])
def test_a_plain_copy_works_until_it_is_edited(tmp_path, lons):
    (tmp_path / "a").mkdir()
    path = write_weather(tmp_path / "a" / "x.nc", 2, lons=lons)
    gridtool.index(path, out=tmp_path / "a" / "all.gidx")
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copyfile)
    assert gridtool.verify(copy / "all.gidx").ok
    write_weather(copy / "x.nc", 2, start=7, lons=lons)
    with pytest.raises(GridtoolError, match="has changed"):
        gridtool.open_grid(copy / "all.gidx")["t2m"][0]


def test_a_file_uses_its_own_index_while_that_is_current(tmp_path, monkeypatch):
    path, other = grib(tmp_path)
    expected = outcome([path])
    gridtool.index(path)
    with monkeypatch.context() as patch:
        patch.setattr("gridtool.formats.grib.fields.scan", None)
        assert outcome([path])[0] == expected[0]
        assert_same_bits(
            outcome([path], vars="t")[1], {it: expected[1][it] for it in outcome([path], vars="t")[1]}
        )
    shutil.copy(other, path)
    assert_same_bits(outcome([path])[1], outcome([other])[1])


def test_on_a_web_server(archive, tmp_path):
    index, paths = archive
    server = WebServer(index.parent)
    try:
        expected = outcome(paths)[1]
        assert_same_bits(
            {"t2m": gridtool.open_grid(f"{server.url}/all.gidx")["t2m"][:]}, {"t2m": expected["t2m"]}
        )
        gridtool.index(
            [f"{server.url}/days/{it.name}?token=SECRET" for it in paths], out=tmp_path / "web.gidx"
        )
        assert b"SECRET" not in (tmp_path / "web.gidx").read_bytes()
        assert_same_bits(outcome([tmp_path / "web.gidx"])[1], expected)
        rewrite(index, lambda data: data.replace(b"days/0.nc", b"/tmp/0.nc"))
        with pytest.raises(GridtoolError, match="remote and points at the local file"):
            gridtool.open_grid(f"{server.url}/all.gidx")["t2m"][0]
    finally:
        server.close()


def rewrite(index, change):
    """With checksums that fit."""
    pages, body = Catalog.open(index).body, Body()
    body.data = change(bytearray(pages.read(0, pages.nbytes)))
    index.write_bytes(b"".join(body.stored(pages.header)))


def test_damage_and_newer_versions_are_refused(archive):
    index, paths = archive
    flip_bit(index)
    with pytest.raises(gridtool.DamageError):
        gridtool.open_grid(index)
    assert gridtool.index(paths, out=index)["files"][0]["status"] == "rebuilt"
    flip_bit(index, 8)
    with pytest.raises(GridtoolError, match="upgrade gridtool"):
        gridtool.index(paths, out=index)


@pytest.mark.filterwarnings("ignore")
def test_a_made_up_index_gives_only_our_errors(tmp_path):
    gridtool.index(awkward(tmp_path), out=(index := tmp_path / "all.gidx"), overlap="first", drop="words")
    sound, chance = index.read_bytes(), random.Random(0)

    def mutated(data):
        digits = [at for at, it in enumerate(data) if it in b"0123456789\0"]
        for _ in range(2):
            data[chance.choice(digits)] = chance.choice(b"0123456789\1\2\xff")
        return data

    for trial in range(int(os.environ.get("FUZZ_TRIALS", 60))):
        index.write_bytes(sound)
        rewrite(index, mutated)
        try:
            grid = gridtool.open_grid(index, **{"overlap": "last"} if trial % 4 == 0 else {})
            json.dumps(grid.notes)
            for variable in grid.variables.values():
                variable[...]
        except (GridtoolError, OSError):
            pass


def test_version_1_opens():
    grid = gridtool.open_grid(RELEASED / "all.gidx", decode=False)
    expected = [stored_by_netcdf4(it) for it in sorted(RELEASED.glob("*.nc"))]
    for name in ("time", "t2m", "msl"):
        assert (grid[name][:] == np.concatenate([it[name] for it in expected])).all()
    assert gridtool.open_grid(RELEASED / "all.gidx", overlap="last").dims == grid.dims


def test_in_a_bucket(archive, tmp_path, monkeypatch):
    (index, paths), server = archive, S3()
    try:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        client, expected = server.client(), outcome(paths)[1]
        client.create_bucket(Bucket="indexed")
        for it in (index, *paths):
            client.put_object(Bucket="indexed", Key=str(it.relative_to(tmp_path)), Body=it.read_bytes())
        outs = ["s3://indexed/new.gidx", tmp_path / "far.gidx"]
        for out in outs:
            gridtool.index("s3://indexed/archive/days/*.nc", out=out)
            assert gridtool.index(out)["files"][0]["status"] == "current"
        for out in ("s3://indexed/archive/all.gidx", *outs):
            assert (gridtool.open_grid(out)["t2m"][:] == expected["t2m"]).all()
        edit(paths[1])
        client.put_object(Bucket="indexed", Key="archive/days/1.nc", Body=paths[1].read_bytes())
        for out in ("s3://indexed/archive/all.gidx", *outs):
            with pytest.raises(GridtoolError, match=r"1\.nc has changed"):
                gridtool.open_grid(out)["t2m"][2]
    finally:
        server.close()


def test_the_last_file_may_be_longer_than_the_evenly_spaced_ones(tmp_path):
    values = field(13, 3)
    paths = [
        write_netcdf(
            tmp_path / f"{start}.nc",
            {
                "time": ("time", np.arange(start, stop), HOURS),
                "v": ("time x", values[start:stop], {}, {"zlib": True}),
            },
        )
        for start, stop in ((0, 2), (2, 4), (4, 13))
    ]
    gridtool.index(paths, out=tmp_path / "all.gidx")
    with gridtool.open_grid(tmp_path / "all.gidx") as grid:
        for key in 12, slice(7, 9), ([1, 12], [0, 2]):
            np.testing.assert_array_equal(grid["v"][key], values[key])
