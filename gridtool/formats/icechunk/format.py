"""Icechunk as a format. Its libraries load only when it is met."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gridtool.formats.format import GridFormat

if TYPE_CHECKING:
    from gridtool.formats.probe import Probe
    from gridtool.io.source import Location
    from gridtool.model.dataset import Dataset


class IcechunkFormat(GridFormat):
    name, title, suffixes = "icechunk", "an Icechunk repository", (".icechunk",)

    def sniff(self, probe: Probe) -> bool:
        from gridtool.io.icechunk.repository import is_repository
        from gridtool.io.icechunk.snapshot import Snapshot

        return not probe.file and (isinstance(probe.path, Snapshot) or is_repository(probe.path))

    def open(self, path: Location, in_full: bool = False, **hints: bool) -> Dataset:
        from gridtool.formats.icechunk.source import open_snapshot
        from gridtool.io.icechunk.snapshot import Snapshot

        return open_snapshot(Snapshot.of(path))

    def describe(self, path: Location) -> dict[str, Any]:
        from gridtool.io.icechunk.snapshot import Snapshot

        return {"snapshot": Snapshot.of(path).id}


ICECHUNK = IcechunkFormat()
