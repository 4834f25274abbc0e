import gzip
import multiprocessing
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gridtool
from gridtool import GridtoolError
from gridtool.text import indexing

LINES = st.lists(st.text(" \t{a\u00e9\u2028\x85\u0a0a\u0d0a\U0001f600", max_size=7), max_size=12)


@settings(max_examples=300)
@given(
    lines=LINES,
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    ends_last_line=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"]),
    bom=st.booleans(),
    format=st.sampled_from(["lines", "jsonl"]),
    block_bytes=st.sampled_from([4, 8, 12, 64]),
)
def test_records_equal_pythons_lines_wherever_blocks_end(
    new_folder, lines, ending, ends_last_line, encoding, bom, format, block_bytes
):
    path = new_folder() / "a.txt"
    body = ending.join(lines) + ending * ends_last_line
    path.write_bytes(body.encode(encoding))
    with path.open(encoding=encoding) as file:
        every = [line.removesuffix("\n") for line in file]
    expected = [line for line in every if format == "lines" or line.strip(" \t")]
    path.write_bytes(("\ufeff" * bom + body).encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(indexing, "BLOCK_BYTES", block_bytes)
        (entry,) = gridtool.index(path, format=format, encoding=None if bom else encoding, workers=2)["files"]
    assert (entry["records"], entry["skipped"]) == (len(expected), len(every) - len(expected))
    text = gridtool.open_text(path)
    assert list(text) == expected
    assert [text[number] for number in range(len(text))] == expected
    assert text.take(range(len(text))[::-1]) == expected[::-1]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", []),
        (b"\xef\xbb\xbf", []),
        (b"\n", [""]),
        (b"10%\r20%\nb\r\nc", ["10%\r20%", "b", "c"]),
        (b"a\rb\r\n", ["a", "b"]),
        (b"a\rb\n", ["a", "b"]),
        (b"a\x00b\x0cc\n", ["a\x00b\x0cc"]),
    ],
)
def test_odd_files(tmp_path, data, expected):
    (tmp_path / "a.txt").write_bytes(data)
    text = gridtool.open_text(tmp_path / "a.txt")
    assert list(text) == text.take(range(len(text))) == expected


