"""An edit is whole or absent for every reader, and leaves alone what is not its own."""

import errno
import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import gridtool
from gridtool import GridtoolError
from gridtool.io import guard
from gridtool.store import editing
from gridtool.store.manifest import Manifest
from gridtool.store.staging import staging_for
from tests.conversion.test_append import Killed, killed_at
from tests.support import HOURS, files_in, flip_bit, write_netcdf

STORES = {"v3.zarr": {"chunks": "time=2"}, "v2.zarr": {"chunks": "time=2", "zarr_format": 2}, "a.raw": {}}


def write(path, value, start=0):
    fields = {name: ("time x", np.full((4, 3), value, "f4"), {}) for name in "uv"}
    return write_netcdf(path, {"time": ("time", range(start, start + 4), HOURS), **fields})


@pytest.fixture(params=STORES)
def store(request, tmp_path):
    for name, value in ((request.param, 1), (f"new-{request.param}", 2)):
        gridtool.convert(write(tmp_path / f"{value}.nc", value), tmp_path / name, **STORES[request.param])
    return tmp_path / request.param


def revise(store):
    with staging_for(store) as staging:
        if not editing.finish(staging):
            staging.begin("revise")
            shutil.copytree(store.with_name(f"new-{store.name}"), staging.root, dirs_exist_ok=True)
            patched = {f"{name}.npy": [range(4096, 4144)] for name in "uv"}
            editing.commit(staging, Manifest.at(store), patched)


def append(store):
    return gridtool.convert(write(store.with_name("later.nc"), 3, start=4), store, append=True)


def objects_in(store):
    return {key: it for key, it in files_in(store).items() if "gridtool." not in str(key)}


def test_a_killed_edit_is_whole_or_absent_or_refused_until_it_is_finished(store, tmp_path):
    start = shutil.copytree(store, tmp_path / "start")
    old, new = objects_in(store), objects_in(store.with_name(f"new-{store.name}"))
    for step in itertools.count(0, 2):
        try:
            with killed_at(step):
                revise(store)
            break
        except Killed:
            shutil.rmtree(guard.staging_folder(store), ignore_errors=True)
        if Manifest.at(store).unsettled:
            assert store.suffix == ".raw"
            with pytest.raises(GridtoolError, match="interrupted"):
                gridtool.open_grid(store)
        else:
            assert objects_in(store) in (
                old,
                new,
            )
        revise(store)
        assert objects_in(store) == new
        shutil.rmtree(store)
        shutil.copytree(start, store)
    assert step > 6 and gridtool.verify(store, against=tmp_path / "2.nc").ok


@pytest.mark.parametrize("cache", ["none", "memory", "disk"])
def test_an_open_grid_raises_after_old_cells_change(store, tmp_path, cache):
    options = {"none": {"cache": 0}, "memory": {}, "disk": {"cache_dir": tmp_path / "cache"}}[cache]
    grid = gridtool.open_grid(store, **options)
    assert (grid["u"][:2] == 1).all()
    revise(store)
    append(store)
    for name in "vuv":
        with pytest.raises(GridtoolError, match="open it again"):
            grid[name][:]
    assert (gridtool.open_grid(store, **options)["u"][:4] == 2).all()


@pytest.mark.parametrize("is_plain", [False, True], ids=["local", "no links or exchange"])
def test_the_folder_and_what_else_it_holds_survive(store, tmp_path, monkeypatch, is_plain):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "no links")

    (store / "notes").mkdir(0o750)
    (store / "notes" / "readme").write_text("mine")
    (store / "link").symlink_to("notes")
    snapshot = shutil.copytree(store, tmp_path / "snapshot", symlinks=True, copy_function=os.link)
    before = files_in(snapshot)
    if is_plain:
        monkeypatch.setattr(os, "link", refuse)
        monkeypatch.setattr(guard, "exchange", lambda *_: False)
    monkeypatch.chdir(store)
    revise(store)
    append(store)
    assert Path("link/readme").read_text() == "mine" and Path("notes").stat().st_mode & 0o777 == 0o750
    assert gridtool.open_grid(".")["u"][:, 0].tolist() == [2] * 4 + [3] * 4
    assert files_in(snapshot) == before and not list(tmp_path.glob(".*"))


