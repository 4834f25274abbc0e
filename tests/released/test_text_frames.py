"""`text-frames-1` holds version 1 of the frames that keep decoded text."""

import shutil
from pathlib import Path

import pytest

import gridtool


@pytest.fixture
def path(tmp_path):
    return shutil.copytree(Path(__file__).with_name("text-frames-1"), tmp_path / "copy") / "a.jsonl.gz"


def test_version_1_is_current(path):
    assert gridtool.index(path, check=True)["files"][0]["status"] == "current"
    assert list(gridtool.open_text(path, parse="json")) == [{"n": n % 10} for n in range(400)]


def test_a_newer_version_is_refused(path):
    with Path(f"{path}.frames.gidx").open("r+b") as file:
        file.seek(8)
        file.write(b"\2")
    with pytest.raises(gridtool.GridtoolError, match="frames format"):
        gridtool.open_text(path)
