"""Small tables are parsed many at a time, and each keeps its own rules and its name in errors."""

import csv

import pytest

import gridtool
from gridtool.errors import GridtoolError


def write(folder, odd=None):
    rows = []
    for number in range(12):
        own = [{"n": 3 * number + n, "x": n + 0.25, "note": f'"{number}",\n{n}'} for n in range(3)]
        names = ["n", "x", "note"][:: -1 if number == 4 else 1]
        with (folder / f"{number:02}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, names, delimiter="\t" if number == 7 else ",")
            writer.writeheader()
            writer.writerows(own)
            file.write(odd if odd and number == 10 else "")
        rows += own
    return rows


def test_values_equal_what_was_written(tmp_path):
    rows = write(tmp_path)
    grid = gridtool.open_grid(tmp_path / "*.csv")
    for name in rows[0]:
        assert grid[name][:].tolist() == [row[name] for row in rows]


@pytest.mark.parametrize(
    ("odd", "cause"), [("1,oops,a\n", "this cell is 'oops'.*--skip-footer 1"), ("1,2.5\n", "has 2 fields")]
)
def test_an_error_names_its_own_file_and_line(tmp_path, odd, cause):
    write(tmp_path, odd)
    with pytest.raises(GridtoolError, match=rf"10\.csv, line 8.*{cause}"):
        gridtool.open_grid(tmp_path / "*.csv")


def test_a_cell_keeps_a_leading_byte_order_mark_wherever_it_lies(tmp_path):
    (tmp_path / "a.csv").write_text("name,n\n\ufeffa,1\n\ufeffb,2\n")
    assert gridtool.open_grid(tmp_path / "a.csv")["name"][:].tolist() == ["\ufeffa", "\ufeffb"]
