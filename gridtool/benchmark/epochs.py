"""An epoch of training on any source: a plain loop, one with threads, and a Loader's prefetch and cache."""

import json
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import numpy as np

from gridtool.benchmark.agreement import count_differences
from gridtool.benchmark.epoch_samples import FileSamples, GridSamples, Samples, Take, TextSamples
from gridtool.benchmark.grid_part import inspect
from gridtool.benchmark.grids import GridKind, generate
from gridtool.benchmark.kind import (
    BASELINE,
    Delivery,
    Kind,
    Method,
    MethodInput,
    Reader,
    ReadTask,
    Skip,
    count_unequal,
    counted,
)
from gridtool.benchmark.packs import PackKind, as_bytes
from gridtool.benchmark.texts import TextKind
from gridtool.errors import GridtoolError
from gridtool.extras import how_to_get
from gridtool.loader.loader import Loader
from gridtool.loader.samples import Sample
from gridtool.model.arrays import Values
from gridtool.model.dataset import Attrs
from gridtool.packs.decoders import decode_image
from gridtool.packs.layout import pack_manifest
from gridtool.runtime.permutation import Indices
from gridtool.store.typed import Json

_LARGEST_BATCH = 256
_FILES_TRIED = 16  # as images


@dataclass(frozen=True)
class Epoch(ReadTask):
    """One shuffled pass over some of a dataset's samples."""

    numbers: tuple[int, ...]
    batch_size: int
    compute_s: float
    seed: int
    batches: tuple[tuple[int, ...], ...] = ()  # in the Loader's order, for the loops that have none

    def rehearsal(self) -> "Epoch":
        return replace(self, numbers=self.numbers[:1], batches=(self.numbers[:1],), compute_s=0)

    def arrays(self, delivery: Delivery) -> list[Values]:
        return list(map(_as_array, delivery.values))

    def loader(self, take: Take, workers: int, cache_bytes: int | None = None) -> Loader:
        chosen = _Chosen(take, self.numbers)
        return Loader(
            chosen,
            self.batch_size,
            shuffle=True,
            seed=self.seed,
            world_size=1,
            workers=workers,
            cache=cache_bytes,
            collate=list,  # as the loops by hand leave a batch
        )

    def train(self, batches: Iterable[list[Sample]], delivery: Delivery) -> None:
        delivery.compute_s = 0
        for batch in batches:
            delivery.values.extend(batch)
            start = time.perf_counter()
            time.sleep(self.compute_s)
            delivery.compute_s += time.perf_counter() - start


def _as_array(sample: Sample) -> Values:
    if isinstance(sample, str | list):
        sample = json.dumps(sample).encode()
    return np.frombuffer(as_bytes(sample), np.uint8) if isinstance(sample, bytes | dict) else np.ravel(sample)


@dataclass(frozen=True)
class _Chosen:
    read: Take
    numbers: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> Sample:
        return self.read((self.numbers[index],))[0]

    def take(self, indices: Indices) -> list[Sample]:
        return list(self.read(tuple(self.numbers[index] for index in indices.tolist())))


@contextmanager
def _plain_loop(source: tuple[Samples, bool], workers: int) -> Iterator[Reader]:
    samples, is_by_hand = source
    with samples.by_hand() if is_by_hand else samples.through_gridtool(workers) as take:
        yield lambda epoch, delivery: epoch.train(map(take, epoch.batches), delivery)


@contextmanager
def _threads(samples: Samples, workers: int) -> Iterator[Reader]:
    def read_ahead(batches: Iterator[tuple[int, ...]]) -> Iterator[list[Sample]]:
        pending = deque(pool.submit(take, batch) for batch in islice(batches, 2 * workers))
        while pending:
            pending.extend(pool.submit(take, batch) for batch in islice(batches, 1))
            yield pending.popleft().result()

    with samples.by_hand() as take, ThreadPoolExecutor(workers) as pool:
        yield lambda epoch, delivery: epoch.train(read_ahead(iter(epoch.batches)), delivery)


