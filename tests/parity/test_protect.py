import os
import random
import shutil
import struct
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import xxhash
import zarr

import gridtool
from gridtool.io.places import location
from gridtool.parity.codes import DATA_CELLS, Code, Coder
from gridtool.parity.file import Parity, StoredParity
from gridtool.parity.protect import local_folder
from tests.support import HOURS, field, files_in, flip_bit, write_netcdf, write_weather

pytest.importorskip("pyeclib")
NAMES = [f"v{number:02}" for number in range(24)]


def write_source(path, start=0, units="K", last_seed=0):
    variables = {name: ("time y x", field(4, 16, 16, seed=start), {"units": units}) for name in NAMES}
    variables["w"] = ("time y x", field(4, 16, 16, seed=last_seed), {})
    variables["time"] = ("time", range(start, start + 4), HOURS)
    return write_netcdf(path, variables, unlimited=["time"])


def make(folder, name, **options):
    dest = folder / name
    if dest.suffix == ".pack":
        (folder / "files").mkdir()
        for number in range(30):
            (folder / "files" / str(number)).write_bytes(random.Random(number).randbytes(3000))
        gridtool.pack(folder / "files", dest)
    else:
        gridtool.convert(write_source(folder / "in.nc"), dest, **options)
    return dest


def contents(folder):
    return {str(it.relative_to(folder)): it.read_bytes() for it in sorted(folder.rglob("*")) if it.is_file()}


def parity_of(store):
    return store.with_name(store.name + ".parity")


def refused(store):
    before, result = contents(store.parent), gridtool.verify(store, repair=True)
    assert not result.ok and not result.repaired
    assert contents(store.parent) == before
    return result


def harm(path, reach, rng):
    """Damage at most `reach` bytes in a row."""
    data = bytearray(path.read_bytes())
    kind, length = rng.choice(["flip", "burst", "cut", "lose"]), rng.randint(1, min(reach, len(data)))
    at = rng.randrange(len(data) - length + 1)
    if kind == "lose" and len(data) <= reach:
        return path.unlink()
    if kind == "flip":
        data[at] ^= 1 << rng.randrange(8)
    elif kind == "burst":
        data[at : at + length] = bytes(byte ^ 0xA5 for byte in data[at : at + length])
    else:
        del data[-length:]
    return path.write_bytes(data)


@pytest.mark.parametrize(("name", "code"), [("a.zarr", "rs"), ("a.raw", "lrc"), ("a.pack", "rs")])
def test_fault_drill(tmp_path, name, code):
    store, rng = make(tmp_path, name), random.Random(name)
    original = contents(store)
    limit = gridtool.protect(store, code=code)
    assert contents(store) == original
    for _ in range(25):
        count = rng.randint(1, limit.survives_faults)
        keys = rng.sample(sorted(original), count)
        if {"gridtool.json", "gridtool.sums"} < set(keys):
            continue  # outside the stated limit
        for key in keys:
            harm(store / key, limit.survives_file_bytes if count == 1 else limit.survives_each_bytes, rng)
        result = gridtool.verify(store, repair=True)
        assert result.ok and sorted(result.repaired) == sorted(keys), result
        assert contents(store) == original


@pytest.mark.parametrize("code", [Code("rs", 1), Code("rs", 3), Code("lrc", 3), Code("lrc", 4)])
def test_a_code_survives_every_loss_that_it_promises_to(code):
    coder = Coder(code, 64)
    cells = list(map(bytes, coder.encode(random.Random(0).randbytes(64 * DATA_CELLS))))
    for lost in combinations(range(code.width), code.tolerance):
        rest = {number: cell for number, cell in enumerate(cells) if number not in lost}
        assert all(coder.rebuild(rest, it) == cells[it] for it in lost if it < DATA_CELLS), lost


def test_the_local_code_reads_half_as_much(tmp_path):
    store, read = make(tmp_path, "a.raw"), {}
    for code in ("rs", "lrc"):
        gridtool.protect(store, code=code)
        flip_bit(store / "v20.npy")
        read[code] = gridtool.verify(store, repair=True).repair_read_bytes
    assert read["rs"] == 2 * read["lrc"] > 0


def test_beyond_reach_the_loss_is_named_and_nothing_changes(tmp_path):
    store = make(tmp_path, "a.pack")
    assert gridtool.protect(store).too_large == ["shard-00000.bin"]
    (store / "shard-00000.bin").unlink()
    flip_bit(store / "gridtool.sums")
    assert {it.object: it.lost_bytes for it in refused(store).problems if it.lost_bytes} == {
        "shard-00000.bin": [[0, 90_000]]
    }


