"""Reading a file as it was when a dataset opened it, while more is written at its end."""

from collections.abc import Iterable
from contextlib import suppress
from math import gcd
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from gridtool.errors import DamageError
from gridtool.io.stamp import Stamp, stamp_of
from gridtool.sizes import KiB
from gridtool.text.file import BlockPass, TextFile, full_hash
from gridtool.text.gidx import Header, IndexWriter, TextIndex
from gridtool.text.growth import scan, splits_alike

Numbers = NDArray[np.int64]
Ranges = Iterable[tuple[int | np.int64, int | np.int64]]

_PIECE_BYTES = 16 * KiB
_MOST_PIECES = 1 << 20
_MOST_KEPT = 16

# By the text's hash, so that a busy shard that is closed and opened again is not hashed again.
_kept: dict[tuple[str, int], NDArray[np.uint64]] = {}


class Watch:
    """Tells whether bytes that were just read are still those that `header` describes.

    The first growth has the whole file hashed, also in small pieces. After that a read checks only the
    pieces that it lies in, until the file has been quiet for long enough to pay for another whole hash.
    """

    def __init__(self, file: TextFile, header: Header) -> None:
        self._file, self._header = file, header
        self._piece = gcd(
            header.block_bytes, max(_PIECE_BYTES, 1 << (file.size // _MOST_PIECES).bit_length())
        )
        self._key = header.full_hash, self._piece
        self._digests = _kept.get(self._key) if file.source.size > file.size else None
        self._last: Stamp | None = None
        self._spent = 0  # bytes checked since the stamp was `_last`

    def require(self, ranges: Ranges) -> None:
        file, piece = self._file, self._piece
        if file.is_framed:
            file.require_unwritten()
            return
        stamp = stamp_of(file.location)
        if stamp == file.seen:
            return
        if not stamp or stamp.size < file.size or stamp.inode != file.seen.inode:
            raise file.changed()
        if stamp != self._last:
            self._last, self._spent = stamp, 0
        pieces = {it for start, stop in ranges for it in range(start // piece, -(-stop // piece))}
        self._spent += len(pieces) * piece
        if (digests := self._digests) is None or self._spent >= file.size:
            self._require_all(stamp)
        elif any(xxh3_64_intdigest(file.read(it * piece, (it + 1) * piece)) != digests[it] for it in pieces):
            raise file.changed()

    def _require_all(self, stamp: Stamp) -> None:
        file, piece = self._file, self._piece
        has_grown = stamp.size > file.size  # `touch`, `chmod` and `ln` change the times alone

        def hash_pieces(_: int, block: memoryview) -> NDArray[np.uint64]:
            starts = range(0, len(block) * has_grown, piece)
            return np.array([xxh3_64_intdigest(block[at : at + piece]) for at in starts], np.uint64)

        blocks = BlockPass(file, self._header.block_bytes)
        digests = np.concatenate([np.empty(0, np.uint64), *blocks.map(hash_pieces)])
        if blocks.full_hash() != self._header.full_hash:
            raise file.changed()
        self._digests = digests if has_grown else None
        if has_grown:
            if len(_kept) >= _MOST_KEPT:
                _kept.clear()
            _kept[self._key] = digests
        file.adopt(stamp)


class EarlierIndex:
    """The records that `header` describes, from an index that may go on past them."""

    def __init__(self, index: TextIndex, header: Header) -> None:
        self._index, self.header = index, header
        self.path, self.release = index.path, index.release

    def span(self, number: int) -> tuple[int, int]:
        start, stop = self._index.span(number)
        return start, self.header.dialect.stop if number == self.header.records - 1 else stop

    def spans(self, numbers: Numbers) -> tuple[Numbers, Numbers]:
        starts, stops = self._index.spans(numbers)
        stops[numbers == self.header.records - 1] = self.header.dialect.stop
        return starts, stops


def earlier_index(file: TextFile, header: Header, places: Iterable[Path], thorough: bool) -> EarlierIndex:
    """The offsets of the records that `header` describes, though `file` has grown since."""
    for place in places:
        with suppress(DamageError, OSError):
            if _covers(index := TextIndex(place), header, file) and (not thorough or index.is_sound()):
                return EarlierIndex(index, header)
    # The stored index belongs to the file as it is now, so this one is not kept.
    file = file.up_to(header.stamp.size)
    with NamedTemporaryFile() as out:
        writer, blocks = IndexWriter(out.file, header), BlockPass(file, header.block_bytes)  # type: ignore[arg-type]
        for starts in scan(file, header.dialect, blocks):
            writer.add(starts.offsets)
        if blocks.full_hash() != header.full_hash:
            raise file.changed()
        writer.finish(header.full_hash, header.skipped)
        out.flush()
        return EarlierIndex(TextIndex(Path(out.name)), header)


def _covers(index: TextIndex, header: Header, file: TextFile) -> bool:
    stored = index.header
    if not (index.whole and splits_alike(header.dialect, stored.dialect)):
        return False
    if stored.full_hash == header.full_hash:
        return True
    # Another's offsets are right only if it, too, was made from these bytes.
    return (
        header.stamp.size <= stored.stamp.size <= file.size
        and header.records <= stored.records
        and (
            stored.stamp == file.stamp
            or full_hash(file.up_to(stored.stamp.size), stored.block_bytes) == stored.full_hash
        )
        and full_hash(file.up_to(header.stamp.size), header.block_bytes) == header.full_hash
    )
