"""Small files as a kind of dataset: loose, against a pack of them.

Given a folder, its leading files are packed. Given a pack, its leading records are written out as files.
"""

import os
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Any

import numpy as np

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
from gridtool.benchmark.pictures import write_sample_pictures
from gridtool.errors import GridtoolError
from gridtool.formats.registry import writable_formats
from gridtool.io.files import walk
from gridtool.model.arrays import Values
from gridtool.packs.build import write_pack
from gridtool.packs.layout import decode_key, pack_manifest
from gridtool.packs.listing import FolderListing
from gridtool.packs.reader import open_pack
from gridtool.runtime.threads import thread_map
from gridtool.store.manifest import MANIFEST
from gridtool.store.staging import staging_for
from gridtool.store.typed import Json

_BATCH_FILES = 256
# Threads that wait for a disk need no core.
_THREADS = 8
# Evicting loose files, before each cold sample, takes longer than reading them.
_MOST_FILES, _MOST_BRIEF_FILES = 20_000, 1500


@dataclass(frozen=True)
class Order(ReadTask):
    """The files that make up one timed sample."""

    numbers: list[int]

    def batches(self, length: int) -> list[list[int]]:
        return [self.numbers[at : at + length] for at in range(0, len(self.numbers), length)]

    def rehearsal(self) -> "Order":
        return Order("", 0, [0, 0])

    def arrays(self, delivery: Delivery) -> list[Values]:
        return [np.frombuffer(as_bytes(data), np.uint8) for data in delivery.values]


def as_bytes(data: Any) -> bytes:
    """A record as one file, though a pack may give it as pixels, or in parts."""
    return b"".join(map(as_bytes, data.values())) if isinstance(data, dict) else bytes(data)


@contextmanager
def _loose(threads: int, files: list[str], workers: int) -> Iterator[Reader]:
    def load(number: int) -> bytes:
        with open(files[number], "rb", buffering=0) as file:
            return file.read()

    def read(order: Order, delivery: Delivery) -> None:
        batches = order.batches(_BATCH_FILES // _THREADS)
        delivery.values += chain.from_iterable(thread_map(lambda it: list(map(load, it)), batches, threads))

    yield read


@contextmanager
def _packed(path: Path, workers: int) -> Iterator[Reader]:
    def read(order: Order, delivery: Delivery) -> None:
        for batch in order.batches(_BATCH_FILES):
            delivery.values += (sample["data"] for sample in pack.__getitems__(batch))

    with open_pack(path, workers=workers) as pack:
        yield read


class PackKind(Kind):
    name = "files"
    workloads = ("shuffled", "sequential")
    methods = {  # noqa: RUF012 (Kind declares it a class variable)
        BASELINE: Method(partial(_loose, 1), "loose", is_careful=True),
        "threads": Method(partial(_loose, _THREADS), "loose", is_careful=True),
        "pack": Method(_packed, "pack"),
    }

    def __post_init__(self) -> None:
        paths = self.paths
        if len(paths) > 1:
            raise GridtoolError(f"{paths[1]}: bench takes one pack, or one folder of small files, at a time")
        self._path = paths[0] if paths else self._generate()
        self._source = None if pack_manifest(self._path) else FolderListing(self._path, None)
        if self._source:
            contents = self._source.contents
            self._total, self._lengths = len(contents.keys), self._leading(contents.lengths)
            self.files = [
                os.path.join(self._path, decode_key(key)) for key in contents.keys[: len(self._lengths)]
            ]
        else:
            self._write_out()

    @staticmethod
    def accepts(path: Path) -> bool:
        grids = [it for it in writable_formats() if not it.is_tabular]
        if not path.is_dir() or any(it.is_store and path.suffix.lower() in it.suffixes for it in grids):
            return False
        # A folder that has one of these is a store, or holds grids.
        signs = [MANIFEST, *(marker for it in grids for marker in it.markers)]
        signs += [f"*{suffix}" for it in grids if not it.is_store for suffix in it.suffixes]
        return bool(pack_manifest(path)) or not any(any(path.glob(sign)) for sign in signs)

    def describe(self) -> Json:
        files = len(self.files)
        return {
            "format": "small files" if self._source else "pack",
            "part": f"the first {counted(files, 'file')}" if files < self._total else None,
            "contents": {"records": files, "bytes": sum(self._lengths)},
        }

    def growth(self) -> float:
        return self._total / len(self.files)

    def whole_read_s(self, workload: str, method: str, open_s: float, read_s: float) -> float:
        return open_s + read_s * self.growth()

    def keep(self, count: int) -> None:
        """Time only this many of the leading files."""
        self.files, self._lengths = self.files[:count], self._lengths[:count]

    def task(self, workload: str) -> Order | Skip:
        numbers, shuffled = np.arange(len(self.files)), workload == "shuffled"
        if shuffled and len(numbers) == 1:
            return Skip("there is only one file")
        if shuffled:
            np.random.default_rng(self.settings.seed).shuffle(numbers)
        description = f"{counted(len(numbers), 'file')} {'in random order' if shuffled else 'in order'}"
        return Order(description, sum(self._lengths), numbers.tolist())

    def enter(self, method: str, workload: str) -> MethodInput:
        if self.methods[method].layout == "loose":
            return MethodInput(self.files, list(map(Path, self.files)))
        if not (source := self._source):
            return MethodInput(self._path, list(walk(self._path)))
        dest = self.workspace.folder / f"files-{source.job[:8]}-{len(self.files)}.pack"

        def make() -> bool:
            if dest.exists():
                return False
            leading = replace(
                source.contents, keys=source.contents.keys[: len(self.files)], lengths=self._lengths
            )
            with staging_for(dest) as staging:
                staging.begin(dest.name)
                write_pack(staging, leading, source.load, None, self.settings.workers)
                staging.publish()
            return True

        command = self.command("pack", f"{self._path.resolve().name}.pack")
        return MethodInput(dest, [dest], self.workspace.layout(dest, "pack", "any", command, make))

    def compare(self, task: Order, values: list[Values], expected: list[Values]) -> str | None:
        return count_unequal(values, expected, "file")

    def _leading(self, lengths: list[int]) -> list[int]:
        lengths = lengths[: _MOST_BRIEF_FILES if self.settings.is_brief else _MOST_FILES]
        return lengths[: bisect_left(list(accumulate(lengths)), self.settings.limit_bytes) + 1]

    def _write_out(self) -> None:
        with open_pack(self._path) as pack:
            self._total = len(pack)
            self._lengths = self._leading([row.length for row in islice(pack.rows(), _MOST_FILES)])
            folder = self.workspace.folder / f"loose-{pack.version[:8]}"
            folder.mkdir(exist_ok=True)
            self.files = [str(folder / str(number)) for number in range(len(self._lengths))]
            for file, sample in zip(self.files, pack, strict=False):
                Path(file).write_bytes(as_bytes(sample["data"]))

    def _generate(self) -> Path:
        size, seed = min(30_000_000, self.settings.limit_bytes), self.settings.seed
        folder = self.workspace.folder / f"pictures-{size}-{seed}"
        write_sample_pictures(folder, size, seed)
        return folder
