"""One version of a container, and the bytes of its members: in place, or else unpacked once."""

import os
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from weakref import WeakValueDictionary

from gridtool.errors import DamageError, GridtoolError
from gridtool.io.compression import crc32, decompressed, least_size
from gridtool.io.containers.listing import SPARSE, STORED, Entry, list_entries
from gridtool.io.containers.suspects import Suspects
from gridtool.io.places import SourceFile
from gridtool.io.source import Buffer, ByteSource
from gridtool.io.space import ScratchFile, check_room, keep
from gridtool.lazy import cached_property
from gridtool.runtime.memory_cap import forks_that_fit
from gridtool.runtime.threads import for_each
from gridtool.sizes import GiB, KiB, MiB, format_size

# With all that is nested in it, a file may unpack to this many bytes plus this many times its size.
# Deflate reaches 1,032 times. The others go further, but only on fields that are all but constant.
FREE_BYTES, MOST_EXPANSION = 2 * GiB, 5_000
_DEEPEST = 8
# Comparing all of a zip's names takes a request for each such run of bytes. This many take a second or two.
_NAME_RUN_BYTES, _MOST_NAME_REQUESTS = 16 * KiB, 2_048

_in_use: WeakValueDictionary[object, "Archive"] = WeakValueDictionary()


class Archive:
    """A compressed file counts as an archive of one member. Use `open_archive`."""

    def __init__(self, file: SourceFile, kind: str, folder: Path, outer: "Archive | None") -> None:
        self.file, self.kind, self.folder, self.outer, self.name = file, kind, folder, outer, file.name
        self.depth: int = outer.depth + 1 if outer else 0
        if self.depth > _DEEPEST:
            raise GridtoolError(f"{self.name}: archives are nested more than {_DEEPEST} deep")
        self._found: dict[Entry, tuple[ScratchFile | None, range]] = {}
        self._locks: dict[tuple[int, Entry], threading.Lock] = {}
        self._unpacked_bytes: dict[int, int] = {}  # by thread, and only in the outermost
        self._spans: dict[str, range] = {}  # of the members whose headers have been checked

    def __reduce__(self) -> tuple[object, ...]:
        """A process that has it shares it. Any other unpacks what it comes to read."""
        return open_archive, (self.file, self.kind, self.folder, self.outer)

    @property
    def outermost(self) -> "Archive":
        return self.outer.outermost if self.outer else self

    @cached_property
    def entries(self) -> dict[str, Entry]:
        return list_entries(self.kind, self.file.open())

    @cached_property
    def folders(self) -> set[str]:
        return {key[:at] for key in self.entries for at, letter in enumerate(key) if letter == "/"}

    def name_of(self, key: str) -> str:
        return f"{self.name}/{key}" if key else self.name

    def locate(self, key: str) -> tuple[ByteSource, range]:
        """Where a member's plain bytes are. Each call checks that the container is still the same."""
        entry = self.entries[key]
        if (found := self._found.get(entry)) is None:
            # A fork may come while another thread holds the lock, so each process has its own.
            with self._locks.setdefault((os.getpid(), entry), threading.Lock()):
                found = self._found[entry] = self._found.get(entry) or self._unpack(key, entry)
        scratch, span = found
        self.file.check()
        return scratch or self.file.open(), span

    def read(self, key: str) -> bytes:
        """All of a member, checked, for one who reads it once and so has no use for a scratch copy."""
        entry, file, name = self.entries[key], self.file.open(), self.name_of(key)
        span = entry.span(file, name)
        if entry.method == STORED:
            data = bytes(file.read(span.start, len(span))) if span else b""
            self._check(key, [data])
        else:
            data = b"".join(self._checked(self._expanded(file, entry, span, name), entry, name))
        self.file.check()
        return data

    def check_stored(self, key: str) -> None:
        """Hold a member that is read in place to the zip's checksum, wherever the zip is."""
        file, span = self.locate(key)
        if self.file.place.latency_s:
            self._check(key, self._blocks(file, span))

    def check_absent(self, key: str) -> None:
        """A member of a zip may only seem absent, because its name in the directory is damaged."""
        if self.kind != "zip" or len(self._spans) == len(self.entries):
            return
        place = self.file.place
        is_chunk = key[-1:].isdigit()  # other keys are looked for in vain whenever a store is opened
        in_full = is_chunk and (not place.latency_s or self._name_requests <= _MOST_NAME_REQUESTS)
        keys = self.entries if in_full else self._suspects.of(key)
        runs = self._neighbours(it for it in keys if it not in self._spans)
        for_each(self._check_names, runs, place.requests_at_once)

    def _neighbours(self, keys: Iterable[str]) -> list[list[str]]:
        """In runs whose headers are worth reading at once."""
        runs: dict[int, list[str]] = {}
        for key in keys:
            runs.setdefault(self.entries[key].offset // _NAME_RUN_BYTES, []).append(key)
        return list(runs.values())

    def _check_names(self, keys: list[str]) -> None:
        file, entries = self.file.open(), [self.entries[key] for key in keys]
        start = min(it.offset for it in entries)
        run = memoryview(file.read(start, max(it.offset + it.header_bytes for it in entries) - start))
        for key, entry in zip(keys, entries, strict=True):
            self._spans[key] = entry.span(file, self.name_of(key), run[entry.offset - start :])

    @cached_property
    def _name_requests(self) -> int:
        return len(self._neighbours(self.entries))

    @cached_property
    def _suspects(self) -> Suspects:
        return Suspects(self.entries)

    def _span(self, key: str) -> range:
        if key not in self._spans:
            self._spans[key] = self.entries[key].span(self.file.open(), self.name_of(key))
        return self._spans[key]

    def check_read(self, key: str, data: Buffer) -> None:
        """A remote member is not fetched only to be checked, but here is all of it."""
        if self.file.place.latency_s:
            self._check(key, [data])

    def _check(self, key: str, blocks: Iterable[Buffer]) -> None:
        if (entry := self.entries[key]).method == STORED and entry.crc is not None:
            for _ in self._checked(blocks, entry, self.name_of(key)):
                pass

    def needed_bytes(self, keys: Iterable[str]) -> int:
        """The least room that these members will take."""
        entries = {self.entries[key] for key in keys}
        packed = (it for it in entries if it.method != STORED and not it.refusal and it not in self._found)
        return sum(least_size(it.method, self.file.open()) if it.size is None else it.size for it in packed)

    def check_expansion(self, more_bytes: int, name: str) -> None:
        root = self.outermost
        limit = FREE_BYTES + MOST_EXPANSION * root.file.stamp.size
        if sum(list(root._unpacked_bytes.values())) + more_bytes > limit:
            raise GridtoolError(
                f"{name} unpacks past the limit of {format_size(limit)} ({format_size(FREE_BYTES)} plus "
                f"{MOST_EXPANSION:,} times the size of {root.name}); if you trust it, unpack it yourself"
            )

    def _unpack(self, key: str, entry: Entry) -> tuple[ScratchFile | None, range]:
        file, name = self.file.open(), self.name_of(key)
        if entry.refusal:
            raise GridtoolError(f"{name} {entry.refusal}")
        span = self._span(key)
        if entry.method == STORED:
            if not self.file.place.latency_s:
                self._check(key, self._blocks(file, span))
            return None, span
        if self.outer:
            file.read(0, 0)  # so that it is unpacked before this one is begun
        blocks = self._expanded(file, entry, span, name)
        # A worker on another machine may not have the folder.
        folder = self.folder if os.access(self.folder, os.W_OK) else Path(tempfile.gettempdir())
        return keep(self._counted(self._checked(blocks, entry, name), name), folder, name)

    def _expanded(self, file: ByteSource, entry: Entry, span: range, name: str) -> Iterator[Buffer]:
        if entry.method == SPARSE:
            return self._with_holes(file, entry)
        return decompressed(entry.method, file, name, span, self._read_bytes)

    @property
    def _read_bytes(self) -> int:
        return 4 * MiB if self.file.place.latency_s else MiB // 2

    def _blocks(self, file: ByteSource, span: range) -> Iterator[Buffer]:
        return (file.read(at, min(self._read_bytes, span.stop - at)) for at in span[:: self._read_bytes])

    def _with_holes(self, file: ByteSource, entry: Entry) -> Iterator[Buffer]:
        at, done = entry.offset, 0
        for start, length in (*(run for run in entry.runs if run[1]), (entry.length, 0)):
            yield from (bytes(min(MiB, start - zero)) for zero in range(done, start, MiB))
            yield from self._blocks(file, range(at, at + length))
            at, done = at + length, start + length

    def _checked(self, blocks: Iterable[Buffer], entry: Entry, name: str) -> Iterator[Buffer]:
        size = crc = 0
        for block in blocks:
            size += len(block)
            if entry.size is not None and size > entry.size:
                break
            crc = crc if entry.crc is None else crc32(block, crc)
            yield block
        if entry.size not in (None, size) or entry.crc not in (None, crc):
            raise DamageError(f"{name} is damaged: it does not match the size and checksum in the archive")

    def _counted(self, blocks: Iterable[Buffer], name: str) -> Iterator[Buffer]:
        counts, thread = self.outermost._unpacked_bytes, threading.get_ident()
        for block in blocks:
            self.check_expansion(len(block), name)
            counts[thread] = counts.get(thread, 0) + len(block)
            yield block


def open_archive(file: SourceFile, kind: str, folder: Path, outer: Archive | None) -> Archive:
    """The same object for as long as anything uses this version of the file. `folder` is for scratch."""
    key = file.path or file.name, file.stamp, outer
    return _in_use.get(key) or _in_use.setdefault(key, Archive(file, kind, folder, outer))


def unpack_all(wanted: Sequence[tuple[Archive, list[str]]], in_full: bool, workers: int | None) -> None:
    """Make these members of these archives ready, on all cores. `in_full` checks the stored ones too."""
    if not wanted:
        return
    first, needs = wanted[0][0], [archive.needed_bytes(keys) for archive, keys in wanted]
    for (archive, _), nbytes in zip(wanted, needs, strict=True):
        archive.check_expansion(nbytes, archive.name)
    if any(needs):
        others = f" and {len(wanted) - 1:,} more" if len(wanted) > 1 else ""
        check_room(first.folder, sum(needs), first.name + others)

    def make_ready(member: tuple[Archive, str]) -> None:
        archive, key = member
        if archive.entries[key].method != STORED:
            archive.locate(key)
        elif in_full:
            archive.check_stored(key)

    members = [(archive, key) for archive, keys in wanted for key in keys if not archive.entries[key].refusal]
    # A decompressor's window may take as much memory as a process does.
    for_each(make_ready, members, max(1, forks_that_fit(workers or first.file.place.workers)))
