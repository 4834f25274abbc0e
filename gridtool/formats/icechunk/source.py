"""Open a snapshot by its manifest if gridtool committed it, and otherwise as anyone's Zarr."""

import asyncio
from collections.abc import AsyncIterator

from gridtool.errors import GridtoolError
from gridtool.formats.zarr.foreign import open_foreign
from gridtool.formats.zarr.source import open_own
from gridtool.formats.zarr.unlisted import UnlistedStore
from gridtool.io.icechunk.snapshot import Snapshot, SnapshotTree
from gridtool.model.dataset import Dataset
from gridtool.store.manifest import Manifest


def open_snapshot(snapshot: Snapshot) -> Dataset:
    tree = SnapshotTree(snapshot)
    if tree.read("zarr.json") is None:
        raise GridtoolError(f"{snapshot} holds nothing at the snapshot {snapshot.id}; pass another --ref")
    if manifest := Manifest.read(tree):
        return open_own(manifest)
    return open_foreign(tree, _SnapshotStore(tree))


class _SnapshotStore(UnlistedStore):
    """Unlike Icechunk's own store, it works in a forked process."""

    folder: SnapshotTree

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread(self.folder.names_in, prefix):
            yield name
