"""What is inferred of the top of a table holds for records and for arrays alike."""

import json

import pytest

import gridtool
from gridtool import GridtoolError

ROWS = [[str(2000 + n), f"{370.5 + n}", "0.12"] for n in range(12)]
NAMES = ["year", "mean", "unc"]
BODY = "".join(",".join(row) + "\n" for row in ROWS)
TABLE = "year,mean,unc\n" + BODY
PADDED = "".join(f"{a:>6} {b:>7}  {c}\n" for a, b, c in [NAMES, *ROWS])


def fields(path, **options):
    text = gridtool.open_text(path, parse="fields", **options)
    return text.names, list(text)


SAME_TABLE = {
    "more comments than rows": "# remark\n" * 43 + TABLE,
    "a megabyte of comments": f"% key: {'v' * 200}\n" * 5000 + TABLE,
    "commas in a comment": "# Means\n\n# Columns are year, mean, and uncertainty\n" + TABLE,
    "a comment of the same width": "#a,b,c\n" + TABLE,
    "a quote in a comment": '# by,"Al\n# x;y;z\n' + TABLE,
    "comments from a spreadsheet": '"# a, b",,\n,,\n# c,,\n' + TABLE,
    "comments below a title": "Means\n# a, b, c\n" + TABLE,
    "units": "year,mean,unc\nyr,µmol/mol,[%]\n" + BODY,
    "units after a blank": "year,mean,unc\n\n,ppm,-\n" + BODY,
    "aligned": PADDED,
    "aligned below comments": "# a, b\n" + PADDED,
    "aligned below a title": "Station 5, 2024 (all)\n\n" + PADDED,
    "aligned with a marked header": "# made today by us\n# " + TABLE.replace(",", " "),
    "single spaces": TABLE.replace(",", " "),
    "a title in the second column": ",Report,\n" + TABLE,
    "a title in the last column": ",,Report\n\n" + TABLE,
    "all rows end in a delimiter": TABLE.replace("\n", ",\n"),
    "the header ends in one": "year,mean,unc,\n" + BODY,
    "the records end in one": "year,mean,unc\n" + BODY.replace("\n", ",\n"),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_each_form_reads_as_the_clean_table(write, form):
    path = write(SAME_TABLE[form])
    assert fields(path) == (NAMES, ROWS)
    grid = gridtool.open_grid(path)
    assert {name: grid[name][:].tolist() for name in grid} == {
        name: [float(row[at]) for row in ROWS] for at, name in enumerate(NAMES)
    }


@pytest.mark.parametrize(
    "row",
    [
        lambda n: f"{('good', 'bad')[n % 2]},words {'abcdef'[n]}",
        lambda n: f"3/14/2020,{n + 1}:00:00,{'NaN' if n < 2 else 40.5 + n}",
        lambda n: f"img/{n:04d}.jpg,{'abcdef'[n]}",
        lambda n: f"{'abcdef'[n]}.wav,{'uvwxyz'[n]}",
        lambda n: f"{n + 8}:30,{'abcdef'[n]}",
        lambda n: f"user_{n},{'abcdef'[n]}@example.org",
        lambda n: f"#ff00{n}0,{n}",
        lambda n: f"{'#' * (n < 2)}{'abcdef'[n]},{n * 7}",
    ],
)
def test_a_first_row_like_those_below_is_a_record(write, row):
    rows = list(map(row, range(6)))
    assert list(gridtool.open_text(write("\n".join(rows)))) == rows


@pytest.mark.parametrize(
    ("body", "is_sure"),
    [
        ("path,label\nimg/1.jpg,cat\nimg/2.jpg,dog\nimg/3.jpg,cat\n", True),
        ("file.name,by\na.wav,Al\nb.wav,Bo\n", False),
        ("word,tag\nthe,D\nword,N\nis,V\nhere,R\nnow,R\n", False),
        ("name,city\nAl,Rome\nname,city\nBo,Bern\n", False),
        ("col1,col2\nab1,cd2\nef3,gh4\n", False),
        ("#id,name\n1,Al\n#2,Bo\n3,Cy\n4,Di\n5,Ed\n6,Flo\n", True),
        ("#id,name\nx,Al\ny,Bo\n", False),
        ("% done,name\n1,Al\n2,Bo\n", True),
    ],
)
def test_a_header_that_nothing_confirms_gets_a_note(write, body, is_sure):
    header, *rows = body.splitlines()
    text = gridtool.open_text(path := write(body))
    assert (text.header, list(text)) == (header, rows)
    for notes in (text.notes, gridtool.index(path)):
        assert ("--no-header" in json.dumps(notes)) != is_sure


def test_shards_whose_first_rows_differ_have_no_header(write):
    paths = [write("Al,Rome\nBo,Oslo\n", "1.csv"), write("Cy,Bern\nDi,Riga\n", "2.csv")]
    assert [row[0] for row in fields(paths)[1]] == ["Al", "Bo", "Cy", "Di"]
    assert gridtool.open_grid(paths)["column_1"].shape == (4,)
    paths[1] = write("Al,Rome\nDi,Riga\n", "2.csv")
    assert fields(paths) == (["Al", "Rome"], [["Bo", "Oslo"], ["Di", "Riga"]])


def test_the_comment_mark_can_be_set(write):
    assert fields(write("!a,b,c\n" + TABLE), comment="!") == (NAMES, ROWS)
    assert fields(write("#a,b,c\nx,y,z\n" + BODY), comment="none")[0] == ["#a", "b", "c"]


def test_units_are_stored(write):
    path = write("#YY  WSPD  at\n#yr  [m/s]  UTC\n2024  1.5  2024-01-01\n2025  2.5  2024-01-02\n", "t.txt")
    grid = gridtool.open_grid(path)
    assert [grid[name].attrs["units"] for name in grid] == ["yr", "m/s", "days since 1970-01-01"]


def test_a_record_with_a_stray_cell_is_not_units(write):
    path = write("city,t\nOslo,broken\nBern,1\nRome,2\nRiga,3\nKyiv,4\n")
    assert len(fields(path)[1]) == 5
    assert "--units" in gridtool.open_text(path).notes[0]
    assert gridtool.open_grid(path, units=True)["t"].attrs["units"] == "broken"
    assert fields(write("t,v\ns,K\n1,2\n"), units=False)[1] == [["s", "K"], ["1", "2"]]


def test_files_in_other_units_are_not_joined(write):
    paths = [write(f"t,v\ns,{unit}\n1,2\n", f"{unit}.csv") for unit in ("K", "degC")]
    with pytest.raises(GridtoolError, match="v is in degC, and theirs in K"):
        gridtool.open_grid(paths)


@pytest.mark.parametrize(
    "body",
    [
        "the cat sat\na dog ran\nmy hen hid\n",
        "It is.  So be it.\nWe go.  Do as I.\nNo.  Not now.\n",
        "Full name\nAl Smith\nBo Jones\n",
        "Product name\nPixel 7\nGalaxy 10\n",
        "start time\n2024-01-01 10:00:00\n2024-01-02 11:00:00\n",
        "Date of birth\n1 Jan 2020\n12 Feb 2021\n3 March 1999\n",
        "phone\n555 0100\n555 0101\n555 0102\n",
        "length\n12.5 mm\n13.5 mm\n",
        "address\n12 Main St\n14 High St\n",
        "Full street address\n12 Main St\n14 High St\n",
    ],
)
def test_words_are_not_columns(write, body):
    assert {len(row) for row in fields(write(body))[1]} == {1}


def test_aligned_cells_that_hold_spaces_are_refused(write):
    with pytest.raises(GridtoolError, match="some cells hold spaces"):
        fields(write("city      n\nNew York  1\nOslo      2\n"))


@pytest.mark.parametrize(
    ("cell", "meant"),
    [
        (r'"say \"no, thanks\" twice"', 'say "no, thanks" twice'),
        (r'"5\""', '5"'),
        ('"C:\\dir\\"', "C:\\dir\\"),
    ],
)
def test_a_backslash_escapes_quotes_only_where_they_need_it(write, cell, meant):
    path = write(f'n,text,tag\n1,{cell},a\n2,"plain",b\n')
    assert fields(path)[1] == [["1", meant, "a"], ["2", "plain", "b"]]


def test_a_last_column_that_fills_late_is_kept(write):
    path = write("1,2,\n" * 300 + "1,2,3\n")
    assert {len(row) for row in fields(path)[1]} == {3}
    assert gridtool.open_grid(path)["column_3"][-1] == 3
    assert {len(row) for row in fields(write("1,2,\r\n" * 300))[1]} == {2}


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("#,Name,,Note", "1,Al,x,y"),
        ("#,Country,2019,2020", "1,Peru,3,4"),
        ("#,Q1: age,Q2: sex", "1,31,m"),
        ("#id,name,", "1,Al"),
        ("#id,name", "1,Al,"),
        ("#id, first given name, age", "1, Al, 3"),
        ("# name,city", "Al,Rome"),
    ],
)
def test_a_marked_header_is_no_comment(write, header, row):
    rows = [row, row.replace("1", "2").replace("Al", "Bo").replace("Rome", "Bern")]
    text = gridtool.open_text(write("\n".join([header, *rows])))
    assert (text.header, list(text)) == (header, rows)


