"""What the results mean: which way to read, whether indexing or converting pays, and what not to trust."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from statistics import median, stdev

from gridtool.benchmark.kind import BASELINE
from gridtool.benchmark.record import Gain, Result, Verdict, Way
from gridtool.model.dataset import listing

# A speed-up that is this uncertain may well be a fifth off in the next run.
_NOISY = 0.1
# A smaller saving is not worth a change, let alone a second copy of the data.
_LEAST_SAVING = 0.1
# A few samples often agree by chance, so their error bars are widened, and never narrower than this share.
_LEAST_SPREAD, _SPREAD_OF_ONE = 0.04, 0.15
_WIDENING = {1: 2, 2: 2, 3: 1.5}
_STALL = 1.25  # times the next slowest sample
# A slower copy is worth naming if it takes at most this share of the disk.
_MARKEDLY_SMALLER = 0.85


@dataclass(frozen=True)
class Times:
    """The samples of one method."""

    method: str
    seconds: list[float]

    @property
    def median_s(self) -> float:
        return median(self.seconds)

    @property
    def spread(self) -> float | None:
        return stdev(self.seconds) / self.median_s if len(self.seconds) > 1 else None

    def over(self, other: "Times") -> Gain:
        speedup = other.median_s / self.median_s
        if self.spread is None or other.spread is None:
            return Gain(other.method, speedup, None)
        error = 0 if other.method == self.method else speedup * math.hypot(self.spread, other.spread)
        return Gain(other.method, speedup, error)

    def looks_faster(self, other: "Times") -> bool:
        return self.median_s < (1 - _LEAST_SAVING) * other.median_s

    def beats(self, other: "Times") -> bool:
        # One stalled sample must not stretch a bar down to nothing.
        least_s = max(other.median_s - other._error_s(), min(other.seconds) / 2)
        return self.looks_faster(other) and self.median_s + self._error_s() < least_s

    def _error_s(self) -> float:
        spread = _SPREAD_OF_ONE if self.spread is None else max(self.spread, _LEAST_SPREAD)
        return _WIDENING.get(len(self.seconds), 1) * spread * self.median_s


@dataclass(frozen=True)
class Contender(Times):
    """A method's cold reads, and what must be made for it, all scaled to the whole source."""

    disk_bytes: int = 0  # 0 for the data as it is
    make_s: float | None = None
    command: str | None = None


def verdict(workload: str, contenders: list[Contender], careful: Collection[str]) -> Verdict | None:
    """`careful` names the ways without gridtool. None if there is nothing to choose from."""
    by_name = {it.method: it for it in contenders}
    if len(contenders) < 2 or BASELINE not in by_name:
        return None
    winner, in_place = _winner(contenders), _fastest_in_place(contenders)
    reference = _best_careful(contenders, careful)

    def way(it: Contender) -> Way:
        gain = it.over(reference) if reference else None
        return Way(
            it.method, it.median_s, it.over(by_name[BASELINE]), gain, it.disk_bytes, it.make_s, it.command
        )

    payback = None
    if winner.disk_bytes and winner.make_s is not None:
        payback = max(1, math.ceil(winner.make_s / (in_place.median_s - winner.median_s)))
    small = by_name.get("small")
    is_smaller = small and small.beats(in_place) and small.disk_bytes <= _MARKEDLY_SMALLER * winner.disk_bytes
    return Verdict(
        workload,
        best_in_place=(in_place if winner.disk_bytes else winner).method,
        winner=winner.method,
        payback_reads=payback,
        command=winner.command,
        ties=[it.method for it in _rivals(winner, contenders) if not it.beats(winner)],
        smaller="small" if is_smaller else None,
        ways=list(map(way, contenders)),
    )


def without_stall(seconds: list[float]) -> list[float]:
    """Without the slowest sample, if two or more others show that the machine stalled in it."""
    *others, slowest = sorted(seconds)
    return others if len(others) > 1 and slowest > _STALL * others[-1] else seconds


def _best_careful(contenders: list[Contender], careful: Collection[str]) -> Contender | None:
    """`traditional` counts only if it clearly beats the others."""
    best = None
    for it in sorted(contenders, key=lambda it: (it.method == BASELINE, it.median_s)):
        if it.method in careful and (best is None or it.beats(best)):
            best = it
    return best


def unsettled(contenders: list[Contender], careful: Collection[str] = ()) -> set[str]:
    """The methods that need more samples.

    Their medians suggest a difference that their error bars do not yet show, or the summary quotes them,
    and one of their two samples may have stalled.
    """
    winner = _winner(contenders)
    close = {
        it.method
        for it in _rivals(winner, contenders)
        if winner.looks_faster(it) or (it.looks_faster(winner) and not it.beats(winner))
    }
    quoted = {*careful, winner.method, _fastest_in_place(contenders).method}
    shaky = {it.method for it in contenders if len(it.seconds) == 2 and (it.spread or 0) > _NOISY}
    return (close and close | {winner.method}) | (shaky & quoted)


def _rivals(winner: Contender, contenders: list[Contender]) -> list[Contender]:
    """Those that `winner` does not beat. Noise does not save one that looks no faster than a beaten one."""
    beaten_s = min((it.median_s for it in contenders if winner.beats(it)), default=math.inf)
    return [it for it in contenders if it is not winner and it.median_s < beaten_s]


def _winner(contenders: list[Contender]) -> Contender:
    """From the least disk up, each must beat the best so far. So a tie goes to the way that costs least."""

    def cost(it: Contender) -> tuple[float, bool]:
        # Fewer programs read `small`, and it is slower to write, so a little less disk is no reason for it.
        return it.disk_bytes / (_MARKEDLY_SMALLER if it.method == "small" else 1), it.method == BASELINE

    ordered, in_place = sorted(contenders, key=cost), _fastest_in_place(contenders)
    # The ways that need nothing made cost the same, so none is kept that looks slower than another.
    best = next(it for it in ordered if not in_place.looks_faster(it))
    for it in ordered:
        if it.disk_bytes and it.beats(best) and it.beats(in_place):
            best = it
    return best


def _fastest_in_place(contenders: list[Contender]) -> Contender:
    return min(contenders, key=lambda it: (it.disk_bytes > 0, it.median_s))


def warnings(results: list[Result], gated: Collection[str]) -> Iterator[str]:
    """Verdicts allow for noise, so it draws a warning only in the `gated` rows."""
    if any(row.evicted is False for row in results):
        yield (
            "some cold rows were not proven cold; that takes Linux, and files on a disk (not tmpfs)"
            " that you own or may write, and that nothing else has mapped"
        )
    if all(row.speedup_error is None for row in results):
        yield "one sample cannot show how noisy a row is; raise --repeat"
    if noisy := [row.name for row in results if row.name in gated and is_noisy(row)]:
        yield (
            f"speed-ups are uncertain by more than {_NOISY:.0%} in {listing(noisy, 3)};"
            " stop other work on this machine, or raise --repeat"
        )


def is_noisy(row: Result) -> bool:
    return (row.speedup_error or 0) > _NOISY * row.speedup
