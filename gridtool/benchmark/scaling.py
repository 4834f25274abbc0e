"""From reads of a grid's leading part to the reads that a user would make of all of it."""

import math
from dataclasses import dataclass, replace

from gridtool.benchmark.workloads import Reads, Subject

# Against noise in the times that are taken off a conversion's.
_LEAST_COPYING = 0.1


@dataclass(frozen=True)
class WholeGrid:
    subject: Subject  # its steps are judged by the files' sizes, where not all were opened
    file_growth: float  # all files, over those that are timed
    file_steps: int
    chunk_steps: int

    def read_s(
        self, workload: str, steps: int, timed: Reads, how: str, open_s: float, read_s: float
    ) -> float:
        """`how` is `reopening`, `on demand` or `joined` for the source's files, `indexed`, or `copy`."""
        request, whole = timed.requests[0], self.subject
        span = request.selection.get(timed.time_dim or "", slice(0, 1))
        length = span.stop - span.start
        wanted = {"series": whole.steps, "random": length, "rollout": length}.get(workload, steps)
        wanted = min(wanted, whole.steps)

        def touched(unit: int) -> float:
            """How many times as many files or chunks, of so many steps each, the whole read touches."""
            return max(1, math.ceil(wanted / unit) / (math.ceil(span.stop / unit) - span.start // unit))

        opening = {"reopening": touched(1), "on demand": touched(self.file_steps), "joined": self.file_growth}
        if how == "copy":
            # A series store keeps a history together, however long it is.
            reading = 1 if workload == "series" else touched(1)
        else:
            reading = touched(1 if how == "reopening" else self.chunk_steps)
        if workload != "series":
            names = {it.name for it in request.fields}
            read = replace(whole, fields=tuple(it for it in whole.fields if it.name in names))
            reading *= whole.step_bytes / read.step_bytes
        return open_s * opening.get(how, 1) + read_s * reading

    def convert_s(self, growth: float, part_s: float, opening_s: float, planning_s: float) -> float:
        """Opening grows with the files, planning not at all, and the rest of `part_s` with the values."""
        copying_s = max(part_s - opening_s - planning_s, _LEAST_COPYING * part_s)
        return opening_s * self.file_growth + planning_s + copying_s * growth