@pytest.mark.parametrize("name", ["a.zarr", "a.raw"])
@pytest.mark.parametrize("change", ["append", "values", "units"])
def test_old_parity_never_rolls_back(tmp_path, name, change):
    store = make(tmp_path, name)
    parity = Path(gridtool.protect(store).parity)
    old = shutil.copy2(parity, tmp_path / "old")
    source = {"append": {"start": 4}, "values": {"last_seed": 1}, "units": {"units": "C"}}[change]
    how = {"append": True} if change == "append" else {"overwrite": True}
    gridtool.convert(write_source(tmp_path / "new.nc", **source), store, **how)
    assert gridtool.protect(store).up_to_date
    old.replace(parity)
    result = gridtool.verify(store, repair=True)
    assert result.ok and not result.repaired and "made before" in result.notes[0]
    for key in ["gridtool.json", "gridtool.sums"]:
        (store / key).unlink()
        refused(store)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("edit", ["grow", "attribute"])
def test_another_tool_s_edit_is_not_reverted(tmp_path, edit):
    store = make(tmp_path, "a.zarr")
    gridtool.protect(store)
    array = zarr.open_array(store / "w", mode="r+")
    if edit == "grow":
        array.append(np.ones((1, 16, 16), "f4"))
    else:
        array.attrs["note"] = "mine"
    assert "another tool" in refused(store).problems[-1].message


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("written", [7, np.nan])  # a chunk of fill values is left out of its shard
def test_values_rewritten_in_zarr_3_are_kept_until_their_file_is_deleted(tmp_path, written):
    store = make(tmp_path, "a.zarr", chunks={"time": 1, "y": 8})
    original = contents(store)
    gridtool.protect(store)
    zarr.open_array(store / "w", mode="r+")[1] = written
    (key,) = (key for key, data in contents(store).items() if data != original[key])
    flip_bit(store / "v03/c/0/0/0")
    assert f"another tool has rewritten {key}" in refused(store).problems[-1].message
    (store / key).unlink()
    assert gridtool.verify(store, repair=True).ok and contents(store) == original


def test_lost_metadata_and_a_flipped_version_are_restored(tmp_path):
    store = make(tmp_path, "a.zarr", zarr_format=2)
    original = contents(store)
    gridtool.protect(store)
    (store / "gridtool.json").write_bytes(original["gridtool.json"].replace(b'"version": 1', b'"version": 3'))
    shutil.rmtree(store / "w")
    assert gridtool.verify(store, repair=True).ok and contents(store) == original
    (store / "gridtool.json").unlink()
    (store / "gridtool.sums").unlink()
    assert gridtool.verify(store, repair=True).ok and contents(store) == original


