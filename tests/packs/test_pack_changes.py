"""Packs whose files change between two reads."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

import gridtool
from gridtool import GridtoolError
from gridtool.io.stamp import trace
from gridtool.packs.layout import INDEX, shard_name


@pytest.fixture
def pack(tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/a.bin").write_bytes(b"old")
    gridtool.pack(tmp_path / "files", tmp_path / "a.pack")
    opened = gridtool.open_pack(tmp_path / "a.pack")
    assert opened[0]["data"] == b"old"
    return opened


def assert_every_read_raises(pack):
    for read in (lambda: pack[0], lambda: pack.take([0]), lambda: pack.get("a.bin")):
        with pytest.raises(GridtoolError):
            read()


def test_a_replaced_pack_is_an_error(pack, tmp_path):
    (tmp_path / "files/a.bin").write_bytes(b"new")
    gridtool.pack(tmp_path / "files", pack.path, overwrite=True)
    assert_every_read_raises(pack)


@pytest.mark.parametrize("harm", [os.remove, lambda path: os.truncate(path, 0)])
@pytest.mark.parametrize("name", [INDEX, shard_name(0)])
def test_a_cut_or_removed_file_is_an_error(pack, name, harm):
    harm(pack.path / name)
    assert_every_read_raises(pack)


def test_chmod_stops_nothing(pack):
    for file in pack.path.iterdir():
        file.chmod(0o600)
    assert pack[0]["data"] == b"old"


def test_a_batch_tells_which_shards_it_came_from_though_threads_read_them(tmp_path, monkeypatch):
    """A Loader's cache checks these files before it serves the batch again."""
    (tmp_path / "files").mkdir()
    for name in "abcd":
        Image.new("RGB", (2, 2)).save(tmp_path / f"files/{name}.png")
    gridtool.pack(tmp_path / "files", tmp_path / "a.pack")
    pack = gridtool.open_pack(tmp_path / "a.pack", decode="image", workers=2)

    def on_other_threads(function, items, workers):
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(function, items))

    monkeypatch.setattr("gridtool.packs.reader.for_each", on_other_threads)
    for _ in range(6):  # until the shard's region has been fetched, and no read announces itself
        seen = set()
        trace(seen, pack.take, range(4))
        assert str(pack.path / shard_name(0)) in dict(seen)
