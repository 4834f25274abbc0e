"""References as a format. Its libraries load only when it is met."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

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

    def describe_open(self, dataset: Dataset) -> dict[str, Any]:
        from gridtool.formats.references.targets import targets_of

        folders = Counter((it.path or it.name).rpartition("/")[0] or "." for it in targets_of(dataset))
        return {"points_at": dict(folders)} if folders else {}

    def at_hand(self, dataset: Dataset) -> set[str]:
        from gridtool.formats.references.targets import targets_of
        from gridtool.model.arrays import InMemory

        is_inline = not targets_of(dataset)
        return {name for name, it in dataset.variables.items() if is_inline or isinstance(it.data, InMemory)}


REFERENCES = ReferencesFormat()
