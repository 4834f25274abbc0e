"""The quick ways of cutting and parsing a batch, held to csv, json and NumPy."""

import csv
import io
import json

import numpy as np
import pytest

import gridtool
from gridtool import GridtoolError


@pytest.mark.parametrize("cell", ["1e99", "-3.5e38", "1e999"])
def test_a_number_too_large_for_float32_names_its_record(tmp_path, cell):
    (path := tmp_path / "a.csv").write_text(f"a,b\n1,2\n3,{cell}\n")
    text = gridtool.open_text(path, parse="numbers")
    for read in (lambda: text[1], lambda: text.take([0, 1]), lambda: list(text)):
        with pytest.raises(GridtoolError, match=f"record 1 holds '{cell}', which is too large"):
            read()


def test_infinity_and_the_largest_float32_are_numbers(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b\n1,inf\n3.4028235e38,-Infinity\n")
    expected = [[1, np.inf], [np.finfo(np.float32).max, -np.inf]]
    assert gridtool.open_text(path, parse="numbers")[:].tolist() == expected


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_fields_are_those_of_csv_in_any_order(tmp_path, ending):
    content = ending.join(["a,b", f'"x{ending}y",1', '12" pipe,"q"r', "é,3"])
    (path := tmp_path / "a.csv").write_bytes(content.encode())
    expected = list(csv.reader(io.StringIO(content, "")))[1:]
    text = gridtool.open_text(path, parse="fields")
    assert list(text) == expected
    assert text.take([2, 0, 1]) == [expected[2], expected[0], expected[1]]


def test_a_field_may_be_longer_than_csv_allows(tmp_path):
    (path := tmp_path / "a.csv").write_text(f'a,b\n"{"x" * 200_000}",1\n')
    assert list(gridtool.open_text(path, parse="fields")) == [["x" * 200_000, "1"]]


def test_json_may_be_padded_but_not_followed(tmp_path):
    lines = [' {"a": 1}', "[2] ", "3", "4 5"]
    (path := tmp_path / "a.jsonl").write_text("\n".join(lines))
    text = gridtool.open_text(path, parse="json")
    assert text[:3] == list(map(json.loads, lines[:3]))
    with pytest.raises(GridtoolError, match="record 3 is not JSON"):
        list(text)


@pytest.mark.parametrize("length", [5_000, 300_000])
def test_long_lines_are_taken_whole(tmp_path, length):
    lines = [letter * length for letter in "aéc"]
    (path := tmp_path / "a.txt").write_bytes(f"{lines[0]}\r\n{lines[1]}\n{lines[2]}".encode())
    text = gridtool.open_text(path)
    assert (list(text), text.take([2, 1, 0])) == (lines, lines[::-1])
