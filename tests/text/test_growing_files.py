"""Text files that gain bytes at their end."""

import csv
import io
import os
import pickle
import random
import shutil
import threading
from pathlib import Path

import pytest

import gridtool
from gridtool import GridtoolError
from gridtool.io.files import OpenFile
from gridtool.text import indexing
from gridtool.text.indexing import describe_text, find_fault

ROWS = "id,name\r\n" + "".join(f"{n},n{n}\r\n" for n in range(9))
LINES = [f"record {number:06}" for number in range(60_000)]


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def edit(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"X")


def gidx(path):
    return path.with_name(path.name + ".gidx")


def status(path, **options):
    return gridtool.index(path, **options)["files"][0]["status"]


def outcome(path, options):
    try:
        found = status(path, **options)
    except GridtoolError as error:
        return "refused", str(error)
    return found, gidx(path).read_bytes()


@pytest.fixture
def log(tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(LINES))
    return tmp_path / "a.txt"


@pytest.mark.parametrize(
    ("name", "head", "tail", "encoding", "options"),
    [
        ("a.txt", "", "a\r\n\nbc\r\nd", "utf-8", {}),
        ("a.txt", "a\r", "b\r\nc\n", "utf-16", {}),
        ("a.jsonl", "{}\n\n", " \n 1\r\n\n2\n", "utf-8", {}),
        ("a.csv", "", "1,a\nb,c\n2,3\n", "utf-8", {}),
        ("a.csv", ROWS, '9,"a\r\n"\r\n,\n1,b', "utf-8", {}),
        ("a.csv", ROWS, '\n9,"\n"\n', "utf-16", {}),
        ("a.csv", ROWS, "9,a\n\nsum,\n1,b", "utf-8", {"skip_footer": 2}),
        ("a.csv", ROWS, '#"\n9,\\\n\n1,b', "utf-8", {"comment": "#", "escape": "\\"}),
        ("a.csv", ROWS * 25, '1,"a\\"b"\n1,c', "utf-8", {}),
        ("a.tsv", "a\tb\n1\t2\n", '3\t"a\n"\n4\tb"\n5\t', "utf-8", {}),
    ],
)
def test_byte_by_byte_the_index_is_a_fresh_one(tmp_path, monkeypatch, name, head, tail, encoding, options):
    monkeypatch.setattr(indexing, "BLOCK_BYTES", 64 if len(head) < 200 else 1024)
    path, data, seen = tmp_path / name, (head + tail).encode(encoding), set()
    start = len(head.encode(encoding))
    path.write_bytes(data[:start])
    for at in range(start, len(data)):
        append(path, data[at : at + 1])
        found, index = outcome(path, options)
        seen.add(found)
        if found == "extended":
            gidx(path).unlink()
            assert outcome(path, options) == ("built", index)
    assert "extended" in seen


def test_growth_is_reported(log, monkeypatch):
    monkeypatch.setattr(indexing, "BLOCK_BYTES", 1 << 14)
    assert status(log) == "built"
    append(log, b"!\nmore\n")
    assert status(log, check=True) == "stale"
    assert "has grown" in describe_text(log)["notes"][0] and "has grown" in find_fault(log)
    assert (status(log), status(log), find_fault(log)) == ("extended", "current", None)
    assert list(gridtool.open_text(log)) == [*LINES[:-1], LINES[-1] + "!", "more"]


@pytest.mark.parametrize("offset", [14 * 500 + 13, 14 * 59_000 + 13])
def test_one_edited_byte_is_caught_along_with_growth(log, offset):
    text = gridtool.open_text(log)
    append(log, b"\nmore")
    assert text[0] == LINES[0]
    edit(log, offset)
    append(log, b"\nmore")
    number = offset // 14
    for read in (lambda it: it[number], lambda it: it.take([number]), list):
        for reader in (text, pickle.loads(pickle.dumps(text))):
            with pytest.raises(GridtoolError, match="changed while it was open"):
                read(reader)
    assert "grown" not in find_fault(log)
    assert status(log) == "rebuilt"
    assert list(gridtool.open_text(log)) == log.read_text().splitlines()