def test_damaged_parity_is_noticed_and_renewed(tmp_path):
    store = make(tmp_path, "a.raw")
    gridtool.protect(store)
    parity = parity_of(store)
    good = parity.read_bytes()
    for offset in (0, 17, 100, len(good) // 2, len(good) - 1):
        flip_bit(parity, offset)
        assert "parity is damaged" in gridtool.verify(store).problems[0].message
        flip_bit(store / "w.npy")
        assert gridtool.verify(store, repair=True).ok and parity.read_bytes() == good
    os.truncate(parity, 60)
    flip_bit(store / "w.npy")
    assert "damaged past use" in refused(store).problems[-1].message


def test_parity_cannot_lead_outside_and_a_newer_one_is_refused(tmp_path):
    store = make(tmp_path, "a.raw")
    gridtool.protect(store)
    forged = Parity(store, Code("rs", 3), StoredParity(store).copies, None)
    (store / "w.npy").rename(tmp_path / "mine")
    (store / "w.npy").symlink_to(tmp_path / "mine")
    flip_bit(tmp_path / "mine")
    with pytest.raises(gridtool.GridtoolError, match="outside the dataset"):
        gridtool.verify(store, repair=True)
    forged.copies["../escaped"] = b"x"
    forged.write(lambda: None, None)
    assert "damaged past use" in refused(store).problems[-1].message
    label = struct.pack("<16sIQQ", b"gridtool parity\n", 2, 0, 0)
    parity_of(store).write_bytes(label + xxhash.xxh3_128_digest(label))
    with pytest.raises(gridtool.GridtoolError, match="upgrade gridtool"):
        gridtool.verify(store, repair=True)


def test_protect_is_idle_when_current_and_refuses_damage_or_a_stranger_s_file(tmp_path):
    store = make(tmp_path, "a.raw")
    parity_of(store).write_text("my notes")
    with pytest.raises(gridtool.GridtoolError, match="not gridtool's parity"):
        gridtool.protect(store)
    parity_of(store).unlink()
    first = gridtool.protect(store)
    assert 0.15 < first.parity_bytes / first.data_bytes < 0.25
    written = parity_of(store).stat().st_mtime_ns
    assert gridtool.protect(store).up_to_date
    flip_bit(store / "w.npy")
    with pytest.raises(gridtool.DamageError, match=r"w\.npy is corrupt"):
        gridtool.protect(store, overhead=30)
    assert parity_of(store).stat().st_mtime_ns == written


def test_changed_finds_a_change_at_once_and_rot_in_turn(tmp_path, monkeypatch):
    store = make(tmp_path, "a.raw")
    everything = gridtool.verify(store, changed=True).checked_bytes
    assert gridtool.verify(store, changed=True).checked_bytes < everything / 5
    flip_bit(store / "v12.npy")
    assert not gridtool.verify(store, changed=True).ok and not gridtool.verify(store, changed=True).ok
    flip_bit(store / "v12.npy")
    monkeypatch.setattr(
        "gridtool.upkeep.schedule.visible_stamp", lambda file: None
    )  # rot leaves no trace in the times
    assert gridtool.verify(store).ok
    flip_bit(store / "w.npy")
    outcomes = [gridtool.verify(store, changed=True).ok for _ in range(10)]
    assert outcomes[0] and not outcomes[-1]


def test_an_interrupted_run_s_work_is_left_to_resume(tmp_path):
    store, journal = make(tmp_path, "a.raw"), tmp_path / ".a.raw.partial" / "journal"
    journal.parent.mkdir()
    journal.write_text("job")
    gridtool.protect(store)
    os.truncate(store / "gridtool.json", (store / "gridtool.json").stat().st_size - 1)
    assert gridtool.verify(store, repair=True).repaired == ["gridtool.json"] and journal.exists()


def test_the_commands(tmp_path, quick_cli):
    store = make(tmp_path, "a.raw")
    assert "survives the loss" in quick_cli("protect", "a.raw").stdout
    (store / "w.npy").unlink()
    assert "repaired w.npy" in quick_cli("verify", "a.raw", "--repair").stdout


def test_a_bucket_and_bad_options_are_refused(tmp_path):
    with pytest.raises(gridtool.GridtoolError, match="local datasets only"):
        local_folder(location("s3://bucket/a.zarr"), "protect")
    store = make(tmp_path, "a.raw")
    for options in (
        {"overhead": 0},
        {"overhead": float("nan")},
        {"code": "lrc", "overhead": 5},
        {"code": "x"},
    ):
        with pytest.raises(gridtool.GridtoolError, match=r"--overhead is|--code x"):
            gridtool.protect(store, **options)
    assert not parity_of(store).exists()


def test_repair_keeps_an_edit_that_made_a_file_shorter_and_seems_old(tmp_path):
    store = tmp_path / "a.raw"
    gridtool.convert(write_weather(tmp_path / "in.nc", steps=40, lats=90, lons=90), store)
    gridtool.protect(store)
    np.save(store / "lat.npy", [1, 2])
    os.utime(store / "lat.npy", (0, 0))
    assert gridtool.verify(store, repair=True).ok
    assert [np.load(it).tolist() for it in tmp_path.glob("a.raw.before-repair-*/*")] == [[1, 2]]


def test_parity_and_a_replacement_are_as_private_as_the_store(tmp_path):
    store, source = tmp_path / "a.raw", write_weather(tmp_path / "in.nc")
    gridtool.convert(source, store)
    store.chmod(0o700)
    gridtool.convert(source, store, vars="t2m", overwrite=True)
    gridtool.protect(store)
    assert [it.stat().st_mode & 0o777 for it in (store, tmp_path / "a.raw.parity")] == [0o700, 0o600]


@pytest.mark.parametrize("edit", ["changed", "cut", "grown"])
def test_repair_keeps_the_bytes_that_it_overwrites_in_a_large_file_of_any_age(tmp_path, monkeypatch, edit):
    monkeypatch.setattr("gridtool.parity.keeping._KEPT_WHOLE_BYTES", 1000)
    store, file = tmp_path / "a.raw", tmp_path / "a.raw" / "t2m.npy"
    gridtool.convert(write_weather(tmp_path / "in.nc", steps=40, lats=90, lons=90), store)
    gridtool.protect(store)
    original = files_in(store)
    np.load(file, mmap_mode="r+")[[3, -2], 4, 5] = 1234
    edited = {
        "changed": file.read_bytes(),
        "cut": file.read_bytes()[:-100],
        "grown": file.read_bytes() + b"x",
    }
    file.write_bytes(edited[edit])
    os.utime(file, (0, 0))
    result = gridtool.verify(store, repair=True)
    (kept,) = tmp_path.glob("a.raw.before-repair-*/*")
    assert result.ok and files_in(store) == original and str(kept.parent) in result.notes[-1]
    assert kept.name == "t2m.npy.ranges" and sum(it.stat().st_size for it in kept.iterdir()) < 50_000
    with file.open("r+b") as undone:
        for part in kept.glob("[0-9]*"):
            undone.seek(int(part.name))
            undone.write(part.read_bytes())
        undone.truncate(int((kept / "size").read_text()))
    assert file.read_bytes() == edited[edit]


@pytest.mark.parametrize("name", ["a.raw", "a.zarr", "a.pack"])
def test_one_repair_heals_a_file_that_is_both_cut_and_flipped(tmp_path, name):
    store = make(tmp_path, name)
    gridtool.protect(store, overhead=30)
    original = contents(store)
    file = store / max((it for it in original if "json" not in it), key=lambda it: len(original[it]))
    flip_bit(file, 200)
    os.truncate(file, file.stat().st_size - 10)
    assert gridtool.verify(store, repair=True).ok and contents(store) == original
