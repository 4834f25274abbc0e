"""Copying a batch of records out of many files at once, with none of them open."""

import ctypes
import mmap
import weakref
from contextlib import suppress
from pathlib import Path

import numpy as np

from gridtool.io.files import OpenFile
from gridtool.io.stamp import Sighting, note, outdated
from gridtool.sizes import KiB
from gridtool.text.catalogue import Catalogue, Shard
from gridtool.text.gather import gathered_at
from gridtool.text.records import Numbers

# Python's own maps each keep a descriptor.
_libc = ctypes.CDLL(None)
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.mmap.restype = ctypes.c_ssize_t
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]

_MOST_MAPS = 24_000  # of the 65,530 that Linux allows a process
_LONG_RECORD_BYTES = 256 * KiB  # joining such records would only copy them twice more
_UNTRIED, _UNUSABLE = 0, -1

_all_maps: dict[int, int] = {}  # the size at each address


class Gatherer:
    """It serves only files that are as they were catalogued. Every doubt is left to `RecordFile`."""

    def __init__(self, catalogue: Catalogue, paths: list[Path], shards: list[Shard]) -> None:
        self._catalogue, self._shards = catalogue, shards
        self._sightings: list[Sighting] = [(str(a), b.stamp) for a, b in zip(paths, shards, strict=True)]
        self._slots = np.array([it.slot for it in shards])
        self._addresses = np.where(self._slots < 0, _UNUSABLE, _UNTRIED)
        self._maps: list[int] = []
        weakref.finalize(self, _unmap, self._maps).atexit = False

    def serves(self, parts: Numbers) -> np.ndarray:
        """For each of these shards, whether it is worth asking for."""
        if not (addresses := self._addresses[parts]).all():
            for part in set(parts[addresses == _UNTRIED].tolist()):
                self._addresses[part] = self._map(part)
            addresses = self._addresses[parts]
        return addresses > 0

    def gather(self, parts: Numbers, numbers: Numbers) -> tuple[bytes, Numbers, Numbers] | None:
        """These records of these shards, joined, and where each starts and stops."""
        addresses = self._addresses[parts]
        if self._catalogue.file.is_touched() and not self._is_only_unlinked():
            self._addresses[:] = _UNUSABLE
            return None
        slots, offsets = self._slots[parts] + numbers, self._catalogue.offsets
        starts = offsets[slots].astype(np.int64)
        lengths = offsets[slots + 1] - starts
        stops = lengths.cumsum()
        if stops[-1] > _LONG_RECORD_BYTES * stops.size or addresses.min() <= 0:
            return None
        touched = list(set(parts.tolist()))
        sightings = list(map(self._sightings.__getitem__, touched))
        data = gathered_at(addresses, starts, starts + lengths)
        if changed := set(outdated(sightings)):
            self._addresses[[part for part in touched if self._sightings[part] in changed]] = _UNUSABLE
            return None
        note(sightings)
        return None if data is None else (bytes(data), stops - lengths, stops)

    def _is_only_unlinked(self) -> bool:
        """As when the cache is pruned, or a newer catalogue takes its place."""
        file = self._catalogue.file
        if is_same := (now := file.stamp_now()).version == file.stamp.version:
            file.stamp = now
        return is_same

    def _map(self, part: int) -> int:
        (path, stamp), shard = self._sightings[part], self._shards[part]
        if len(_all_maps) >= _MOST_MAPS:
            return _UNUSABLE
        if self._catalogue.offsets_of(shard) is None:
            self._catalogue.discard()
            return _UNUSABLE
        with suppress(OSError):
            if (file := OpenFile(path, path, ahead=False)).stamp == stamp:
                address: int = _libc.mmap(None, file.size, mmap.PROT_READ, mmap.MAP_SHARED, file.fd, 0)
                if address > 0:
                    _all_maps[address] = file.size
                    self._maps.append(address)
                    return address
        return _UNUSABLE


def _unmap(addresses: list[int]) -> None:
    for address in addresses:
        _libc.munmap(address, _all_maps.pop(address))
