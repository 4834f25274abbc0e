"""Tables as arrays, held to Python's csv, NumPy and xarray."""

import csv
import io
import itertools
import multiprocessing
import tempfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import gridtool
from gridtool import GridtoolError
from gridtool.formats.table import source
from gridtool.formats.table.arrays import middle_values
from gridtool.runtime.machine import resident_bytes

NAN = np.nan


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that a few dozen rows cross blocks and waves."""
    monkeypatch.setattr(source, "_FIRST_BLOCK_BYTES", 48)
    monkeypatch.setattr(source, "_BLOCK_BYTES", 256)
    monkeypatch.setattr(source, "_WAVE_BLOCKS", 2)


def write(folder, text, name="table.csv"):
    (path := folder / name).write_bytes(text.encode())
    return path


def load(store):
    return {file.stem: np.load(file) for file in store.glob("*.npy")}


@pytest.fixture
def convert(tmp_path):
    def run(text, /, name="table.csv", **options):
        gridtool.convert(write(tmp_path, text, name), tmp_path / "out.raw", overwrite=True, **options)
        return load(tmp_path / "out.raw")

    return run


def column(cells, delimiter=","):
    return f"n{delimiter}x\n" + "".join(f"{n}{delimiter}{cell}\n" for n, cell in enumerate(cells))


def same(found, expected, dtype=None):
    np.testing.assert_array_equal(found, np.array(expected, dtype), strict=True)


MIXED = """id,zip,x,day,at,colour
9007199254740993,00501,1.5,2020-01-02,2020-01-01T10:00Z,red
2,10001,,2020-01-03,2020-01-01 10:00:01+01:00,"dark, blue"
3,10001,NA,,2020-01-01T10:00:00-0230,red
4,10002,-2e3,1969-12-31,2020-01-01T00:00Z,
"""


@pytest.mark.parametrize("suffix", ["zarr", "nc"])
def test_xarray_reads_every_kind_of_column(tmp_path, suffix):
    table, dest = write(tmp_path, MIXED), tmp_path / f"out.{suffix}"
    gridtool.convert(table, dest)
    with xr.open_dataset(dest, engine="zarr" if suffix == "zarr" else "netcdf4") as found:
        same(found.id.values, [2**53 + 1, 2, 3, 4])
        assert found.zip.values.tolist() == ["00501", "10001", "10001", "10002"]
        same(found.x.values, [1.5, NAN, NAN, -2000])
        same(found.day.values, ["2020-01-02", "2020-01-03", "NaT", "1969-12-31"], "M8[ns]")
        times = ["2020-01-01T10", "2020-01-01T09:00:01", "2020-01-01T12:30", "2020-01-01"]
        same(found["at"].values, times, "M8[ns]")
        same(found.colour.values, [1, 0, 1, NAN], "f4")
        assert found.colour_labels.values.tolist() == ["dark, blue", "red"]
    assert gridtool.verify(dest, against=table).ok
    assert gridtool.convert(table, dest).status == "up to date"


@pytest.mark.parametrize(
    ("late", "expected"),
    [
        ("2.5", np.array([*range(60), 2.5])),
        ("", np.array([*range(60), NAN])),
        (str(2**64 - 1), np.array([*range(60), 2**64 - 1], "u8")),
        ("007", np.array([*map(str, range(60)), "007"])),
        ('"-01"', np.array([*map(str, range(60)), "-01"])),
        ("9" * 30, np.array([*map(str, range(60)), "9" * 30])),
    ],
)
def test_a_late_cell_widens_its_column(convert, late, expected):
    same(convert(column([*range(60), late]))["x"], expected)


def test_large_integers_stay_exact_beside_missing_cells(convert):
    same(convert(column([2**62 + 1, "", 3]))["x"], [2**62 + 1, -(2**63), 3])


@pytest.mark.parametrize(
    "cells",
    [
        ["01/02/2020", "01/02/2020", "03/02/2020"],
        ["8 Jan 2020", "8 Jan 2020", "9 Jan 2020"],
        ["2020-02-30", "2020-02-01", "2020-02-01"],
        ["2020-01-01T10:00Z"] * 30 + ["2020-01-01T10:00"],
        ["2020-01-01"] * 30 + ["soon"],
    ],
)
def test_other_dates_stay_text(convert, cells):
    assert convert(column(cells))["x"].tolist() == cells


@pytest.mark.parametrize("cells", [[1.5] * 50 + ["****"], [1.5] + ["****"] * 50])
def test_a_stray_cell_is_named(convert, cells):
    text, line = column(cells), cells.index("****") + 2
    with pytest.raises(GridtoolError, match=rf"line {line}: column x .*'\*{{4}}'.*--missing.*--text x"):
        convert(text)
    same(convert(text, missing="****")["x"], [NAN if it == "****" else it for it in cells])
    assert convert(text, text="x")["x"].tolist() == list(map(str, cells))
    assert list(convert(text, vars="n")) == ["n"]


def test_a_missing_number_matches_any_spelling(convert):
    same(convert(column(["-999", "1.5", "-999.0"] * 20), missing="-999")["x"], [NAN, 1.5, NAN] * 20)
    same(convert(column(["-999", "1"] * 20), missing="-999")["x"], [NAN, 1] * 20)


def test_na_among_country_codes_is_namibia(convert):
    assert convert(column(["NA", "ZA", "ZA"]))["x_labels"].tolist() == ["NA", "ZA"]
    assert convert(column(["NA", "red", "red"]))["x_labels"].tolist() == ["red"]


def test_fill_missing(convert):
    found = convert("a,b,c\n1,1.5,red\n,9.5,\n2,NA,blue\n8,2,red\n100,,red\n,,blue\n", fill_missing=True)
    same(found["a"], [1, 5, 2, 8, 100, 5])
    same(found["b"], [1.5, 9.5, 2, 2, 2, 2])
    same(found["c"], [1, 1, 0, 1, 1, 0], "i2")


@pytest.mark.parametrize("dtype", ["f8", "i8"])
def test_the_median_of_many_values_is_exact(dtype):
    values = (np.random.default_rng(0).standard_normal(2**20 + 2) * 1e12).astype(dtype)
    found = middle_values(lambda: iter(np.array_split(values, 5)))
    assert list(found) == np.sort(values)[2**19 : 2**19 + 2].tolist()


def test_decimal_commas(convert):
    values = [n if n < 20 else n / 8 for n in range(-5, 90)]
    same(convert(column([str(it).replace(".", ",") for it in values], ";"))["x"], values)
    same(convert(column(["1.234,5", "2,5"], ";"), decimal=",")["x"], [1234.5, 2.5])
    same(convert(column(['"1,234"', "2"]), decimal=".")["x"], [1234, 2])


@pytest.mark.parametrize(
    "text",
    [
        column(["1,5"] * 60 + ["1.234"], ";"),
        column(["1.5"] * 60 + ["1,234"], ";"),
        column(["1,234", "12"], "\t"),
        column(['"1,234"', "12"]),
        "a;b\n1,5;1.234\n2,5;2.500\n",
    ],
)
def test_unclear_decimal_marks_are_refused(convert, text):
    with pytest.raises(GridtoolError, match=r"line \d+: .*--decimal"):
        convert(text)


@pytest.mark.parametrize("row", ["1", "1,2,3", "1,2,", '"a,b"'])
@pytest.mark.parametrize("before", [3, 70])
def test_a_ragged_row_is_named(convert, row, before):
    with pytest.raises(GridtoolError, match=f"line {before + 2} has"):
        convert(column(range(before)) + f"{row}\n5,\n")


@pytest.mark.parametrize("suffix", ["raw", "zarr", "nc"])
def test_awkward_names_stay_distinct_and_inside(tmp_path, suffix):
    header = [
        "a/b",
        "a_b",
        "../x",
        "t",
        "t",
        "T",
        "",
        "zarr.json",
        ".zattrs",
        "é" * 200,
        "%",
        "row",
        "\x1b[0m",
    ]
    table = write(tmp_path, f"{','.join(header)}\n{','.join(map(str, range(13)))}\n")
    dest = tmp_path / "deep" / f"out.{suffix}"
    gridtool.convert(table, dest)
    assert list(dest.parent.iterdir()) == [dest]
    with gridtool.open_grid(dest) as grid:
        found = {name: grid[name][0] for name in grid.variables}
    assert sorted(found.values()) == list(range(13))
    assert len({name.casefold() for name in found}) == 13
    assert (found["a_b"], found["t"]) == (1, 3)


def test_a_delimiter_at_the_end_of_each_line_adds_no_column(convert):
    assert sorted(convert("a,b,\n1,,\n2,,\n")) == ["a", "b"]


def test_files_join_with_the_same_labels(tmp_path):
    files = [write(tmp_path, "a,k\n1,x\n2,z\n", "1.csv"), write(tmp_path, "k;a\ny;2,5\nz;4\n", "2.csv")]
    gridtool.convert(files, tmp_path / "out.raw")
    found = load(tmp_path / "out.raw")
    same(found["a"], [1, 2, 2.5, 4])
    assert found["k_labels"][found["k"]].tolist() == list("xzyz")
    with pytest.raises(GridtoolError, match="only one of them has column b, k"):
        gridtool.convert([files[0], write(tmp_path, "a,b\n1,2\n")], tmp_path / "other.raw")


def test_a_stack_has_whole_rows_and_the_same_bytes_from_memory_or_disk(tmp_path, monkeypatch):
    values = np.random.default_rng(0).standard_normal((60, 3))
    rows = "".join(f"{a},{b},{c},{n},w{n},k{n % 2}\n" for n, (a, b, c) in enumerate(values))
    table = write(tmp_path, "c0,c1,c2,c3,word,kind\n" + rows)
    result = gridtool.convert(table, tmp_path / "a.zarr", stack="c*", workers=1)
    assert next(it.chunks[1] for it in result.variables if it.name == "data") == 4
    expected = np.column_stack([values, range(60)])
    same(xr.open_zarr(tmp_path / "a.zarr")["data"].values, expected, "f4")

    folders, create = [], tempfile.TemporaryFile
    monkeypatch.setattr(source, "share_memory", lambda *_: (3, 0))
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir: folders.append(dir) or create(dir=dir))
    gridtool.convert(table, tmp_path / "b.zarr", stack="c*", workers=3)
    a, b = (
        {it.relative_to(store): it.read_bytes() for it in store.rglob("*") if it.is_file()}
        for store in (tmp_path / "a.zarr", tmp_path / "b.zarr")
    )
    assert a == b
    assert folders == [tmp_path]


def test_verify_reads_the_table_as_it_was_converted(tmp_path):
    table, dest = write(tmp_path, "a,b\n1,x\n?!,x\n3,y\ntotal\n"), tmp_path / "out.raw"
    gridtool.convert(table, dest, missing="?!", skip_footer=1, fill_missing=True, rename="b=kind")
    assert sorted(load(dest)) == ["a", "b_labels", "kind"]
    assert gridtool.verify(dest, against=table).ok
    assert not gridtool.verify(dest, against=write(tmp_path, "a,b\n1,x\n?!,x\n5,y\ntotal\n")).ok


def test_vars_bring_labels_from_a_store(tmp_path):
    gridtool.convert(write(tmp_path, MIXED), tmp_path / "all.zarr")
    gridtool.convert(tmp_path / "all.zarr", tmp_path / "one.raw", vars="colour")
    assert sorted(load(tmp_path / "one.raw")) == ["colour", "colour_labels"]


def test_refusals(convert):
    with pytest.raises(GridtoolError, match=r"needs \d+MB"):
        convert(MIXED, max_memory="10MB")
    with pytest.raises(GridtoolError, match="line 3 holds a NUL"):
        convert("a,b\n1,x\n2,y\0z\n")
    with pytest.raises(GridtoolError, match="is empty"):
        convert("")
    assert convert("a,b\n")["a"].shape == (0,)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_reads_but_does_not_parse(tmp_path):
    table, context = write(tmp_path, MIXED), multiprocessing.get_context("fork")

    def child():
        assert grid["zip"][0] == "00501"
        with pytest.raises(GridtoolError, match="forked"):
            gridtool.open_grid(table)

    with gridtool.open_grid(table) as grid:
        (process := context.Process(target=child, daemon=True)).start()
        process.join(20)
    assert process.exitcode == 0


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(st.text('a ,"\n\ré', max_size=4), min_size=2, max_size=2), max_size=12), st.booleans()
)
def test_cells_are_those_of_python_csv(rows, inch_marks):
    csv.writer(buffer := io.StringIO()).writerows([["n", "a", "b"], *([n, *it] for n, it in enumerate(rows))])
    text = buffer.getvalue() + '99,12" pipe,5" nail\r\n' * inch_marks
    with (
        tempfile.TemporaryDirectory() as folder,
        gridtool.open_grid(write(Path(folder), text), text="*", header=True, delimiter=",") as grid,
    ):
        found = [list(it) for it in zip(*(grid[name][:] for name in "nab"), strict=True)]
    assert found == list(csv.reader(io.StringIO(text, "")))[1:]


@pytest.mark.parametrize("options", [{}, {"missing": ["-999"]}])
@pytest.mark.parametrize("before", [0, 90])
def test_a_number_too_large_for_a_stack_names_its_line(tmp_path, before, options):
    rows = "a,b\n" + "1.5,2.5\n" * before + "inf,1.5\n"
    path = write(tmp_path, rows + "1.5,-1e99\n")
    with pytest.raises(GridtoolError, match=f"line {before + 3}: '-1e99' in column b is too large"):
        gridtool.convert(path, tmp_path / "a.raw", stack=["a", "b"], **options)
    gridtool.convert(path, tmp_path / "b.raw", **options)
    assert load(tmp_path / "b.raw")["b"][-1] == -1e99
    gridtool.convert(write(tmp_path, rows, "inf.csv"), tmp_path / "c.raw", stack=["a", "b"], **options)
    assert load(tmp_path / "c.raw")["data"][-1].tolist() == [np.inf, 1.5]


@pytest.mark.parametrize("units", ["-,-", ",-"])
def test_a_row_of_dashes_below_the_header_is_kept_only_on_request(tmp_path, units):
    path = write(tmp_path, f"a,b\n{units}\n1,2\n3,4\n")
    with pytest.raises(GridtoolError, match=r"line 2: .* --missing=-"):
        gridtool.convert(path, tmp_path / "a.raw")
    gridtool.convert(path, tmp_path / "a.raw", missing=["-"])
    np.testing.assert_array_equal(load(tmp_path / "a.raw")["b"], [NAN, 2, 4])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(['1"', 'a""b', 'a"b"', '"a,""b"', '""', '"x\ny"', ' "', "7"]), max_size=40))
def test_stray_quotes_are_read_as_python_csv_reads_them(cells):
    text = "a,b\n" + "".join(f"{a},{b}\n" for a, b in itertools.pairwise(cells))
    with (
        tempfile.TemporaryDirectory() as folder,
        gridtool.open_grid(write(Path(folder), text), text="*", header=True, delimiter=",") as grid,
    ):
        found = [list(it) for it in zip(grid["a"][:], grid["b"][:], strict=True)]
    assert found == list(csv.reader(io.StringIO(text, "")))[1:]


@pytest.mark.parametrize("number", ["12", "1.5"])
def test_an_inch_mark_late_among_numbers_is_a_stray_cell(tmp_path, number):
    path = write(tmp_path, "a,b\n" + f"1,{number}\n" * 90 + f'1,{number}"\n')
    with pytest.raises(GridtoolError, match=f"line 92: .* this cell is '{number}\"'"):
        gridtool.convert(path, tmp_path / "a.raw")


def test_marks_that_may_group_thousands_are_not_guessed_between_semicolons(convert):
    for text in ("a;b\nN;1.200\nS;950\n", "a;b\n0.5;1,200\n1.25;950\n"):
        with pytest.raises(GridtoolError, match="is unclear; pass --decimal"):
            convert(text)
    assert convert("a;b\nN;1.200\nS;950\n", decimal=",")["b"].tolist() == [1200, 950]
    assert convert("a;b\n0.5;1.200\n1.25;950\n")["b"].tolist() == [1.2, 950]


@pytest.mark.parametrize("date", ["2024-01-08 09:30:00 UTC", "08-JAN-24"])
def test_repeated_dates_of_other_spellings_stay_text(convert, date):
    assert convert(column([date] * 3))["x"].tolist() == [date] * 3


def test_a_stack_names_the_text_that_its_glob_leaves_out(tmp_path):
    result = gridtool.convert(write(tmp_path, "x1,x2\n1,05\n3,10\n"), tmp_path / "a.raw", stack="x*")
    assert "--stack leaves out x2, which is text" in result.notes


def test_a_late_cell_settles_the_decimal_mark(convert):
    assert convert(column(["12.345"] * 1000 + ["0.5"], ";"))["x"][-2:].tolist() == [12.345, 0.5]


def test_words_that_begin_like_a_month_are_labels(convert):
    assert convert(column(["decile 10", "junior 2", "decile 10"]))["x"].tolist() == [0, 1, 0]


def test_a_table_too_wide_for_the_cap_is_refused_before_it_is_parsed(tmp_path):
    path = write(tmp_path, "\n".join([",".join(["1"] * 100_000)] * 3 + ["ragged"]))
    with pytest.raises(GridtoolError, match=r"parsing .* needs \d+MB"):
        gridtool.convert(path, tmp_path / "a.raw", max_memory=resident_bytes() + 500_000_000)
