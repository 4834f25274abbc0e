"""Time every method on one workload, and check their values against the baseline's."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import product
from statistics import median, stdev

from gridtool.benchmark.kind import BASELINE, Kind, MethodInput, ReadTask
from gridtool.benchmark.record import Result
from gridtool.benchmark.trial import Sample, Trial, isolated
from gridtool.model.arrays import Values

STATES = ("cold", "warm")
# With fewer, a row would have no spread.
_FEWEST_SAMPLES = 2


def race(
    kind: Kind, workload: str, task: ReadTask, entries: dict[str, MethodInput], advance: Callable[[], None]
) -> list[Result]:
    """Methods take turns, so that a slow spell of the machine falls on all of them."""
    samples: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    mismatches: dict[tuple[str, str], str] = {}
    spent_s: dict[str, float] = defaultdict(float)
    budget_s = kind.settings.budget_s
    expected: list[Values] = []  # the values of the first sample, which is the baseline's
    verdicts: dict[str, str | None] = {}  # by digest, so that only unseen values cost a transfer
    with ExitStack() as stack:
        trials = {}
        for method, entry in entries.items():
            trial = Trial(kind.methods[method], entry, task, kind.settings.workers)
            trials[method] = stack.enter_context(isolated(trial, f"{workload}: {method} failed"))
            trials[method].send("rehearse")
        for remote in trials.values():
            remote.receive()
        for turn, (method, remote) in product(range(kind.settings.repeat), trials.items()):
            if turn < _FEWEST_SAMPLES or budget_s is None or spent_s[method] < budget_s:
                start = time.perf_counter()
                for state in STATES:
                    samples[method, state].append(sample := remote(state))
                    if not expected:
                        expected, verdicts[sample.digest] = remote("values"), None
                    elif sample.digest not in verdicts:
                        verdicts[sample.digest] = kind.compare(task, remote("values"), expected)
                    if mismatch := verdicts[sample.digest]:
                        mismatches[method, state] = mismatch
                remote("close")
                spent_s[method] += time.perf_counter() - start
            advance()

    def result(state: str, method: str) -> Result:
        own, baseline = samples[method, state], samples[BASELINE, state]
        (median_s, spread), (baseline_s, baseline_spread) = _summary(own), _summary(baseline)
        speedup, error = baseline_s / median_s, None
        if spread is not None and baseline_spread is not None:
            error = 0 if method == BASELINE else speedup * math.hypot(spread, baseline_spread)
        return Result(
            workload=workload,
            method=method,
            state=state,
            seconds=[sample.seconds for sample in own],
            median_s=median_s,
            spread=spread,
            bytes=task.nbytes,
            speedup=speedup,
            speedup_error=error,
            peak_rss_bytes=max(sample.peak_rss_bytes for sample in own),
            wait_share=_typical(sample.wait_share for sample in own),
            hit_rate=_typical(sample.hit_rate for sample in own),
            evicted=all(sample.evicted for sample in own) if state == "cold" else None,
            mismatch=mismatches.get((method, state)),
        )

    return [result(state, method) for state in STATES for method in entries]


def _summary(samples: list[Sample]) -> tuple[float, float | None]:
    seconds = [sample.seconds for sample in samples]
    return median(seconds), stdev(seconds) / median(seconds) if len(seconds) > 1 else None


def _typical(figures: Iterable[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return median(known) if known else None
