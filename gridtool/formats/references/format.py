"""References as a format. Its libraries load only when it is met."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gridtool.formats.format import GridFormat
from gridtool.io.kerchunk import are_references

if TYPE_CHECKING:
    from gridtool.formats.probe import Probe
    from gridtool.io.source import Location
    from gridtool.model.dataset import Dataset


class ReferencesFormat(GridFormat):
    name, title = "references", "kerchunk references"

    def sniff(self, probe: Probe) -> bool:
        return are_references(probe.head, probe.path.suffix)

    def open(self, path: Location, in_full: bool = False, **hints: bool) -> Dataset:
        from gridtool.formats.references.source import open_references

        return open_references(path, in_full)


REFERENCES = ReferencesFormat()