def test_grids_read_on_at_every_stage_of_an_append(tmp_path, monkeypatch):
    store = tmp_path / "a.zarr"
    gridtool.convert(write(tmp_path / "1.nc", 1), store, append=True)
    grids = []

    def read():
        grids.append(gridtool.open_grid(store, cache=0))
        assert all((grid["u"][:4] == 1).all() for grid in grids)

    def change_places(*folders):
        read()
        guard.change_places(*folders)
        read()

    monkeypatch.setattr(editing, "change_places", change_places)
    read()
    append(store)
    read()
    assert len(grids) == 6 and all((grid["v"][:4] == 1).all() for grid in grids)


def test_parity_is_renewed_and_is_not_given_up_while_it_is_needed(store):
    pytest.importorskip("pyeclib")
    gridtool.protect(store, overhead=50)
    append(store)
    kept = gridtool.protect(store)
    assert kept.up_to_date and kept.survives_faults == 10
    key = next(it for it in Manifest.at(store).objects if it.startswith("u") and it.endswith(("0", "npy")))
    if store.name != "v3.zarr":  # whose one shard an append rewrites
        flip_bit(store / key, 3000 if store.suffix == ".raw" else 3)
        with pytest.raises(GridtoolError, match="--repair"):
            gridtool.convert(write(store.with_name("last.nc"), 4, start=8), store, append=True)
        assert gridtool.verify(store, repair=True).repaired


def test_a_raw_append_whose_staging_is_lost_is_rolled_back(tmp_path):
    store = tmp_path / "a.raw"
    gridtool.convert(write(tmp_path / "1.nc", 1), store, append=True)
    for step in itertools.count():
        with pytest.raises(Killed), killed_at(step):
            append(store)
        shutil.rmtree(guard.staging_folder(store), ignore_errors=True)
        if len(np.load(store / "u.npy")) > 4:
            break
    gridtool.convert(tmp_path / "1.nc", store, append=True)
    assert np.load(store / "u.npy").tolist() == [[1] * 3] * 4 and gridtool.verify(store).ok


def test_an_interrupted_raw_update_of_sums_is_finished(tmp_path):
    store, options = tmp_path / "a.raw", {"update": True, "accumulate": "u=2"}
    gridtool.convert(write(tmp_path / "1.nc", 1), store, **options)
    for step in itertools.count():
        with pytest.raises(Killed), killed_at(step):
            gridtool.convert(write(tmp_path / "2.nc", 2), store, **options)
        if Manifest.at(store).unsettled:
            break
    assert not gridtool.verify(store).ok
    assert gridtool.convert(tmp_path / "2.nc", store, **options).status == "updated"
    assert (np.load(store / "u.npy")[1:] == 4).all() and gridtool.verify(store).ok


def test_a_file_may_go_while_a_store_is_being_opened(store, monkeypatch):
    def walk(path, walk=os.walk):
        (store / "passing").touch()
        listed = list(walk(path))
        (store / "passing").unlink()
        return listed

    monkeypatch.setattr(os, "walk", walk)
    assert (gridtool.open_grid(store)["u"][:] == 1).all()
    assert gridtool.convert(store, store.with_name("copy.zarr"), dry_run=True).status == "planned"


def test_a_replaced_pack_has_fresh_parity(tmp_path):
    pytest.importorskip("pyeclib")
    (folder := tmp_path / "files").mkdir()
    for text in ("old", "new"):
        (folder / "a").write_text(text)
        gridtool.pack(folder, tmp_path / "a.pack", overwrite=True)
        assert gridtool.protect(tmp_path / "a.pack").up_to_date == (text == "new")
