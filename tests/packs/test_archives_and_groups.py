import io
import pickle
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import gridtool
from gridtool.errors import GridtoolError

Image = pytest.importorskip("PIL.Image")


@pytest.fixture(autouse=True)
def _work_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def archive(name, files):
    pairs = files.items() if isinstance(files, dict) else files
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as out:
            for key, data in pairs:
                out.writestr(key, data)
        return name
    with tarfile.open(name, "w:" + name.partition(".tar")[2][1:]) as out:
        for key, data in pairs:
            (info := tarfile.TarInfo(key)).size = len(data)
            out.addfile(info, io.BytesIO(data))
    return name


def packed(source, **options):
    gridtool.pack(source, "out.pack", overwrite=True, **options)
    assert gridtool.verify("out.pack", against=source).ok
    return gridtool.open_pack("out.pack")


def png(values, palette=False):
    image, out = Image.fromarray(values), io.BytesIO()
    if palette:
        image.putpalette(bytes(range(255, -1, -1)) * 3)
    image.save(out, "PNG")
    return out.getvalue()


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.zip"])
def test_an_archive_gives_what_its_folder_does(name, files, dest):
    assert list(packed(archive(name, files | {"__MACOSX/x": b"1", "cats/._1": b"2"}))) == list(
        gridtool.open_pack(dest)
    )
    assert gridtool.pack(name, "out.pack").status == "up to date"
    archive(name, files | {"top.bin": b"other"})
    assert not gridtool.verify("out.pack", against=name).ok
    with pytest.raises(GridtoolError, match="--overwrite"):
        gridtool.pack(name, "out.pack")
    Path(name).write_bytes(Path(name).read_bytes()[:10240])
    with pytest.raises(GridtoolError, match=f"{name}.* truncated"):
        gridtool.pack(name, "cut.pack")


def test_names_stay_text_and_a_wrapping_folder_is_no_class():
    keys = ["all/cat/../../../up", "all/cat/[1]*", "all/dog/\udcff\n"]
    pack = packed(archive("a.tar", dict.fromkeys(keys, b"x")))
    assert (list(pack.keys()), pack.classes, pack.labels.tolist()) == (keys, ["cat", "dog"], [0, 0, 1])


def test_repeated_names_lose_nothing():
    for n in (2, 10):
        archive(f"s{n}.tar", {"0.txt": b"t%d" % n, "0.cls": b"%d\n" % n})
    pack = packed("s*.tar", group=True)
    assert [(it["key"], it["label"], it["data"]["txt"]) for it in pack] == [
        ("s2.tar/0", 2, b"t2"),
        ("s10.tar/0", 10, b"t10"),
    ]
    assert gridtool.pack(["s10.tar", "s2.tar"], "out.pack", group=True).status == "up to date"
    with pytest.raises(GridtoolError, match="two files named a"):
        packed(archive("twice.tar", [("a", b"1"), ("a", b"2")]))


