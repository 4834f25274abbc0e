"""Repositories that xarray wrote, as sources."""

import multiprocessing
import pickle
import shutil
import sys
import warnings

import icechunk
import numpy as np
import pytest
import xarray as xr
import zarr

import gridtool
from gridtool.errors import GridtoolError
from gridtool.io.icechunk.repository import library
from tests.servers import S3
from tests.support import field, stored_by_zarr


def weather(seed):
    variables = {
        "sharded": (("time", "x"), field(8, 200, seed=seed)),
        "plain": (("time", "x"), field(8, 200, seed=seed + 100)),
        "label": ("time", np.array([f"run {seed}"] * 8, object)),
    }
    return xr.Dataset(variables, {"time": np.arange(8)})


def commit(repository, seed, branch="main"):
    session = repository.writable_session(branch)
    encoding = {"sharded": {"chunks": (2, 200), "shards": (4, 200)}, "plain": {"chunks": (3, 200)}}
    weather(seed).to_zarr(session.store, mode="w", consolidated=False, encoding=encoding)
    return session.commit(f"seed {seed}")


def assert_holds(grid, seed):
    for name, variable in weather(seed).data_vars.items():
        assert grid[name][:].tolist() == variable.values.tolist()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "named anyhow"


@pytest.fixture
def repository(path):
    repository = library().Repository.create(icechunk.local_filesystem_storage(str(path)))
    repository.create_tag("v0", commit(repository, 0))
    return repository


def test_a_ref_is_a_branch_a_tag_or_a_snapshot(repository, path, tmp_path):
    first = commit(repository, 1)
    repository.create_branch("trial", commit(repository, 2))
    commit(repository, 3, "trial")
    for ref, seed in [("v0", 0), (first, 1), (None, 2), ("trial", 3)]:
        assert_holds(gridtool.open_grid(path, ref=ref), seed)
    assert gridtool.info(path, ref=first)["snapshot"] == first
    assert_holds(gridtool.open_grid(tmp_path), 2)  # found in a folder
    for ref in ("nope", "", "0" * 20):
        with pytest.raises(GridtoolError, match=r"no branch, tag or snapshot .* main, trial, v0"):
            gridtool.open_grid(path, ref=ref)
    with pytest.raises(GridtoolError, match="not an Icechunk repository; leave out --ref"):
        gridtool.info(tmp_path, ref="v0")


def test_a_grid_its_pickle_and_its_disk_cache_keep_to_their_snapshot(repository, path, tmp_path):
    grid = gridtool.open_grid(path, cache=0)
    assert_holds(gridtool.open_grid(path, cache_dir=tmp_path / "tier"), 0)
    pickled, token = pickle.dumps(grid), grid.__dask_tokenize__()
    commit(repository, 1)
    assert_holds(grid, 0)
    assert_holds(pickle.loads(pickled), 0)
    assert token == grid.__dask_tokenize__() != gridtool.open_grid(path).__dask_tokenize__()
    assert_holds(gridtool.open_grid(path, cache_dir=tmp_path / "tier"), 1)
    old = gridtool.open_grid(path, ref="v0", cache_dir=tmp_path / "tier")
    assert np.array_equal(old["plain"][:], weather(0)["plain"]) and not old.stats.misses


def assert_passes_in_a_fork(check):
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    with warnings.catch_warnings(action="ignore"):  # of forking with threads
        child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_forked_child_reads_and_opens(repository, path):
    grid = gridtool.open_grid(path, cache=0)
    assert_holds(grid, 0)
    commit(repository, 1)

    def read():
        assert_holds(grid, 0)
        assert_holds(gridtool.open_grid(path), 1)

    assert_passes_in_a_fork(read)


def test_a_conversion_is_up_to_date_with_its_snapshot(repository, path, tmp_path):
    dest = tmp_path / "out.zarr"
    gridtool.convert(path, dest)
    commit(repository, 1)
    assert np.array_equal(stored_by_zarr(dest)["sharded"], weather(0)["sharded"])
    assert gridtool.convert(path, dest, ref="v0").status == "up to date"
    assert gridtool.verify(dest, against=path, ref="v0").ok
    assert not gridtool.verify(dest, against=path).ok
    with pytest.raises(GridtoolError, match="--overwrite"):
        gridtool.convert(path, dest)
    with pytest.raises(GridtoolError, match="one inside the other"):
        gridtool.convert(path, path / "out.zarr")


def test_lost_chunks_are_damage_at_the_snapshots_that_need_them(repository, path):
    shutil.rmtree(path / "chunks")
    commit(repository, 1)
    assert gridtool.verify(path).ok
    assert not gridtool.verify(path, ref="v0").ok


def test_virtual_chunks_are_read_only_from_trusted_places(path, tmp_path, monkeypatch):
    (files := tmp_path / "files").mkdir()
    (files / "values").write_bytes(bytes(range(8)))
    (tmp_path / "private").write_bytes(bytes(range(8)))
    config, prefix = library().RepositoryConfig.default(), f"file://{files}/"
    container = icechunk.VirtualChunkContainer(prefix, icechunk.local_filesystem_store(str(files)))
    config.set_virtual_chunk_container(container)
    session = icechunk.Repository.create(
        icechunk.local_filesystem_storage(str(path)), config
    ).writable_session("main")
    for name, file in [("inside", "values"), ("outside", "../private")]:
        zarr.create_array(session.store, name=name, shape=(4,), dtype="u1", compressors=None)
        session.store.set_virtual_ref(
            f"{name}/c/0", prefix + file, offset=2, length=4, validate_container=False
        )
    session.commit("virtual")
    for trusted in ("", str(files)[:-1]):
        monkeypatch.setenv("GRIDTOOL_VIRTUAL_CHUNKS", trusted)
        with pytest.raises(GridtoolError, match=f"set GRIDTOOL_VIRTUAL_CHUNKS={prefix}"):
            gridtool.open_grid(path)["inside"][:]
    monkeypatch.setenv("GRIDTOOL_VIRTUAL_CHUNKS", str(files))
    grid = gridtool.open_grid(path)
    assert grid["inside"][:].tolist() == [2, 3, 4, 5]
    with pytest.raises(GridtoolError):
        grid["outside"][:]


def test_a_repository_in_a_bucket(repository, path, monkeypatch):
    client = (server := S3()).client()
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)

    def upload():
        for file in filter(lambda it: it.is_file(), path.rglob("*")):
            client.put_object(Bucket="ice", Key=f"a.zarr/{file.relative_to(path)}", Body=file.read_bytes())

    try:
        client.create_bucket(Bucket="ice")
        upload()
        pickled = pickle.dumps(gridtool.open_grid("s3://ice/a.zarr"))
        commit(repository, 1)
        upload()
        grid = pickle.loads(pickled)
        assert_passes_in_a_fork(lambda: assert_holds(grid, 0))
        assert_holds(gridtool.open_grid("s3://ice/a.zarr", ref="main"), 1)
    finally:
        server.close()


def test_a_missing_library_is_named(repository, path, monkeypatch):
    monkeypatch.setitem(sys.modules, "icechunk", None)
    library.cache_clear()
    with pytest.raises(GridtoolError, match="pip install icechunk"):
        gridtool.info(path)
