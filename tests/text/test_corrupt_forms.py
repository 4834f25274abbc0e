"""Files that would pass for a shorter dataset, or for lines."""

import gzip
import json

import pytest

import gridtool
from gridtool.text import framed, json_array

PRETTY = json.dumps([{"n": n} for n in range(9000)], indent=1)


@pytest.mark.parametrize(
    ("name", "data"),
    [("a.jsonl.gz", b""), ("a.jsonl.gz", b"\x1f"), ("a.csv.bz2", b"BZh91AY&S"), ("a.parquet", b"PAR")],
)
def test_a_download_that_barely_began_is_an_error(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(gridtool.GridtoolError, match="is truncated"):
        gridtool.open_text(tmp_path / name)


@pytest.mark.parametrize(
    "text",
    [
        PRETTY.replace("},", "}", 1),
        PRETTY[:100_000] + PRETTY[100_000:].replace("},", "}", 1),
        PRETTY[:-2] + ",,1]",
        PRETTY[:-1] + "}",
        '[{"a":1}{"a":2}]',
        "[,1]",
        "[\n1,\n2",
        '["a","b"',
        "[\n1\n]\n[\n2\n]",
    ],
    ids=range(9),
)
def test_a_broken_array_is_an_error(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(gridtool.GridtoolError, match="JSON array"):
        gridtool.open_text(tmp_path / "a.json")


@pytest.mark.parametrize("text", [b"[{} {}]", b"[1, ,2]", b"[ ,1]", b"[[1],[2][3]]"])
def test_a_fault_is_found_wherever_a_block_ends(text):
    for at in range(1, len(text)):
        with pytest.raises(gridtool.GridtoolError, match="is damaged"):
            list(json_array.array_lines(iter([b"    " + text[:at], text[at:]]), "a.json"))


@pytest.mark.parametrize("after", [b"", b"3,z\n"])
def test_the_record_limit_holds_for_a_row_of_many_lines(tmp_path, monkeypatch, after):
    monkeypatch.setattr(framed, "MOST_LINE_BYTES", 1000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b'a,b\n1,x\n2,"' + b"y\n" * 600 + b'"\n' + after))
    with pytest.raises(gridtool.GridtoolError, match="has a record of more than"):
        gridtool.open_text(tmp_path / "a.csv.gz")


@pytest.mark.parametrize("after", [b"", gzip.compress(b"c\n")], ids=["end", "member"])
def test_a_hole_of_zeros_between_members_is_no_padding(tmp_path, after):
    path = tmp_path / "a.txt.gz"
    path.write_bytes(gzip.compress(b"a\n") + bytes(10_000) + after)
    assert len(gridtool.open_text(path)) == 1 + bool(after)
    path.write_bytes(gzip.compress(b"a\n") + bytes(65_536) + after)
    with pytest.raises(gridtool.GridtoolError, match="zeros"):
        gridtool.open_text(path)
