"""Text that cannot be read by position: it is decoded once, and from then on read from frames."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from gridtool.cache.sidecars import in_cache, index_access, places_for
from gridtool.errors import DamageError, GridtoolError
from gridtool.io.atomic import replacing
from gridtool.io.lock import clear_lock_beside, lock_beside, locked
from gridtool.io.paths import PathLike
from gridtool.io.source import Buffer, ByteSource, Location
from gridtool.io.stamp import stamp_of, visible_stamp
from gridtool.runtime.machine import keep_scratch_memory
from gridtool.runtime.threads import Progress, for_each
from gridtool.sizes import GiB, MiB, format_size
from gridtool.text.file import StoredStamp, TextFile, default_workers, full_hash
from gridtool.text.frames import TAG, Frames, write_frames
from gridtool.text.gidx import TextIndex
from gridtool.text.remote import RemoteFile
from gridtool.text.streams import Form, decoded, form_of, suffix_of

# A few hostile bytes can decode to more than any disk or memory holds.
MOST_LINE_BYTES = 256 * MiB
MOST_EXPANSION = 500
ALWAYS_ALLOWED_BYTES = 1 * GiB

_GROUP = 32  # records or frames that are inflated in one call
_GROUPS_AT_ONCE = 32  # whose frames wait in memory
_KEPT_BYTES = 16 * MiB
_HASH_BLOCK_BYTES = 4 * MiB  # part of the format

T = TypeVar("T")
Origin = tuple[TextFile, Form]  # what a `FramedFile` is made of


def open_file(path: Location, index_dir: PathLike | None = None, format: str | None = None) -> TextFile:
    """The text in a file, whatever its form. `format` is the one that the user named, if any."""
    file = _as_it_is(path, Path(index_dir) if index_dir else None)
    form = form_of(file.source, format)
    if form.holds == "JSON array" and not format and (format := _remembered_format(file)):
        form = form_of(file.source, format)
    file.suffix = suffix_of(file.source, form)
    return file if form == Form() and isinstance(path, Path) else FramedFile(file, form)


def _as_it_is(path: Location, index_dir: Path | None) -> TextFile:
    return TextFile(path, index_dir) if isinstance(path, Path) else RemoteFile(path, index_dir)


def _remembered_format(file: TextFile) -> str | None:
    for place in places_for(file.absolute_path, file.index_dir):
        with suppress(DamageError, OSError):
            return TextIndex(place).header.remembered.get("format")
    return None


class FramedFile(TextFile):
    """Stands in for a file's decoded text, once `prepare` has found or built the frames.

    Its stamp is that of the text, so an index of offsets holds for as long as the frames hold the same text.
    """

    is_framed = True

    def __init__(self, packed: TextFile, form: Form) -> None:
        vars(self).update(vars(packed))
        self.packed, self.form, self._is_converted = packed, form, form.holds != "text"
        self.frames: Frames | None = None
        self._writes = self._is_private = False
        self.fresh_text = bytearray()  # the start of what was just decoded, for the scan that follows
        self._last = -1, memoryview(b"")

    def prepare(
        self,
        writes: bool = True,
        thorough: bool = False,
        workers: int | None = None,
        progress: Progress | None = None,
        private: bool = False,
    ) -> str:
        """Look for frames that hold, and if it `writes`, build them. Returns what there was at first."""
        self._writes, self._is_private = writes, private
        home = next(self._places())
        before = visible_stamp(home)
        status = self._find(thorough, workers)
        if writes and status != "current":
            home.parent.mkdir(parents=True, exist_ok=True)
            with locked(lock_beside(home), home) as lock:
                if visible_stamp(home) != before and self._find(thorough, workers) == "current":
                    return "current"
                keep_scratch_memory()
                kept = bytearray()
                # What a power cut leaves of it fails its checksums, and is built again.
                with replacing(home, index_access(self.absolute_path, home), lock, durable=False) as out:
                    source_hash, pieces = self._source_hash(workers), _keeping(self._pieces(progress), kept)
                    write_frames(
                        out,
                        pieces,
                        self.packed.stamp,
                        source_hash,
                        self._is_converted,
                        workers or default_workers(),
                    )
                    self.packed.require_unwritten()
                self._use(Frames(home))
                self.fresh_text = kept
        elif writes:
            clear_lock_beside(home)
        return status

    def is_of_these_bytes(self, workers: int | None = None) -> bool:
        return self.frames is not None and self.frames.header.source_hash == self._source_hash(workers)

    def require_unchanged(self) -> None:
        """The source may have been touched, or have grown, if the bytes that were decoded are still there."""
        stamp = self.seen if isinstance(self.packed, RemoteFile) else stamp_of(self.location)
        if stamp != self.seen:
            if not (stamp and stamp.inode == self.seen.inode and self.is_of_these_bytes()):
                raise self.changed()
            self.seen = stamp

    def require_unwritten(self) -> None:
        self.require_unchanged()

    def read(self, start: int, stop: int) -> bytes:
        return b"".join(_parts(start, min(stop, self.size), self._frame_bytes, self._text))

    def read_into(self, offset: int, buffer: Buffer) -> None:
        rest, step = memoryview(buffer), self._frame_bytes
        stop = offset + len(rest)
        if stop <= len(self.fresh_text):
            rest[:] = memoryview(self.fresh_text)[offset:stop]
            return
        numbers = range(offset // step, -(-stop // step))
        groups = (list(numbers[first : first + _GROUP]) for first in range(0, len(numbers), _GROUP))
        texts = chain.from_iterable(map(self._texts, groups))
        for part in _parts(offset, stop, step, lambda _: next(texts)):
            rest[: len(part)] = part
            rest = rest[len(part) :]

    def gather(self, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> bytes:
        order = starts.argsort()  # so that a frame is inflated once
        spans = list(zip(starts[order].tolist(), stops[order].tolist(), strict=True))
        records = self._mending(lambda frames: _records(frames, spans))
        return b"".join([records[place] for place in order.argsort().tolist()])

    def sweep(self, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> bytes:
        return self.gather(starts, stops)

    def _text(self, number: int) -> memoryview:
        known, text = self._last
        if known != number:
            self._last = _, text = number, self._texts([number])[0]
        return text

    def _texts(self, numbers: list[int]) -> list[memoryview]:
        return self._mending(lambda frames: frames.texts(numbers))

    def _mending(self, read: Callable[[Frames], T]) -> T:
        """If the frames prove damaged, build them anew and read again."""
        assert self.frames
        try:
            return read(self.frames)
        except DamageError:
            if not self._writes:
                raise
        self.require_unchanged()
        again = FramedFile(_as_it_is(self.absolute_path, self.index_dir), self.form)
        again.prepare(thorough=True, private=self._is_private)
        if not again.frames or again.stamp != self.stamp:
            raise self.changed()
        self.frames = again.frames
        return read(self.frames)

    def _places(self) -> Iterator[Path]:
        if self._is_private and not self.index_dir:  # as for `Indexer`
            yield in_cache(self.absolute_path, TAG)
        yield from places_for(self.absolute_path, self.index_dir, TAG)

    def _find(self, thorough: bool, workers: int | None) -> str:
        status, stamp = "missing", self.packed.stamp
        for place in self._places():
            try:
                frames = Frames(place)
                status, header = "stale", frames.header
                is_retimed = header.stamp != stamp
                if (header.source_bytes, header.is_converted) != (stamp.size, self._is_converted) or (
                    is_retimed and header.source_hash != self._source_hash(workers)
                ):
                    continue
                if thorough:
                    frames.check()
                if is_retimed and self._writes:
                    self._retime(frames)
                self._use(frames)
                return "current"
            except DamageError:
                status = "damaged"
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                pass
        return status

    def _retime(self, frames: Frames) -> None:
        """So that the next open needs no hash. A header torn by this fails its checksum."""
        stamp, path = self.packed.stamp, frames.path
        header = frames.header._replace(modified_ns=stamp.modified_ns, changed_ns=stamp.changed_ns)
        self.packed.require_unwritten()
        with suppress(OSError), path.open("r+b") as file:
            if file.read(len(header.packed())) == frames.header.packed():
                file.seek(0)
                file.write(header.packed())

    def _use(self, frames: Frames) -> None:
        header = frames.header
        self.frames, self.size, self._frame_bytes = frames, header.text_bytes, header.frame_bytes
        self.stamp = StoredStamp(header.text_bytes, *divmod(header.text_hash, 1 << 32))

    def _source_hash(self, workers: int | None) -> bytes:
        if isinstance(self.packed, RemoteFile):
            return self.packed.tag
        return bytes.fromhex(full_hash(self.packed, _HASH_BLOCK_BYTES, workers))

    def _pieces(self, progress: Progress | None) -> Iterator[bytes]:
        source = _Watched(self.packed.source, progress) if progress else self.packed.source
        pieces = decoded(source, form=self.form)
        assert pieces is not None
        return within_limits(pieces, self.path, self.packed.size)


def _keeping(pieces: Iterable[bytes], kept: bytearray) -> Iterator[bytes]:
    for piece in pieces:
        if len(kept) < _KEPT_BYTES:
            kept += piece
        yield piece


def _parts(start: int, stop: int, step: int, text_of: Callable[[int], memoryview]) -> Iterator[memoryview]:
    while start < stop:
        number, skip = divmod(start, step)
        text = text_of(number)
        yield text[skip : skip + stop - start]
        start += len(text) - skip


def _records(frames: Frames, spans: list[tuple[int, int]]) -> list[bytes]:
    """This thread reads, and then all inflate. If they all read, they would queue after every read."""
    keep_scratch_memory()
    step = frames.header.frame_bytes
    records = [b""] * len(spans)

    def fetch(first: int) -> tuple[int, list[int], list[bytes]]:
        group = spans[first : first + _GROUP]
        numbers = list({it for start, stop in group for it in range(start // step, (stop - 1) // step + 1)})
        return first, numbers, frames.stored(numbers)

    def cut(fetched: tuple[int, list[int], list[bytes]]) -> None:
        first, numbers, stored = fetched
        group = slice(first, first + _GROUP)
        text_of = dict(zip(numbers, frames.inflate(numbers, stored), strict=True)).__getitem__
        records[group] = [b"".join(_parts(start, stop, step, text_of)) for start, stop in spans[group]]

    firsts = range(0, len(spans), _GROUP)
    for at in range(0, len(firsts), _GROUPS_AT_ONCE):
        for_each(cut, list(map(fetch, firsts[at : at + _GROUPS_AT_ONCE])), default_workers())
    return records


class _Watched(ByteSource):
    """Reports how much of a source has been read."""

    def __init__(self, source: ByteSource, progress: Progress) -> None:
        self.name, self.size, self.stamp = source.name, source.size, source.stamp
        self._source, self._progress, self._done = source, progress, 0

    def read(self, offset: int, length: int) -> Buffer:
        self._done = min(self._done + length, self.size)
        self._progress(self._done, self.size)
        return self._source.read(offset, length)


def check_record_size(nbytes: int, name: object) -> None:
    if nbytes > MOST_LINE_BYTES:
        raise GridtoolError(
            f"{name}: has a record of more than {format_size(MOST_LINE_BYTES)}; "
            "if that is meant, decompress the file first"
        )


def within_limits(pieces: Iterable[bytes], name: object, source_bytes: int) -> Iterator[bytes]:
    most, total, line = max(ALWAYS_ALLOWED_BYTES, MOST_EXPANSION * source_bytes), 0, 0
    for piece in pieces:
        total += len(piece)
        end = b"\n" if b"\n" in piece else b"\r"
        first = piece.find(end)
        line += len(piece) if first < 0 else first
        check_record_size(line, name)
        if total > most:
            raise GridtoolError(
                f"{name}: expands to more than {MOST_EXPANSION} times its size; "
                "if that is meant, decompress the file first"
            )
        if first >= 0:
            line = len(piece) - piece.rfind(end) - 1
        yield piece
