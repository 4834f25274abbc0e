"""Compressed text, kept in frames."""

import csv
import gzip
import io
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import gridtool
from gridtool.errors import GridtoolError
from gridtool.text import framed
from gridtool.text.indexing import find_fault

LINES = [json.dumps({"id": n, "text": "é" * (n * 37 % 900) + "x" * 40_000 * (n == 7)}) for n in range(300)]


def packed(lines: list[str]) -> bytes:
    return gzip.compress("\n".join(lines).encode(), 0, mtime=0)


@pytest.fixture
def path(tmp_path: Path) -> Path:
    (path := tmp_path / "a.jsonl.gz").write_bytes(packed(LINES))
    return path


def status(path: Path, **options) -> str:
    return gridtool.index(path, **options)["files"][0]["status"]


def frames_of(path: Path) -> Path:
    return Path(f"{path}.frames.gidx")


def flip(path: Path, place: int) -> None:
    data = bytearray(path.read_bytes())
    data[place] ^= 1
    path.write_bytes(data)


def test_every_way_of_reading_gives_the_records(path):
    text, picks = gridtool.open_text(path), np.random.default_rng(0).integers(300, size=500)
    assert list(text) == [text[n] for n in range(300)] == LINES
    assert pickle.loads(pickle.dumps(text)).take(picks) == [LINES[n] for n in picks]


def test_the_disk_that_is_reported_is_all_that_is_taken(path):
    assert status(path, check=True) == "missing"
    assert list(path.parent.iterdir()) == [path]
    (entry,) = gridtool.index(path)["files"]
    assert (entry["status"], entry["format"], entry["bytes"]) == ("built", "jsonl", path.stat().st_size)
    assert entry["index_bytes"] == sum(it.stat().st_size for it in path.parent.iterdir() if it != path)
    assert entry["index_bytes"] < entry["text_bytes"] / 10


def test_other_options_and_other_times_keep_the_frames(tmp_path):
    rows, table = [["name", "n"], *([f"a\n{n}", str(n)] for n in range(5000))], io.StringIO()
    csv.writer(table).writerows(rows)
    (path := tmp_path / "t.csv.gz").write_bytes(gzip.compress(table.getvalue().encode()))
    text = gridtool.open_text(path, parse="fields")
    inode = frames_of(path).stat().st_ino
    os.utime(path, (1, 1))
    assert list(text) == rows[1:]
    assert status(path) == "current"
    assert list(gridtool.open_text(path, parse="fields", header=False)) == rows
    assert frames_of(path).stat().st_ino == inode


def test_an_edit_that_keeps_size_and_time_is_caught(path):
    text, before = gridtool.open_text(path), path.stat()
    edited = [*LINES[:150], LINES[150].replace("id", "ID"), *LINES[151:]]
    path.write_bytes(packed(edited))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(GridtoolError, match="changed while it was open"):
        text[0]
    assert status(path, check=True) == "stale"
    assert list(gridtool.open_text(path)) == edited


def test_an_open_dataset_outlives_a_new_member(path):
    text = gridtool.open_text(path)
    with path.open("ab") as file:
        file.write(packed(["", "1"]))
    assert list(gridtool.open_text(path)) == [*LINES, "1"]
    assert list(text) == LINES


@pytest.mark.parametrize("place", [0, 30, 500, -1, -12, -20])
def test_damaged_frames_are_found_and_rebuilt(path, place):
    gridtool.index(path)
    assert find_fault(path) is None
    flip(frames_of(path), place)
    assert status(path, check=True) == "damaged"
    assert "damaged" in find_fault(path)
    assert list(gridtool.open_text(path)) == LINES
    assert find_fault(path) is None


def test_a_cut_stream_leaves_nothing(path):
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(GridtoolError, match=path.name):
        gridtool.open_text(path)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("limits", "words"),
    [({"MOST_LINE_BYTES": 2**20}, "a record of"), ({"ALWAYS_ALLOWED_BYTES": 2**20}, "expands to")],
)
def test_limits(path, monkeypatch, limits, words):
    for name, limit in limits.items():
        monkeypatch.setattr(framed, name, limit)
    path.write_bytes(gzip.compress(b"x" * 2**23))
    with pytest.raises(GridtoolError, match=words):
        gridtool.open_text(path)


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_index_dir_keeps_files_of_one_name_apart(tmp_path, name):
    paths, elsewhere = [tmp_path / it / name for it in "12"], tmp_path / "new" / "indexes"
    for path in paths:
        path.parent.mkdir()
        path.write_bytes(packed([path.parent.name]) if name.endswith("gz") else path.parent.name.encode())
    gridtool.index(paths, index_dir=elsewhere)
    assert [status(path, check=True, index_dir=elsewhere) for path in paths] == ["current"] * 2
    assert list(pickle.loads(pickle.dumps(gridtool.open_text(paths, index_dir=elsewhere)))) == ["1", "2"]
    assert all(list(path.parent.iterdir()) == [path] for path in paths)


def test_every_command_takes_index_dir(tmp_path):
    (folder := tmp_path / "data").mkdir()
    (path := folder / "t.csv.gz").write_bytes(gzip.compress(b"a,b\n1,2\n3,4\n"))
    there = {"index_dir": tmp_path / "indexes"}
    gridtool.convert(path, tmp_path / "t.zarr", **there)
    assert any(there["index_dir"].glob("*.frames.gidx"))
    assert list(gridtool.rows(path, 1, **there)) == ["3,4"]
    for named in (path, folder):
        assert gridtool.info(named, **there)["records"] == 2
        assert gridtool.verify(named, **there).ok
    gridtool.convert(path, tmp_path / "u.zarr")
    assert list(folder.iterdir()) == [path]
