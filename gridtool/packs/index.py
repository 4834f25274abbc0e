"""The index of a pack: a row for each record, and a hash table from keys to rows.

Each row and each bucket has a checksum of its own, so a look-up checks the few bytes that it relies on, and
opening checks none.
"""

import struct
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest as xxh3

from gridtool.errors import DamageError, GridtoolError
from gridtool.io.hashing import digest
from gridtool.io.stamp import stamp_of
from gridtool.packs.layout import INDEX, Contents
from gridtool.store.checksums import Extent, ExtentWriter
from gridtool.store.content import IndexFacts
from gridtool.store.manifest import MANIFEST, Manifest
from gridtool.store.typed import from_json, to_json

_FIELDS = struct.Struct("<iIIIQQQ")  # label, shard, length, key's length, offset, key's offset, data's sum
_ROW = struct.Struct(_FIELDS.format + "Q")  # and the row's own sum
_BUCKET = struct.Struct("<QQQ")  # first entry, the one past the last, their sum
_ENTRY = struct.Struct("<QQ")  # key's hash, record number
_KEYS_A_BUCKET = 8

Place = tuple[int, int, int]  # shard, offset, data's sum


class Row(Struct, gc=False):
    """A Struct is made about as fast as a tuple; a NamedTuple takes five times as long."""

    key: bytes
    label: int
    shard: int
    offset: int
    length: int
    checksum: int  # of the record's data
    number: int


def write_index(root: Path, contents: Contents, places: Iterable[Place]) -> tuple[Extent, IndexFacts]:
    """Returns the file's extent, and what the manifest must say of it."""
    keys, labels, classes = contents.keys, contents.labels(), to_json(contents.classes)
    hashes = np.fromiter(map(xxh3, keys), "<u8", len(keys))
    buckets = len(keys) // _KEYS_A_BUCKET + 1
    homes = (hashes % np.uint64(buckets)).astype(np.int64)
    order = homes.argsort(kind="stable")
    entries = np.column_stack([hashes[order], order.astype("<u8")]).tobytes()
    bounds = accumulate(np.bincount(homes, minlength=buckets).tolist(), initial=0)
    key_at = 0
    with ExtentWriter(root, INDEX) as file:
        rows = bytearray()
        for number, (shard, offset, data_sum) in enumerate(places):
            key, length = keys[number], contents.lengths[number]
            fields = _FIELDS.pack(labels[number], shard, length, len(key), offset, key_at, data_sum)
            rows += _sealed(fields, key, number)
            key_at += len(key)
        file.write(rows)
        for bucket, (first, stop) in enumerate(pairwise(bounds)):
            checksum = xxh3(entries[first * _ENTRY.size : stop * _ENTRY.size], bucket)
            file.write(_BUCKET.pack(first, stop, checksum))
        for section in (entries, b"".join(keys), classes):
            file.write(section)
    labels_digest = digest(np.array(labels, "<i4").tobytes())
    return file.extent, IndexFacts(file.length, buckets, key_at, labels_digest, digest(classes))


def _sealed(fields: bytes, key: bytes, number: int) -> bytes:
    return fields + xxh3(fields + key, number).to_bytes(8, "little")


