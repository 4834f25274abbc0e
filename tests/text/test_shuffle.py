import csv
import gzip
import io
import json

import numpy as np
import pytest

import gridtool
from gridtool.text import shuffle


def lines(count, first=0):
    return "".join(f"{number}\n" for number in range(first, first + count))


def test_every_record_comes_once_well_mixed_whatever_the_memory(write, monkeypatch):
    path = write(lines(20_000), "a.txt")
    order = [int(it) for it in gridtool.rows(path, shuffle=True, seed=1)]
    assert sorted(order) == list(range(20_000))
    assert abs(np.corrcoef(order, range(20_000))[0, 1]) < 0.03
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.03
    assert order != [int(it) for it in gridtool.rows(path, shuffle=True, seed=2)]
    monkeypatch.setattr(shuffle, "_WINDOW_BYTES", 50_000)
    parts = [write(lines(5000, first), f"{first}.txt") for first in range(0, 20_000, 5000)]
    parts.insert(1, write("", "empty.txt"))
    assert order == [int(it) for it in gridtool.rows(parts, shuffle=True, seed=1)]


def test_records_longer_than_the_window(write, monkeypatch):
    monkeypatch.setattr(shuffle, "_WINDOW_BYTES", 1000)
    records = [f"{number}é" * (900 if number % 9 == 0 else 1) for number in range(40)]
    assert sorted(gridtool.rows(write("\n".join(records), "a.txt"), shuffle=True)) == sorted(records)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\n\n"])
def test_a_table_keeps_its_header_first_and_its_rows_whole(tmp_path, encoding, ending):
    rows = ["id,text", *(f'{number},"é\nb"' for number in range(50))]
    (path := tmp_path / "t.csv").write_bytes(ending.join(rows).encode(encoding))
    found = list(gridtool.rows(path, shuffle=True, with_header=True, encoding=encoding))
    assert found[0] == rows[0] and found != rows and sorted(found) == sorted(rows)
    found = gridtool.rows(path, shuffle=True, with_header=True, encoding=encoding)
    written = b"".join(found.blocks).decode()
    assert sorted(csv.reader(io.StringIO(written))) == sorted(csv.reader(rows))


def test_ranges_are_shuffled_together(write):
    found = gridtool.rows(write(lines(100), "a.txt"), "10:30", "5:5", -1, 0, shuffle=True)
    assert sorted(map(int, found)) == [0, *range(10, 30), 99]


def test_bad_bytes_are_not_passed_on(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(b"one\ntwo \xe9\nthree\n")
    with pytest.raises(gridtool.GridtoolError, match="record 1 is not valid utf-8"):
        list(gridtool.rows(path, shuffle=True))


def test_a_compressed_file_gives_the_same_order(write, tmp_path):
    text = "".join(json.dumps([number, "é" * 20], ensure_ascii=False) + "\n" for number in range(2000))
    (packed := tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    found = list(gridtool.rows(packed, shuffle=True))
    assert found == list(gridtool.rows(write(text, "a.jsonl"), shuffle=True))
    assert sorted(found) == sorted(text.splitlines())


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz"])
def test_records_that_lie_far_apart(tmp_path, name):
    records = [f"{number:03}" * 4000 for number in range(30)]
    data = "\n".join(records).encode()
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    assert sorted(gridtool.rows(tmp_path / name, shuffle=True)) == records
