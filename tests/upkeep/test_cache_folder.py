"""`cache status` and `cache prune` cover all that lies in the user's cache folder."""

import json
import os
import time
from pathlib import Path

import pytest

import gridtool
from gridtool.cache.folder import INDEXES, SCRATCH_PREFIX, scratch_place
from gridtool.errors import UnreachableError
from gridtool.io.lock import lock_beside, locked
from gridtool.io.places import location
from gridtool.io.scratch import cache_folder, scratch_folder
from gridtool.store.staging import Finished, staging_for
from gridtool.store.upload import local_place

GRID = Path(__file__).parents[2] / "sample_data" / "grid.nc"


@pytest.fixture(autouse=True)
def own_cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def sections():
    return {it.name: it.entries for it in gridtool.cache_status().others}


def table(folder, letter, **options):
    """Its name leaves no room for the index's, so that goes in the cache folder."""
    path = folder / f"{letter * 245}.csv"
    path.write_text("".join(f"{n};{n},{n}\n" for n in range(9000)))
    gridtool.index(path, **options)
    return path


def upload():
    """Only the journal's side of an upload: no bucket is asked."""
    return staging_for(local_place(location("s3://bucket/a.zarr")))


def interrupted_upload():
    with pytest.raises(UnreachableError), upload() as staging:
        staging.begin("job")
        staging.record("part", Finished([]))
        raise UnreachableError("down")


def test_everything_is_counted_and_pruned_but_a_strangers_files(tmp_path):
    gridtool.convert(GRID, tmp_path / "a.zarr")
    gridtool.verify(tmp_path / "a.zarr")
    gridtool.cache_warm(tmp_path / "a.zarr")
    table(tmp_path, "a")
    interrupted_upload()
    (killed := cache_folder() / f"{SCRATCH_PREFIX}x").mkdir()
    for name in ".scratch", "copy":
        (killed / name).write_text("")
    (killed / ".scratch").write_text(f"{2**22 + 1}\n{os.uname().nodename}\n")
    strangers = {cache_folder() / "notes", INDEXES.folder / "notes"}
    for path in strangers:
        path.write_text("mine")
    kinds = ["receipts", "check records", "indexes", "upload journals", "scratch"]
    assert sections() == dict.fromkeys(kinds, 1)
    status = gridtool.cache_status()
    assert status.datasets and gridtool.cache_status(cache_dir=status.cache_dir).nbytes < status.nbytes
    assert gridtool.cache_prune(older_than="1h", force=True).removed_entries == 0
    pruned = gridtool.cache_prune(max_size=0, force=True)
    assert (pruned.removed_bytes, pruned.kept_bytes) == (status.nbytes, 0)
    assert {it for it in cache_folder().rglob("*") if it.is_file()} == strangers
    assert gridtool.convert(GRID, tmp_path / "a.zarr").status == "up to date"


def test_what_was_used_longest_ago_goes_first_whatever_its_kind(tmp_path):
    gridtool.convert(GRID, tmp_path / "a.zarr")
    gridtool.cache_warm(tmp_path / "a.zarr")
    table(tmp_path, "a")
    os.utime(next(INDEXES.folder.iterdir()), (time.time() - 60,) * 2)
    assert gridtool.cache_prune(max_size=gridtool.cache_status().nbytes - 1).removed_entries == 1
    assert sections() == {"receipts": 1}


def test_unfinished_uploads_and_remembered_options_go_only_when_asked(tmp_path, quick_cli):
    path = table(tmp_path, "a", delimiter=",", header=False)
    table(tmp_path, "b")
    interrupted_upload()
    assert quick_cli("cache", "prune", "--max-size", 0).stderr.count("--force") == 2
    assert sections() == {"indexes": 1, "upload journals": 1}
    assert "upload journals" in quick_cli("cache", "status").stdout
    assert gridtool.open_text(path, parse="fields")[1] == ["1;1", "1"]
    with pytest.raises(UnreachableError), upload() as staging:
        staging.begin("job")
        assert list(staging.done) == ["part"]
        raise UnreachableError("down")
    assert (
        json.loads(quick_cli("cache", "prune", "--max-size", 0, "--force", "--json").stdout)["kept_bytes"]
        == 0
    )


def test_running_jobs_lose_nothing(tmp_path):
    table(tmp_path, "a")
    (rewritten,) = INDEXES.folder.iterdir()
    with (
        gridtool.open_text(table(tmp_path, "b", header=False)) as text,
        locked(lock_beside(rewritten), "index"),
        upload() as staging,
        scratch_folder(scratch_place(None), SCRATCH_PREFIX),
    ):
        staging.begin("job")
        assert text[0] == "0;0,0"
        gridtool.cache_prune(max_size=0, force=True)
        assert sections() == {"indexes": 1, "upload journals": 1, "scratch": 1} and rewritten.exists()
        assert text[8999] == "8999;8999,8999"
