"""Gates, verdicts, warnings and exports, on a report whose figures are chosen."""

import csv
import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import gridtool
from gridtool import GridtoolError
from gridtool.benchmark import findings, gates, wording
from gridtool.benchmark.export import write_export
from gridtool.benchmark.kind import MethodInput
from gridtool.benchmark.record import PreparedCopy, Report, Result, Verdict

NAME = "=$x^$ [a](b) <i>|.nc"
LAYOUT = PreparedCopy("raw", "maps", 100, 3.1, "ext4", False, "gridtool convert a.nc a.raw")
ENTRIES = {
    "traditional": MethodInput(None, []),
    "direct": MethodInput(None, []),
    "mmap": MethodInput(None, [], LAYOUT),
}


def results(mmap_s=0.5, evicted=True, spread=0.01):
    return [
        Result(
            "window",
            method,
            "cold",
            [s, s],
            s,
            spread,
            100,
            10 / s,
            spread * 10 / s,
            1,
            None,
            None,
            evicted,
            None,
        )
        for method, s in {"traditional": 10, "direct": 1, "mmap": mmap_s}.items()
    ]


def report(**options):
    source = {"kind": "grid", "paths": [NAME], "stored_bytes": 9, "filesystem": "ext4"}
    source |= {"format": "netcdf", "part": None, "contents": {}}
    settings, workloads = {"workers": 2, "seed": 0}, {"window": "24 steps"}
    return Report({}, {}, source, settings, workloads, [LAYOUT], results(**options), [], [], [], [])


def against(tmp_path, old, new):
    (tmp_path / "old.json").write_text(json.dumps(old))
    bounds = gates.baseline_gates(tmp_path / "old.json", 25, new.to_json(), [it.name for it in new.results])
    return [failure.split(": ")[0] for failure in gates.judge(bounds, new.results)[0]]


@pytest.mark.parametrize(("mmap_s", "failed"), [(0.66, []), (0.67, ["window:mmap:cold"])])
def test_a_baseline_allows_its_tolerance_and_no_more(tmp_path, mmap_s, failed):
    assert against(tmp_path, report().to_json(), report(mmap_s=mmap_s)) == failed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"schema": 2}, "has schema 2"),
        ({"settings": {"workers": 8, "seed": 0}}, "--workers 8"),
        ({"workloads": {"window": "6 steps"}}, "read 6 steps"),
        ({"source": {"format": "netcdf", "contents": {"t": 1}}}, "other data"),
        ({"results": []}, "none of this run's rows"),
        ({"results": 3}, "is not a record"),
        (report(mmap_s=float("nan")).to_json(), "is not a record"),
        (report(evicted=False).to_json(), "not proven cold"),
    ],
)
def test_a_baseline_of_other_work_is_an_error(tmp_path, change, message):
    with pytest.raises(GridtoolError, match=message):
        against(tmp_path, report().to_json() | change, report())


@pytest.mark.parametrize("unproven", [0, 2])
def test_a_gate_needs_its_row_and_traditional_proven_cold(unproven):
    rows = results()
    rows[unproven] = replace(rows[unproven], evicted=False)
    [], [message] = gates.judge([gates.parse_requirement("window:mmap:cold>=1")], rows)
    assert "not proven cold" in message
    assert not replace(report(), unjudged=[message]).ok


def test_payback_is_against_the_best_read_in_place():
    assert findings.verdict("window", results(), ENTRIES) == Verdict(
        "window", "direct", "mmap", 7, LAYOUT.command
    )
    for rows in results(mmap_s=2), results(mmap_s=0.95):
        assert findings.verdict("window", rows, ENTRIES) == Verdict("window", "direct", "direct", None, None)


@pytest.mark.parametrize(
    ("indexed_s", "mmap_s", "spread", "said"),
    [
        (0.5, 0.48, 0.01, "index, do not convert; indexed beats direct; indexing pays after 4 such reads"),
        (0.5, 0.25, 0.01, "mmap beats indexed; converting pays after 13 such reads"),
        (0.95, 0.5, 0.01, "mmap beats direct; converting pays after 7 such reads"),
        (0.8, 2, 0.2, "converting does not pay; it saves under a tenth of direct's time"),
        (0.5, None, 0.01, "indexed beats direct; indexing pays after 4 such reads"),
        (1, None, 0.01, "indexing does not pay; it saves under a tenth of direct's time"),
    ],
)
def test_an_index_is_advised_unless_a_copy_beats_it(indexed_s, mmap_s, spread, said):
    index = PreparedCopy("index", "any", 1, 2, "ext4", False, "gridtool index a.nc")
    rows = results(mmap_s or 1, spread=spread)[: 3 if mmap_s else 2]
    rows.append(replace(rows[1], method="indexed", median_s=indexed_s))
    verdict = findings.verdict("window", rows, ENTRIES | {"indexed": MethodInput(None, [], index)})
    whole = replace(report(), results=rows, layouts=[index, LAYOUT] if mmap_s else [index])
    assert wording.advice(whole, verdict) == f"window: {said}"
    assert (verdict.command == index.command) == ("indexed beats" in said)


def test_noise_draws_a_warning_with_the_remedy():
    assert not list(findings.warnings(results()))
    (warning,) = findings.warnings(results(spread=0.2))
    assert "window:mmap:cold" in warning and "--repeat" in warning


def test_control_characters_are_spelled_out_in_exports(tmp_path):
    named = replace(report(), source=report().source | {"paths": ["a\x1b[31m.nc"]})
    for suffix in ("csv", "md", "svg"):
        write_export(named, tmp_path / f"out.{suffix}")
        assert "\x1b" not in (tmp_path / f"out.{suffix}").read_text()


def test_names_stay_text_in_exports(tmp_path):
    for suffix in ("json", "csv", "md", "svg"):
        write_export(report(), tmp_path / f"out.{suffix}")
    assert json.loads((tmp_path / "out.json").read_text()) == report().to_json()
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [(row["source"], float(row["speedup"])) for row in rows] == [
        (f"'{NAME}", it) for it in (1, 10, 20)
    ]
    assert (tmp_path / "out.md").read_text().startswith(r"\=\$x^\$ \[a\](b) \<i\>\|.nc")
    assert ElementTree.parse(tmp_path / "out.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize("options", [{"tolerance": 5}, {"baseline": ""}])
def test_half_a_gate_is_refused(options):
    with pytest.raises(GridtoolError, match="--baseline needs"):
        gridtool.bench(**options)


def test_a_method_with_wrong_values_wins_nothing():
    *others, fastest = results()
    assert findings.verdict("window", [*others, replace(fastest, mismatch="differ")], ENTRIES) is None
