"""Text files and their indexes that change between two reads."""

import os

import pytest

import gridtool
from gridtool import GridtoolError
from gridtool.text.gidx import TextIndex

RECORDS = [f"record {number}" for number in range(9000)]
READS = [lambda text: text[8000], lambda text: text.take([8000])[0], lambda text: list(text)[8000]]


def shift_offsets(index):
    with index.open("r+b") as file:
        data = file.read()
        file.seek(len(data) // 2)
        file.write(data[len(data) // 2 + 4 :])
    os.utime(index, (0, 0))


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("harm", [lambda index: os.truncate(index, 0), shift_offsets])
@pytest.mark.parametrize("spare_copies", [0, 9])
def test_an_index_that_is_cut_or_edited_is_rebuilt(tmp_path, monkeypatch, spare_copies, harm, read):
    monkeypatch.setattr(TextIndex, "spare_copies", spare_copies)
    (tmp_path / "a.txt").write_text("\n".join(RECORDS))
    text = gridtool.open_text(tmp_path / "a.txt")
    assert read(text) == RECORDS[8000]
    harm(next(tmp_path.glob("*.gidx")))
    assert read(text) == RECORDS[8000]


@pytest.mark.parametrize("read", READS)
def test_a_folder_that_is_swapped_is_a_change(tmp_path, read):
    for name in ("current", "next"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text(f"{name}\n" * 9000)
    text = gridtool.open_text(tmp_path / "current/a.txt")
    (tmp_path / "current").rename(tmp_path / "old")
    (tmp_path / "next").rename(tmp_path / "current")
    with pytest.raises(GridtoolError, match="changed while it was open"):
        read(text)