def test_a_marked_record_may_lack_a_cell(write):
    assert len(fields(write("#ff0000,,3\nred,1,4\nblue,2,5\n"))[1]) == 3


def test_a_power_of_ten_is_a_unit(write):
    grid = gridtool.open_grid(write("time,sal,chl\nUTC,1e-3,mg m-3\n2020-01-01,34.5,2.5\n"))
    assert (grid["sal"].attrs["units"], grid["sal"][:].tolist()) == ("1e-3", [34.5])


def test_a_manifest_of_paths_and_numbers_has_columns(write):
    rows = [[f"train/{n}.jpg", str(n % 2)] for n in range(4)]
    assert fields(write("\n".join(map(" ".join, rows)))) == (None, rows)


@pytest.mark.parametrize("width", [2, 8])
def test_a_campbell_logger_file_has_four_rows_above_its_records(write, width):
    names = ["RECORD", *"abcdefg"][:width]
    top = [["TOA5", "Hill", "CR1000", "12", "Std.32", "CPU:x.CR1", "56", "Hourly"], names]
    top += [["RN", *["Deg C"] * (width - 1)], ["", *["Avg"] * (width - 1)]]
    rows = [[str(n)] * width for n in range(5)]
    path = write("".join('"' + '","'.join(row) + '"\r\n' for row in top + rows))
    assert fields(path) == (names, rows)
    assert gridtool.open_grid(path)["a"].attrs["units"] == "Deg C"


