"""Version 1 of a table's index gives way to version 2, of which `text-index-2` holds examples."""

import shutil
from pathlib import Path

import pytest

import gridtool
from gridtool.text.gidx import TextIndex

HERE = Path(__file__).parent
FIELDS = {
    "aligned.txt": (["at", "t"], [["a b", "1.5"], ["c", "2.5"]]),
    "escaped.csv": (["id", "text"], [["1", 'say "a, b"'], ["2", "c"]]),
}


def status(path, **options):
    return gridtool.index(path, **options)["files"][0]["status"]


@pytest.fixture
def released(tmp_path):
    for name in ("bare.csv", "bare.csv.gidx"):
        shutil.copy(HERE / "0.1.0" / name, tmp_path)
    return tmp_path / "bare.csv"


def test_an_old_table_verifies_and_is_rebuilt_with_its_options(released):
    assert gridtool.verify(released).ok
    assert [status(released, check=True), status(released), status(released)] == [
        "stale",
        "rebuilt",
        "current",
    ]
    assert TextIndex(Path(f"{released}.gidx")).header.remembered == {
        "header": False,
        "skip_footer": 1,
        "delimiter": ";",
    }
    assert list(gridtool.open_text(released)) == ["a;b", "c;d"]


@pytest.mark.parametrize("has_cache", [True, False])
def test_an_old_table_is_read_where_it_cannot_be_rebuilt(released, monkeypatch, has_cache):
    old = Path(f"{released}.gidx").read_bytes()
    monkeypatch.setattr("os.access", lambda *_, **__: False)  # root could write whatever the mode
    if not has_cache:
        monkeypatch.setattr("gridtool.cache.folder.cache_folder", lambda: Path("/dev/null"))
    assert list(gridtool.open_text(released)) == ["a;b", "c;d"]
    assert Path(f"{released}.gidx").read_bytes() == old


@pytest.mark.parametrize("name", FIELDS)
def test_version_2_is_current(tmp_path, name):
    path = shutil.copytree(HERE / "text-index-2", tmp_path / "copy") / name
    assert status(path, check=True) == "current"
    text = gridtool.open_text(path, parse="fields")
    assert (text.names, list(text)) == FIELDS[name]
