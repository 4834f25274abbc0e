"""Every method of each kind, run in this process and checked against what the test wrote."""

import csv

import netCDF4
import numpy as np
import pytest

import gridtool
from gridtool.benchmark.grids import GridKind
from gridtool.benchmark.kind import BenchSettings, Method, Skip
from gridtool.benchmark.texts import TextKind
from gridtool.benchmark.workspace import Workspace
from tests.benchmark import methods
from tests.support import field, write_netcdf

VALUES = {"a": field(6, 4, 7), "b": field(6, 4, 7, seed=1)}


def prepare(kind, paths, folder, limit=10**9):
    (folder / "work").mkdir()
    return kind(list(map(str, paths)), paths, BenchSettings(6, 0, 0, 2, limit), Workspace(folder / "work"))


def deliveries(kind):
    for workload in kind.workloads:
        if isinstance(task := kind.task(workload), Skip):
            continue
        for name in kind.methods:
            if not isinstance(entry := kind.enter(name, workload), Skip):
                with kind.methods[name].open(entry.source, 2) as read:
                    read(task, delivery := task.blank(None))
                yield name, task, delivery.values


def write(path, steps, names="ab"):
    """`steps` is a slice, or one step with a scalar time. Each file has its own epoch."""
    dim = "time" if isinstance(steps, slice) else ""
    days = np.arange(6)[steps]
    time = (dim, days - days.min(), {"units": f"days since 2000-01-0{1 + days.min()}"})
    fields = {name: (f"{dim} y x", VALUES[name][steps], {"coordinates": "time"}) for name in names}
    return write_netcdf(path, {"time": time, **fields})


def converted(folder, suffix):
    gridtool.convert(write(folder / "all.nc", slice(6)), folder / f"all.{suffix}")
    return [folder / f"all.{suffix}"]


SOURCES = {
    "out of order": lambda at: [write(at / "1.nc", slice(4, 6)), write(at / "2.nc", slice(4))],
    "by variable": lambda at: [write(at / f"{name}.nc", slice(6), name) for name in "ab"],
    "a step a file": lambda at: [write(at / f"{step}.nc", step) for step in range(6)],
    "zarr": lambda at: converted(at, "zarr"),
    "raw": lambda at: converted(at, "raw"),
}


@pytest.mark.parametrize("source", SOURCES)
def test_grid_methods_deliver_the_values(source, tmp_path):
    ran = set()
    for name, reads, buffers in deliveries(prepare(GridKind, SOURCES[source](tmp_path), tmp_path)):
        ran.add(name)
        for request, out in zip(reads.requests, buffers, strict=True):
            for each in request.fields:
                np.testing.assert_array_equal(out[each.name], VALUES[each.name][request.index(each)], name)
    assert set(GridKind.methods) - ran == (
        {"netcdf", "cfgrib", "direct", "indexed"} if source in ("zarr", "raw") else {"cfgrib", "xarray"}
    )


def test_an_index_stands_for_its_files(tmp_path, one_process):
    gridtool.index(SOURCES["out of order"](tmp_path), out=tmp_path / "all.gidx")
    report = gridtool.bench(tmp_path / "all.gidx", workload="window", method="indexed", repeat=1)
    assert report.ok
    assert report.source["format"] == "netcdf"
    assert report.source["contents"]["a"]["shape"] == [6, 4, 7]
    assert {row.method for row in report.results} == {"traditional", "indexed"}


def test_a_repeated_time_is_read_once_from_the_earlier_file(tmp_path):
    paths = [write(tmp_path / "1.nc", slice(2, 6)), write(tmp_path / "2.nc", slice(4))]
    with netCDF4.Dataset(paths[0], "a") as later:
        later["a"][:2] = -1
    kind = prepare(GridKind, paths, tmp_path)
    for name, reads, buffers in deliveries(kind):
        for request, out in zip(reads.requests, buffers, strict=True):
            for each in request.fields:
                np.testing.assert_array_equal(out[each.name], VALUES[each.name][request.index(each)], name)
    assert kind.enter("mmap", "window").layout.command.endswith("--overlap first")


def test_files_that_order_a_coordinate_differently_are_refused(tmp_path):
    paths = [write(tmp_path / "1.nc", slice(3)), write(tmp_path / "2.nc", slice(3, 6))]
    for path, labels in zip(paths, ([1, 2, 3, 4], [4, 3, 2, 1]), strict=True):
        with netCDF4.Dataset(path, "a") as file:
            file.createVariable("y", "f4", ["y"])[:] = labels
    with pytest.raises(gridtool.GridtoolError, match="orders y differently"):
        prepare(GridKind, paths, tmp_path)


