"""The samples of an epoch, for each sort of source: how gridtool reads them, and how a user would by hand."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gridtool.benchmark.text_methods import TextCopy, offsets, taking
from gridtool.grid.reader import open_grid
from gridtool.loader.samples import Sample, UserDataset
from gridtool.model.arrays import Values
from gridtool.packs.reader import open_pack

Take = Callable[[tuple[int, ...]], list[Sample]]


class Samples(ABC):
    """Pickled to each method's process."""

    @abstractmethod
    def through_gridtool(self, workers: int) -> AbstractContextManager[Take]: ...

    @abstractmethod
    def by_hand(self) -> AbstractContextManager[Take]:
        """Safe across threads."""


@dataclass(frozen=True)
class TextSamples(Samples):
    copy: TextCopy

    @contextmanager
    def through_gridtool(self, workers: int) -> Iterator[Take]:
        with self.copy.open_text() as text:
            yield text.take

    def by_hand(self) -> AbstractContextManager[Take]:
        return taking(offsets, self.copy, 1)


@dataclass(frozen=True)
class FileSamples(Samples):
    files: list[str]
    pack: Path | None  # None until it is made
    are_images: bool

    @contextmanager
    def through_gridtool(self, workers: int) -> Iterator[Take]:
        assert self.pack
        with open_pack(self.pack, decode="image" if self.are_images else None, workers=workers) as pack:
            yield lambda numbers: [sample["data"] for sample in pack.__getitems__(numbers)]

    @contextmanager
    def by_hand(self) -> Iterator[Take]:
        def load(number: int) -> Sample:
            with open(self.files[number], "rb", buffering=0) as file:
                return _with_pillow(file.read()) if self.are_images else file.read()

        yield lambda numbers: list(map(load, numbers))


def _with_pillow(data: bytes) -> Values:
    from PIL import Image, ImageOps

    image: Any = Image.open(io.BytesIO(data))
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # `convert` would clip 16 bits, and not scale them
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


@dataclass(frozen=True)
class GridSamples(Samples):
    """The first axis of one variable."""

    paths: list[Path]
    variable: str
    leading: tuple[Path, ...] = ()  # the files that hold the timed samples, in order

    @contextmanager
    def array(self, workers: int) -> Iterator[UserDataset]:
        with open_grid(self.paths, cache=0, workers=workers) as grid:
            yield grid[self.variable]

    @contextmanager
    def through_gridtool(self, workers: int) -> Iterator[Take]:
        with self.array(workers) as array:
            yield array.__getitems__

    @contextmanager
    def by_hand(self) -> Iterator[Take]:
        with ExitStack() as files:
            variables = [files.enter_context(self.in_xarray(path)) for path in self.leading]
            steps = [(variable, at) for variable in variables for at in range(len(variable))]
            yield lambda numbers: [variable[at].values for variable, at in map(steps.__getitem__, numbers)]

    @contextmanager
    def in_xarray(self, path: Path) -> Iterator[Any]:
        import xarray

        group, _, name = self.variable.rpartition("/")
        options: dict[str, Any] = {"engine": "zarr" if path.is_dir() else "netcdf4", "group": group or None}
        with xarray.open_dataset(path, decode_times=False, cache=False, **options) as dataset:
            yield dataset.variables[name]
