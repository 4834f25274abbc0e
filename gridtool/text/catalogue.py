"""One file in the cache folder that says what the indexes of many shards say, so that none need be opened.

It is only ever a copy: one that is missing, damaged or of another version is made again.
"""

import os
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, Self

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from gridtool.cache.folder import CATALOGUES
from gridtool.errors import GridtoolError
from gridtool.io.access import Access
from gridtool.io.atomic import replacing
from gridtool.io.files import OpenFile
from gridtool.io.stamp import Stamp, stamp_of, visible_stamp
from gridtool.runtime.threads import Progress
from gridtool.text.dialect import Options
from gridtool.text.doubts import notes_of
from gridtool.text.gidx import VERSION
from gridtool.text.many import map_files
from gridtool.text.records import RecordFile
from gridtool.version import __version__

_FOOTER = struct.Struct("<QQ")  # the length and the checksum of the contents, which follow the offsets
_MOST_OFFSETS = 1 << 24  # a set can have few shards that are larger, and those can stay open

Opener = Callable[[Path, Options, Progress | None], RecordFile]


class Shard(msgspec.Struct, array_like=True, gc=False):
    """What a set must know of a file that is not open."""

    stamp: Stamp
    records: int
    fingerprint: tuple[int, int, str]
    header: bytes
    is_table: bool
    header_is_guess: bool
    names: list[str] | None
    has_names: bool  # False if they do not decode, which is an error only when they are asked for
    style: int  # an even number, the same for files whose records are cut and split alike
    indexes: list[tuple[bytes, Stamp | None]]  # the one in use, and any that would take its place
    frames: tuple[bytes, int] | None  # where its decoded text is, and the hash of that
    slot: int = -1  # where its offsets start in the catalogue, if they are there
    checksum: int = 0  # of those
    notes: list[str] | None = None  # on a table, if they have been looked for

    @classmethod
    def of(cls, file: RecordFile) -> Self:
        header, frames, names, has_names = file.header, file.frames, None, True
        try:
            names = file.names()
        except GridtoolError:
            has_names = False
        dialect, table = header.dialect, header.dialect.table
        rules = table and replace(table, title_rows=0, header_start=None, units_start=None, comment_rows=0)
        style = repr((dialect.encoding, dialect.newline, rules, bool(header.skipped), bool(frames)))
        is_behind = not frames and file.stamp.size != header.stamp.size  # it grew just now
        return cls(
            file.stamp._replace(size=header.stamp.size) if is_behind else file.stamp,
            header.records,
            (header.records, header.stamp.size, header.sample_hash),
            header.to_json(),
            bool(table),
            bool(table and table.header_is_guess),
            names,
            has_names,
            xxh3_64_intdigest(style.encode()) >> 3 << 1,
            [(os.fsencode(it), visible_stamp(it)) for it in file.index_places],
            (os.fsencode(frames.path), frames.header.text_hash) if frames else None,
        )

    @property
    def text_bytes(self) -> int:
        return self.fingerprint[1]

    @property
    def has_same_indexes(self) -> bool:
        """An index that was written anew may remember other options."""
        with suppress(OSError):
            return all(stamp_of(place) == stamp for place, stamp in self.indexes)
        return False


class _Contents(msgspec.Struct, array_like=True):
    shards: list[Shard]
    folders: list[tuple[bytes, Stamp | None]]  # while these hold, no index has been written or removed


