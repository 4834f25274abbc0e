"""Try the planner's layouts, walk to faster neighbours, try the codecs, then time them all afresh."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import perf_counter

from gridtool.benchmark.tuning.excerpt import Excerpt
from gridtool.benchmark.tuning.standin import StandIn
from gridtool.benchmark.workloads import Reads
from gridtool.model.boxes import Shape, ceil_div
from gridtool.model.layout import Compression
from gridtool.runtime.threads import Progress
from gridtool.sizes import MiB

_CODECS = [
    Compression.parse(text) for text in ("lz4", "small", "none", "lz4:9", "zstd:1", "zstd:3", "zlib:1")
]
_LARGEST_CHUNK_BYTES = 17 * MiB
_WALKS, _ROUNDS = 4, 5
# Seconds into the search after which no more neighbours, codecs or rounds are begun.
_WALK_UNTIL, _CODECS_UNTIL, _ROUNDS_UNTIL = 12, 18, 26
# Times this close are within the noise of measuring them.
TIE = 1.1


@dataclass(frozen=True)
class Setting:
    chunks: Shape
    codec: Compression


@dataclass(frozen=True)
class Measured:
    stored_bytes: int
    seconds: dict[str, float]  # by workload
    score: float  # their weighted geometric mean


@dataclass(frozen=True)
class Search:
    excerpt: Excerpt
    plans: Mapping[str, list[Reads]]
    weights: Mapping[str, float]
    bytes_a_second: int  # from storage; 0 if that costs nothing
    workers: int
    settle: Callable[[Shape], Shape]  # the chunks that `convert` makes when asked for these
    progress: Progress

    def run(self, starts: list[Setting], scratch: Path) -> dict[Setting, Measured]:
        """`starts` are always measured. The first is the one to beat."""
        started = perf_counter()
        stores: dict[Setting, StandIn] = {}
        scores: dict[Setting, float] = {}

        def best() -> Setting:
            return min(scores, key=scores.__getitem__)

        def attempt(settings: Iterable[Setting], until: float) -> None:
            for it in settings:
                if it in stores or perf_counter() - started >= until:
                    continue
                store = StandIn(self.excerpt, it.chunks, it.codec, scratch / str(len(stores)), self.workers)
                stores[it] = stack.enter_context(closing(store))
                scores[it] = min(self._summary(store, [self._time(store)]).score for _ in range(2))
                self.progress(len(stores), len(stores) + 40)

        with ExitStack() as stack:
            attempt(starts, math.inf)
            here = starts[0]
            for _ in range(_WALKS):
                attempt(self._neighbours(here), _WALK_UNTIL)
                if scores[best()] * math.sqrt(TIE) > scores[here]:
                    break
                here = best()
            shapes = dict.fromkeys([here.chunks, starts[0].chunks])
            codecs = [it for it in _CODECS if it.for_type(self.excerpt.variable.dtype) == it]
            attempt((Setting(chunks, codec) for chunks in shapes for codec in codecs), _CODECS_UNTIL)

            # The search's own times would favour whichever was luckiest. Turns share out slow spells.
            rounds: list[dict[Setting, dict[str, float]]] = []
            while len(rounds) < _ROUNDS and (not rounds or perf_counter() - started < _ROUNDS_UNTIL):
                rounds.append({it: self._time(store) for it, store in stores.items()})
                self.progress(_ROUNDS + len(rounds), 2 * _ROUNDS)
            return {it: self._summary(store, [own[it] for own in rounds]) for it, store in stores.items()}

    def _time(self, store: StandIn) -> dict[str, float]:
        fetching = store.stored_chunk_bytes / self.bytes_a_second if self.bytes_a_second else 0
        return {
            name: store.chunks_touched(plans) * (store.seconds_a_chunk(plans) + fetching)
            for name, plans in self.plans.items()
        }

    def _summary(self, store: StandIn, rounds: list[dict[str, float]]) -> Measured:
        seconds = {name: median(own[name] for own in rounds) for name in self.plans}
        total = sum(self.weights.values())
        score = math.prod(seconds[name] ** (weight / total) for name, weight in self.weights.items())
        return Measured(store.stored_bytes, seconds, score)

    def _neighbours(self, here: Setting) -> Iterator[Setting]:
        """Halve or double one axis, the whole surface, or the surface against another axis."""
        variable, surface = self.excerpt.variable, self.excerpt.surface
        axes = range(len(here.chunks))
        for factor in (0.5, 2):
            moves = [{axis: factor} for axis in axes] + [dict.fromkeys(surface, factor)]
            shrunk = dict.fromkeys(surface, factor ** (-1 / max(1, len(surface))))
            moves += [{axis: factor} | shrunk for axis in axes if axis not in surface]
            for move in moves:
                wanted = (math.ceil(n * move.get(axis, 1)) for axis, n in enumerate(here.chunks))
                counts = map(ceil_div, variable.shape, wanted)
                chunks = tuple(map(ceil_div, variable.shape, counts))
                if math.prod(chunks) * variable.dtype.itemsize <= _LARGEST_CHUNK_BYTES:
                    yield Setting(self.settle(chunks), here.codec)
