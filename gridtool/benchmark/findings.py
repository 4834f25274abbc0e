"""What the results mean: whether converting pays, and which rows not to trust."""

import math
from collections.abc import Iterator, Mapping

from gridtool.benchmark.kind import MethodInput
from gridtool.benchmark.record import Result, Verdict
from gridtool.model.dataset import listing

# A speed-up that is this uncertain may well be a fifth off in the next run.
_NOISY = 0.1
# A smaller saving is not worth a second copy of the data.
_LEAST_SAVING = 0.1


def verdict(workload: str, rows: list[Result], entries: Mapping[str, MethodInput]) -> Verdict | None:
    """The fastest copy against the fastest way that needs none. None if no copy was timed."""
    sound = [row for row in rows if row.state == "cold" and not row.mismatch]
    cold = sorted(sound, key=lambda row: row.median_s)
    in_place = next((row for row in cold if not entries[row.method].layout), None)
    for row in cold:
        if in_place and (layout := entries[row.method].layout):
            saving_s = in_place.median_s - row.median_s
            if saving_s <= _LEAST_SAVING * in_place.median_s:
                return Verdict(workload, in_place.method, in_place.method, None, None)
            reads = None if layout.convert_s is None else math.ceil(layout.convert_s / saving_s)
            return Verdict(workload, in_place.method, row.method, reads, layout.command)
    return None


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
