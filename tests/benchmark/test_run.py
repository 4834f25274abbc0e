import json
from dataclasses import replace
from itertools import product
from statistics import median

import netCDF4
import numpy as np
import pytest
from click.testing import CliRunner

import gridtool
from gridtool.benchmark import wording
from gridtool.benchmark.grids import GridKind
from gridtool.benchmark.kind import Method
from gridtool.benchmark.methods import METHODS
from gridtool.benchmark.run import _extent
from gridtool.benchmark.trial import OutOfTimeError, Trial
from gridtool.benchmark.weather import write_grid
from gridtool.cli.bench import command
from tests.benchmark import methods


@pytest.fixture
def source(tmp_path):
    write_grid(tmp_path / "grid.nc", (5, 19, 36))
    return tmp_path / "grid.nc"


def test_json_has_every_row_and_sample_and_nothing_is_left_behind(source, one_process):
    options = ("--workload=rollout", "--steps=12", "--compute-ms=10", "--repeat=2", "--json")
    report = json.loads(CliRunner().invoke(command, [str(source), *options]).stdout)
    rows = {(row["method"], row["state"]): row for row in report["results"]}
    assert report["schema"] == 1
    assert report["machine"]["cores"] >= 1
    assert set(rows) == set(product({*METHODS} - {"cfgrib", "xarray", "small"}, ["cold", "warm"]))
    for (method, state), row in rows.items():
        assert len(row["seconds"]) == 2
        assert row["median_s"] == median(row["seconds"]) > 3 * 0.01 + row["open_s"]
        assert row["spread"] == pytest.approx(np.std(row["seconds"], ddof=1) / row["median_s"])
        assert row["speedup"] == rows["traditional", state]["median_s"] / row["median_s"]
        careful_s = min(rows[it, state]["median_s"] for it in ("traditional", "netcdf"))
        assert row["over_careful"]["speedup"] == careful_s / row["median_s"]
        assert (row["open_s"] > 0) == (state == "cold" or method == "traditional")
        assert row["bytes"] == 3 * 2 * 4 * 19 * 36 * 4
        assert row["peak_rss_bytes"] > 10_000_000
        assert 0 < row["wait_share"] < 1
        assert (row["hit_rate"] is None) == (method != "cached")
        assert (row["evicted"] is None) == (state == "warm")
    assert rows["cached", "cold"]["hit_rate"] < rows["cached", "warm"]["hit_rate"] == 1
    assert "cached" not in [it["method"] for it in report["verdicts"][0]["ways"]]
    assert list(source.parent.iterdir()) == [source]


def test_a_default_run_ends_at_its_deadline(source, monkeypatch):
    monkeypatch.setattr("gridtool.benchmark.run._ALLOWED_S", 0.2)
    monkeypatch.setitem(METHODS, "stuck", Method(methods.stuck, "netcdf"))
    with pytest.raises(gridtool.GridtoolError, match="window cannot be timed in half a minute"):
        gridtool.bench(source, workload="window", method="stuck")
    assert list(source.parent.iterdir()) == [source]


def test_workloads_that_miss_the_deadline_are_skipped_with_one_reason(source, monkeypatch, one_process):
    rehearse = Trial.rehearse

    def late(trial):
        if "box" in trial.task.description:
            raise OutOfTimeError
        rehearse(trial)

    monkeypatch.setattr(Trial, "rehearse", late)
    report = gridtool.bench(source, workload="window,region,random", method="cfgrib,direct")
    assert [it.workload for it in report.verdicts] == list(report.workloads) == ["window"]
    (line,) = wording.skipped_workloads(report)
    assert line.startswith("region, random skipped: half a minute was too short")


def test_a_kept_copy_is_reused_and_the_budget_ends_repeats(source, tmp_path, one_process):
    options = {"workload": "window", "method": "mmap", "work_dir": tmp_path / "kept", "limit": 2 * 10944}
    first = gridtool.bench(source, repeat=9, budget=0, **options)
    assert {len(row.seconds) for row in first.results} == {2}
    assert first.source["part"] == "the first 2 steps of 5"
    (kept,) = (tmp_path / "kept").glob("*.raw")
    assert np.load(kept / "t2m.npy").shape == (2, 19, 36)
    second = gridtool.bench(source, repeat=1, require="window:mmap:warm>=1000000", **options)
    assert second.layouts == [replace(first.layouts[0], reused=True)]
    assert [failure.split()[0] for failure in second.failures] == ["window:mmap:warm:"]


