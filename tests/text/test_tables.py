import csv
import io
import json
import os
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gridtool
from gridtool import GridtoolError
from gridtool.text import indexing
from gridtool.text.file import TextFile

PIECES = ['"', '"', '""', ",", ",", "\n", "\r\n", "\r", "a", " ", "\u00e9", "\u0a22", "a" * 61]


def by_csv_module(body, quotes):
    """Each row's text and fields."""
    lines = list(io.StringIO(body, newline=""))
    reader, done = csv.reader(lines, quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE), 0
    for fields in reader:
        yield "".join(lines[done : reader.line_num]).removesuffix("\n").removesuffix("\r"), fields or [""]
        done = reader.line_num


@settings(max_examples=600)
@given(
    body=st.lists(st.sampled_from(PIECES), max_size=30).map("".join),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    quotes=st.sampled_from([True, True, False]),
    keep=st.booleans(),
    header=st.booleans(),
    block_bytes=st.sampled_from([2, 4, 6, 16, 128]),
)
def test_records_equal_the_csv_modules_wherever_blocks_end(
    new_folder, body, encoding, quotes, keep, header, block_bytes
):
    path = new_folder() / "a.csv"
    path.write_bytes(('h,"i"\r\n' * header + body).encode(encoding))
    options = {"delimiter": ",", "header": header, "skip_rows": 0, "quotes": quotes, "keep_empty_rows": keep}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(indexing, "BLOCK_BYTES", block_bytes)
        if list(by_csv_module(body + "\nend", quotes))[-1][0] != "end":
            with pytest.raises(GridtoolError, match="never closes"):
                gridtool.index(path, workers=2, **options)
            return
        (found,) = gridtool.index(path, workers=2, **options)["files"]
    expected = [
        (row, fields)
        for row, fields in by_csv_module(body, quotes)
        if keep or (row.strip(",") and row.strip(" "))
    ]
    for _, fields in expected if found["trailing_delimiter"] else ():
        if len(fields) == found["columns"] + 1 and not fields[-1].strip(" "):
            fields.pop()
    text, rows = gridtool.open_text(path), [row for row, _ in expected]
    assert list(text) == rows
    assert [text[number] for number in range(len(text))] == rows
    assert text.take(range(len(text))[::-1]) == rows[::-1]
    assert gridtool.open_text(path, parse="fields")[:] == [fields for _, fields in expected]


