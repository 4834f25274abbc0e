"""Write a pack again with its most read records first."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from gridtool.errors import DamageError, GridtoolError
from gridtool.io.hashing import digest
from gridtool.packs import layout
from gridtool.packs.heat import heat_of
from gridtool.packs.index import PackIndex
from gridtool.packs.layout import INDEX, pack_manifest, runs, shard_name, version_of
from gridtool.packs.shards import Shards
from gridtool.runtime.threads import Progress
from gridtool.sizes import MiB
from gridtool.store.checksums import ExtentWriter, write_extent
from gridtool.store.content import Regrouped
from gridtool.store.manifest import Manifest, write_manifest
from gridtool.store.staging import Finished, Staging

_STEP_BYTES, _STEP_RECORDS = 8 * MiB, 1024


class Regrouping:
    def __init__(self, path: Path, manifest: Manifest) -> None:
        self._path, self._manifest, self._index = path, manifest, PackIndex(manifest)
        version = version_of(manifest)
        heat = heat_of(path, version, manifest.pack.records)
        if not heat.any():
            raise GridtoolError(
                f"no reads of {path} have been counted; read it through open_pack(track=True) first"
            )
        # Records within one power of two keep their order, so that reading in order stays fast.
        self._order = np.where(heat > 0, -np.frexp(heat)[1], np.inf).argsort(kind="stable").astype("<i8")
        self._result = Regrouped(version, digest(self._order.tobytes()))
        self.job = self._result.origin + self._result.order

    def is_done(self) -> bool:
        if not (now := pack_manifest(self._path)) or version_of(now) != self._result.origin:
            return False
        if now.pack.regrouped:
            return now.pack.regrouped == self._result
        return bool((np.diff(self._order) > 0).all())

    def write(self, staging: Staging, progress: Progress | None) -> None:
        """Shards that `staging` has kept from an interrupted run are not written again."""
        self._check_index()
        order, old, lengths = self._order, Shards(self._manifest), self._index.lengths()[self._order]
        sizes, records = lengths.tolist(), len(order)
        homes, offsets = np.empty((2, records), np.int64)
        shards = list(runs(sizes, range(records), layout.SHARD_BYTES, records))

        def pieces(places: range) -> Iterator[bytes]:
            for step in runs(sizes, places, _STEP_BYTES, _STEP_RECORDS):
                rows = self._index.rows(order[step.start : step.stop].tolist())
                old.announce(rows)
                yield b"".join(map(old.read, rows))
                if progress:
                    progress(step.stop, records)

        for shard, places in enumerate(shards):
            own = slice(places.start, places.stop)
            homes[order[own]], offsets[order[own]] = shard, lengths[own].cumsum() - lengths[own]
            if (name := shard_name(shard)) not in staging.done:
                with ExtentWriter(staging.root, name) as file:
                    for piece in filter(None, pieces(places)):
                        file.write(piece)
                staging.record(name, Finished([file.extent]))
        index = write_extent(staging.root, INDEX, self._index.moved(homes.tolist(), offsets.tolist()))
        content = replace(self._manifest.pack, shards=len(shards), regrouped=self._result)
        write_manifest(staging.root, layout.KIND, content, [*staging.extents, index])

    def _check_index(self) -> None:
        """Most of it is copied as it is, and damage must not get a fresh checksum."""
        file = self._manifest.folder.open(INDEX)
        if not file or any(any(it.damaged_blocks(file)) for it in self._manifest.objects[INDEX]):
            raise DamageError(f"{self._path}/{INDEX} is damaged; run gridtool verify")