@pytest.mark.parametrize("longest", [2, 30, 200, 20_000])
def test_lines_of_any_length(tmp_path, monkeypatch, longest):
    monkeypatch.setattr(indexing, "BLOCK_BYTES", 4096)
    lines = ["x" * length for length in np.random.default_rng(0).integers(0, longest, 200_000 // longest)]
    (tmp_path / "a.txt").write_text("\n".join(lines) + "\n")
    assert list(gridtool.open_text(tmp_path / "a.txt")) == lines


@pytest.fixture
def shards(tmp_path):
    records = []
    for shard, count in [(1, 9000), (2, 0), (10, 5)]:
        lines = [f'{{"shard": {shard}, "n": {number}}}' for number in range(count)]
        (tmp_path / f"part{shard}.jsonl").write_text("".join(f"{line}\n" for line in lines))
        records += lines
    return tmp_path / "part*", records


def test_a_glob_reads_like_a_list(shards):
    glob, records = shards
    gridtool.index(glob)  # so that the glob matches indexes too
    text = gridtool.open_text(glob)
    assert list(text) == records
    for key in [0, 4095, 4096, 9000, -1, np.uint16(7), slice(8990, 9003), slice(None, None, -7), slice(5, 2)]:
        assert text[key] == records[key]
    numbers = np.random.default_rng(0).integers(-len(records), len(records), 5000)
    assert text.take(numbers) == [records[number] for number in numbers]
    assert text.take([9004, 0, 9004]) == [records[9004], records[0], records[9004]]
    assert text.take([]) == []


def test_bad_record_numbers(shards):
    text = gridtool.open_text(shards[0])
    for number in (9005, -9006):
        with pytest.raises(IndexError, match=f"no record {number}"):
            text[number]
        with pytest.raises(IndexError, match=f"no record {number}"):
            text.take([0, number])
    for numbers in ([1.5], [True, False], [[1]]):
        with pytest.raises(TypeError):
            text.take(numbers)


def test_pickles_as_its_paths(shards, monkeypatch):
    glob, records = shards
    monkeypatch.chdir(glob.parent)
    text = gridtool.open_text(glob.name)
    monkeypatch.chdir("/")
    pickled = pickle.dumps(text)
    assert len(pickled) < 3000
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(text.take, [[9001, 3]]) == [records[9001], records[3]]
    (glob.parent / "part1.jsonl").write_text("{}\n")
    with pytest.raises(GridtoolError, match="changed while it was open"):
        pickle.loads(pickled)[0]


def test_more_files_than_descriptors(tmp_path):
    for number in range(120):
        (tmp_path / f"{number}.txt").write_text(f"{number}\n")
    # In a process of its own, since other tests leave any number of descriptors open.
    code = """
import resource, gridtool
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
assert gridtool.open_text("*.txt").take(range(120)) == list(map(str, range(120)))
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def replace_with_new_file(path):
    path.with_name("new").write_bytes(b"xyz\n" * 5000)
    path.with_name("new").replace(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda path: os.truncate(path, 0),
        lambda path: path.write_bytes(b"abd\n" * 5001),
        lambda path: path.write_bytes(b"a\nb\n" * 5000),
        replace_with_new_file,
    ],
)
def test_a_change_while_open_is_an_error(tmp_path, change):
    path = tmp_path / "a.txt"
    path.write_bytes(b"abc\n" * 5000)
    os.utime(path, (0, 0))
    text = gridtool.open_text(path)
    assert text.take([4999]) == ["abc"]
    change(path)
    for read in (lambda: text[4999], lambda: text.take([4999]), lambda: list(text)):
        with pytest.raises(GridtoolError, match="changed while it was open"):
            read()


def test_touching_an_open_file_is_no_change(tmp_path):
    (tmp_path / "a.txt").write_text("a\nb\n")
    text = gridtool.open_text(tmp_path / "a.txt")
    os.utime(tmp_path / "a.txt", (0, 0))
    assert text[1] == "b"


def test_text_that_does_not_decode_names_the_record(tmp_path):
    path = tmp_path / "a.txt"
    path.write_bytes("tea\ncaf\u00e9\n".encode("cp1252"))
    text = gridtool.open_text(path)
    assert (len(text), text[0]) == (2, "tea")
    for read in (lambda: text[1], lambda: text.take([0, 1]), lambda: list(text)):
        with pytest.raises(GridtoolError, match=r"record 1 is not valid utf-8.*--encoding"):
            read()
    assert gridtool.open_text(path, encoding="cp1252")[1] == "caf\u00e9"


@pytest.mark.parametrize(
    ("name", "data", "options", "message"),
    [
        ("a.csv", b'a\n"b\nc\n', {}, "line 2 .* --no-quotes"),
        ("a.TSV", b"a\tb\n", {"delimiter": "ab"}, "one ASCII character"),
        ("a.jsonl", gzip.compress(b"{}\n", mtime=0)[:-1], {}, "gzip data ends early"),
        ("a.txt", "ab\n".encode("utf-16-le"), {}, "--encoding utf-16-le"),
        ("a.txt", b"a\n", {"encoding": "hex"}, "not a text encoding"),
        ("a.txt", b"a\n", {"encoding": "cp037"}, "not supported"),
        ("a.txt", b"a\n", {"format": "xml"}, "lines, jsonl or csv"),
        ("a.txt.gidx", b"", {}, "is an index"),
    ],
)
def test_refusals_leave_nothing_behind(tmp_path, name, data, options, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(GridtoolError, match=message):
        gridtool.open_text(tmp_path / name, **options)
    assert os.listdir(tmp_path) == [name]


def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(GridtoolError, match="pipe or device"):
        gridtool.open_text(tmp_path / "pipe")
