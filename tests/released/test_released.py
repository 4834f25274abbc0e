"""What a release stored opens whole, verifies, is repaired, grows and resumes. See `write.py`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import xxhash
from PIL import Image

import gridtool
from gridtool.recipe.computing import statistics
from tests.support import (
    assert_close,
    assert_same_bits,
    files_in,
    flip_bit,
    physical_by_xarray,
    stored_by_netcdf4,
)

RELEASE = Path(__file__).parent / "0.1.0"
DAYS = [f"inputs/day{day}.nc" for day in range(3)]
STACK = {"stack": "t2m,msl", "accumulate": "t2m=2", "scale": "msl=0.01", "keepbits": 12, "overlap": "first"}
APPENDED = ["appended-v3.zarr", "appended-v2.zarr", "appended-maps.raw"]
SOURCES = {
    **dict.fromkeys(["v3.zarr", "v2.zarr", "maps.raw", "series.raw", "stack.zarr"], DAYS[:1]),
    **dict.fromkeys(APPENDED, DAYS[:2]),
    **dict.fromkeys(["files.pack", "pixels.pack"], "inputs/photos"),
    "groups.zarr": "inputs/groups.nc",
    "table.zarr": "table.csv",
}
PHOTOS = {"cat/1.png": 0, "cat/2.png": 0, "dog/1.png": 1, "loose.png": -1}
RECORDS = {
    "corpus.jsonl": ['{"n": 0}', '{"n": 1}', '{"n": "é"}'],
    "notes.txt": ["café", "", "last"],
    "wide.txt": ["één", "twee"],
    "table.csv": ['1,"a,\nb",0.5', "2,c,", "3,c,2.5"],
    "bare.csv": ["a;b", "c;d"],
}


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "copy"))


def physical(days, name):
    return np.concatenate([physical_by_xarray(day)[name] for day in days])


def assert_holds(store, days):
    with gridtool.open_grid(store) as grid:
        for name in ("time", "t2m", "msl"):
            assert_close(grid[name][:], physical(days, name))
        assert grid["t2m"].attrs["units"] == "K"
        assert not grid.notes


def assert_holds_stack(days):
    t2m, msl = physical(days, "t2m"), physical(days, "msl")
    sums = np.concatenate([t2m[:1] * np.nan, t2m[1:] + t2m[:-1]])
    with gridtool.open_grid("stack.zarr") as grid:
        assert grid["channel"][:].tolist() == ["t2m", "msl"]
        np.testing.assert_allclose(grid["data"][:], np.stack([sums, msl / 100], 1), rtol=2**-12)
        np.testing.assert_allclose(grid["channel_mean"][:], np.nanmean(grid["data"][:], (0, 2, 3)), rtol=1e-6)


@pytest.mark.parametrize("store", SOURCES)
def test_a_store_verifies_until_a_bit_flips(store):
    assert gridtool.verify(store, against=SOURCES[store]).ok
    assert gridtool.info(store)
    stored = [path for path in Path(store).rglob("*") if path.is_file() and "json" not in path.name]
    flip_bit(max((path for path in stored if path.name[0] not in ".g"), key=lambda it: it.stat().st_size))
    assert not gridtool.verify(store).ok


@pytest.mark.parametrize("store", ["v3.zarr", "v2.zarr", "maps.raw", "series.raw", *APPENDED])
def test_a_store_reads_and_grows(store):
    assert_holds(store, SOURCES[store])
    assert gridtool.convert(DAYS, store, append=True).status == "appended"
    assert_holds(store, DAYS)
    assert gridtool.verify(store, against=DAYS).ok
    if store.endswith(".zarr"):
        assert_close(xr.open_zarr(store).t2m.values, physical(DAYS, "t2m"))


def test_a_stack_reads_and_grows_under_its_own_options_only():
    assert_holds_stack(DAYS[:1])
    with pytest.raises(gridtool.GridtoolError, match="--accumulate"):
        gridtool.convert(DAYS, "stack.zarr", append=True, **STACK | {"accumulate": None})
    gridtool.convert(DAYS, "stack.zarr", append=True, **STACK)
    assert_holds_stack(DAYS)
    assert_has_later_statistics("stack.zarr", slice(None))


def assert_has_later_statistics(store, steps):
    with gridtool.open_grid(store) as grid:
        data, axes = grid["data"][steps].astype("f8"), (0, 2, 3)
        np.testing.assert_allclose(grid["channel_diff_std"][:], np.nanstd(np.diff(data, axis=0), axes))
        np.testing.assert_array_equal(grid["channel_max"][:], np.nanmax(data, axes))


def test_stored_moments_are_built_on(monkeypatch):
    store = Path(shutil.copytree(RELEASE.parent / "moments-1/stack.raw", "stack.raw"))
    with monkeypatch.context() as patch:
        patch.setattr(statistics.Tally, "_measure", None)  # which would read the old steps again
        gridtool.convert(DAYS[1:], store, stack="t2m,msl", append=True)
    assert_has_later_statistics(store, slice(6))
    assert gridtool.verify(store, against=DAYS).ok


def test_stored_terms_are_known_again():
    store = shutil.copytree(RELEASE.parent / "terms-1/sums.raw", "sums.raw")
    options = {"vars": "t2m", "accumulate": "t2m=2", "update": True}
    assert gridtool.convert(DAYS[1], store, **options).status == "up to date"


def test_a_stack_without_a_record_of_its_terms_is_updated_from_its_start():
    gridtool.convert(DAYS[:2], "stack.zarr", append=True, **STACK)
    with pytest.raises(gridtool.GridtoolError, match="give the files for"):
        gridtool.convert(DAYS[0], "stack.zarr", update=True, **STACK)
    for days in DAYS[:2], DAYS[1:]:
        gridtool.convert(days, "stack.zarr", update=True, **STACK)
    assert_holds_stack(DAYS)


def test_a_stack_without_the_later_statistics_is_up_to_date(monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(statistics, "STATISTICS", dict(list(statistics.STATISTICS.items())[:3]))
        gridtool.convert(DAYS[0], "old.zarr", stack="t2m,msl")
    assert gridtool.convert(DAYS[0], "old.zarr", stack="t2m,msl").status == "up to date"


def test_groups_and_tables_read():
    with gridtool.open_grid("groups.zarr", decode=False) as grid:
        found = {name: grid[name][:] for name in grid.variables}
    assert_same_bits(found, stored_by_netcdf4("inputs/groups.nc"))
    with gridtool.open_grid("table.zarr") as grid:
        assert grid["kind_labels"][:][grid["kind"][:]].tolist() == ["a,\nb", "c", "c"]
        assert_close(grid["x"][:], [0.5, np.nan, 2.5])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("v3.zarr", {}),
        ("v2.zarr", {"zarr_format": 2}),
        ("maps.raw", {}),
        ("series.raw", {"access": "series"}),
    ],
)
def test_the_conversion_that_made_a_store_finds_it_up_to_date(name, options):
    assert gridtool.convert(DAYS[0], name, **options).status == "up to date"


def test_a_rerun_mends_the_metadata_of_nested_groups():
    statuses = [gridtool.convert("inputs/groups.nc", "groups.zarr").status for _ in range(2)]
    assert statuses == ["converted", "up to date"]
    assert xr.open_datatree("groups.zarr", engine="zarr").equals(xr.open_datatree("inputs/groups.nc"))


def test_packs_read():
    files, pixels = gridtool.open_pack("files.pack"), gridtool.open_pack("pixels.pack")
    assert files.classes == pixels.classes == ["cat", "dog"]
    for number, (key, label) in enumerate(PHOTOS.items()):
        path = Path("inputs/photos", key)
        assert files[number] == files.get(key) == {"key": key, "label": label, "data": path.read_bytes()}
        np.testing.assert_array_equal(pixels.get(key)["data"], Image.open(path).resize((3, 2)))


@pytest.mark.parametrize(("name", "options"), [("files.pack", {}), ("pixels.pack", {"resize": "3x2"})])
def test_a_pack_is_still_written_byte_for_byte(name, options):
    gridtool.pack("inputs/photos", "new.pack", **options)
    assert files_in(Path("new.pack")) == files_in(Path(name))


@pytest.mark.parametrize(
    "harmed", ["v3.zarr/t2m/c/0/0/0", "v3.zarr/zarr.json", "maps.raw/t2m.npy", "files.pack/shard-00000.bin"]
)
def test_parity_repairs(harmed):
    pytest.importorskip("pyeclib")
    store = Path(harmed.split("/")[0])
    sound = files_in(store)
    Path(harmed).unlink() if harmed.endswith(".json") else flip_bit(Path(harmed))
    assert gridtool.verify(store, repair=True).ok
    assert files_in(store) == sound


@pytest.mark.parametrize("name", RECORDS)
def test_a_text_index_gives_its_records_under_the_options_it_remembers(name):
    if not name.endswith(".csv"):  # a table's index is rebuilt when the rules for tables change
        assert gridtool.index(name, check=True)["files"][0]["status"] == "current"
    with gridtool.open_text(name) as text:
        assert list(text) == text.take(range(len(text))) == RECORDS[name]
    assert gridtool.verify(name).ok


@pytest.mark.parametrize("saved", json.loads((RELEASE / "loader.json").read_text()))
def test_a_loader_resumes(saved):
    loader = gridtool.Loader(np.arange(30), 4, seed=7, **saved["options"])
    loader.load_state_dict(saved["state"])
    assert np.concatenate(list(loader)).tolist() == saved["rest"]


def test_a_benchmark_record_is_a_baseline():
    record = json.loads(Path("bench.json").read_text())
    record["results"] = [row | {"speedup": 1e9} for row in record["results"] if row["state"] == "warm"]
    Path("bench.json").write_text(json.dumps(record))
    options = {"workload": "batched", "method": "mmap", "repeat": 1, "workers": 1}
    report = gridtool.bench("corpus.jsonl", baseline="bench.json", **options)
    assert [failure.split(": ")[0] for failure in report.failures] == ["batched:mmap:warm"]


def test_the_disk_cache_keeps_its_format_and_is_pruned():
    def is_entry(path):
        data, name = path.read_bytes(), f"{path.parent.name}/{path.name}"
        return data[:32] == b"gridtool cache 1" + xxhash.xxh3_128_digest(name.encode() + data[32:])

    list(gridtool.Loader(np.arange(3), transform=np.square, cache_dir="cache", cache_key="new"))
    assert [is_entry(path) for path in Path("cache").glob("*/*")] == [True] * 5
    gridtool.cache_prune(cache_dir="cache", max_size=0)
    assert not list(Path("cache").iterdir())