@pytest.mark.parametrize(
    "text", ['"a" "b"\n"1" 1.5 2\n"2" 2.5 3\n"3" 3.5 4\n', "a,b\n1,1.5,2\n2,2.5,3\n3,3.5,4\n"]
)
def test_row_names_do_not_shift_the_names(write, text):
    assert fields(write(text))[0] == ["", "a", "b"]
    assert gridtool.open_grid(write(text))["a"][:].tolist() == [1.5, 2.5, 3.5]


def test_two_words_for_missing_are_not_taken_for_units(write):
    path = write("x,y\nunknown,absent\n" + "1.5,2.5\n" * 9)
    assert fields(path)[1][0] == ["unknown", "absent"]
    with pytest.raises(GridtoolError, match="--units"):
        gridtool.open_grid(path)


@pytest.mark.parametrize("first", ["zed,L,A", "1,L,A", "n3,min,hr"])
def test_a_record_that_resembles_units_is_kept(write, first):
    path = write(f"name,size,grade\n{first}\n" + "".join(f"n{n},{n},{n}\n" for n in range(9)))
    assert fields(path)[1][0] == first.split(",")
    with pytest.raises(GridtoolError, match="line 2: column size"):
        gridtool.open_grid(path)


@pytest.mark.parametrize("name", ["flow.rdb", "flow.txt", "flow.tsv"])
@pytest.mark.parametrize("count", [1, 12])
def test_the_formats_of_an_rdb_file_are_neither_record_nor_units(write, name, count):
    names = ["agency_cd", "site_no", "datetime", "68478_00060_00003", "68478_00060_00003_cd"]
    rows = [["USGS", "01646500", f"2024-01-{n + 1:02}", str(900 + n), "A"] for n in range(count)]
    top = "# ---- WARNING ----\n#\n# Data for 1 site(s)\n#    USGS 01646500 POTOMAC RIVER, DC\n#\n"
    path = write(
        top + "".join("\t".join(it) + "\n" for it in [names, ["5s", "15s", "20d", "14n", "10s"], *rows]), name
    )
    assert fields(path, format="csv") == (names, rows)
    flow = gridtool.open_grid(path)[names[3]]
    assert flow[:].tolist() == list(range(900, 900 + count)) and "units" not in flow.attrs


def test_durations_are_not_the_formats_of_an_rdb_file(write):
    assert fields(write("wait\tkeep\n5s\t20d\n9s\t1h\n", "t.tsv"), header=True)[1][0] == ["5s", "20d"]