def test_methods_agree_on_packed_masked_and_time_last_variables(tmp_path, one_process):
    random = np.random.default_rng(0)
    with netCDF4.Dataset(tmp_path / "odd.nc", "w") as file:
        group = file.createGroup("forecast")
        for name, length in {"level": 2, "x": 7, "valid": 3}.items():
            group.createDimension(name, length)
        group.createVariable("valid", "i4", ["valid"]).units = "days since 2000-01-01"
        group["valid"][:] = range(3)
        for name, (dtype, special, attrs) in {
            "packed": ("i2", -32767, {"scale_factor": 0.0017, "add_offset": 270.1}),
            "unsigned": ("i1", -1, {"_Unsigned": "true", "missing_value": np.int8(5)}),
            "unwritten": ("f4", netCDF4.default_fillvals["f4"], {"valid_range": [0.0, 1.0]}),
            "wide": ("i8", 2**62 + 1, {"missing_value": 7}),
        }.items():
            variable = group.createVariable(name, dtype, ["level", "x", "valid"])
            variable[:] = random.integers(-100, 100, variable.shape)
            variable[0, 0, :] = special
            variable.setncatts(attrs)
    report = gridtool.bench(tmp_path / "odd.nc", workload="window", method="netcdf,mmap", repeat=1)
    assert report.workloads == {"window": "3 steps of 4 variables"}
    assert [row.mismatch for row in report.results] == [None] * 6


def test_wrong_values_fail_the_run(source, monkeypatch, one_process):
    monkeypatch.setitem(METHODS, "wrong", Method(methods.one_wrong_value, "netcdf"))
    monkeypatch.setitem(METHODS, "idle", Method(methods.idle_when_warm, "netcdf"))
    arguments = [str(source), "--workload=window", "--method=wrong,idle", "--repeat=1"]
    done = CliRunner().invoke(command, arguments, standalone_mode=False)
    assert done.return_value == 1
    assert [line for line in done.stderr.splitlines() if line.startswith("error")] == [
        "error: window:wrong:cold: 1 of 3420 values of t2m differ from traditional's",
        "error: window:wrong:warm: 1 of 3420 values of t2m differ from traditional's",
        "error: window:idle:warm: 3420 of 3420 values of t2m differ from traditional's",
    ]
    assert done.stdout.count("WRONG") == 3
    assert "best way" not in done.stdout  # neither may win
    assert max(map(len, done.stdout.splitlines())) == 100
    assert "\x1b" not in done.stdout


def test_a_gate_on_an_unproven_row_exits_2_below_the_table(source, one_process):
    arguments = [str(source), "--workload=window", "--method=direct", "--repeat=1"]
    pinned = np.memmap(source, mode="r")  # mapped pages cannot be evicted
    assert pinned.sum()
    done = CliRunner().invoke(command, [*arguments, "--require=window:direct:cold>=0"], standalone_mode=False)
    assert done.return_value == 2
    assert "not cold direct" in done.stdout
    assert "window:direct:cold was not proven cold" in done.stderr


def test_a_process_serves_every_workload_and_a_baseline_sets_the_limit(source, tmp_path):
    options = {"workload": "window,series", "method": "direct", "repeat": 1, "steps": 2}
    first = gridtool.bench(source, limit=2 * 10944, export=tmp_path / "old.json", **options)
    assert first.ok and len(first.results) == 2 * 2 * 2
    assert _extent(GridKind, None, [tmp_path / "old.json"], is_gated=True) == (2 * 10944, False)
    assert _extent(GridKind, None, [], is_gated=True) == (500_000_000, False)


def test_a_method_that_dies_is_named_and_leaves_nothing(source, monkeypatch):
    monkeypatch.setitem(METHODS, "crashing", Method(methods.crashing, "raw"))
    with pytest.raises(gridtool.GridtoolError, match="crashing failed: its process died"):
        gridtool.bench(source, workload="window", method="crashing")
    assert list(source.parent.iterdir()) == [source]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "fast"}, "--method 'fast' is unknown"),
        ({"workload": ["window", "all"]}, "--workload 'all' is unknown"),
        ({"repeat": 0}, "--repeat must be at least 1"),
        ({"seed": -1}, "--seed must be at least 0"),
        ({"require": "window:mmap>10"}, "write it like"),
        ({"require": "window:mmap:warm>=2", "method": "direct"}, "no row window:mmap:warm"),
        ({"require": [""]}, "write it like"),
        ({"require": "window:traditional:warm>=1"}, "always 1x"),
        ({"export": "result.xlsx"}, "must end in .json"),
        ({"export": "old.json", "baseline": "old.json"}, "would overwrite what this run reads"),
    ],
)
def test_bad_options_are_refused(source, options, message):
    with pytest.raises(gridtool.GridtoolError, match=message):
        gridtool.bench(source, **options)


def test_a_window_larger_than_memory_is_refused(tmp_path):
    with netCDF4.Dataset(tmp_path / "vast.nc", "w") as file:
        for name in "xy":
            file.createDimension(name, 2_000_000)
        file.createVariable("height", "f4", ["y", "x"], chunksizes=[10_000, 10_000])
    with pytest.raises(gridtool.GridtoolError, match="a read of 16 TB"):
        gridtool.bench(tmp_path / "vast.nc", limit="1GB")