class PackIndex:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest, self._folder = manifest, manifest.folder
        self._name, self._path = f"{self._folder.name}/{INDEX}", bytes(self._folder.path / INDEX)
        self._facts, self._records = manifest.pack.index, manifest.pack.records
        self._buckets, self._bytes = self._facts.buckets, self._facts.bytes
        self._buckets_at = self._records * _ROW.size
        self._entries_at = self._buckets_at + self._buckets * _BUCKET.size
        self._keys_at = self._entries_at + self._records * _ENTRY.size
        if self._keys_at + self._facts.key_bytes > self._bytes:
            raise DamageError(f"{self._folder.name}/{MANIFEST} is damaged: it lists more than {INDEX} holds")
        self._open()

    def _open(self) -> None:
        self._folder.drop_if_changed(INDEX)
        if not (file := self._folder.open(INDEX)):
            raise DamageError(f"{self._name} is missing")
        if file.size != self._bytes:
            cause = "truncated" if file.size < self._bytes else "too long"
            sizes = f"it has {file.size:,} bytes and should have {self._bytes:,}"
            raise DamageError(f"{self._name} is {cause}: {sizes}")
        self._map, self._seen = file.mapping, file.stamp

    def rows(self, numbers: Iterable[int]) -> list[Row]:
        self._check_file()
        return list(map(self._row, numbers))

    def row(self, number: int) -> Row:
        self._check_file()
        return self._row(number)

    def find(self, key: bytes) -> Row | None:
        self._check_file()
        wanted = xxh3(key)
        bucket = wanted % self._buckets
        first, stop, expected = _BUCKET.unpack_from(self._map, self._buckets_at + bucket * _BUCKET.size)
        if not first <= stop <= self._records:
            raise self._garbled("a hash bucket")
        entries = self._map[self._entries_at + first * _ENTRY.size : self._entries_at + stop * _ENTRY.size]
        if xxh3(entries, bucket) != expected:
            raise self._garbled("a hash bucket")
        for found, number in _ENTRY.iter_unpack(entries):
            if number >= self._records:
                raise self._garbled("a hash bucket")
            if found == wanted and (row := self._row(number)).key == key:
                return row
        return None

    def labels(self) -> NDArray[np.int64]:
        self._check_file()
        labels = np.ndarray(self._records, "<i4", self._map, strides=_ROW.size).copy()
        if digest(labels) != self._facts.labels:
            raise self._garbled("a label")
        return labels.astype(np.int64)

    def lengths(self) -> NDArray[np.int64]:
        """Unchecked."""
        self._check_file()
        return np.ndarray(self._records, "<u4", self._map, offset=8, strides=_ROW.size).astype(np.int64)

    def moved(self, shards: Iterable[int], offsets: Iterable[int]) -> bytearray:
        """The bytes of this index, with each record in another place."""
        self._check_file()
        data = bytearray(self._map)
        for number, (shard, offset) in enumerate(zip(shards, offsets, strict=True)):
            key, at = self._row(number).key, number * _ROW.size
            label, _, length, key_length, _, key_at, data_sum = _FIELDS.unpack_from(data, at)
            fields = _FIELDS.pack(label, shard, length, key_length, offset, key_at, data_sum)
            data[at : at + _ROW.size] = _sealed(fields, key, number)
        return data

    def classes(self) -> list[str]:
        self._check_file()
        text = self._map[self._keys_at + self._facts.key_bytes :]
        with suppress(ValueError):
            if digest(text) == self._facts.classes:
                return from_json(text, list[str])
        raise self._garbled("the list of classes")

    def _row(self, number: int) -> Row:
        mapped, at = self._map, number * _ROW.size
        label, shard, length, key_length, offset, key_at, data_sum, own_sum = _ROW.unpack_from(mapped, at)
        key_at += self._keys_at
        key = mapped[key_at : key_at + key_length]
        if xxh3(mapped[at : at + _FIELDS.size] + key, number) != own_sum:
            raise self._garbled(f"the row of record {number}")
        return Row(key, label, shard, offset, length, data_sum, number)

    def _check_file(self) -> None:
        """Touching a mapped page that has been cut off would kill the process."""
        if stamp_of(self._path) == self._seen:
            return
        # After a `chmod` or a repair it is still the same pack, and every row has its checksum.
        self._folder.check()
        if self._manifest.current().checksum != self._manifest.checksum:
            raise GridtoolError(f"{self._folder.name} was replaced while it was being read; open it again")
        self._open()

    def _garbled(self, part: str) -> DamageError:
        return DamageError(f"{self._name} is damaged: {part} fails its checksum; run gridtool verify")
