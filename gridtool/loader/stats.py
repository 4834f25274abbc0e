"""Where a loader's time went."""

from dataclasses import dataclass, field

STAGES = ("read", "transform", "cache", "augment", "batch")
# Below this share of waiting, faster loading would hardly show.
_SLIGHT_WAIT = 0.1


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

    def add_work(self, other: "LoaderStats") -> None:
        self.hits += other.hits
        self.misses += other.misses
        self.read_cpu_s += other.read_cpu_s
        for stage, seconds in other.stage_s.items():
            self.stage_s[stage] += seconds

    def __str__(self) -> str:
        if not self.batches:
            return "no batches yet"
        stages = ", ".join(f"{stage} {seconds:.2f} s" for stage, seconds in self.stage_s.items() if seconds)
        hits = f"; {self.hit_rate:.0%} cache hits" if self.hits + self.misses else ""
        waited = f"waited {self.wait_s:.2f} s ({self.wait_share:.0%})"
        return f"bottleneck: {self.bottleneck}; {waited}; {stages}{hits}"
