"""Icechunk as a target, read back by plain icechunk and xarray."""

import shutil
from pathlib import Path

import icechunk
import pytest
import xarray as xr
import zarr

import gridtool
from gridtool import GridtoolError
from gridtool.conversion.engine import PartWriter
from gridtool.formats.icechunk.sink import IcechunkSink
from gridtool.io.places import location, open_tree
from tests.io.test_remote import bucket, server  # noqa: F401
from tests.support import write_weather


class Repo:
    def __init__(self, dest, storage):
        self.dest, self.storage = dest, storage

    def open(self):
        return icechunk.Repository.open(self.storage())

    def commits(self):
        """Newest first, without the empty one that every repository starts with."""
        return [it.id for it in self.open().ancestry(branch="main")][:-1]

    def assert_holds(self, *files, back=0):
        store = self.open().readonly_session(snapshot_id=self.commits()[back]).store
        expected = xr.concat(map(xr.load_dataset, files), "time", data_vars="minimal")
        with xr.open_datatree(store, engine="zarr", consolidated=False) as tree:
            assert not tree.children
            xr.testing.assert_equal(tree.to_dataset(), expected)

    def edit(self):
        session = self.open().writable_session("main")
        zarr.open_array(session.store, path="t2m")[0, 0, 0] = -1
        session.commit("By hand")


