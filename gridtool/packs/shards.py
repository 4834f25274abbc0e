"""Checked reads of records from a pack's shards."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache

from xxhash import xxh3_64_intdigest as xxh3

from gridtool.errors import DamageError
from gridtool.io.source import Buffer, ByteSource
from gridtool.lazy import cached_property
from gridtool.packs.index import Row
from gridtool.packs.layout import SHARD_BYTES, decode_key, shard_name
from gridtool.runtime.machine import available_bytes
from gridtool.runtime.threads import for_each
from gridtool.sizes import KiB, MiB
from gridtool.store.manifest import Manifest

_REGION_BYTES = 8 * MiB
# So that a few batches stay cheap, and an epoch has its regions within its first few per cent.
_VISITS_THAT_PAY = 16
_FETCHERS = 4
_HELD_SHARDS = 16
_SMALL_BYTES = 16 * KiB


class Shards:
    """Reads by position, so that a cut shard is an error, and workers share the page cache."""

    def __init__(self, manifest: Manifest) -> None:
        self._folder, self._bytes = manifest.folder, manifest.pack.bytes
        self._is_regrouped = manifest.pack.regrouped is not None
        self.are_small = self._bytes < _SMALL_BYTES * manifest.pack.records
        self._turns: dict[int, threading.Lock] = {}  # by process, since a fork may come while one is held
        self._visits: dict[tuple[int, int], int] = {}

    def read(self, row: Row) -> bytes:
        data: bytes = self._file(row.shard).read(row.offset, row.length)
        if xxh3(data) != row.checksum:
            raise self._damaged(row)
        return data

    def read_all(self, rows: list[Row]) -> Iterator[bytes]:
        """As `read`, but a shard is looked up once."""
        file_of = lru_cache(_HELD_SHARDS)(self._file)
        for row in rows:
            data: bytes = file_of(row.shard).read(row.offset, row.length)
            if xxh3(data) != row.checksum:
                raise self._damaged(row)
            yield data

    def turn(self) -> AbstractContextManager[object]:
        """Threads that read small records at once would trade the interpreter at every read."""
        if self.are_small:  # and announced, so the disk is busy with them all regardless
            return self._turns.setdefault(os.getpid(), threading.Lock())
        return nullcontext()

    def read_into(self, row: Row, buffer: Buffer) -> None:
        if row.length != len(buffer) or row.offset + row.length > self._bytes:
            raise self._damaged(row)
        self._file(row.shard).read_into(row.offset, buffer)
        if xxh3(buffer) != row.checksum:
            raise self._damaged(row)

    def refresh(self, shard: int) -> None:
        """Let go of a shard that has changed since it was opened."""
        self._folder.drop_if_changed(shard_name(shard))

    def note(self, shard: int) -> None:
        """Say that this thread relies on a shard, though others may be the ones to read it."""
        self._folder.open(shard_name(shard))

    def announce(self, rows: list[Row]) -> None:
        """Have the disk fetch all these records at once, rather than each when its turn comes.

        If the pack fits in memory, a region that keeps being visited is fetched whole, so that a shuffled
        epoch costs about one sequential read. Of a larger one that is regrouped, the hot end is fetched so.
        """
        if sys.platform != "linux":
            return
        visits, due = self._visits, []
        for row in rows:
            if row.offset > self._bytes:
                continue  # reading it reports the damage
            region = row.shard, row.offset // _REGION_BYTES
            count = visits.get(region, 0) + 1
            if count > _VISITS_THAT_PAY:
                continue
            if region < self._fetch_limit:
                visits[region] = count
            if count == _VISITS_THAT_PAY:
                due.append(region)
            elif len(rows) > 1:
                self._file(row.shard).announce(row.offset, row.length)
        if due:
            for_each(self._fetch, sorted(due), _FETCHERS)

    def _fetch(self, region: tuple[int, int]) -> None:
        self._file(region[0]).preload(region[1] * _REGION_BYTES, _REGION_BYTES)

    @cached_property
    def _fetch_limit(self) -> tuple[int, int]:
        """The first region that is never fetched whole."""
        room = available_bytes() // 2
        if self._bytes < room:
            return sys.maxsize, 0
        return divmod(room // _REGION_BYTES, SHARD_BYTES // _REGION_BYTES) if self._is_regrouped else (0, 0)

    def _file(self, shard: int) -> ByteSource:
        if file := self._folder.open(name := shard_name(shard)):
            return file
        raise DamageError(f"{self._folder.name}/{name} is missing")

    def _damaged(self, row: Row) -> DamageError:
        return DamageError(
            f"{self._folder.name}/{shard_name(row.shard)} is damaged: {decode_key(row.key)} fails its "
            "checksum; run gridtool verify"
        )
