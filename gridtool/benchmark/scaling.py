"""From reads of a grid's timed part to the reads that a user would make of all of it.

The user's read is planned just as the timed one was. Each cost then grows as the work that it pays for.
"""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from gridtool.benchmark.kind import BenchSettings
from gridtool.benchmark.workloads import WORKLOADS, Reads, Subject, histories


class Reading(Enum):
    """How a method gets at the values."""

    REOPENING = auto()  # a file at each step
    ON_DEMAND = auto()  # it opens each file that it needs, once
    JOINED = auto()  # it opens all files first
    INDEXED = auto()
    COPY = auto()  # laid out for the workload


def users_reads(workload: str, subject: Subject, settings: BenchSettings) -> Reads:
    """A history spans every step. Each is of another variable, so that no cache serves one from the last."""
    steps = subject.steps if workload == "series" else settings.steps
    reads = WORKLOADS[workload].plan(subject, steps, np.random.default_rng(settings.seed))
    return _one_history_each(reads) if workload == "series" else reads


@dataclass(frozen=True)
class WholeGrid:
    subject: Subject  # its steps are judged by the files' sizes, where not all were opened
    file_growth: float  # all files, over those that are timed
    file_steps: int

    def growths(
        self, workload: str, settings: BenchSettings, timed: Reads, how: Reading
    ) -> tuple[float, float]:
        """How many times as long as in `timed` the user's read takes to open, and to read."""
        wanted = users_reads(workload, self.subject, settings)
        if workload == "series":
            timed = _one_history_each(timed)

        def opening(reads: Reads) -> int:
            if how is Reading.REOPENING:
                return sum(map(len, {*_spans(reads)}))
            return len({file for span in _spans(reads) for file in _units(span, self.file_steps)})

        def reading(reads: Reads) -> int:
            if how is Reading.COPY:  # a series store keeps a history together, however long it is
                return len(reads.requests) if workload == "series" else reads.nbytes
            return _decoded_bytes(reads, by_step=how is Reading.REOPENING)

        fixed = {Reading.JOINED: self.file_growth, Reading.INDEXED: 1, Reading.COPY: 1}
        return fixed.get(how) or max(1, opening(wanted) / opening(timed)), reading(wanted) / reading(timed)


def _one_history_each(reads: Reads) -> Reads:
    requests = tuple({it.fields: it for it in reads.requests}.values())
    return replace(reads, requests=requests, description=histories(len(requests), len(_spans(reads)[0])))


def _spans(reads: Reads) -> list[range]:
    parts = (it.selection.get(reads.time_dim or "", slice(0, 1)) for it in reads.requests)
    return [range(it.start, it.stop) for it in parts]


def _units(span: range, length: int) -> range:
    """The files or chunks, of that length each, that `span` touches."""
    return range(span.start // length, (span.stop - 1) // length + 1)


def _decoded_bytes(reads: Reads, by_step: bool) -> int:
    """Of the source's chunks, counted anew for each request, and `by_step` for each step too."""
    total = 0
    for request, field in reads.parts():
        sides = zip(field.dims, field.shape, field.units, request.index(field), strict=True)
        total += field.chunk_bytes * math.prod(
            len(_units(range(length)[part], 1 if by_step and dim == reads.time_dim else unit))
            for dim, length, unit, part in sides
        )
    return total
