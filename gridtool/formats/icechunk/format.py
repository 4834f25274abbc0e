"""Icechunk as a format. Its libraries load only when it is met."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gridtool.formats.format import GridFormat

if TYPE_CHECKING:
    from gridtool.formats.probe import Probe
    from gridtool.formats.sink import Sink
    from gridtool.io.source import Location
    from gridtool.model.dataset import Dataset
    from gridtool.model.layout import Layout
    from gridtool.store.integrity import Fault
    from gridtool.store.manifest import Manifest
    from gridtool.store.problems import Problem
    from gridtool.store.typed import Json


class IcechunkFormat(GridFormat):
    name, title, suffixes = "icechunk", "Icechunk", (".icechunk",)
    codecs = ("lz4", "zstd", "zlib", "pcodec", "small", "none")
    is_store, writes_to_buckets = True, True

    def sniff(self, probe: Probe) -> bool:
        from gridtool.io.icechunk.markers import is_repository

        if probe.file or (isinstance(probe.path, Path) and not is_repository(probe.path)):
            return False
        from gridtool.io.icechunk.snapshot import Snapshot

        return isinstance(probe.path, Snapshot) or is_repository(probe.path)

    def open(self, path: Location, in_full: bool = False, **hints: bool) -> Dataset:
        from gridtool.formats.icechunk.source import open_snapshot
        from gridtool.io.icechunk.snapshot import Snapshot

        return open_snapshot(Snapshot.of(path))

    def destination(self, path: Location) -> Location:
        from gridtool.io.icechunk.branch import Branch

        return Branch.at(path)

    def sink(self, dataset: Dataset, layouts: dict[str, Layout], recipe: Json, version: int) -> Sink:
        from gridtool.formats.icechunk.sink import IcechunkSink

        return IcechunkSink(dataset, layouts, recipe, version)

    def explain(self, manifest: Manifest, faults: list[Fault]) -> Iterable[Problem]:
        from gridtool.formats.damage import cells_of_chunks, explain
        from gridtool.formats.zarr.source import open_own

        return explain(manifest, faults, open_own(manifest), cells_of_chunks)

    def describe(self, path: Location) -> dict[str, Any]:
        from gridtool.io.icechunk.snapshot import Snapshot

        return {"snapshot": Snapshot.of(path).id}


ICECHUNK = IcechunkFormat()
