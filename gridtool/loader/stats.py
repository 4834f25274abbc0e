"""Where a loader's time went."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from time import perf_counter

from gridtool.runtime.machine import usable_cores

STAGES = ("read", "transform", "cache", "augment", "batch")
# Below this share of waiting, faster loading would hardly show.
_SLIGHT_WAIT = 0.1
# Threads that take turns at the interpreter's lock keep about one core busy.
_ONE_CORE = 1.25
_MOST_NAMED = 10_000
_MOST_SHOWN = 5


@dataclass
class LoaderStats:
    """Since the loader was made. The stages' times are summed over the workers."""

    workers: int = 0
    batches: int = 0
    wait_s: float = 0  # the loop waited for a batch
    consumer_s: float = 0  # the loop's body ran
    hits: int = 0
    misses: int = 0
    stage_s: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, 0.0))
    read_cpu_s: float = 0  # the part of reading that was computation, such as decompressing
    prefetch_depth: int = 0  # the most batches that were under way or ready
    processes: int = 0
    steps_cpu_s: float = 0  # the part of transform and augment that was computation
    skipped: int = 0  # each time that a sample failed and was passed over
    failures: dict[int, str] = field(default_factory=dict)  # why, by sample, for the first 10,000
    repeated: int = 0  # samples that stood in for skipped ones

    @property
    def wait_share(self) -> float:
        return self.wait_s / (self.wait_s + self.consumer_s or 1)

    @property
    def hit_rate(self) -> float:
        return self.hits / (self.hits + self.misses or 1)

    @property
    def bottleneck(self) -> str:
        """One of `storage`, `decoding` and `consumer`."""
        if self.wait_share < _SLIGHT_WAIT:
            return "consumer"
        read_s = self.stage_s["read"]
        # Workers that only wait for each other still compute for their share of the time.
        is_idle = self.read_cpu_s < read_s / (2 * max(1, self.workers))
        return "storage" if is_idle and read_s == max(self.stage_s.values()) else "decoding"

    @property
    def advice(self) -> str:
        """What to change, if anything is known to help."""
        steps_s, cores = self.stage_s["transform"] + self.stage_s["augment"], usable_cores()
        if self.processes or min(self.workers, cores) < 2 or self.bottleneck != "decoding":
            return ""
        is_most = steps_s > sum(self.stage_s.values()) / 2
        is_computing = self.steps_cpu_s > steps_s / (4 * self.workers)
        if is_most and is_computing and self.steps_cpu_s < _ONE_CORE * (self.wait_s + self.consumer_s):
            return f"the threads wait for the interpreter's lock, so try processes={min(self.workers, cores)}"
        return ""

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = perf_counter()
        yield
        self.stage_s[stage] += perf_counter() - start

    def add_failure(self, index: int, cause: str) -> None:
        self.skipped += 1
        self.failures[index] = cause

    def add_work(self, other: "LoaderStats") -> None:
        self.hits += other.hits
        self.misses += other.misses
        self.read_cpu_s += other.read_cpu_s
        self.steps_cpu_s += other.steps_cpu_s
        self.skipped += other.skipped
        self.repeated += other.repeated
        self.failures.update(islice(other.failures.items(), max(0, _MOST_NAMED - len(self.failures))))
        for stage, seconds in other.stage_s.items():
            self.stage_s[stage] += seconds

    def __str__(self) -> str:
        if not self.batches:
            return "no batches yet"
        stages = ", ".join(f"{stage} {seconds:.2f} s" for stage, seconds in self.stage_s.items() if seconds)
        hits = f"; {self.hit_rate:.0%} cache hits" if self.hits + self.misses else ""
        waited = f"waited {self.wait_s:.2f} s ({self.wait_share:.0%})"
        line = f"bottleneck: {self.bottleneck}; {waited}; {stages}{hits}"
        if self.skipped:
            named = ", ".join(map(str, islice(self.failures, _MOST_SHOWN)))
            line += (
                f"; skipped {self.skipped:,} (samples {named}{', ...' * (len(self.failures) > _MOST_SHOWN)})"
            )
        return f"{line}; {self.advice}" if self.advice else line
