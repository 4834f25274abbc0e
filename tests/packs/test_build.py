import json
import os
import shutil

import pytest

import gridtool
from gridtool import GridtoolError


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_bytes_depend_on_neither_workers_nor_place(tmp_path, folder, dest):
    gridtool.pack(shutil.copytree(folder, tmp_path / "copy"), tmp_path / "again", workers=1)
    assert contents(tmp_path / "again") == contents(dest)
    assert len(contents(dest)) > 5


def test_a_rerun_does_nothing_and_a_change_needs_overwrite(folder, dest, files):
    inode = dest.stat().st_ino
    assert gridtool.pack(folder, dest).status == "up to date"
    os.utime(folder / "top.bin", (1, 1))
    assert gridtool.pack(folder, dest).status == "up to date"
    assert dest.stat().st_ino == inode
    (folder / "top.bin").write_bytes(files["top.bin"][::-1])
    os.utime(folder / "top.bin", (1, 1))
    with pytest.raises(GridtoolError, match="--overwrite"):
        gridtool.pack(folder, dest)
    assert "top.bin" in gridtool.verify(dest, against=folder).problems[0].message
    assert gridtool.pack(folder, dest, overwrite=True).status == "packed"
    assert gridtool.open_pack(dest).get("top.bin")["data"] == files["top.bin"][::-1]
    assert gridtool.verify(dest, against=folder).ok


def test_hidden_files_pipes_and_stray_links_are_skipped_and_counted(tmp_path, folder, files):
    (tmp_path / "in-secret").write_text("secret")
    (folder / ".git").mkdir()
    for name in (".DS_Store", "cats/._1.bin", ".git/config"):
        (folder / name).write_text("x")
    links = {"out": "../in-secret", "up": "..", "gone": "nowhere", "cats/loop": "..", "self": "self"}
    for name, target in (links | {"twin": "top.bin", "kits": "cats/deep"}).items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    done = gridtool.pack(folder, tmp_path / "p")
    assert done.skipped == {
        "hidden": 3,
        "outside links": 2,
        "broken or circular links": 3,
        "special files": 1,
    }
    assert {it["key"]: it["data"] for it in gridtool.open_pack(tmp_path / "p")} == files | {
        "twin": files["top.bin"],
        "kits/é 2.bin": files["cats/deep/é 2.bin"],
    }


def test_an_interrupted_build_leaves_no_pack_and_resumes(tmp_path, folder, dest):
    def interrupt(done, total):
        if done > 30:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gridtool.pack(folder, tmp_path / "p", progress=interrupt)
    assert not (tmp_path / "p").exists()
    steps = []
    gridtool.pack(folder, tmp_path / "p", progress=lambda done, total: steps.append(done))
    assert steps[0] > 30
    assert contents(tmp_path / "p") == contents(dest)


def test_a_file_that_changes_meanwhile_stops_the_build(tmp_path, folder, dest):
    with pytest.raises(GridtoolError, match=r"top\.bin changed"):
        gridtool.pack(folder, tmp_path / "p", progress=lambda *_: (folder / "top.bin").write_text("new"))
    assert not list(tmp_path.glob("*p.partial")) + list(tmp_path.glob("p"))


@pytest.mark.parametrize(
    ("source", "target", "options", "message"),
    [
        ("in", "in/p", {}, "one inside the other"),
        ("in/top.bin", "p", {}, "not a folder"),
        ("empty", "p", {}, "no file to pack"),
        ("in", "empty", {"overwrite": True}, "did not write it"),
        ("in", "p", {"resize": "224x"}, "like 224x224"),
        ("in", "p", {"resize": "8x8"}, "cats/0 is not an image"),
    ],
)
def test_bad_input_is_refused(tmp_path, folder, source, target, options, message):
    (tmp_path / "empty").mkdir()
    with pytest.raises(GridtoolError, match=message):
        gridtool.pack(tmp_path / source, tmp_path / target, **options)
    assert sorted(os.listdir(tmp_path)) == ["empty", "in"]


def test_the_commands_take_the_sample_images(tmp_path, quick_cli):
    gridtool.sample(tmp_path / "data", size="1MB")
    count = len(list(tmp_path.glob("data/images/*/*.png")))
    (tmp_path / "data/images/.DS_Store").touch()
    assert "skipped hidden: 1" in quick_cli("pack", "data/images", "p").stderr
    found = json.loads(quick_cli("info", "p", "--json").stdout)
    assert (found["kind"], found["records"], found["classes"]) == ("pack", count, 3)
    assert gridtool.open_pack(tmp_path / "p", decode="image")[0]["data"].shape == (36, 48, 3)
    assert "not a grid" in quick_cli("convert", "p", "p.zarr", status=2).stderr


@pytest.mark.parametrize("given", ["in", "out.pack"])
def test_bench_races_loose_files_and_the_pack(tmp_path, dest, files, given):
    report = gridtool.bench(tmp_path / given, workload="shuffled", method="pack", repeat=1)
    assert report.ok
    total = sum(map(len, files.values()))
    assert {(row.method, row.bytes) for row in report.results} == {("traditional", total), ("pack", total)}


def test_a_bucket_is_refused_and_not_made_a_local_folder(tmp_path, folder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(GridtoolError, match="work in a bucket"):
        gridtool.pack(folder, "s3://bucket/p")
    assert os.listdir(tmp_path) == ["in"]
