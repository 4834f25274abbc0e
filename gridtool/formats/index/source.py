"""An index as a source: as the dataset that its files make, or as those files."""

import posixpath
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

from gridtool.formats.damage import unreadable
from gridtool.formats.format import GridFormat
from gridtool.formats.index.catalog import Catalog
from gridtool.formats.index.files import Formats, IndexedFile, IndexedFiles, StaleError, present
from gridtool.formats.index.headers import Headers
from gridtool.formats.index.joined import Nodes, watched
from gridtool.formats.index.pages import Pages
from gridtool.formats.index.records import Description
from gridtool.lazy import cached_property
from gridtool.model import roles
from gridtool.model.arrays import InMemory
from gridtool.model.dataset import Dataset, listing
from gridtool.runtime.threads import Progress, thread_map
from gridtool.store.problems import Problem
from gridtool.store.typed import Json, from_json


class Entry(NamedTuple):
    """One file of an index, in the place of its path."""

    file: IndexedFile
    headers: Headers

    def __str__(self) -> str:
        return self.file.name

    def header(self) -> tuple[GridFormat, Any]:
        return self.headers.of(self.file)


class GridIndex:
    def __init__(self, catalog: Catalog, formats: Formats) -> None:
        self.catalog, self.files = catalog, IndexedFiles(catalog, formats)
        self._nodes = Nodes(self.files)

    def __reduce__(self) -> tuple[object, ...]:
        return GridIndex, (self.catalog, self.files.formats)

    @cached_property
    def description(self) -> Description:
        with self.catalog.parsing():
            return from_json(self.catalog.blob(self.catalog.header.joined), Description)

    @cached_property
    def dataset(self) -> Dataset:
        return watched(self._nodes.dataset(self.description), [self.files])

    def as_its_file(self) -> Dataset:
        """The dataset of an index of one file, which is watched as if it had been opened itself."""
        file = self.files[0]
        return replace(self._nodes.dataset(self.description), name=file.name, files=(file,))

    def entries(self) -> list[Entry]:
        return [Entry(file, self._nodes.headers) for file in self.files]

    def facts(self) -> Json:
        """From the names themselves, since an index from someone else may claim anything."""
        folders = Counter(posixpath.dirname(str(it)) for it in self.files.locations())
        return {"files": len(self.files), "points_at": dict(folders), "options": self.catalog.header.options}

    def problems(self, workers: int | None, progress: Progress | None) -> Iterator[Problem]:
        def fault(file: IndexedFile) -> Problem | None:
            try:
                file.check()
            except StaleError as error:
                return Problem(str(error))
            return None

        if isinstance(self.catalog.body, Pages):
            self.catalog.body.check()
        stale = list(filter(None, thread_map(fault, self.files, self.files.place.requests_at_once)))
        yield from stale or unreadable(self.dataset, workers, progress)

    def doubts(self) -> list[str]:
        def is_unconfirmed(file: IndexedFile) -> bool:
            return not file.is_known_whole and not ((it := present(file.where)) and file.is_untouched(it))

        answers = thread_map(is_unconfirmed, self.files, self.files.place.requests_at_once)
        if not (names := [it.name for it in compress(self.files, answers)]):
            return []
        return [
            f"the times of {listing(names, 3)} are not those indexed, and only headers were compared, "
            "so values may have been edited; run `gridtool index` to accept them"
        ]


def held_variables(dataset: Dataset) -> set[str]:
    """Those whose values are in the index itself."""
    labels = roles.coordinates(dataset)
    return {
        name
        for name, it in dataset.variables.items()
        if isinstance(it.data, InMemory) or (len(it.dims) < 2 and (name in labels or roles.has_dates(it)))
    }
