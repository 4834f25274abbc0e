import io

import pytest
from click.testing import CliRunner
from PIL import Image

import gridtool
from gridtool import GridtoolError
from gridtool.cli.pack import command


def write(root, *keys, data=None):
    Image.new("RGB", (9, 5), "red").save(png := io.BytesIO(), "PNG")
    for key in keys:
        (root / key).parent.mkdir(parents=True, exist_ok=True)
        (root / key).write_bytes(png.getvalue() if data is None else data)


@pytest.fixture(autouse=True)
def splits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "all", "train/cat/0.png", "train/dog/0.png", "train/fox/0.png", "val/dog/1.png")


def test_a_second_split_takes_the_numbers_of_the_first(tmp_path):
    gridtool.pack("all/train", "train.pack")
    said = CliRunner().invoke(command, ["all/val", "val.pack", "--classes-from", "train.pack"]).output
    assert "3 classes (cat, dog, fox)" in said
    assert gridtool.open_pack("val.pack")[0]["label"] == 1
    assert gridtool.pack("all/val", "val.pack", classes_from="train.pack").status == "up to date"
    assert gridtool.verify("val.pack", against="all/val").ok
    write(tmp_path, "all/val/owl/0.png")
    assert not gridtool.verify("val.pack", against="all/val").ok
    with pytest.raises(GridtoolError, match="lacks: owl"):
        gridtool.pack("all/val", "new.pack", classes_from="train.pack")


def test_splits_are_classes_only_on_request():
    with pytest.raises(GridtoolError, match="look like splits"):
        gridtool.pack("all", "all.pack")
    assert gridtool.pack("all", "all.pack", classes_from="all").class_names == ("train", "val")


def test_links_are_followed_on_request(tmp_path):
    (split := tmp_path / "split").mkdir()
    links = {"cat": "../all/train/cat", "a.png": "../all/val/dog/1.png", "up": "..", "no": "x", "me": "me"}
    for name, target in links.items():
        (split / name).symlink_to(target)
    (tmp_path / "all/train/cat/back").symlink_to(split)
    with pytest.raises(GridtoolError, match="--follow-links"):
        gridtool.pack(split, "p")
    assert gridtool.pack(split, "p", follow_links=True).skipped == {"broken or circular links": 4}
    assert list(gridtool.open_pack("p").keys()) == ["a.png", "cat/0.png"]
    assert gridtool.verify("p", against=split).ok
    with pytest.raises(GridtoolError, match="one inside the other"):
        gridtool.pack(split, "all/train/cat/p", follow_links=True)


@pytest.mark.parametrize("resize", [None, 4])
def test_what_does_not_decode_is_left_out_and_listed(tmp_path, resize):
    write(folder := tmp_path / "all/train", "cat/bad.JPG", "dog/bad.json", "note.txt", data=b"{")
    for status in ("packed", "up to date"):
        done = gridtool.pack(folder, "p", resize=resize, skip_bad=True)
        assert done.status == status
        assert list(done.bad) == ["cat/bad.JPG", "dog/bad.json", *["note.txt"] * bool(resize)]
    pack = gridtool.open_pack("p")
    assert pack.labels.tolist() == [0, 1, 2, *[-1] * (not resize)]
    assert not resize or pack[0]["data"].shape == (4, 4, 3)
    assert gridtool.verify("p", against=folder).ok
    write(folder, "cat/bad.JPG")
    assert not gridtool.verify("p", against=folder).ok
