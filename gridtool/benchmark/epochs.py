"""An epoch of training on a grid or a pack: a plain loop, then prefetch, then cache."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from gridtool.benchmark.grids import GridKind, generate, inspect
from gridtool.benchmark.kind import (
    BASELINE,
    Delivery,
    Kind,
    Method,
    MethodInput,
    Reader,
    ReadTask,
    count_unequal,
    counted,
)
from gridtool.errors import GridtoolError
from gridtool.grid.reader import open_grid
from gridtool.loader.loader import Loader
from gridtool.loader.samples import UserDataset
from gridtool.model.arrays import Values
from gridtool.packs.layout import pack_manifest
from gridtool.packs.reader import open_pack
from gridtool.store.typed import Json

_LARGEST_BATCH = 256


@dataclass(frozen=True)
class Epoch(ReadTask):
    """One shuffled pass over a dataset's leading samples."""

    length: int
    batch_size: int
    compute_s: float
    seed: int

    def rehearsal(self) -> "Epoch":
        return replace(self, length=1, compute_s=0)


@dataclass(frozen=True)
class _EpochSource:
    paths: list[Path]
    variable: str | None  # None for a pack

    @contextmanager
    def open(self, workers: int) -> Iterator[UserDataset]:
        if self.variable is None:
            with open_pack(self.paths[0], workers=workers) as pack:
                yield pack
        else:
            with open_grid(self.paths, cache=0, workers=workers) as grid:
                yield grid[self.variable]


@dataclass(frozen=True)
class _Leading:
    """The first samples of a dataset, as arrays."""

    dataset: UserDataset
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Values:
        return self.take([index])[0]

    def take(self, indices: object) -> list[Values]:
        return [
            np.frombuffer(it["data"], np.uint8) if isinstance(it, dict) else np.asarray(it)
            for it in self.dataset.__getitems__(indices)
        ]


@contextmanager
def _loop(has_prefetch: bool, has_cache: bool, source: _EpochSource, workers: int) -> Iterator[Reader]:
    @cache
    def loader_for(epoch: Epoch) -> Loader:
        return Loader(
            _Leading(dataset, epoch.length),
            epoch.batch_size,
            shuffle=True,
            seed=epoch.seed,
            world_size=1,
            workers=workers if has_prefetch else 0,
            cache=2 * epoch.nbytes + 1000 * epoch.length if has_cache else None,  # room for all
        )

    def read(epoch: Epoch, delivery: Delivery) -> None:
        loader = loader_for(epoch)
        loader.set_epoch(0)  # so that every sample of the timing delivers the same values
        before = loader.stats
        for batch in loader:
            delivery.values.extend(batch)
            time.sleep(epoch.compute_s)
        delivery.compute_s = loader.stats.consumer_s - before.consumer_s
        delivery.hit_rate = (loader.stats.hits - before.hits) / epoch.length if has_cache else None

    with source.open(workers) as dataset:
        yield read
    loader_for.cache_clear()


class EpochKind(Kind):
    name = "epoch"
    workloads = ("epoch",)
    accepts = staticmethod(GridKind.accepts)
    methods = {  # noqa: RUF012 (Kind declares it a class variable)
        BASELINE: Method(partial(_loop, False, False), "source"),
        "prefetch": Method(partial(_loop, True, False), "source"),
        "cached": Method(partial(_loop, True, True), "source"),
    }

    def __post_init__(self) -> None:
        settings = self.settings
        files = self.paths or [generate(settings, self.workspace)]
        if len(files) == 1 and files[0].is_dir() and pack_manifest(files[0]):
            self._source = _EpochSource(files, None)
        elif other := next((it for it in files if not self.accepts(it)), None):
            raise GridtoolError(
                f"{other}: --workload epoch takes a grid or one pack; `gridtool convert` or `pack` makes one"
            )
        else:
            largest = max(inspect(files).fields, key=lambda it: it.size)
            self._source = _EpochSource(files, largest.name)
        self._length = self._nbytes = 0
        with self._source.open(settings.workers) as dataset:
            self._total = len(dataset)
            leading = _Leading(dataset, min(self._total, settings.steps * _LARGEST_BATCH))
            while self._length < len(leading) and self._nbytes < settings.limit_bytes:
                self._nbytes += leading[self._length].nbytes
                self._length += 1

    def describe(self) -> Json:
        return {
            "format": "grid" if self._source.variable else "pack",
            "part": f"the first {counted(self._length, 'sample')}" if self._length < self._total else None,
            "contents": {"variable": self._source.variable, "samples": self._length, "bytes": self._nbytes},
        }

    def task(self, workload: str) -> Epoch:
        batch_size, compute_ms = math.ceil(self._length / self.settings.steps), self.settings.compute_ms
        description = (
            f"{counted(self._length, 'shuffled sample')} in batches of {batch_size},"
            f" each then {compute_ms:g} ms of model time"
        )
        seed = self.settings.seed
        return Epoch(description, self._nbytes, self._length, batch_size, compute_ms / 1000, seed)

    def enter(self, method: str, workload: str) -> MethodInput:
        return MethodInput(self._source, self._source.paths)

    def compare(self, task: Epoch, values: list[Values], expected: list[Values]) -> str | None:
        return count_unequal(values, expected, "sample")
