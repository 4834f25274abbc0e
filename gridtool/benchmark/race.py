"""One workload, timed by all of its methods."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import median

from gridtool.benchmark import findings
from gridtool.benchmark.findings import Contender, Times
from gridtool.benchmark.kind import BASELINE, Kind, MethodInput, ReadTask
from gridtool.benchmark.record import Result, Verdict
from gridtool.benchmark.trial import Remote, Sample, Trial
from gridtool.model.arrays import Values

STATES = ("cold", "warm")
# With fewer, a row would have no spread.
_FEWEST_SAMPLES = 2
# A close call gets this many times the samples and the budget.
_SETTLING = 3
# In a brief run, a method that takes this many budgets for its first turn, and clearly loses, gets no other.
_HOPELESS = 15


class Race:
    """Methods take turns, so that a slow spell of the machine falls on all of them."""

    def __init__(
        self, kind: Kind, workload: str, task: ReadTask, entries: dict[str, MethodInput], careful: list[str]
    ) -> None:
        """`careful` has the methods that count as careful ways without gridtool."""
        self._kind, self._workload, self._task, self._entries = kind, workload, task, entries
        self._careful = [it for it in careful if it in entries]
        self._samples: dict[tuple[str, str], list[Sample]] = defaultdict(list)
        self._whole_s: dict[str, list[float]] = defaultdict(list)
        self._spent_s: dict[str, float] = defaultdict(float)
        self._mismatches: dict[tuple[str, str], str] = {}
        self._expected: list[Values] = []  # the values of the first sample, which is the baseline's
        self._checked: dict[str, str | None] = {}  # by digest, so that only unseen values cost a transfer

    def run(
        self, process_of: Callable[[str], Remote], advance: Callable[[], None], end: float, share: float
    ) -> None:
        """Turns after the first get that `share` of the time up to `end`, and close calls all of it."""
        settings = self._kind.settings
        remotes = {method: process_of(method) for method in self._entries}
        for method, remote in remotes.items():
            remote.label = f"{self._workload}: {method} failed"
            remote.send(
                Trial(self._kind.methods[method], self._entries[method], self._task, settings.workers)
            )
        for remote in remotes.values():
            remote.receive()
        until = (now := time.perf_counter()) + share * (end - now)
        for turn in range(_SETTLING * settings.repeat):
            close = findings.unsettled(self._contenders(), self._careful) if turn else set()
            for method, remote in remotes.items():
                states = self._states_due(method, turn, method in close)
                if states and (not turn or time.perf_counter() < (end if method in close else until)):
                    self._take_turn(method, remote, states)
                if turn < settings.repeat:
                    advance()
        self._expected = []

    def results(self) -> list[Result]:
        return [self._result(method, state) for state in STATES for method in self._entries]

    def verdict(self) -> Verdict | None:
        return findings.verdict(self._workload, self._contenders(), self._careful)

    def _states_due(self, method: str, turn: int, is_close: bool) -> tuple[str, ...]:
        """Verdicts rest on cold reads, so those get what time there is beyond the budget."""
        settings, spent_s = self._kind.settings, self._spent_s[method]
        if not turn or settings.budget_s is None:
            return STATES if turn < settings.repeat else ()
        is_first = turn < _FEWEST_SAMPLES
        if turn < settings.repeat and (spent_s < settings.budget_s or (is_first and not settings.is_brief)):
            return STATES
        if is_first and turn < settings.repeat:
            return STATES[:1] if is_close or spent_s < _HOPELESS * settings.budget_s else ()
        # Two samples rarely settle a close call, so a third is worth as much time as a second.
        budgets = _HOPELESS if turn == _FEWEST_SAMPLES else _SETTLING
        return STATES[:1] if is_close and spent_s < budgets * settings.budget_s else ()

    def _take_turn(self, method: str, remote: Remote, states: tuple[str, ...]) -> None:
        start = time.perf_counter()
        for state in states:
            self._samples[method, state].append(sample := remote(state))
            if not self._expected:
                self._expected, self._checked[sample.digest] = remote("values"), None
            elif sample.digest not in self._checked:
                self._checked[sample.digest] = self._kind.compare(
                    self._task, remote("values"), self._expected
                )
            if mismatch := self._checked[sample.digest]:
                self._mismatches[method, state] = mismatch
        remote("close")
        cold = self._samples[method, "cold"][-1]
        if self._entries[method].typical and self._kind.methods[method].variant_of not in self._entries:
            cold = remote("typical")
        read_s = cold.seconds - cold.open_s
        self._whole_s[method].append(self._kind.whole_read_s(self._workload, method, cold.open_s, read_s))
        self._spent_s[method] += time.perf_counter() - start

    def _contenders(self) -> list[Contender]:
        def contender(method: str) -> Contender:
            seconds = findings.without_stall(self._whole_s[method])
            if not (copy := self._entries[method].layout):
                return Contender(method, seconds)
            nbytes, make_s = self._kind.whole_copy(copy)
            return Contender(method, seconds, math.ceil(nbytes), make_s, copy.command)

        wrong = {method for method, _ in self._mismatches} - {BASELINE}
        right = [it for it in self._entries if it not in wrong]
        return [contender(it) for it in right if self._kind.methods[it].variant_of not in right]

    def _best_careful(self, rows: Iterable[Times]) -> Times | None:
        return min(
            (it for it in rows if it.method in self._careful), key=lambda it: it.median_s, default=None
        )

    def _result(self, method: str, state: str) -> Result:
        def times(name: str) -> Times:
            return Times(name, [sample.seconds for sample in self._samples[name, state]])

        samples, own = self._samples[method, state], times(method)
        gain = own.over(times(BASELINE))
        careful = self._best_careful(times(it) for it in self._entries if (it, state) not in self._mismatches)
        return Result(
            workload=self._workload,
            method=method,
            state=state,
            seconds=own.seconds,
            median_s=own.median_s,
            spread=own.spread,
            bytes=self._task.nbytes,
            speedup=gain.speedup,
            speedup_error=gain.error,
            peak_rss_bytes=max(sample.peak_rss_bytes for sample in samples),
            wait_share=_typical(sample.wait_share for sample in samples),
            hit_rate=_typical(sample.hit_rate for sample in samples),
            evicted=all(sample.evicted for sample in samples) if state == "cold" else None,
            mismatch=self._mismatches.get((method, state)),
            open_s=median(sample.open_s for sample in samples),
            over_careful=own.over(careful) if careful else None,
        )


def _typical(figures: Iterable[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return median(known) if known else None