@pytest.mark.parametrize("then", [os.stat, status, lambda path: gidx(path).write_bytes(b"")])
def test_a_dataset_and_its_pickles_keep_their_records(log, then):
    text = gridtool.open_text(log)
    append(log, b" goes on\nmore\n")
    then(log)
    for reader in (text, pickle.loads(pickle.dumps(text))):
        assert (len(reader), reader[-1], reader.take([-1, 3])) == (60_000, LINES[-1], [LINES[-1], LINES[3]])
        assert list(reader) == LINES


def test_a_pickle_reads_a_table_that_now_ends_in_an_open_quote(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(ROWS.encode())
    pickled = pickle.dumps(gridtool.open_text(path, parse="fields"))
    append(path, b'9,"half')
    assert list(pickle.loads(pickled)) == list(csv.reader(io.StringIO(ROWS)))[1:]


def test_a_busy_log_is_not_hashed_at_every_read(log, monkeypatch):
    text, passes, read_into = gridtool.open_text(log), [], OpenFile.read_into
    monkeypatch.setattr(OpenFile, "read_into", lambda *it: passes.append(it[1]) or read_into(*it))
    for number in random.Random(0).sample(range(60_000), 50):
        append(log, b"\nmore")
        assert (text[number], text.take([number])) == (LINES[number], [LINES[number]])
    assert passes == [0]


def test_a_file_that_grows_during_the_scan_is_indexed_as_it_was(log):
    assert list(gridtool.open_text(log, progress=lambda *_: append(log, b"\nmore"))) == LINES
    assert status(log) == "extended"


def test_a_loader_reads_a_file_that_never_rests(log):
    done = threading.Event()

    def write():
        while not done.wait(0.0005):
            append(log, b"\nmore")

    (writer := threading.Thread(target=write)).start()
    try:
        text = gridtool.open_text(log)
        with gridtool.Loader(text, batch_size=5000, shuffle=True, seed=1) as loader:
            records = [record for batch in loader for record in batch]
    finally:
        done.set()
        writer.join()
    assert len(records) == len(text) and sorted(it for it in records if it != "more") == LINES


def test_a_busy_shard_is_not_hashed_whenever_it_is_opened_again(log, monkeypatch):
    text, passes, read_into = gridtool.open_text(log), [], OpenFile.read_into
    append(log, b"\nmore")
    assert text[7] == LINES[7]
    monkeypatch.setattr(OpenFile, "read_into", lambda *it: passes.append(it[1]) or read_into(*it))
    text.close()
    assert (text[-1], passes) == (LINES[-1], [])


def test_a_dataset_takes_no_offsets_from_the_index_of_an_edited_file(log):
    text = gridtool.open_text(log)
    append(log, b"\nmore\nmore")
    assert text[0] == LINES[0]
    edit(log, 13)
    assert status(log) == "rebuilt"
    text.close()
    with pytest.raises(GridtoolError, match="changed while it was open"):
        text[30_000]


@pytest.mark.parametrize("name", ["0.1.0/notes.txt", "0.1.0/corpus.jsonl", "text-index-2/escaped.csv"])
def test_released_indexes_are_extended(tmp_path, name):
    source = Path(__file__).parents[1] / "released" / name
    path = Path(shutil.copy(source, tmp_path))
    shutil.copy(gidx(source), tmp_path)
    append(path, b"\n3,4\n")
    assert status(path) == "extended"
    assert gridtool.open_text(path)[-1] == "3,4" and find_fault(path) is None


def test_shards_keep_their_records_while_one_grows(tmp_path):
    records = [f"{part} {number}" for part in range(40) for number in range(3)]
    for part in range(40):
        (tmp_path / f"{part}.txt").write_text("\n".join(records[3 * part : 3 * part + 3]))
    gridtool.index(tmp_path / "*.txt")
    text = gridtool.open_text(tmp_path / "*.txt")
    for _ in range(2):
        append(tmp_path / "7.txt", b"!\nmore")
        for reader in (text, pickle.loads(pickle.dumps(text))):
            assert reader.take(range(120)) == list(reader) == records
        newer = gridtool.open_text(tmp_path / "*.txt")
        assert newer[23] == "7 2!" and len(newer) > 120
    edit(tmp_path / "7.txt", 0)
    append(tmp_path / "7.txt", b"\nmore")
    with pytest.raises(GridtoolError, match="changed while it was open"):
        text.take(range(120))
