"""Bounds on speed-ups, which hold from one machine to the next better than seconds do.

A gate that cannot be judged never passes. It raises if that is known before the timing.
"""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from gridtool.benchmark.kind import BASELINE
from gridtool.benchmark.record import Result, not_a_record, read_record
from gridtool.errors import GridtoolError
from gridtool.options import Names
from gridtool.store.typed import Json, Record, plain, typed


class _Row(Record, frozen=True):
    workload: str
    method: str
    state: str
    speedup: float
    evicted: bool | None
    mismatch: str | None


class _Settings(Record, frozen=True):
    workers: int | None
    seed: int


class _Extent(Record, frozen=True):
    limit_bytes: int
    is_brief: bool = False


class _Timed(Record, frozen=True):
    settings: _Extent


class _Source(Record, frozen=True):
    format: str
    contents: object


class _Baseline(Record, frozen=True):
    """As much of a `Report` as a comparison needs."""

    settings: _Settings
    source: _Source
    workloads: dict[str, str]
    results: list[_Row]


@dataclass(frozen=True)
class Gate:
    row: str  # workload:method:state
    least: float
    origin: str  # what messages call it


def parse_requirements(require: Names) -> list[Gate]:
    """An empty one, such as an unset shell variable leaves, is refused like any other that is malformed."""
    texts = [require] if isinstance(require, str) else require or ()
    return [parse_requirement(part) for text in texts for part in text.split(",")]


def parse_requirement(text: str) -> Gate:
    if not (match := re.fullmatch(r"\s*(\w+:\w+:(?:cold|warm))\s*>=\s*(\d+\.?\d*|\.\d+)x?\s*", text)):
        raise GridtoolError(f"--require {text!r}: write it like 'window:mmap:warm>=10', in quotes")
    if match[1] == _baseline_of(match[1]):
        raise GridtoolError(f"--require {text!r}: {BASELINE} is always 1x; name another method")
    return Gate(match[1], float(match[2]), f"--require {text.strip()}")


def extent_of(baseline: Path) -> tuple[int, bool]:
    """The limit of an earlier run, and whether it was brief."""
    settings = read_record(baseline, _Timed).settings
    return settings.limit_bytes, settings.is_brief


def baseline_gates(path: Path, tolerance: float, run: Json, chosen: Collection[str]) -> list[Gate]:
    """A gate for each of the baseline's rows among the `chosen`. `run` is this run's record, so far."""
    old, new = read_record(path, _Baseline), typed(plain(run | {"results": []}), _Baseline)
    rows = {f"{row.workload}:{row.method}:{row.state}": row for row in old.results}
    shared = {name: row for name, row in rows.items() if name in chosen and row.method != BASELINE}
    if not shared:
        raise GridtoolError(f"{path}: has none of this run's rows; match its --workload and --method")
    for key in _Settings.__struct_fields__:
        if (was := getattr(old.settings, key)) != getattr(new.settings, key):
            raise GridtoolError(f"{path}: was measured with --{key} {was}; pass that, or record it again")
    if old.source != new.source:
        raise GridtoolError(f"{path}: was measured on other data, or with another --limit")
    for name, row in shared.items():
        was, base = old.workloads.get(row.workload), rows.get(_baseline_of(name))
        if was is not None and was != (now := new.workloads[row.workload]):
            raise GridtoolError(f"{path}: its {row.workload} read {was}, but this one reads {now}")
        if was is None or base is None or not 0 < row.speedup < math.inf:
            raise not_a_record(path)
        if row.mismatch or False in (row.evicted, base.evicted):
            flaw = "had wrong values" if row.mismatch else "was not proven cold"
            raise GridtoolError(f"{path}: {name} {flaw}; record the baseline again")
    return [
        Gate(name, row.speedup * (1 - tolerance / 100), f"{row.speedup:.2f}x in {path}, less {tolerance:g}%")
        for name, row in shared.items()
    ]


def require_rows(gates: list[Gate], rows: Collection[str], cause: str) -> None:
    for gate in gates:
        if gate.row not in rows:
            raise GridtoolError(f"{gate.origin}: there is no row {gate.row}; {cause}")


def judge(gates: list[Gate], results: list[Result]) -> tuple[list[str], list[str]]:
    """The gates that were missed, and those that cannot be judged."""
    rows = {row.name: row for row in results}
    missed, unjudged = [], []
    for gate in gates:
        row = rows[gate.row]
        if False in (row.evicted, rows[_baseline_of(gate.row)].evicted):
            cure = "use a disk on Linux, or gate a warm row"
            unjudged.append(f"{gate.origin}: {gate.row} was not proven cold; {cure}")
        elif row.speedup < gate.least:
            missed.append(f"{gate.row}: {row.speedup:.2f}x is below {gate.least:.2f}x ({gate.origin})")
    return missed, unjudged


def _baseline_of(row: str) -> str:
    workload, _, state = row.split(":")
    return f"{workload}:{BASELINE}:{state}"