@pytest.mark.parametrize(
    ("odd", "skipped"),
    [(["7", 'a;"b", é', ""], set()), (["7", "a\r\nb", "c\rd"], {"dask"}), (["7"], {"pandas", "pyarrow"})],
)
def test_csv_methods_deliver_the_fields(odd, skipped, tmp_path):
    rows = [odd if n % 9 == 8 else [f"{n:03}", "NA", f" {n} "] for n in range(300)]
    with (tmp_path / "t.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=";").writerows([["id", "a", "b"], *rows[:50], [], *rows[50:]])
    ran = set()
    for name, task, values in deliveries(prepare(TextKind, [tmp_path / "t.csv"], tmp_path)):
        ran.add(name)
        assert values == [[rows[number] for number in numbers] for numbers in task.requests], name
    assert ran - {"pyarrow"} == set(TextKind.methods) - skipped - {"pyarrow"}


def test_a_csv_with_an_open_quote_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text('a,b\n1,"x\n2,3')
    with pytest.raises(gridtool.GridtoolError, match="never closes"):
        prepare(TextKind, [tmp_path / "t.csv"], tmp_path)


def test_a_name_cannot_pass_for_an_option(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kind = prepare(GridKind, [write(tmp_path / "-a.nc", slice(6)).relative_to(tmp_path)], tmp_path)
    assert kind.enter("mmap", "window").layout.command.startswith("gridtool convert ./-a.nc ./-a-maps.raw")


def test_a_lone_step_has_no_history(tmp_path):
    kind = prepare(GridKind, [write(tmp_path / "one.nc", 0)], tmp_path)
    skips = {name: it.reason for name in kind.workloads if isinstance(it := kind.task(name), Skip)}
    assert skips == dict.fromkeys(["series", "random", "rollout"], "the data has only 1 step")
    assert len(list(deliveries(kind))) == 2 * 8


def test_the_leading_part_of_files_split_by_variable_has_every_variable(tmp_path):
    paths = [write(tmp_path / f"{it}{n}.nc", slice(3 * n, 3 * n + 3), it) for it in "ab" for n in range(2)]
    contents = prepare(GridKind, paths, tmp_path, limit=2 * 2 * 4 * 7 * 4).describe()["contents"]
    assert {name: it["shape"] for name, it in contents.items()} == {"a": [2, 4, 7], "b": [2, 4, 7]}


def test_files_past_the_limit_need_not_open(tmp_path):
    (tmp_path / "2.nc").write_text("still downloading")
    paths = [write(tmp_path / "1.nc", slice(6)), tmp_path / "2.nc"]
    assert (
        prepare(GridKind, paths, tmp_path, limit=700).describe()["part"]
        == "the first 3 steps, in 1 of 2 files"
    )


def test_text_methods_deliver_the_lines(tmp_path, monkeypatch):
    monkeypatch.setattr("gridtool.benchmark.text_methods._CHUNK_RECORDS", 70)
    monkeypatch.setattr("gridtool.benchmark.text_methods._PARTITION_BYTES", 2000)
    lines = [[f' {n},"é\u2028x ', "NA", f"{n:05}", f"#\t{n}\\"][n % 4] for n in range(600)]
    (tmp_path / "1.txt").write_text("\r\n".join(lines[:200]), "utf-16")
    (tmp_path / "2.txt").write_text("\n\n".join(lines[200:]))
    ran = set()
    for name, task, values in deliveries(prepare(TextKind, sorted(tmp_path.iterdir()), tmp_path)):
        ran.add(name)
        assert values == [[lines[number] for number in numbers] for numbers in task.requests], name
    assert ran >= set(TextKind.methods) - {"pyarrow"}


def test_wrong_lines_fail_and_skips_are_explained(tmp_path, monkeypatch, one_process):
    monkeypatch.setitem(TextKind.methods, "late", Method(methods.one_line_late, "text"))
    (source := tmp_path / "log").write_text("".join(f"{n}\x1f\n" for n in range(100, 999)))
    report = gridtool.bench(source, workload="random", method="late,pandas,mmap", repeat=1, limit=500)
    assert [row.name for row in report.results if row.mismatch] == ["random:late:cold", "random:late:warm"]
    assert [it.method for it in report.skipped] == ["pandas"]
    assert report.source["part"] == "the first 100 lines"
    assert list(tmp_path.iterdir()) == [source]
    with pytest.raises(gridtool.GridtoolError, match="no row random:pandas:warm; it would split"):
        gridtool.bench(source, require="random:pandas:warm>=1")
