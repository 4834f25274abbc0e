import json
import os
import pickle
from contextlib import suppress

import numpy as np
import pytest

import gridtool
from gridtool import DamageError, GridtoolError
from gridtool.store.manifest import write_document


@pytest.fixture
def samples(files):
    labels = {"cats": 0, "dogs": 1, "top.bin": -1}
    return [{"key": key, "label": labels[key.split("/")[0]], "data": data} for key, data in files.items()]


def test_every_way_of_reading_gives_the_files(dest, samples):
    (dest / "gridtool.sums").write_bytes(b"never read")
    with gridtool.open_pack(dest) as pack:
        assert list(pack) == [pack[n] for n in range(len(pack))] == samples
        assert [pack.get(it["key"]) for it in samples] == samples
        for _ in range(4):
            assert pack.take(np.array([7, -1, 7, 0])) == [samples[n] for n in (7, -1, 7, 0)]
        assert pack.take([]) == []
        assert (pack.classes, pack.labels.tolist()) == (["cats", "dogs"], [it["label"] for it in samples])
        with pytest.raises(IndexError, match="no record 45"):
            pack.take([0, 45])
    assert pack[3] == samples[3]


def test_keys_are_answered_without_a_shard(dest, files):
    for shard in dest.glob("shard-*"):
        shard.unlink()
    pack = gridtool.open_pack(dest)
    assert list(pack.keys()) == list(files)
    assert "top.bin" in pack and pack.get("cats", None) is None
    with pytest.raises(KeyError):
        pack.get("cats/2.bin")
    with pytest.raises(DamageError, match="missing"):
        pack.get("top.bin")


def test_a_damaged_record_raises_and_verify_names_it(dest, samples):
    with (dest / "shard-00000.bin").open("r+b") as shard:
        shard.write(bytes([samples[1]["data"][0] ^ 1]))
    pack = gridtool.open_pack(dest)
    for read in (lambda: pack[1], lambda: pack.take([2, 1]), lambda: pack.get("cats/1.bin")):
        with pytest.raises(DamageError, match=r"cats/1\.bin fails"):
            read()
    assert pack[2] == samples[2]
    (problem,) = gridtool.verify(dest).problems
    assert problem.message == "shard-00000.bin is corrupt, which affects cats/1.bin"


@pytest.mark.parametrize("name", ["index.bin", "shard-00000.bin"])
def test_a_file_cut_while_open_is_an_error(dest, name):
    pack = gridtool.open_pack(dest)
    for _ in range(5):
        list(pack)
    os.truncate(dest / name, 0)
    for read in (lambda: pack[1], lambda: list(pack), lambda: gridtool.open_pack(dest).get("cats/1.bin")):
        with pytest.raises(DamageError, match="truncated"):
            read()
    assert not gridtool.verify(dest).ok


def test_no_damaged_byte_of_the_index_gives_a_wrong_answer(dest, samples):
    pack, keys = gridtool.open_pack(dest), [it["key"] for it in samples]
    labels = [it["label"] for it in samples]
    with (dest / "index.bin").open("r+b", buffering=0) as index:
        sound = index.read()
        for at in range(0, len(sound) - 20, 3):
            os.pwrite(index.fileno(), bytes([sound[at] ^ 0x80]), at)
            with pytest.raises(DamageError, match=r"index\.bin is damaged"):
                for key, sample in zip(keys, samples, strict=True):
                    assert pack.get(key) == sample
            with suppress(DamageError):
                assert pack.labels.tolist() == labels
            os.pwrite(index.fileno(), sound, 0)
        os.pwrite(index.fileno(), b"x", len(sound) - 5)
    with pytest.raises(DamageError, match="classes"):
        list(pack.classes)


def test_a_pack_pickles_as_its_path_and_notices_a_replacement(folder, dest, samples):
    pickled = pickle.dumps(gridtool.open_pack(dest))
    assert len(pickled) < len(str(dest)) + 250
    assert list(pickle.loads(pickled)) == samples
    (folder / "top.bin").unlink()
    gridtool.pack(folder, dest, overwrite=True)
    with pytest.raises(GridtoolError, match="replaced"):
        pickle.loads(pickled)


def test_a_newer_pack_and_a_plain_folder_are_refused(folder, dest):
    document = json.loads((dest / "gridtool.json").read_text())
    document["content"]["version"] = 3
    write_document(dest, document)
    with pytest.raises(GridtoolError, match="upgrade gridtool"):
        gridtool.open_pack(dest)
    with pytest.raises(GridtoolError, match="not a pack"):
        gridtool.open_pack(folder)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_dataloader_workers(dest, samples, start):
    torch = pytest.importorskip("torch")
    pack = gridtool.open_pack(dest)
    pack.take(range(9))
    batches = list(torch.utils.data.DataLoader(pack, 8, num_workers=1, multiprocessing_context=start))
    assert [data for batch in batches for data in batch["data"]] == [it["data"] for it in samples]
    assert torch.cat([batch["label"] for batch in batches]).tolist() == [it["label"] for it in samples]


def test_a_mask_or_a_key_is_no_record_number(dest):
    pack = gridtool.open_pack(dest)
    for read in (lambda: pack.take(pack.labels == 1), lambda: pack["top.bin"], lambda: pack[1:3]):
        with pytest.raises(TypeError, match="use get for a key"):
            read()
    assert pack.get(3, None) is None and "\ud800" not in pack
