"""Copying a batch of records out of many files at once, with none of them open."""

import ctypes
import mmap
import os
import weakref
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.io.files import OpenFile
from gridtool.io.pool import Handles
from gridtool.io.stamp import Sighting, Stamp, changed_error, is_checked_later, note, outdated, stamp_of
from gridtool.sizes import KiB
from gridtool.text.catalogue import Catalogue, Shard
from gridtool.text.frames import Frames
from gridtool.text.gather import gathered_at
from gridtool.text.records import Numbers

# Python's own maps each keep a descriptor.
_libc = ctypes.CDLL(None)
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.mmap.restype = ctypes.c_ssize_t
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]

_MOST_MAPS = 24_000  # of the 65,530 that Linux allows a process
_LONG_RECORD_BYTES = 256 * KiB  # joining such records would only copy them twice more
_UNUSABLE, _UNTRIED, _FRAMED = -1, 0, 1  # what stands in for the address of a map

_all_maps: dict[int, int] = {}  # the size at each address


class Gatherer:
    """It serves only files that are as they were catalogued. Every doubt is left to `RecordFile`."""

    def __init__(self, catalogue: Catalogue, paths: list[Path], shards: list[Shard]) -> None:
        self._catalogue, self._shards = catalogue, shards
        self._sightings: list[Sighting] = [(str(a), b.stamp) for a, b in zip(paths, shards, strict=True)]
        self._slots = np.array([it.slot for it in shards])
        self._addresses = np.where(self._slots < 0, _UNUSABLE, _UNTRIED)
        self._maps: list[int] = []
        self._frames: Handles[Frames] = Handles()
        weakref.finalize(self, _unmap, self._maps).atexit = False

    def serves(self, parts: Numbers) -> np.ndarray:
        """For each of these shards, whether it is worth asking for."""
        if not (addresses := self._addresses[parts]).all():
            for part in set(parts[addresses == _UNTRIED].tolist()):
                self._addresses[part] = self._map(part)
            addresses = self._addresses[parts]
        return addresses > 0

    def gather(self, parts: Numbers, numbers: Numbers) -> tuple[bytes, Numbers, Numbers] | None:
        """These records of shards of one style, joined, and where each starts and stops."""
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
        if addresses[0] == _FRAMED:
            data = self._inflated(parts, starts, starts + lengths)
        else:
            data = gathered_at(addresses, starts, starts + lengths)
        if not is_checked_later.get() and (changed := set(outdated(sightings))):
            self._addresses[[part for part in touched if self._sightings[part] in changed]] = _UNUSABLE
            return None
        note(sightings)
        return None if data is None else (bytes(data), stops - lengths, stops)

    def whole(self, parts: range) -> tuple[bytes, Numbers, Numbers] | None:
        """As `gather`, for all the records of these plain shards. It maps nothing."""
        pieces, tables = [], []
        for part in parts:
            (path, stamp), table = self._sightings[part], self._catalogue.offsets_of(self._shards[part])
            if not table:
                return None
            start, stop = int.from_bytes(table[:4], "little"), int.from_bytes(table[-4:], "little")
            if (data := _read_if_same(path, stamp, start, stop)) is None:
                return None
            pieces.append(data)
            tables.append(table)
        starts, stops = (
            np.frombuffer(b"".join([it[cut] for it in tables]), "<u4") for cut in (np.s_[:-4], np.s_[4:])
        )
        ends = (lengths := stops.astype(np.int64) - starts).cumsum()
        return b"".join(pieces), ends - lengths, ends

    def _inflated(self, parts: Numbers, starts: Numbers, stops: Numbers) -> memoryview | None:
        pieces, last, text = [b""] * parts.size, (-1, -1), memoryview(b"")
        # In this order, a file is opened once and a frame is inflated once.
        for part, start, stop, place in sorted(zip(parts.tolist(), starts.tolist(), stops.tolist(), count())):
            try:
                if part != last[0]:
                    frames = self._frames.get(str(part)) or self._open_frames(part)
                width, texts = frames.header.frame_bytes, []
                for number in range(start // width, (stop - 1) // width + 1):
                    if (part, number) != last:
                        last, text = (part, number), frames.texts([number])[0]
                    texts.append(text[max(0, start - number * width) : stop - number * width])
            except (OSError, GridtoolError):
                self._addresses[part] = _UNUSABLE
                return None
            pieces[place] = b"".join(texts)
        return memoryview(b"".join(pieces))

    def _open_frames(self, part: int) -> Frames:
        known = self._shards[part].frames
        assert known
        frames = Frames(Path(os.fsdecode(known[0])))
        if frames.header.text_hash != known[1]:
            raise changed_error(str(frames.path))
        return self._frames.keep(str(part), frames)

    def _is_only_unlinked(self) -> bool:
        """As when the cache is pruned, or a newer catalogue takes its place."""
        file = self._catalogue.file
        if is_same := (now := file.stamp_now()).version == file.stamp.version:
            file.stamp = now
        return is_same

    def _map(self, part: int) -> int:
        (path, stamp), shard = self._sightings[part], self._shards[part]
        if self._catalogue.offsets_of(shard) is None:
            self._catalogue.discard()
            return _UNUSABLE
        if shard.frames:
            return _FRAMED
        if len(_all_maps) >= _MOST_MAPS:
            return _UNUSABLE
        with suppress(OSError):
            if (file := OpenFile(path, path, ahead=False)).stamp == stamp:
                address: int = _libc.mmap(None, file.size, mmap.PROT_READ, mmap.MAP_SHARED, file.fd, 0)
                if address > 0:
                    _all_maps[address] = file.size
                    self._maps.append(address)
                    return address
        return _UNUSABLE


def _read_if_same(path: str, stamp: Stamp | None, start: int, stop: int) -> bytes | None:
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            data = os.pread(descriptor, stop - start, start)
            return data if len(data) == stop - start and stamp_of(descriptor) == stamp else None
        finally:
            os.close(descriptor)
    return None


def _unmap(addresses: list[int]) -> None:
    for address in addresses:
        _libc.munmap(address, _all_maps.pop(address))
