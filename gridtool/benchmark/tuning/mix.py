"""The reads that layouts are judged by: `bench`'s workloads, with weights."""

import math

import numpy as np

from gridtool import options
from gridtool.benchmark.workloads import WORKLOADS, Reads, Subject
from gridtool.errors import GridtoolError
from gridtool.model.dataset import listing
from gridtool.options import Pairs

# Enough draws that the chunk borders a request happens to cross even out.
_PLANS = 8
# Without `scan`, the best series chunk would be one point, and the store useless for anything else.
ACCESS_MIXES: dict[str, dict[str, float]] = {
    "maps": {"window": 1, "random": 1, "scan": 0.5},
    "series": {"series": 1, "scan": 1},
    "balanced": {"random": 1, "series": 1, "scan": 0.5, "region": 0.2},
}


def parse_mix(workload: Pairs) -> dict[str, float]:
    if not isinstance(workload, dict):
        workload = [item if "=" in item else f"{item}=1" for item in options.names(workload)]
    mix = options.pairs("--workload", workload, _weight, "window=3,series=1")
    known = [*WORKLOADS, "scan"]
    if unknown := mix.keys() - set(known):
        raise GridtoolError(f"--workload {min(unknown)!r} is unknown; choose from {listing(known)}")
    return mix


def _weight(value: str | float) -> float:
    if not 0 < (weight := float(value)) < math.inf:
        raise ValueError(value)
    return weight


def plans_for(workload: str, subject: Subject, steps: int, seed: int) -> list[Reads]:
    """A history is read whole, and `scan` is a window over every step."""
    plan = WORKLOADS["window" if workload == "scan" else workload].plan
    random = np.random.default_rng(seed)
    return [
        plan(subject, subject.steps if workload in ("scan", "series") else steps, random)
        for _ in range(_PLANS)
    ]
