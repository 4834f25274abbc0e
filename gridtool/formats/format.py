"""What a format declares and does. A subclass imports its libraries in its methods, so that it loads fast."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gridtool.errors import GridtoolError

if TYPE_CHECKING:
    from gridtool.formats.probe import Probe
    from gridtool.formats.sink import Sink
    from gridtool.formats.together import Request
    from gridtool.io.source import Location, Tree
    from gridtool.model.arrays import DType
    from gridtool.model.dataset import Dataset
    from gridtool.model.layout import Layout
    from gridtool.runtime.threads import Progress
    from gridtool.store.file_names import FileNames
    from gridtool.store.integrity import Fault
    from gridtool.store.manifest import Manifest
    from gridtool.store.problems import Problem
    from gridtool.store.typed import Json


class Format:
    """Anything that `info` and `verify` take."""

    name: str  # as in `--to`, in `info` and in a manifest
    title: str  # as in a sentence
    suffixes: tuple[str, ...] = ()
    markers: tuple[str, ...] = ()  # a folder that has one of these files is of this format
    file_names: FileNames | None = None  # of a store; a repair and a bucket go by them
    has_checksums = False  # that `verify` below checks
    has_own_metadata = True  # else its attributes are in gridtool's manifest alone

    def sniff(self, probe: Probe) -> bool:
        """Whether the file or folder is of this format."""
        if any(map(probe.has, self.markers)):
            return True
        return probe.manifest is not None and probe.manifest.kind == self.name

    def describe(self, path: Location) -> dict[str, Any]:
        """What `info` says of it. For a grid, this is beside the variables."""
        return {}

    def verify(self, path: Location, workers: int | None, progress: Progress | None) -> Iterable[Problem]:
        """What is wrong with one that has no manifest to be checked against."""
        return ()

    def doubts(self, path: Location) -> list[str]:
        """What `verify` could not make sure of, though it found nothing wrong."""
        return []

    def explain(self, manifest: Manifest, faults: list[Fault]) -> Iterable[Problem]:
        """What is lost with the objects that do not match their manifest."""
        from gridtool.store.problems import Problem

        return [Problem(f"{fault.key} is {fault.kind}") for fault in faults]

    def is_sound_in_itself(self, folder: Tree, key: str, metadata: Mapping[str, bytes]) -> bool:
        """Whether an object passes checksums of its own, which shows that a tool wrote it as it is."""
        return False

    def differences(self, manifest: Manifest, sources: list[Location], workers: int | None) -> Iterable[str]:
        """For `verify --against`, of a format that is not a grid."""
        raise GridtoolError(f"{self.title} cannot be compared with sources; leave out --against")


class GridFormat(Format):
    """Variables on dimensions, which `convert` and `open_grid` take too."""

    xarray_engine: str | None = None  # by which `bench` reads it for comparison
    opens_together = False  # its files make one dataset by `read_part` and `open_parts`, and not by a join

    # What can be written. A format with no codec, not even "none", is only read.
    codecs: tuple[str, ...] = ()  # the default comes first
    versions: tuple[int, ...] = ()  # for `--zarr-format`
    is_chunked = True  # else a variable is one run of values, which grows at its end
    is_physical = False  # it holds values unpacked, since its readers apply no attributes
    is_tabular = False  # it holds rows, so a folder of grids may have one beside them
    is_store = False  # a folder with a manifest, which remembers its recipe and can be appended to

    @property
    def writes_to_buckets(self) -> bool:
        return bool(self.file_names and self.file_names.last)

    def can_hold(self, dtype: DType) -> bool:
        return True

    def open(self, path: Location, in_full: bool = False, **hints: bool) -> Dataset:
        """The stored values. `in_full` says that all will be read. Any of the `hints` may be ignored."""
        raise GridtoolError(f"{path}: {self.title} can only be written")

    def read_part(self, path: Location) -> Any:
        """What `open_parts` needs of one file. It may be read on another process, so it pickles."""
        raise GridtoolError(f"{path}: {self.title} files are opened one by one")

    def open_parts(self, parts: Sequence[Any], request: Request) -> Dataset:
        raise GridtoolError(f"{self.title} files are opened one by one")

    def describe_open(self, dataset: Dataset) -> dict[str, Any]:
        """What `info` says of it that takes opening it."""
        return {}

    def at_hand(self, dataset: Dataset) -> set[str]:
        """The variables that can be read without turning to files that it only points at."""
        return set(dataset.variables)

    def destination(self, path: Location) -> Location:
        """What a run that writes to `path` reads and changes."""
        return path

    def sink(self, dataset: Dataset, layouts: dict[str, Layout], recipe: Json, version: int) -> Sink:
        raise GridtoolError(f"{self.title} cannot be written")

    def verify(self, path: Location, workers: int | None, progress: Progress | None) -> Iterable[Problem]:
        from gridtool.formats.damage import unreadable

        return unreadable(self.open(path, attr_types=True), workers, progress)
