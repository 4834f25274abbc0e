"""The plain text of compressed files, JSON arrays and Parquet."""

import datetime as dt
import json
import math
import random
from decimal import Decimal

import polars as pl
import pytest

from gridtool.errors import GridtoolError
from gridtool.io.files import OpenFile
from gridtool.text.json_array import array_lines
from gridtool.text.streams import decoded

ELEMENTS = [{"a": 'x\\"], {', "b": [1, {"c": "\\"}], "é": " \n"}, [], {}, "\\\\", -1.5, None, [[1], [2]], " "]


def plain(path):
    stream = decoded(OpenFile(path, str(path)))
    return stream and b"".join(stream)


def split(data, size):
    return b"".join(array_lines((data[at : at + size] for at in range(0, len(data), size)), "a.json"))


@pytest.mark.parametrize("size", [1, 3, 64, 1000])
@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_splits_alike_wherever_its_blocks_end(size, indent):
    elements = random.Random(size).sample(ELEMENTS, len(ELEMENTS))
    lines = "".join(json.dumps(it, separators=(",", ":"), ensure_ascii=False) + "\n" for it in elements)
    assert (
        split(f" {json.dumps(elements, indent=indent, ensure_ascii=False)}\n".encode(), size).decode()
        == lines
    )


def test_numbers_and_strings_keep_their_spelling():
    cells = [b"1.10", b"1E400", b"123456789012345678901234567890", b"-0", b"NaN", rb'"\u00e9\/  \ud800"']
    assert split(b"[\r\n\t" + b" ,\r\n".join(cells) + b"]", 7).splitlines() == cells
    assert split(b"[ \n ]", 2) == b""


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'[{"a": 1}, {"a"', "truncated"),
        (b'[1, "]', "truncated"),
        (b"[0, 1  2]", "record 1 .* missing comma"),
        (b'[0, "a\nb"]', "record 1 .* control character"),
        (b"[0, 1\0\0]", "control character"),
        (b"[1]\n[2]", "more follows"),
    ],
)
def test_a_broken_array_is_an_error(data, message, size):
    with pytest.raises(GridtoolError, match=message):
        split(data, size)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_an_array_is_found_in_any_marked_encoding(tmp_path, encoding):
    (path := tmp_path / "a.json").write_text(json.dumps(ELEMENTS, indent=1, ensure_ascii=False), encoding)
    assert list(map(json.loads, plain(path).decode("utf-8-sig").splitlines())) == ELEMENTS


def test_a_parquet_row_is_a_json_record(tmp_path):
    when = dt.datetime(2020, 1, 2, 3, 4, 5, 6)
    columns = {
        "^text*$": ['a\n"é', None, ""],
        "id": pl.Series([2**64 - 1, None, 0], dtype=pl.UInt64),
        "x": pl.Series([0.1, math.inf, math.nan], dtype=pl.Float32),
        "day": [when.date(), None, dt.date(9999, 12, 31)],
        "at": [when.replace(tzinfo=dt.UTC), None, None],
        "clock": [when.time(), None, None],
        "span": [dt.timedelta(seconds=1.5), None, None],
        "price": [Decimal("1.10"), None, None],
        "kind": pl.Series(["a", None, "a"], dtype=pl.Categorical),
        "pair": pl.Series([[1.0, -math.inf], None, [None, 1e300]], dtype=pl.Array(pl.Float64, 2)),
        "map": pl.Series([{1: b"x"}, None, {}], dtype=pl.Map(pl.Int8, pl.Binary)),
        "half": pl.Series([0.5, None, 2], dtype=pl.Float16),
        "none": [None] * 3,
        "deep": [[{"b": b"\xff\0", "t": [when]}, None, {"b": None, "t": []}], None, []],
    }
    pl.DataFrame(columns).write_parquet(path := tmp_path / "a[1].parquet", row_group_size=2)
    rows = [json.loads(it, parse_constant=lambda word: (word,)) for it in plain(path).splitlines()]
    assert {name: [row[name] for row in rows] for name in rows[0]} == {
        "^text*$": ['a\n"é', None, ""],
        "id": [2**64 - 1, None, 0],
        "x": [0.1, ("Infinity",), ("NaN",)],
        "day": ["2020-01-02", None, "9999-12-31"],
        "at": ["2020-01-02T03:04:05.000006Z", None, None],
        "clock": ["03:04:05.000006", None, None],
        "span": ["PT1.5S", None, None],
        "price": ["1.10", None, None],
        "kind": ["a", None, "a"],
        "pair": [[1.0, ("-Infinity",)], None, [None, 1e300]],
        "map": [[{"key": 1, "value": "eA=="}], None, []],
        "half": [0.5, None, 2],
        "none": [None] * 3,
        "deep": [[{"b": "/wA=", "t": [when.isoformat()]}, None, {"b": None, "t": []}], None, []],
    }
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(GridtoolError, match="cut short"):
        plain(path)