class Catalogue:
    def __init__(self, path: Path) -> None:
        """Raises `OSError` or `ValueError` unless it is whole."""
        self.file = file = OpenFile(path, str(path), ahead=False)
        stop = file.size - _FOOTER.size
        length, checksum = _FOOTER.unpack(os.pread(file.fd, _FOOTER.size, stop).ljust(_FOOTER.size))
        if length > stop or xxh3_64_intdigest(text := os.pread(file.fd, length, stop - length)) != checksum:
            raise ValueError("damaged")
        try:
            contents = msgspec.msgpack.decode(text, type=_Contents)
        except msgspec.DecodeError as error:
            raise ValueError from error
        self.shards, self._folders = contents.shards, contents.folders
        self.offsets = np.frombuffer(file.map(), "<u4", (stop - length) // 4)

    def offsets_of(self, shard: Shard) -> bytes | None:
        """None if they are damaged."""
        data = os.pread(self.file.fd, 4 * (shard.records + 1), 4 * shard.slot) if shard.slot >= 0 else b""
        return data if xxh3_64_intdigest(data) == shard.checksum else None

    def discard(self) -> None:
        with suppress(OSError):
            os.unlink(self.file.name)

    def still_true(self, paths: list[Path]) -> list[bool]:
        """For each shard. This is the one look at it."""
        is_quiet = all(visible_stamp(Path(os.fsdecode(it))) == stamp for it, stamp in self._folders)
        return [
            stamp_of(path) == shard.stamp and (is_quiet or shard.has_same_indexes)
            for path, shard in zip(paths, self.shards, strict=True)
        ]


def catalogued(
    paths: list[Path], options: Options, opener: Opener, progress: Progress | None, setting: object = None
) -> tuple[list[Shard], Catalogue | None]:
    """The files at these absolute paths, indexed if need be. `setting` is whatever else `opener` goes by."""
    subject = (__version__, VERSION, sorted(options.items()), setting, *map(str, paths))
    place = CATALOGUES.entry_for(subject)
    old, holds = open_catalogue(place), [False] * len(paths)
    if old and all(holds := old.still_true(paths)):
        return old.shards, old

    def read() -> Iterator[tuple[Shard, bytes]]:
        due = [path for path, is_true in zip(paths, holds, strict=True) if not is_true]
        sizes = [it.stat().st_size for it in due]
        fresh = map_files(partial(_read, opener, options), due, sizes, None, progress)
        for part, is_true in enumerate(holds):
            yield (
                (old.shards[part], old.offsets_of(old.shards[part]) or b"")
                if old and is_true
                else next(fresh)
            )
        next(fresh, None)

    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        # It quotes headers, so it is for its owner alone.
        with replacing(place, Access(os.geteuid(), os.getegid(), 0o600), durable=False) as out:
            shards = _write(out, read())
    except OSError:  # if the fault is not the cache folder's, it comes again
        return [shard for shard, _ in read()], None
    return shards, matching(open_catalogue(place), shards)


def open_catalogue(path: Path) -> Catalogue | None:
    with suppress(OSError, ValueError):
        return Catalogue(path)
    return None


def matching(catalogue: Catalogue | None, shards: list[Shard]) -> Catalogue | None:
    """Another process may have put its own in the place."""
    if not catalogue:
        return None
    pairs = zip(catalogue.shards, shards, strict=True)
    return (
        catalogue
        if all(b.slot < 0 or (a.slot, a.checksum) == (b.slot, b.checksum) for a, b in pairs)
        else None
    )


def _read(
    opener: Opener, options: Options, path: Path, _: int | None, progress: Progress | None
) -> tuple[Shard, bytes]:
    file = opener(path, options, progress)
    fits = file.header.records < _MOST_OFFSETS and not file.header.wraps
    offsets = file.offsets().astype("<u4").tobytes() if fits else b""
    shard = Shard.of(file)
    shard.notes = notes_of(file) if shard.is_table else None
    return shard, offsets


def _write(out: BinaryIO, each: Iterable[tuple[Shard, bytes]]) -> list[Shard]:
    shards = []
    for shard, offsets in each:
        shard.slot, shard.checksum = (out.tell() // 4, xxh3_64_intdigest(offsets)) if offsets else (-1, 0)
        out.write(offsets)
        shards.append(shard)
    places = {os.path.dirname(place) for it in shards for place, _ in it.indexes}
    folders = [(it, visible_stamp(Path(os.fsdecode(it)))) for it in places]
    if not all(it.has_same_indexes for it in shards):
        folders.append((b"/", None))  # which never holds
    text = msgspec.msgpack.encode(_Contents(shards, folders))
    out.write(text + _FOOTER.pack(len(text), xxh3_64_intdigest(text)))
    return shards
