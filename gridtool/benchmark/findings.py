"""What the results mean: whether indexing or converting pays, and which rows not to trust."""

import math
from collections.abc import Iterator, Mapping

from gridtool.benchmark.kind import INDEX, MethodInput
from gridtool.benchmark.record import Result, Verdict
from gridtool.model.dataset import listing

# A speed-up that is this uncertain may well be a fifth off in the next run.
_NOISY = 0.1
# A smaller saving is not worth a second copy of the data.
_LEAST_SAVING = 0.1


def verdict(workload: str, rows: list[Result], entries: Mapping[str, MethodInput]) -> Verdict | None:
    """An index must beat the data as it is, and a copy must beat both. None if neither was timed."""
    sound = [row for row in rows if row.state == "cold" and not row.mismatch]
    cold = [(row, entries[row.method].layout) for row in sorted(sound, key=lambda row: row.median_s)]
    best = next((row for row, layout in cold if not layout), None)
    prepared = [(row, layout) for row, layout in cold if layout]
    if not best or not prepared:
        return None
    found = Verdict(workload, best.method, best.method, None, None)
    for is_index in (True, False):
        for row, layout in [it for it in prepared if (it[1].format == INDEX) == is_index][:1]:
            saving_s = best.median_s - row.median_s
            # An index often reads just as the files do, and then chance alone would pick it half the time.
            noise_s = sum((it.spread or 0) * it.median_s for it in (best, row)) if is_index else 0
            if saving_s > max(_LEAST_SAVING * best.median_s, noise_s):
                reads = None if layout.convert_s is None else math.ceil(layout.convert_s / saving_s)
                found, best = Verdict(workload, best.method, row.method, reads, layout.command), row
    return found


def warnings(results: list[Result]) -> Iterator[str]:
    if any(row.evicted is False for row in results):
        yield (
            "some cold rows were not proven cold; that takes Linux, and files on a disk (not tmpfs)"
            " that you own or may write, and that nothing else has mapped"
        )
    if any(row.speedup_error is None for row in results):
        yield "one sample cannot show how noisy a row is; raise --repeat"
    if noisy := [row.name for row in results if is_noisy(row)]:
        yield (
            f"speed-ups are uncertain by more than {_NOISY:.0%} in {listing(noisy, 3)};"
            " stop other work on this machine, or raise --repeat"
        )


def is_noisy(row: Result) -> bool:
    return (row.speedup_error or 0) > _NOISY * row.speedup