@pytest.mark.parametrize(
    ("keys", "samples", "classes"),
    [
        ("v1.0/a.JPG v1.0/a.seg.png", {"v1.0/a": "jpg seg.png"}, ["v1.0"]),
        ("cat/1.a cat/1.b dog/1.a dog/1.b", {"cat/1": "a b", "dog/1": "a b"}, ["cat", "dog"]),
        ("x/a.1.jpg x/a.2.jpg y/a.1.png y/a.2.png", {"a.1": "x y", "a.2": "x y"}, []),
        ("a.1.x a.1.y b.2.x b.2.y b.3.x b.3.y", dict.fromkeys(["a.1", "b.2", "b.3"], "x y"), []),
        ("a.1.x a.1.y a.2.x a.2.y", {"a.1": "x y", "a.2": "x y"}, []),
        ("a.1.x a.1.y a.2.x a.2.y b.1.x b.1.y b.2.x b.2.y", dict.fromkeys("ab", "1.x 1.y 2.x 2.y"), []),
        ("i_1.x i_1_mask.x i_2.x i_2_mask.x", {"i_1": "mask.x x", "i_2": "mask.x x"}, []),
        ("a/1.x a/1_mask.y b/1.x b/1_mask.y", {"a/1": "mask.y x", "b/1": "mask.y x"}, ["a", "b"]),
        ("cars/1.x outlines/1-mask.y", {"1": "cars outlines"}, []),
        ("a.x b.x face.x face_mask.x", dict.fromkeys(["a", "b", "face", "face_mask"], "x"), []),
        ("a/1.x a/1.y a/2.x b/1.x b/2.x", {"a/1": "x y", "a/2": "x", "b/1": "x", "b/2": "x"}, ["a", "b"]),
        ("images/1.png images/1.json masks/1.png", {"1": "images.json images.png masks"}, []),
        (
            "images/a/1.x images/b/1.x masks/a/1.x masks/b/1.x",
            {"a/1": "images masks", "b/1": "images masks"},
            ["a", "b"],
        ),
        ("a/p/1.x a/q/1.y b/p/1.x b/q/1.y", {"a/1": "p q", "b/1": "p q"}, ["a", "b"]),
    ],
)
def test_which_files_make_a_sample(keys, samples, classes):
    pack = packed(archive("a.tar", {it: it.encode() for it in keys.split()}), group=True)
    assert ({it["key"]: " ".join(it["data"]) for it in pack}, pack.classes) == (samples, classes)
    assert sorted(data.decode() for it in pack for data in it["data"].values()) == sorted(keys.split())


def test_splits_are_not_parts():
    with pytest.raises(GridtoolError, match="look like splits"):
        packed(archive("a.tar", {"train/1.x": b"", "val/1.x": b""}), group=True)


def test_grouping_that_joins_nothing_says_so():
    archive("a.tar", {"1.x": b"", "1_other.x": b""})
    assert "no two files share a stem" in gridtool.pack("a.tar", "out.pack", group=True).notes[0]


def test_incomplete_samples_are_named_or_left_out():
    archive("a.tar", {"1.a": b"", "1.b": b"b", "2.a": b"x"})
    assert "2 lacks b" in gridtool.pack("a.tar", "out.pack", group=True).notes[0]
    assert [it["data"] for it in gridtool.open_pack("out.pack")] == [{"a": b"", "b": b"b"}, {"a": b"x"}]
    assert list(packed("a.tar", group=True, skip_bad=True).keys()) == ["1"]


@pytest.mark.parametrize("when", ["packing", "reading"])
def test_masks_are_not_blended_and_batches_are_dicts(when):
    mask = np.random.default_rng(0).choice(np.array([0, 7, 200], np.uint8), (12, 18))
    depth = mask.astype(np.uint16) * 300
    files = {
        "images/{}.png": png(mask),
        "masks/{}.png": png(mask, True),
        "z/{}.png": png(depth),
        "meta/{}.json": b"[1]",
    }
    for n in range(2):
        for key, data in files.items():
            (path := Path("set", key.format(n))).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    packed("set", group=True, resize="6x4" if when == "packing" else None)
    decode = {"images": "image", "masks": "pixels", "z": "pixels", "meta": "json"}
    pack = pickle.loads(pickle.dumps(gridtool.open_pack("out.pack", decode=decode, resize="6x4")))
    [batch] = gridtool.Loader(pack, 2)
    assert batch["data"]["images"].shape == (2, 4, 6, 3)
    assert batch["data"]["meta"].tolist() == [[1], [1]]
    np.testing.assert_array_equal(batch["data"]["masks"][1], mask[1::3, 1::3], strict=True)
    np.testing.assert_array_equal(batch["data"]["z"][1], depth[1::3, 1::3], strict=True)
    alone = gridtool.open_pack("out.pack", decode="image", resize="6x4")[0]["data"]
    np.testing.assert_array_equal(alone["masks"], mask[1::3, 1::3])
    with pytest.raises(GridtoolError, match="'mask', and the parts"):
        gridtool.open_pack("out.pack", decode={"mask": "pixels"})
