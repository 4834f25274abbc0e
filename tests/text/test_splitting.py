"""Escapes, comments, aligned columns, trailing delimiters and stray quotes, held to Python's `csv`."""

import csv
import io
import random

import numpy as np
import pytest

import gridtool
from gridtool import GridtoolError
from gridtool.formats.table.blocks import Block
from gridtool.text import indexing
from gridtool.text.table import open_table

PIECES = ['"', '"', "\\", "\\", ",", "\n", "\r\n", "\r", "#", " ", "\t", "a", "\u0a22", "b" * 61]
REMARKS = ["#", '# 5" wide', '#a,"b', '#,"b",""', "# C:\\", '#\\"']
FILLER = "".join(f"{n},plain,{n}\n" for n in range(300))


@pytest.fixture
def write(tmp_path):
    def write(text, name="t.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.fixture(params=[2, 6, 1 << 20])
def blocks(request, monkeypatch):
    monkeypatch.setattr(indexing, "BLOCK_BYTES", request.param)


def written(row, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerow(row)
    return out.getvalue().removesuffix("\r\n")


def assert_reads(path, rows, **options):
    text = gridtool.open_text(path, parse="fields", **options)
    assert list(text) == [text[n] for n in range(len(text))] == rows
    table = open_table(path, **options)
    frame = Block(table, list("abcdef")[: len(rows[0])], 0, len(table)).split({})
    assert list(map(list, frame.fill_null("").rows())) == rows


@pytest.mark.parametrize("form", ["escaped", "bare", "aligned", "doubled"])
def test_what_csv_wrote_is_read_back_wherever_blocks_end(write, monkeypatch, form):
    monkeypatch.setattr(Block, "_read_slowly", None)
    for seed in range(40):
        rng = random.Random(seed)
        rows = [
            ["v" + "".join(rng.choices(PIECES, k=rng.randrange(5))) for _ in "abc"]
            for _ in range(rng.randint(1, 6))
        ]
        options = {"delimiter": ",", "header": False, "skip_rows": 0, "escape": "\\"}
        if form == "escaped":
            quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
            lines = [written(row, escapechar="\\", doublequote=False, quoting=quoting) for row in rows]
        elif form == "bare":
            rows = [[cell.replace("#", "") for cell in row] for row in rows]
            lines = [written(row, escapechar="\\", quoting=csv.QUOTE_NONE) for row in rows]
        elif form == "aligned":
            options |= {"delimiter": "space", "escape": "none"}
            cells = [[written([it], delimiter=" ", quoting=int("\t" in it)) for it in row] for row in rows]
            gaps = [" ", "   ", "\t", " \t "]
            lines = [" " * (seed % 3) + "".join(it + rng.choice(gaps) for it in row) for row in cells]
        else:
            options |= {"escape": "none"}
            lines = list(map(written, rows))
        if seed % 2:
            options["comment"] = "#"
            for remark in rng.choices([*REMARKS, "  ", ""], k=4):
                lines.insert(rng.randint(1, len(lines)), remark)
        body = "".join(line + rng.choice(["\n", "\r\n"]) for line in lines)
        monkeypatch.setattr(indexing, "BLOCK_BYTES", rng.choice([4, 6, 16, 128, 4096]))
        assert_reads(write(body, f"{seed}.csv", rng.choice(["utf-8", "utf-16"])), rows, **options)


@pytest.mark.parametrize("footer", [0, 1])
@pytest.mark.parametrize(
    ("cell", "meant"),
    [
        (r'"she said \"no, thanks\" twice"', 'she said "no, thanks" twice'),
        (r'"5\""', '5"'),
        (r"say \"hi\"", 'say "hi"'),
        ('"a\\",\nb \\\\ C:\\dir"', 'a",\nb \\ C:\\dir'),
        (r'"C:\dir\"', "C:\\dir\\"),
        (r'"\\host\new"', r"\\host\new"),
        (r'"{""a"": ""\""b\""""}"', r'{"a": "\"b\""}'),
        (r'{"a":"\"b\""}', r'{"a":"\"b\""}'),
    ],
)
def test_the_scan_tells_escapes_from_backslashes_long_after_the_sample(write, cell, meant, footer):
    path = write(f"id,text,n\n{FILLER}7,{cell},8\n9,last,9\n" + "end\n" * footer)
    assert_reads(
        path, [*csv.reader(FILLER.splitlines()), ["7", meant, "8"], ["9", "last", "9"]], skip_footer=footer
    )


def test_an_escape_is_found_wherever_blocks_end_and_can_be_overruled(write, blocks):
    path = write('a,b\n1,"x \\"y\\" z"\n2,12" pipe\n')
    assert gridtool.index(path)["files"][0]["escape"] == "\\"
    assert_reads(path, [["1", 'x "y" z'], ["2", '12" pipe']])
    assert_reads(path, [["1", 'x \\y\\" z"'], ["2", '12" pipe']], escape="none")


def test_two_stray_quotes_are_an_error(write, blocks):
    path = write('id,name,n\n1,ash,10\n2,"birch,20\n3,cedar,30\n4,"elm,40\n5,fir,50\n')
    with pytest.raises(GridtoolError, match=r"line 3 .* line 5.*--no-quotes"):
        gridtool.index(path)
    assert gridtool.rows(path, count=True, quotes=False) == 5
    assert gridtool.rows(path, count=True, quotes=True) == 3
    with pytest.raises(GridtoolError, match="--no-quotes"):
        gridtool.open_text(path)


def test_loose_quotes_that_merge_no_rows_are_read_as_csv_does(write, blocks):
    body = '1,"a\nb","Hi" she said\n2,"c\nd"  ,e\n'
    assert_reads(write("x,y,z\n" + body), list(csv.reader(io.StringIO(body))))


def test_a_line_of_spaces_is_blank(write, blocks):
    assert_reads(write("a,b\n 1,2 \n   \n3,4\n \t\r\n  "), [[" 1", "2 "], ["3", "4"]])


def test_one_space_as_the_delimiter_keeps_empty_fields(write):
    assert_reads(write("a b c\n1  3\n4 5 6\n"), [["1", "", "3"], ["4", "5", "6"]], delimiter=" ")


@pytest.mark.parametrize(
    "body",
    ["a,b,\n1,2,\n3,,\n", "a,b,\n1,2\n3,\n", "a,b\n1,2,\n3,,\n", 'a,b, \r\n1,"2", \r\n3,, \r\n'],
)
def test_a_trailing_delimiter_is_ignored(write, monkeypatch, body):
    monkeypatch.setattr(Block, "_read_slowly", None)
    assert_reads(path := write(body), [["1", "2"], ["3", ""]])
    text = gridtool.open_text(path, parse="numbers")
    assert (text.names, text[0].tolist()) == (["a", "b"], [1, 2])
    np.testing.assert_array_equal(text[:], [[1, 2], [3, np.nan]])


def test_aligned_numbers(write, tmp_path):
    path = write('  a   "b c"\n  1\t 2.5 \n# gap\n 30  "-4"\n', "t.txt")
    options = {"delimiter": "space", "comment": "#"}
    assert gridtool.open_text(path, parse="numbers", **options)[:].tolist() == [[1, 2.5], [30, -4]]
    gridtool.convert(path, tmp_path / "t.raw", **options)
    assert np.load(tmp_path / "t.raw" / "a.npy").tolist() == [1, 30]
    assert gridtool.verify(tmp_path / "t.raw", against=path).ok