@pytest.mark.parametrize(
    ("body", "names", "records"),
    [
        *[(f"a{it}b\n1{it}2\n", ["a", "b"], [["1", "2"]]) for it in ",;\t|"],
        ("a;b\n1,5;2,5\n", ["a", "b"], [["1,5", "2,5"]]),
        ("x,1.5\ny,2.5\n", None, [["x", "1.5"], ["y", "2.5"]]),
        ("x,u\ny,v\n", ["x", "u"], [["y", "v"]]),
        ("0,1,2\n5,6,7\n", ["0", "1", "2"], [["5", "6", "7"]]),
        ("Report\n\na,b\n1,2\n3,4\n", ["a", "b"], [["1", "2"], ["3", "4"]]),
        ("Report,\n,\na,b\n1,2\n,\n\n3,4", ["a", "b"], [["1", "2"], ["3", "4"]]),
        ('a\n""\nx\n', ["a"], [[""], ["x"]]),
        ('a,b\n12" pipe,1\nnut,2\n', ["a", "b"], [['12" pipe', "1"], ["nut", "2"]]),
        ("a;b;c, EUR\nx;y;1,5\nu;v;2,5\n", ["a", "b", "c, EUR"], [["x", "y", "1,5"], ["u", "v", "2,5"]]),
        ("Oslo;0,5\nRome;1,5\n", None, [["Oslo", "0,5"], ["Rome", "1,5"]]),
        ("A, b\nC, d\n\nn;v\nx;1,5\ny;2,5\n", ["n", "v"], [["x", "1,5"], ["y", "2,5"]]),
        ("1,a;b\n2,c;d\n", None, [["1", "a;b"], ["2", "c;d"]]),
        ("Heat (C)\n12,5\n-1,25\n", ["Heat (C)"], [["12,5"], ["-1,25"]]),
        ("63,?\n67,3\n", None, [["63", "?"], ["67", "3"]]),
        *[
            (f"Report,\n{title}\na,b\nx,y\nu,v\nx,v\n", ["a", "b"], [["x", "y"], ["u", "v"], ["x", "v"]])
            for title in ("2024,\n,", "08.01.2024\n", "Created:,2024-01-08")
        ],
        ("Report,,Page 1\n\na,b,c\n1,2,3\n4,5,6\n", ["a", "b", "c"], [["1", "2", "3"], ["4", "5", "6"]]),
        ("a,b\n\ns,K\n1,2\n", ["a", "b"], [["1", "2"]]),
        ("Al:,hi\nBo:,ho\n", ["Al:", "hi"], [["Bo:", "ho"]]),
        ("Name:,Mail\nAl,x\nBo,y\n", ["Name:", "Mail"], [["Al", "x"], ["Bo", "y"]]),
        ("At:,Oslo\nOn:,2024-01-08\n\na,b\nx,y\nu,v\n", ["a", "b"], [["x", "y"], ["u", "v"]]),
        ("# src dst\n1,2\n3,40\n", None, [["1", "2"], ["3", "40"]]),
        (
            "n;t;s\n1;11,4;ok\n2;9,5;ok\nBy: A, B\n",
            ["n", "t", "s"],
            [["1", "11,4", "ok"], ["2", "9,5", "ok"], ["By: A, B"]],
        ),
        (
            '1,"A, B","C, D",x; y\n2,"E, F","G, H",u; v\n',
            None,
            [["1", "A, B", "C, D", "x; y"], ["2", "E, F", "G, H", "u; v"]],
        ),
        ("Land,2019,2020\nAruba,1.5,2\n", ["Land", "2019", "2020"], [["Aruba", "1.5", "2"]]),
        ("Al,2019,2020\nBo,1999,2004\n", None, [["Al", "2019", "2020"], ["Bo", "1999", "2004"]]),
        ("x,y;;\n1,2;;\n3,4;;\n", ["x", "y;;"], [["1", "2;;"], ["3", "4;;"]]),
        ("Min:,1\nA,3\nB,4\n", None, [["Min:", "1"], ["A", "3"], ["B", "4"]]),
        *[(f"{it}\n1,5\n-0,25\n", [it], [["1,5"], ["-0,25"]]) for it in ("Mean temp", "PM2.5")],
        *[
            (f"A;{it}\nB;{it}\nC;2,5\n", None, [["A", it], ["B", it], ["C", "2,5"]])
            for it in ("1,5E-03", " 1.204,5")
        ],
        ("On:,2024-01-08\nBy:,Bob\na,b\nx,y\nu,v\nx,v\n", ["a", "b"], [["x", "y"], ["u", "v"], ["x", "v"]]),
        ("By:,Bob\na,b,c\nx,y,z\n", ["a", "b", "c"], [["x", "y", "z"]]),
        (
            "2024\nat,1,2,sum\nN,1,2,3\nS,4,5,9\n",
            ["at", "1", "2", "sum"],
            [["N", "1", "2", "3"], ["S", "4", "5", "9"]],
        ),
        ("a,b\n", ["a", "b"], []),
        ("", None, []),
    ],
)
def test_what_is_inferred(write, body, names, records):
    text = gridtool.open_text(write(body), parse="fields")
    assert (text.names, list(text)) == (names, records)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (['"Hello" she said', "x"], None),
        (['"open', '12" pipe'], None),
        (['"open', "x"], None),
        (['"two\nlines"', '"a ""b"""'], ["two\nlines", 'a "b"']),
    ],
)
def test_a_tsv_has_quotes_only_if_they_parse_strictly(write, cells, expected):
    path = write("n\ttext\n" + "".join(f"1\t{cell}\n" for cell in cells), "t.tsv")
    assert [row[1] for row in gridtool.open_text(path, parse="fields")] == (expected or cells)


def test_options_are_reported_and_outlive_a_rebuild(quick_cli, write):
    write("Title\n\na;b\n1;2\n\n3;4\ntotal;6\n")
    done = quick_cli("index", "t.csv", "--skip-footer", 1)
    assert "2 records" in done.stdout
    assert "delimiter ';', 2 columns, a header" in done.stdout
    assert "skipped 2 rows above" in done.stderr
    write("Title\n\na;b\n1;2\n3;4\n5;6\ntotal;12\n")
    done = quick_cli("rows", "t.csv", -1, "--with-header")
    assert (done.stdout, "skipped 2 rows above" in done.stderr) == ("a;b\n5;6\n", True)
    assert quick_cli("rows", "t.csv", 0, "--no-header").stdout == "a;b\n"


def test_the_options_of_one_read_do_not_reach_the_next(write):
    path = write("a,b\n1,2\n3,4\n")
    gridtool.index(path, header=False)
    earlier = pickle.dumps(gridtool.open_text(path))
    for options, count in (({"skip_footer": 1}, 2), ({"header": True}, 2), ({"format": "lines"}, 3)):
        assert gridtool.rows(path, count=True, **options) == count
        assert list(gridtool.open_text(path)) == list(pickle.loads(earlier)) == ["a,b", "1,2", "3,4"]
    gridtool.open_text(path, header=True)
    assert gridtool.verify(path).ok


def test_a_named_decimal_mark_settles_it(write):
    text = gridtool.open_text(write("lat;lon\n48.137;11.575\n"), parse="numbers", decimal=".")
    assert text[0].tolist() == pytest.approx([48.137, 11.575])


def test_rows_that_may_be_lost_get_a_note(write):
    gridtool.index(write("a,b\n1,2\n3,4\n"), skip_footer=1)
    assert "1 row at the end" in gridtool.open_text(write("a,b\n1,2\n")).notes[0]
    assert "--no-header" in gridtool.open_text(write("1,2,x\n3,4,5\n6,7,8\n", "stray.csv")).notes[0]
    parts = [write("name,city\nAl,1\n", "1.csv"), write("Cy,Bern\nDi,Riga\n", "2.csv")]
    assert "2.csv: its first row is taken as a header" in gridtool.open_text(parts).notes[-1]


