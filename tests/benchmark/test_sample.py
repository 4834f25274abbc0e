import csv
import json

import netCDF4
import numpy as np
import pytest

import gridtool
from gridtool.benchmark.weather import grid_shape, write_grid


def contents(folder):
    return {str(it.relative_to(folder)): it.read_bytes() for it in folder.rglob("*") if it.is_file()}


@pytest.mark.parametrize("size", [0, 1_000_000])
def test_files_parse_and_are_labelled_synthetic(tmp_path, size):
    files = gridtool.sample(tmp_path, size=size)
    assert size < sum(file.bytes for file in files) < 1.3 * size + 50_000
    with netCDF4.Dataset(tmp_path / "grid.nc") as grid:
        assert "Synthetic" in grid.title
        assert 200 < grid["t2m"][:].min() < grid["t2m"][:].max() < 340
    header, *rows = csv.reader((tmp_path / "table.csv").read_text().splitlines())
    assert header[0] == "synthetic_id"
    assert np.array(rows, float)[:, 0].tolist() == list(range(len(rows)))
    records = [json.loads(line) for line in (tmp_path / "corpus.jsonl").read_bytes().splitlines()]
    assert {record["source"] for record in records} == {"synthetic"}


def test_the_seed_decides_every_file(tmp_path):
    for folder, seed in {"a": 1, "b": 1, "c": 2}.items():
        gridtool.sample(tmp_path / folder, size="200kB", seed=seed)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert not contents(tmp_path / "a").items() & contents(tmp_path / "c").items()


def test_a_second_run_writes_nothing(cli):
    for written in (True, False):
        files = json.loads(cli("sample", "data", "--size", "200kB", "--json").stdout)["files"]
        assert [file["written"] for file in files] == [written] * 4


def test_someone_elses_file_stops_the_run_and_stays(tmp_path):
    (tmp_path / "table.csv").write_bytes(b"mine")
    with pytest.raises(gridtool.GridtoolError, match=r"table\.csv: exists"):
        gridtool.sample(tmp_path, size="200kB")
    assert contents(tmp_path) == {"table.csv": b"mine"}


def test_the_grid_is_as_fine_as_the_size_allows():
    assert grid_shape(1_600_000_000) == (96, 721, 1440)
    assert grid_shape(400_000_000) == (24, 721, 1440)
    assert grid_shape(390_000_000) == (93, 361, 720)


def test_fields_are_smooth_moving_quantised_and_compress_to_half(tmp_path):
    write_grid(tmp_path / "grid.nc", (2, 721, 1440))
    with netCDF4.Dataset(tmp_path / "grid.nc") as grid:
        fields = [grid[name][:].filled() for name in ("t2m", "msl", "u10", "v10")]
    for first, second in fields:
        assert np.abs(np.diff(first)).mean() < first.std() / 5
        assert 0 < np.abs(second - first).mean() < first.std() / 5
        assert 2**13 < len(np.unique(first)) <= 2**16
    assert 0.44 < (tmp_path / "grid.nc").stat().st_size / sum(field.nbytes for field in fields) < 0.52
