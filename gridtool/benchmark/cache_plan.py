"""`cache plan`: replay a workload's chunks through the cache at several sizes, and price each."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from gridtool import options
from gridtool.benchmark.grid_part import inspect
from gridtool.benchmark.workloads import WORKLOADS, Request, Subject
from gridtool.cache.disk_tier import CacheDir, assured_bytes, entry_bytes, tier_root
from gridtool.cache.tiers import Cache, Counts
from gridtool.errors import GridtoolError
from gridtool.grid.reader import open_grid
from gridtool.grid.reading.cached import Cached
from gridtool.grid.reading.fetcher import Key
from gridtool.io.paths import Paths, locate
from gridtool.io.places import size_on_disk
from gridtool.io.remote.objects import BUCKET
from gridtool.io.source import Buffer
from gridtool.model.boxes import cells_in, whole
from gridtool.sizes import format_size, parse_size
from gridtool.upkeep.cache_upkeep import cache_status

_SHARES = (0, 0.125, 0.25, 0.5, 0.75, 1)
# About ten seconds of replay for each size.
_MOST_ACCESSES = 4_000_000


@dataclass(frozen=True)
class TierSize:
    nbytes: int
    hit_rate: float
    wait_ms: float  # for one read, on average
    monthly_cost: float


@dataclass(frozen=True)
class CachePlan:
    source: str
    workload: str
    decoded_bytes: int  # what all of the fields would take in the tier
    cached_bytes: int  # what the tier holds of this source now
    sizes: list[TierSize]
    best: TierSize | None  # the cheapest that meets the target
    notes: list[str]


class _Chunk(NamedTuple):
    """Stands in for a cache entry: it has the weight, and no values."""

    key: Hashable
    weight: int

    def load(self) -> None: ...

    def nbytes(self, value: None) -> int:
        return self.weight

    def to_bytes(self, value: None) -> Buffer:
        return b""

    def from_bytes(self, data: Buffer) -> None: ...


def cache_plan(
    source: Paths,
    *,
    workload: str = "random",
    steps: int = 24,
    reads: int = 1000,
    sizes: options.Names = None,
    target_wait_ms: float | None = None,
    reads_per_month: float = 1e6,
    tier_latency_ms: float = 0.2,
    tier_speed: int | str = "1GB",
    tier_price: float = 0.08,
    origin_latency_ms: float = 30,
    origin_speed: int | str = "100MB",
    request_price: float = 0.0004,
    transfer_price: float = 0,
    overlap: str = "error",
    ref: str | None = None,
    seed: int = 0,
    cache_dir: CacheDir = True,
) -> CachePlan:
    """Hit rate, wait and cost at each of `sizes`, over `reads` reads after as many to warm up.

    Speeds are bytes a second. Prices are for a GB of tier a month, 1,000 requests, and a GB fetched.
    """
    if workload not in WORKLOADS:
        raise GridtoolError(f"--workload {workload}: choose from {', '.join(WORKLOADS)}")
    options.check_least(0, seed=seed)
    tier_rate, origin_rate = parse_size(tier_speed), parse_size(origin_speed)
    amounts = reads_per_month, tier_latency_ms, tier_price, origin_latency_ms, request_price, transfer_price
    if min(steps, reads, tier_rate, origin_rate) < 1 or not all(0 <= it < math.inf for it in amounts):
        raise GridtoolError("steps, reads and speeds must be above 0, and latencies and prices 0 or more")
    paths = locate(source, ref)
    subject = inspect(cast(list[Path], paths), overlap)
    with open_grid(cast(list[Path], paths), overlap=overlap, prefetch=False) as grid:
        session = grid.session
        label, fetcher = session.settings.label(), session.fetcher
        keys = [Key(field.name, True) for field in subject.fields]
        arrays = {key.name: fetcher.cached(key, fetcher.variable(key), fetcher.asked) for key in keys}
        trace = _trace(islice(_requests(subject, workload, steps, seed), 2 * reads), arrays)
        decoded_bytes = sum(
            math.prod(it.tiling.counts) * entry_bytes(it.tile_bytes) for it in arrays.values()
        )
        others = sum(it.nbytes for name, it in session.dataset.variables.items() if name not in arrays)
        stored_bytes = size_on_disk(*paths)
        stored_share = stored_bytes / (decoded_bytes + others) or 1

    def price(nbytes: int) -> TierSize:
        wait_s = fetched_bytes = 0.0
        hits = misses = 0
        for found, lacking in islice(_replay(trace, assured_bytes(nbytes)), reads, None):
            wait_s += _wait_s(len(found), sum(found), tier_latency_ms, tier_rate)
            wait_s += _wait_s(len(lacking), sum(lacking) * stored_share, origin_latency_ms, origin_rate)
            hits, misses = hits + len(found), misses + len(lacking)
            fetched_bytes += sum(lacking) * stored_share
        read_cost = (misses / 1000 * request_price + fetched_bytes / 1e9 * transfer_price) / reads
        cost = nbytes / 1e9 * tier_price + reads_per_month * read_cost
        return TierSize(nbytes, hits / (hits + misses), 1000 * wait_s / reads, cost)

    given = list(map(parse_size, options.names(sizes)))
    # An eighth more, for the room that the tier keeps free.
    rows = list(map(price, sorted(given or [round(it * decoded_bytes * 9 / 8) for it in _SHARES])))
    meeting = [it for it in rows if target_wait_ms is None or it.wait_ms <= target_wait_ms]
    notes = [] if stored_bytes else ["the stored size is not known, so chunks are priced as uncompressed"]
    met_bytes = sum(chunk.weight for chunk in {chunk for read in trace[:reads] for chunk in read})
    if met_bytes < 0.9 * min(decoded_bytes, rows[-1].nbytes):
        notes.append(
            f"warming up met only {format_size(met_bytes)}, so larger tiers may do better; raise --reads"
        )
    held = cache_status(cache_dir=cache_dir).datasets if tier_root(cache_dir).exists() else []
    cached_bytes = sum(it.nbytes for it in held if it.name == label)
    best = min(meeting, key=lambda it: it.monthly_cost, default=None)
    return CachePlan(label, workload, decoded_bytes, cached_bytes, rows, best, notes)


def _requests(subject: Subject, workload: str, steps: int, seed: int) -> Iterator[Request]:
    random = np.random.default_rng(seed)
    while True:
        yield from WORKLOADS[workload].plan(subject, steps, random).requests


def _trace(requests: Iterator[Request], arrays: dict[str, Cached]) -> list[list[_Chunk]]:
    """The entries that each request touches."""
    trace, accesses = [], 0
    known: dict[Hashable, _Chunk] = {}
    for request in requests:
        chunks = []
        for field in (field for field in request.fields if field.name in arrays):
            array = arrays[field.name]
            box = tuple(request.selection.get(*it) for it in zip(field.dims, whole(field.shape), strict=True))
            for tile in array.tiling.touching(box).tiles():
                if (key := (field.name, *[span.start for span in tile])) not in known:
                    known[key] = _Chunk(len(known), entry_bytes(cells_in(tile) * array.cell_bytes))
                chunks.append(known[key])
        trace.append(chunks)
        if (accesses := accesses + len(chunks)) > _MOST_ACCESSES:
            raise GridtoolError(
                f"that is too many chunks to replay; pass --reads {len(trace) // 2 or 1} or less"
            )
    return trace


def _replay(trace: list[list[_Chunk]], capacity_bytes: int) -> Iterator[tuple[list[int], list[int]]]:
    """The weights of each read's hits and of its misses."""
    cache, counts = Cache(capacity_bytes), Counts()
    for read in trace:
        found: list[int] = []
        lacking: list[int] = []
        for chunk in read:
            (found if cache.holds(chunk.key) else lacking).append(chunk.weight)
            cache.get(chunk.key, chunk, counts)
        yield found, lacking


def _wait_s(requests: int, nbytes: float, latency_ms: float, rate: int) -> float:
    return math.ceil(requests / BUCKET.requests_at_once) * latency_ms / 1000 + nbytes / rate