def test_a_total_is_not_silently_taken_for_data(write, tmp_path):
    path = write("city,n\nBern,1\nOslo,2\nTotal,3\n")
    assert "looks like a total" in gridtool.open_text(path).notes[0]
    with pytest.raises(GridtoolError, match="--skip-footer 1"):
        gridtool.convert(path, tmp_path / "a.raw")
    for footer, expected in ((0, [1, 2, 3]), (1, [1, 2])):
        gridtool.convert(path, tmp_path / f"{footer}.raw", skip_footer=footer)
        assert np.load(tmp_path / f"{footer}.raw" / "n.npy").tolist() == expected
    assert "near the end" in gridtool.open_text(write("c,n\nA,1\nB,2\nTotal (all),3\nSource: us,\n")).notes[0]
    assert not gridtool.open_text(write("sex,n\nF,1\nTotal,1\nF,2\nTotal,2\n")).notes


def test_a_row_of_units_gets_a_note(write):
    assert "read as units" in gridtool.open_text(write("city,t\n,K\nBern,1\nOslo,2\n")).notes[0]


def test_a_table_can_be_read_as_lines_after_all(write):
    path = write("a,b\n1,2\n")
    gridtool.index(path, header=True)
    assert list(pickle.loads(pickle.dumps(gridtool.open_text(path, format="lines")))) == ["a,b", "1,2"]


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("t.csv", 'a,b\n1.5,"2"\n,4e1\nNA,-6\n'),
        ("t.csv", "a;b\n1,5;2\n;4e1\nNA;-6\n"),
        ("t.tsv", "1,5\t2\nnan\t40\nnan\t-6\n"),
        ("t.txt", "1.5 2\nnan  40\nNA -6\n"),
    ],
)
def test_numbers(write, name, body):
    expected = np.array([[1.5, 2], [np.nan, 40], [np.nan, -6]] * 2, "f4")
    text = pickle.loads(pickle.dumps(gridtool.open_text([write(body, name)] * 2, parse="numbers")))
    for key in (0, 4, slice(None), slice(0, 0)):
        np.testing.assert_array_equal(text[key], expected[key], strict=True)
    np.testing.assert_array_equal(text.take([5, 0, 3, 1]), expected[[5, 0, 3, 1]], strict=True)
    np.testing.assert_array_equal(list(text), expected)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a,b\n1,2\n3,****\n", r"record 1 holds '\*\*\*\*'"),
        ("a,b\n1,2\n3,4#5\n", "record 1 holds '4#5'"),
        ("a,b\n1,2\n3,4\n5\n", "record 2 has 1 fields"),
        ("a\tb\n1,234\t2\n", "'1,234'"),
        ("a;b\n1,5;2\n1.234;2\n", "'1.234'"),
        ("a;b\n950;2\n1.200;2\n", "'1.200'"),
    ],
)
def test_what_is_not_clearly_a_number_is_named(write, body, message):
    with pytest.raises(GridtoolError, match=message):
        gridtool.open_text(write(body), parse="numbers")[-1]


def test_json(write):
    lines = ['{"a": [1, 1e400]}', "[123456789012345678901234567890]", '"\\ud800"']
    text = gridtool.open_text([write("\n".join(lines), "a.jsonl"), write("1\n{", "b.jsonl")], parse="json")
    assert text.take([3, 2, 1, 0]) == [1, *map(json.loads, lines[::-1])]
    with pytest.raises(GridtoolError, match=r"b\.jsonl: record 1 is not JSON"):
        list(text)


def test_files_with_other_columns_are_not_mixed(write):
    paths = [write("", "0.csv"), write("a,b\n1,2\n", "1.csv"), write("a,b\n3,4\n", "2.csv")]
    assert list(gridtool.rows(paths, with_header=True)) == ["a,b", "1,2", "3,4"]
    with pytest.raises(GridtoolError, match=r"3\.csv: its columns differ"):
        gridtool.open_text([*paths, write("b,a\n5,6\n", "3.csv")], parse="numbers")


def test_verify_and_info(write):
    path = write("a,b\n1,2\n")
    assert "missing" in gridtool.verify(path).problems[0].message
    gridtool.index(path)
    assert gridtool.verify(path).ok
    assert [gridtool.info(path)[key] for key in ("kind", "records", "columns")] == ["text", 1, 2]
    index = path.with_name("t.csv.gidx")
    sound = index.read_bytes()
    index.write_bytes(sound[:-12] + b"\xff" + sound[-11:])
    assert "damaged" in gridtool.verify(path).problems[0].message
    index.write_bytes(sound)
    write("a,b\n1,3\n")
    assert "stale" in gridtool.verify(path).problems[0].message


def test_a_file_cut_under_its_map_is_an_error_and_no_signal(write):
    path = write("x" * 100_000)
    file, span = TextFile(path), (np.array([90_000]), np.array([90_003]))
    assert file.gather(*span) == b"xxx"
    os.truncate(path, 10)
    with pytest.raises(GridtoolError, match="changed while it was open"):
        file.gather(*span)
