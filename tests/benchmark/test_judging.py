"""Gates, verdicts, warnings and exports, on a report whose figures are chosen."""

import csv
import json
import shlex
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import gridtool
from gridtool import GridtoolError
from gridtool.benchmark import findings, gates, wording
from gridtool.benchmark.export import write_export
from gridtool.benchmark.findings import Contender
from gridtool.benchmark.record import PreparedCopy, Report, Result

NAME = "=$x^$ [a](b) <i>|.nc"
LAYOUT = PreparedCopy("raw", "maps", 100, 3.1, "ext4", False, "gridtool convert a.nc a.raw")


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


def judged(**samples):
    """On a source that takes `traditional` 10 s and netCDF4 2 s."""
    made = {"indexed": (1, 2), "small": (50, 9), "chunked": (80, 3), "mmap": (100, 3.1)}
    contenders = [
        Contender(name, list(seconds), *made.get(name, ()), *[f"make {name}"] * (name in made))
        for name, seconds in ({"traditional": [10] * 5, "netcdf": [2] * 5} | samples).items()
    ]
    return findings.verdict("window", contenders, ["traditional", "netcdf"]), findings.unsettled(contenders)


def steady(seconds):
    return [seconds * it for it in (0.99, 1, 1, 1, 1.01)]


@pytest.mark.parametrize(
    ("others", "winner", "reads", "ties"),
    [
        ({"mmap": 0.5}, "mmap", 7, []),
        ({"mmap": 2}, "direct", None, []),
        ({"mmap": 0.95}, "direct", None, ["mmap"]),
        ({"indexed": 1}, "direct", None, ["indexed"]),
        ({"indexed": 0.5, "mmap": 0.48}, "indexed", 4, ["mmap"]),
        ({"indexed": 0.5, "mmap": 0.25}, "mmap", 5, []),
        ({"chunked": 0.5, "mmap": 0.48}, "chunked", 6, ["mmap"]),
    ],
)
def test_the_cheapest_way_that_nothing_beats_is_advised(others, winner, reads, ties):
    verdict, _ = judged(direct=steady(1), **{name: steady(it) for name, it in others.items()})
    assert (verdict.winner, verdict.payback_reads, verdict.ties) == (winner, reads, ties)
    assert verdict.command == (reads and f"make {winner}")


def test_a_difference_inside_the_error_bars_is_a_tie_until_more_samples_settle_it():
    verdict, close = judged(direct=[0.9, 1.1], mmap=[0.6, 0.8])
    assert (verdict.winner, verdict.ties, close) == ("direct", ["mmap"], {"direct", "mmap"})
    verdict, close = judged(direct=[0.9, 1.1, 1, 1, 1], mmap=[0.6, 0.8, 0.7, 0.7, 0.7])
    assert (verdict.winner, verdict.ties, close) == ("mmap", [], set())


def test_a_noisy_slow_way_is_not_kept_for_its_noise():
    verdict, _ = judged(netcdf=[1, 9], direct=[0.9, 1.1], mmap=[0.6, 0.8])
    assert verdict.winner == "direct"


def test_the_summary_has_both_gains_the_disk_the_command_and_a_smaller_copy(tmp_path):
    verdict, _ = judged(small=steady(1), mmap=steady(0.5))
    whole = replace(report(), verdicts=[verdict])
    *_, row, remark, command = wording.summary(whole)
    assert " ".join(row.split()) == "window mmap 500 ms 20x 4.0x netcdf 100 B 3 reads"
    assert (remark, command) == ("  Zarr with --codec small takes 50 B and 1.00 s", "  make mmap")
    write_export(whole, tmp_path / "out.md")
    assert "| 20x | 4.0x netcdf | 100 B |" in (tmp_path / "out.md").read_text().partition("###")[0]


def test_the_summary_fits_one_screen_whatever_the_names():
    verdict, _ = judged(**{name: steady(0.5) for name in ("small", "chunked", "mmap")})
    verdicts = [replace(verdict, command="x" * 200)] * 5
    whole = replace(report(), verdicts=verdicts, source=report().source | {"paths": ["y" * 200], "part": "z"})
    assert len(lines := wording.summary(whole)) <= 24
    assert max(map(len, lines)) <= 100
    assert f"  {'x' * 200}" in wording.long_commands(whole)
    words = ["gridtool", "it's " * 7, "a b" * 30, "--access", "maps"]
    whole = replace(
        whole, verdicts=[replace(verdict, workload=it, command=shlex.join(words)) for it in "abcde"]
    )
    assert len(lines := wording.summary(whole)) == 24
    assert max(map(len, lines)) <= 100
    assert shlex.split("\n".join(lines[7:10]).replace("\\\n", "")) == words


def test_a_stalled_sample_is_repeated_and_left_out_and_does_not_make_traditional_the_careful_way():
    verdict, _ = judged(netcdf=[2, 30], mmap=steady(0.5))
    assert verdict.way("mmap").over_careful.over == "netcdf"
    contenders = [Contender("netcdf", [2, 3]), Contender("direct", steady(0.1))]
    assert findings.unsettled(contenders, ["netcdf"]) == {"netcdf"}
    assert findings.without_stall([2, 30, 2.1]) == [2, 2.1]
    assert findings.without_stall([2, 2.2, 2.1]) == [2, 2.2, 2.1]
    verdict, _ = judged(netcdf=steady(20), mmap=steady(0.5))
    assert verdict.way("mmap").over_careful.over == "traditional"


def test_noise_in_a_gated_row_draws_a_warning_with_the_remedy():
    assert not list(findings.warnings(results(), ["window:mmap:cold"]))
    assert not list(findings.warnings(results(spread=0.2), []))
    (warning,) = findings.warnings(results(spread=0.2), ["window:mmap:cold"])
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
