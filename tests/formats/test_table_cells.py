"""What cells mean: codes, quantities, typographic signs, and the gaps in a stack."""

import random

import numpy as np
import pytest

import gridtool
from gridtool import GridtoolError
from gridtool.formats.table import source, spelling

MINUS = "\u2212"


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(source, "_FIRST_BLOCK_BYTES", 48)
    monkeypatch.setattr(source, "_BLOCK_BYTES", 512)
    monkeypatch.setattr(source, "_WAVE_BLOCKS", 2)
    monkeypatch.setattr(spelling, "_WINDOW_BYTES", 37)


@pytest.fixture
def table(tmp_path):
    def write(delimiter=",", **columns):
        rows = [columns, *zip(*columns.values(), strict=True)]
        (path := tmp_path / "t.csv").write_text("".join(delimiter.join(row) + "\n" for row in rows))
        return path

    return write


def read(path, name="x", **options):
    with gridtool.open_grid(path, **options) as grid:
        return grid[name][:].tolist(), " ".join(grid.notes)


TELLING = [
    "007.1",
    "-018.82",
    "00123",
    "00475E590003",
    "475E590003",
    "1e-400",
    "1E-0400",
    "0." + "0" * 330 + "1",
]
TELLING += ["240000000000000001", "240000000000000001.0", "9" * 400]
MEASURED = ["{:.2f}", "{!r}", "{:.17g}", "{:.18e}", "{:.1E}", "{:.0f}E5", "{:.1f}e-005", "{:.1f}E+17"]


@pytest.mark.parametrize("seed", range(66))
def test_one_telling_cell_anywhere_makes_text_and_measurements_stay_numbers(table, seed):
    rng = random.Random(seed)
    form = rng.choice(MEASURED)
    numbers = [form.format(rng.uniform(-99, 99)) for _ in range(60)]
    codes = numbers.copy()
    codes[rng.choice([0, 59, rng.randrange(60)])] = TELLING[seed % len(TELLING)]
    others = [("zip", ["00501"] * 60), ("word", ["blue"] * 60), ("at", ["2024-01-08 09:05"] * 60)]
    columns = [("x", codes), ("y", numbers), *rng.sample(others, rng.randrange(3))]
    rng.shuffle(columns)
    path = table(delimiter := rng.choice(",\t|"), **dict(columns))
    options = rng.choice([{}, {"stack": ["[xy]"]}]) | {"delimiter": delimiter, "header": True}
    found, notes = read(path, **options)
    assert found == codes
    assert "x stays text" in notes
    assert read(path, "y", delimiter=delimiter, header=True)[0] == list(map(float, numbers))


@pytest.mark.parametrize("before", [0, 90])
def test_long_ids_are_text_beside_one_that_a_spreadsheet_rounded(table, before):
    cells = ["1"] * before + [str(240000000000000001 + n) for n in range(90)] + ["1"] * 200 + ["2.4E+17"]
    assert read(table(x=cells))[0] == cells


def test_padded_measurements(table):
    cells = ["15.3"] * 90 + ["05.3", "-5.3", "105.0"]
    assert read(table(x=cells))[0] == list(map(float, cells))
    found, notes = read(path := table(x=(cells := [*cells, "005.25"])))
    assert found == cells
    assert "--decimal ." in notes
    with pytest.raises(GridtoolError, match=r"x stays text.*--decimal \."):
        read(path, "data", stack=["x"])
    assert read(path, decimal=".")[0] == list(map(float, cells))


@pytest.mark.parametrize("cells", [["12.5 mm", "3 mm", "3 mm"], ["-3°C", "4°C"], ["4 m s-1", "5km/h"]])
def test_cells_with_a_unit_are_named(table, cells):
    assert "x is not read as numbers" in read(table(n=["1"] * len(cells), x=cells))[1]


def test_a_typographic_minus_is_read_everywhere(tmp_path):
    (path := tmp_path / "t.csv").write_text(f"{MINUS}1.5,\u20132\n5e{MINUS}1,{MINUS}4\n")
    expected = [[-1.5, -2], [0.5, -4]]
    with gridtool.open_text(path, parse="numbers") as text:
        np.testing.assert_array_equal(text[:], expected)
    assert read(path, "data", stack=["*"])[0] == expected


@pytest.mark.parametrize(
    "cells", [["1.5"] * 90 + [it] for it in ("", "NaN")] + [["1", ""], ["a", "a", "NULL"]]
)
def test_a_stack_with_missing_cells_says_so(table, tmp_path, cells):
    path = table(n=["1.5"] * len(cells), x=cells)
    for fill in (False, True):
        store = tmp_path / f"{fill}.raw"
        report = gridtool.convert(path, store, stack=["n", "x"], fill_missing=fill)
        for notes in (" ".join(report.notes), read(store, "data")[1]):
            assert ("in x; " in notes and "--fill-missing" in notes) != fill


def test_a_stray_cell_stops_only_a_stack_that_has_its_column(table):
    cells = ["1.50"] * 90 + ["****"]
    path = table(a=["1"] * 91, x=cells)
    found, notes = read(path, stack=["a"])
    assert found == cells
    assert "line 92" in notes
    with pytest.raises(GridtoolError, match="line 92"):
        read(path, stack=["a", "x"], stack_dtype="float64")


@pytest.mark.parametrize("place", [0, 200])
@pytest.mark.parametrize("form", ["{!r}", "{:.0f}", "{:.6f}", "{:.18e}"])  # pandas, R, C and NumPy
def test_large_floats_written_in_full_stay_numbers(table, form, place):
    numbers = [9.5e15, -9876543210987654.0, 1.2345678901234567e17] * 60
    cells = [form.format(it) for it in numbers]
    cells.insert(place, "0.5")
    assert read(table(x=cells)) == (list(map(float, cells)), "")


@pytest.mark.parametrize(
    ("cells", "is_noted"), [("1.1 1.2 1.10", True), ("12E3 120E2", True), ("1 1.0 2.5 2.5 0.0 -0.0", False)]
)
@pytest.mark.parametrize("delimiter", ",\t")
def test_two_spellings_of_one_number_are_named(tmp_path, cells, is_noted, delimiter):
    (tmp_path / "a.csv").write_text("".join(f"{it}{delimiter}1\n" for it in ["part", *cells.split()]))
    notes = gridtool.open_grid(tmp_path / "a.csv", header=True).notes
    assert any("--text part" in note for note in notes) == is_noted


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize(
    ("early", "late", "twin"),
    [
        ("1.1 1.2 2.1", "1.10", "1.10"),
        ("3.9 3.10 3.11", "3.1", "3.10"),
        ("1 2", "1.12 2 1.120", "1.120"),
        ("1.1 1.2 2.1", "1.30 2 2.0", None),
    ],
)
def test_two_spellings_are_named_however_far_apart(table, early, late, twin, delimiter):
    cells = early.split() * 200 + late.split()
    written = [it.replace(".", ",") for it in cells] if delimiter == ";" else cells
    values, notes = read(table(delimiter, x=written, price=["7"] * len(cells)))
    assert values == list(map(float, cells))
    assert (f"'{twin}' in x" in notes.replace(",", ".")) if twin else not notes