@contextmanager
def _loader(has_cache: bool, samples: Samples, workers: int) -> Iterator[Reader]:
    @cache
    def loader_for(epoch: Epoch) -> Loader:
        room_for_all = 8 * epoch.nbytes + 10_000 * len(epoch.numbers)
        return epoch.loader(take, workers, room_for_all if has_cache else None)

    def read(epoch: Epoch, delivery: Delivery) -> None:
        loader = loader_for(epoch)
        loader.set_epoch(0)  # so that every sample of the timing delivers the same values
        hits = loader.stats.hits
        epoch.train(loader, delivery)
        delivery.hit_rate = (loader.stats.hits - hits) / len(epoch.numbers) if has_cache else None

    with samples.through_gridtool(workers) as take:
        yield read
    loader_for.cache_clear()


class EpochKind(Kind):
    name = "epoch"
    workloads = ("epoch",)
    accepts = staticmethod(GridKind.accepts)
    methods = {  # noqa: RUF012 (Kind declares it a class variable)
        BASELINE: Method(_plain_loop, "source"),
        "threads": Method(_threads, "by hand", is_careful=True),
        "prefetch": Method(partial(_loader, False), "gridtool"),
        "cached": Method(partial(_loader, True), "gridtool"),
    }

    def __post_init__(self) -> None:
        self._most = self.settings.steps * _LARGEST_BATCH
        self._numbers: list[int] = []
        self._nbytes, self._noun, self._variable = 0, "sample", ""
        self._kind: TextKind | PackKind | None = None  # what makes the copies, unless it is a grid
        self._samples: Samples
        self._encoding: Attrs = {}  # of a grid that xarray reads too
        paths = self.paths or [generate(self.settings, self.workspace)]
        given = self.given, paths, self.settings, self.workspace, self.notes
        if all(isinstance(it, Path) and GridKind.accepts(it) for it in paths):
            self._choose_steps(paths)
        elif all(not isinstance(it, Path) or TextKind.accepts(it) for it in paths):
            self._choose_records(TextKind(*given))
        else:
            self._choose_files(PackKind(*given))

    def describe(self) -> Json:
        count, noun = len(self._numbers), self._noun
        part = f"the first {counted(count, noun)}" if count < self._total else None
        described = self._kind.describe() if self._kind else {"format": "grid", "part": part}
        contents = {"variable": self._variable or None, "samples": count, "bytes": self._nbytes}
        return described | {"contents": contents}

    def growth(self) -> float:
        return self._kind.growth() if self._kind else 1

    def whole_read_s(self, workload: str, method: str, open_s: float, read_s: float) -> float:
        """An epoch of every sample. Listing offsets takes a pass over all the text."""
        lists_offsets = isinstance(self._kind, TextKind) and self.methods[method].layout != "gridtool"
        return open_s * (self.growth() if lists_offsets else 1) + read_s * self._total / len(self._numbers)

    def task(self, workload: str) -> Epoch:
        numbers, settings = tuple(self._numbers), self.settings
        batch_size = math.ceil(len(numbers) / settings.steps)
        description = (
            f"{counted(len(numbers), 'shuffled ' + self._noun)} in batches of {batch_size},"
            f" each then {settings.compute_ms:g} ms of model time"
        )
        epoch = Epoch(
            description, self._nbytes, numbers, batch_size, settings.compute_ms / 1000, settings.seed
        )
        return replace(epoch, batches=tuple(map(tuple, epoch.loader(list, 0))))

    def enter(self, method: str, workload: str) -> MethodInput | Skip:
        """The plain loop reads the source as it is, which for a pack or a grid takes gridtool."""
        is_loose = isinstance(self._kind, TextKind) or (self._kind and not pack_manifest(self.paths[0]))
        is_by_hand = method == "threads" or (method == BASELINE and bool(is_loose))
        samples = self._samples
        if isinstance(samples, GridSamples):
            if is_by_hand and not (samples := self._for_xarray(samples)).leading:
                return Skip("xarray does not read these files as the same samples")
            entry = MethodInput(samples, samples.paths)
        else:
            names = (BASELINE, "mmap" if isinstance(samples, TextSamples) else "pack")
            assert self._kind
            found = self._kind.enter(names[not is_by_hand], "sequential")
            assert isinstance(found, MethodInput)
            entry = found
            if isinstance(samples, FileSamples) and not is_by_hand:
                samples = replace(samples, pack=entry.source)
        return replace(entry, source=(samples, is_by_hand) if method == BASELINE else samples)

    def compare(self, task: Epoch, values: list[Values], expected: list[Values]) -> str | None:
        if self._encoding and len(values) == len(expected):
            values = [b if self._agree(a, b) else a for a, b in zip(values, expected, strict=True)]
        return count_unequal(values, expected, self._noun)

    def _agree(self, xarrays: Values, ours: Values) -> bool:
        stored = np.dtype(self._encoding["dtype"])
        return xarrays.shape == ours.shape and not count_differences(ours, xarrays, stored, self._encoding)

    def _choose_steps(self, paths: list[Path]) -> None:
        self._variable = inspect(paths).largest.name
        self._samples = samples = GridSamples(paths, self._variable)
        with samples.array(self.settings.workers) as array:
            self._total, step_bytes = len(array), np.asarray(array[0]).nbytes
        count = min(self._total, self._most, math.ceil(self.settings.limit_bytes / step_bytes))
        self._numbers, self._nbytes = list(range(count)), count * step_bytes

    def _choose_records(self, kind: TextKind) -> None:
        """From all over the copy, since its first few would lie in a few pages."""
        self._kind, self._samples, records = kind, TextSamples(kind.source), len(kind.lengths)
        random = np.random.default_rng(self.settings.seed)
        self._numbers = sorted(random.choice(records, min(records, self._most), replace=False).tolist())
        self._total, self._nbytes = round(records * kind.growth()), int(kind.lengths[self._numbers].sum())

    def _choose_files(self, kind: PackKind) -> None:
        """Where most are images, the others are left out, and `--limit` counts pixels."""
        tried = kind.files[:: math.ceil(len(kind.files) / _FILES_TRIED)]
        manifest = pack_manifest(self.paths[0])
        may_decode = not manifest or not (manifest.pack.resize or manifest.pack.parts)
        if may_decode and not find_spec("PIL"):
            self.notes.append(f"images are not decoded without {how_to_get('PIL')}")
            may_decode = False
        are_images = may_decode and 2 * sum(_decoded_bytes(it) > 0 for it in tried) > len(tried)
        self._total = round(len(kind.files) * kind.growth())
        for number, file in enumerate(kind.files):
            nbytes = _decoded_bytes(file) if are_images else Path(file).stat().st_size
            self._numbers += [number] * (nbytes > 0 or not are_images)
            self._nbytes += nbytes
            if len(self._numbers) == self._most or self._nbytes >= self.settings.limit_bytes:
                break
        kind.keep(self._numbers[-1] + 1)
        self._kind, self._samples = kind, FileSamples(kind.files, None, are_images)
        self._noun = "decoded image" if are_images else "sample"

    def _for_xarray(self, samples: GridSamples) -> GridSamples:
        """With the leading files, if they hold the samples end to end in the order given."""
        leading, first = [], 0
        with samples.array(1) as array, suppress(OSError, ValueError, LookupError, TypeError):
            for path in samples.paths:
                with samples.in_xarray(path) as variable:
                    self._encoding = variable.encoding
                    for at in (0, min(len(variable), len(self._numbers) - first) - 1):
                        if not self._agree(variable[at].values, np.asarray(array[first + at])):
                            return samples
                    leading.append(path)
                    if (first := first + len(variable)) >= len(self._numbers):
                        return replace(samples, leading=tuple(leading))
        return samples


def _decoded_bytes(file: str) -> int:
    """0 for what is no image."""
    try:
        return decode_image(Path(file).read_bytes(), file).nbytes
    except GridtoolError:
        return 0
