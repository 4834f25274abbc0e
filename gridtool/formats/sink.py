"""What a format must do to be written."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable
from pathlib import Path, PurePosixPath
from typing import ClassVar, Protocol, runtime_checkable

import numpy as np
from msgspec.structs import replace

from gridtool.errors import GridtoolError
from gridtool.formats.schema import describe, describe_layout
from gridtool.io.source import Location
from gridtool.lazy import cached_property
from gridtool.model.arrays import Values
from gridtool.model.boxes import Box, Shape, whole
from gridtool.model.dataset import Dataset
from gridtool.model.layout import Layout
from gridtool.sizes import MiB
from gridtool.store.checksums import Extent, is_inside
from gridtool.store.content import GridContent, StoredFingerprints, StoredLineage, StoredMoments, StoredTerms
from gridtool.store.manifest import MANIFEST, SUMS, Manifest, write_manifest
from gridtool.store.typed import Json

# A part's chunks in storage order. Each array is good until the next one is asked for.
Chunks = Iterable[tuple[Box, Values]]
# The most that a sink takes as one row of chunks. It stays in the processor's cache.
ROW_BYTES = MiB

# NetCDF has no manifest, so there each derived variable has its record in this attribute.
RECORD_ATTR = "gridtool_derived"
_RESERVED = {MANIFEST, SUMS, "zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata"}


@runtime_checkable
class InRows(Protocol):
    """`Chunks` that can also be had several at a time."""

    def rows(self, count: int) -> Chunks:
        """Boxes of up to `count` chunks along the last axis, in C order."""


class Sink(ABC):
    """Writes parts under a root folder, on any threads and in any order, then finishes them."""

    kind: ClassVar[str]
    # What to publish, relative to the root. Where that is one file, the parts are only scaffolding.
    product: ClassVar[str] = "."
    part_copies: ClassVar[int] = 0  # how many times a worker has a whole part in memory
    finishing_bytes: ClassVar[int] = 0  # the memory that `finish` takes

    def __init__(self, dataset: Dataset, layouts: dict[str, Layout], recipe: Json) -> None:
        self.dataset, self.layouts, self.recipe = dataset, layouts, recipe
        # What a store remembers for later appends and checks.
        self.lineage: StoredLineage | None = None
        self.fingerprints: StoredFingerprints | None = None
        self.moments: StoredMoments | None = None
        self.terms: dict[str, StoredTerms] | None = None
        self.codec: str | None = None

    @abstractmethod
    def write(self, root: Path, name: str, part: Box, chunks: Chunks) -> list[Extent]: ...

    @abstractmethod
    def finish(self, root: Path, extents: list[Extent]) -> None:
        """Make the parts a dataset that opens."""

    @abstractmethod
    def describes(self, dest: Location) -> bool:
        """Whether `dest` has just the variables, attributes and layout that this sink would write."""

    def product_bytes(self) -> int | None:
        """About the size of the result, where that is not the size of the parts."""
        return None

    def has_values_of(self, dest: Location) -> bool | None:
        """Whether `dest` has these values, where opening it would not give this dataset back. Else None."""
        return None

    def restates(self, dest: Location) -> bool:
        """Whether it would describe `dest` as it is, but for the wording of what other readers see."""
        return False

    @cached_property
    def metadata(self) -> dict[str, bytes]:
        """The objects that describe the dataset to other readers."""
        return {}

    def content(self) -> GridContent:
        """Everything that decides the output, apart from the values."""
        layouts = {name: describe_layout(it) for name, it in self.layouts.items()}
        return GridContent(describe(self.dataset), layouts, self.recipe, codec=self.codec)


class StoreSink(Sink):
    """A folder of objects with a manifest."""

    def __init__(self, dataset: Dataset, layouts: dict[str, Layout], recipe: Json) -> None:
        super().__init__(dataset, layouts, recipe)
        for name in filter(None, [*dataset.variables, *dataset.groups]):
            if not is_inside(name) or _RESERVED & set(name.split("/")):
                raise GridtoolError(f"{dataset.name}: a store cannot hold the name {name!r}; pass --rename")

    @abstractmethod
    def write_metadata(self, root: Path) -> list[Extent]: ...

    def finish(self, root: Path, extents: list[Extent]) -> None:
        content = replace(
            self.content(),
            lineage=self.lineage,
            fingerprints=self.fingerprints,
            moments=self.moments,
            terms=self.terms,
        )
        write_manifest(root, self.kind, content, extents + self.write_metadata(root))

    def restates(self, dest: Location) -> bool:
        return not self.describes(dest) and self.describes(dest, "metadata")

    def describes(self, dest: Location, *ignored: str) -> bool:
        manifest = Manifest.at(dest)
        if manifest is None or manifest.kind != self.kind:
            return False
        blank = dict.fromkeys(["lineage", "fingerprints", "moments", "terms", *ignored])
        return replace(manifest.grid, **blank) == replace(self.content(), **blank)


def variable_of(key: str, names: Container[str]) -> str | None:
    """The variable that an object of a Zarr or raw store belongs to."""
    candidates = [key.removesuffix(".npy"), *map(str, PurePosixPath(key).parents)]
    return next((name for name in candidates if name in names), None)


def padded(values: Values, chunk: Shape, fill: object) -> Values:
    """`values` as a C-contiguous chunk of full size, which is how chunks on an edge are stored too."""
    if values.shape == chunk:
        if values.ndim > 1 and values.strides[-1] == values.itemsize and values.dtype.kind in "iuf":
            # NumPy gathers short rows a third faster when it takes each for one item.
            return np.ascontiguousarray(values.view(f"V{chunk[-1] * values.itemsize}")).view(values.dtype)
        return np.asarray(values, order="C")
    full = np.full(chunk, fill, values.dtype)
    full[whole(values.shape)] = values
    return full