@pytest.fixture
def local(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_weather("a.nc", steps=3)
    write_weather("b.nc", steps=2, start=3, seed=1)
    return Repo("w.icechunk", lambda: icechunk.local_filesystem_storage(str(tmp_path / "w.icechunk")))


@pytest.fixture(params=["local", "bucket"])
def repo(request, local):
    if request.param == "local":
        return local
    it = request.getfixturevalue("bucket")
    env = it.server.environment
    options = {
        "endpoint_url": env["AWS_ENDPOINT_URL"],
        "access_key_id": env["AWS_ACCESS_KEY_ID"],
        "secret_access_key": env["AWS_SECRET_ACCESS_KEY"],
        "region": "us-east-1",
        "allow_http": True,
        "force_path_style": True,
    }
    return Repo(
        f"{it.url}/w.icechunk", lambda: icechunk.s3_storage(bucket=it.name, prefix="w.icechunk", **options)
    )


def test_a_run_is_one_commit_and_overwriting_keeps_the_history(repo):
    assert gridtool.convert("a.nc", repo.dest).status == "converted"
    assert gridtool.convert("a.nc", repo.dest).status == "up to date"
    with pytest.raises(GridtoolError, match="pass --overwrite"):
        gridtool.convert("b.nc", repo.dest)
    gridtool.convert("b.nc", repo.dest, overwrite=True, access="series")
    assert len(repo.commits()) == 2
    repo.assert_holds("b.nc")
    repo.assert_holds("a.nc", back=1)
    result = gridtool.verify(repo.dest, against="b.nc")
    assert result.ok and not result.notes


def test_appending_is_one_commit(repo):
    statuses = [gridtool.convert(it, repo.dest, append=True).status for it in ("a.nc", "b.nc", "b.nc")]
    assert statuses == ["converted", "appended", "up to date"]
    assert len(repo.commits()) == 2
    repo.assert_holds("a.nc", "b.nc")
    assert gridtool.verify(repo.dest).ok


def test_an_update_inserts_and_replaces_in_one_commit_each(repo):
    write_weather("revised.nc", steps=2, start=3, seed=2)
    for name in ("b.nc", "a.nc", "revised.nc", "revised.nc"):
        gridtool.convert(name, repo.dest, update=True)
    assert len(repo.commits()) == 3
    repo.assert_holds("a.nc", "revised.nc")
    repo.assert_holds("a.nc", "b.nc", back=1)
    assert gridtool.verify(repo.dest).ok


def test_of_two_writers_the_loser_is_told(repo, monkeypatch):
    gridtool.convert("a.nc", repo.dest)
    finish = gridtool.formats.sink.StoreSink.finish
    monkeypatch.setattr(gridtool.formats.sink.StoreSink, "finish", lambda *it: (finish(*it), repo.edit()))
    with pytest.raises(GridtoolError, match="another writer"):
        gridtool.convert("b.nc", repo.dest, overwrite=True)
    assert len(repo.commits()) == 2
    assert zarr.open_array(repo.open().readonly_session("main").store, path="t2m", mode="r").shape[0] == 3


def test_a_failed_first_run_leaves_room_for_the_next(local, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(PartWriter, "__call__", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            gridtool.convert("a.nc", local.dest)
    assert not local.commits()
    gridtool.convert("b.nc", local.dest, append=True)
    local.assert_holds("b.nc")


def test_a_run_killed_while_creating_leaves_room_for_the_next(repo):
    icechunk.Repository.create(repo.storage())
    where = location(repo.dest)
    for head in ("repo", "refs/branch.main/ref.json"):  # which Icechunk 2 and 1 write last
        if isinstance(where, Path):
            (where / head).unlink(missing_ok=True)
        else:
            open_tree(where).delete([head])
    gridtool.convert("a.nc", repo.dest)
    repo.assert_holds("a.nc")


def test_the_next_run_clears_the_shards_that_a_killed_one_was_writing(local, tmp_path, monkeypatch):
    write = IcechunkSink.write

    def write_and_keep(*arguments):
        extents = write(*arguments)
        # The lock names this process, which lives on.
        shutil.copytree(
            ".w.icechunk.partial", "as killed", ignore=shutil.ignore_patterns("lease*"), dirs_exist_ok=True
        )
        return extents

    with monkeypatch.context() as patch:
        patch.setattr(IcechunkSink, "write", write_and_keep)
        gridtool.convert("a.nc", local.dest, workers=1)
    Path("as killed").rename(".w.icechunk.partial")
    gridtool.convert("b.nc", local.dest, overwrite=True)
    assert not list(tmp_path.glob(".w.*"))


def test_a_history_that_lost_its_head_is_left_alone(local):
    gridtool.convert("a.nc", local.dest)
    for head in ("repo", "refs/branch.main/ref.json"):
        Path(local.dest, head).unlink(missing_ok=True)
    before = set(Path(local.dest).rglob("*"))
    with pytest.raises(GridtoolError):
        gridtool.convert("b.nc", local.dest, overwrite=True)
    assert set(Path(local.dest).rglob("*")) == before


def test_of_two_creators_the_loser_is_told(local, monkeypatch):
    def create_second(storage):
        icechunk.Repository.create(storage)
        icechunk.Repository.create(storage)

    monkeypatch.setattr(icechunk.Repository, "open_or_create", create_second)
    with pytest.raises(GridtoolError, match="another writer"):
        gridtool.convert("a.nc", local.dest)


def test_another_tools_commit_is_recognised(local):
    gridtool.convert("a.nc", local.dest)
    local.edit()
    assert "no gridtool checksums" in gridtool.verify(local.dest).notes[0]
    assert not gridtool.verify(local.dest, against="a.nc").ok
    with pytest.raises(GridtoolError, match="another tool"):
        gridtool.convert("a.nc", local.dest)
    with pytest.raises(GridtoolError, match="gridtool wrote"):
        gridtool.convert("b.nc", local.dest, append=True)
    gridtool.convert("a.nc", local.dest, overwrite=True)
    local.assert_holds("a.nc")


def test_verify_finds_a_flipped_bit(local, tmp_path):
    gridtool.convert("a.nc", local.dest)
    shard = max((tmp_path / local.dest / "chunks").iterdir(), key=lambda it: it.stat().st_size)
    data = bytearray(shard.read_bytes())
    data[40] ^= 1
    shard.write_bytes(data)
    assert not gridtool.verify(local.dest).ok
    assert gridtool.convert("a.nc", local.dest, overwrite=True).status == "converted"
    assert gridtool.verify(local.dest).ok


def test_verify_counts_only_the_bytes_of_its_snapshot(local):
    gridtool.convert("a.nc", local.dest)
    first = gridtool.verify(local.dest).checked_bytes
    gridtool.convert("b.nc", local.dest, overwrite=True)
    assert gridtool.verify(local.dest, ref=local.commits()[1]).checked_bytes == first > 0


def test_what_is_refused(local, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/mine.txt").write_text("mine")
    with pytest.raises(GridtoolError, match="not an Icechunk repository"):
        gridtool.convert("a.nc", "notes", to="icechunk", overwrite=True)
    gridtool.convert("a.nc", local.dest, dry_run=True)
    assert not (tmp_path / local.dest).exists()
    gridtool.convert("a.nc", local.dest)
    with pytest.raises(GridtoolError, match="Icechunk"):
        gridtool.protect(local.dest)
    with pytest.raises(GridtoolError):
        gridtool.convert("b.nc", local.dest, to="zarr", overwrite=True)
    local.assert_holds("a.nc")


def test_a_repository_of_any_name_is_verified(local, bucket):  # noqa: F811
    gridtool.convert("a.nc", dest := f"{bucket.url}/plain", to="icechunk")
    result = gridtool.verify(dest)
    assert result.ok and not result.notes


def test_the_pinned_example_verifies_and_grows(local):
    """It is `a.nc`, written with `--append`."""
    shutil.copytree(Path(__file__).parents[1] / "released/icechunk-1", local.dest)
    result = gridtool.verify(local.dest, against="a.nc")
    assert result.ok and not result.notes
    gridtool.convert("b.nc", local.dest, append=True)
    local.assert_holds("a.nc", "b.nc")


def test_plain_zarr_in_a_bucket_points_here(local, bucket):  # noqa: F811
    with pytest.raises(GridtoolError, match=r"\.icechunk"):
        gridtool.convert("a.nc", f"{bucket.url}/a.zarr", append=True)
