"""Finding a file's index, judging whether it still holds, and building it when it does not."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Unpack

from xxhash import xxh3_128_hexdigest

from gridtool.cache.sidecars import in_cache, index_access, places_for
from gridtool.errors import DamageError, GridtoolError
from gridtool.io.atomic import replacing
from gridtool.io.lock import Lock, clear_lock_beside, lock_beside, locked
from gridtool.io.paths import PathLike, Paths
from gridtool.io.places import location
from gridtool.io.source import Location
from gridtool.io.stamp import visible_stamp
from gridtool.lazy import cached_property
from gridtool.options import check_least
from gridtool.runtime.machine import keep_scratch_memory
from gridtool.runtime.threads import Progress
from gridtool.sizes import MiB
from gridtool.store.typed import Json
from gridtool.text.dialect import (
    Dialect,
    DialectOptions,
    Options,
    find_format,
    given,
    merged,
)
from gridtool.text.fields import ALIGNED
from gridtool.text.file import BlockPass, TextFile, full_hash
from gridtool.text.folders import with_folders_opened
from gridtool.text.framed import FramedFile, open_file
from gridtool.text.gidx import SUFFIX, Header, IndexWriter, TextIndex
from gridtool.text.growth import GROWN, Growth, find_growth, scan
from gridtool.text.layout import infer_dialect
from gridtool.text.many import map_locations
from gridtool.text.notes import notes_on
from gridtool.text.table_scanner import EscapedQuotesError, LooseQuotesError

# Threads queue for the interpreter between NumPy calls, so 4 MiB blocks scan a third faster than 2 MiB ones.
BLOCK_BYTES = 4 * MiB
# Short lines get small blocks, since their offsets take more memory than their text.
_SHORT_LINE_BYTES = 16
_SHORT_LINE_BLOCK_BYTES = 1 * MiB


def index(
    files: Paths,
    *,
    check: bool = False,
    workers: int | None = None,
    progress: Progress | None = None,
    index_dir: PathLike | None = None,
    **dialect: Unpack[DialectOptions],
) -> Json:
    """Index each file that needs it, and return `{"files": [...]}`, each entry as `describe_text` gives.

    An entry's `status` is `built`, `extended`, `rebuilt` or `current`. With `check` nothing is written,
    and it is `current`, `missing`, `stale` or `damaged`.
    """
    check_least(1, workers=workers)
    notes: list[str] = []
    paths = text_paths(files, notes)
    job = partial(_index_file, given(**dialect), check, index_dir, len(paths) > 1)
    entries = list(map_locations(job, paths, workers, progress))
    return {"files": entries} | ({"notes": notes} if notes else {})


def _index_file(
    options: Options,
    check: bool,
    index_dir: PathLike | None,
    is_one_of_many: bool,
    path: Location,
    workers: int | None,
    progress: Progress | None,
) -> Json:
    file = open_file(path, index_dir, options.get("format"))
    indexer = Indexer(file, options, True, True, workers, progress, is_one_of_many=is_one_of_many)
    return _describe(file, indexer.inspect() if check else indexer.ensure())


def describe_text(path: PathLike | Location, index_dir: PathLike | None = None) -> Json:
    """A text file and its index as JSON values. Writes nothing; without a current index, counts are None."""
    file = open_file(location(path), index_dir)
    return _describe(file, Indexer(file, {}).inspect())


def find_fault(
    path: Location,
    workers: int | None = None,
    progress: Progress | None = None,
    index_dir: PathLike | None = None,
) -> str | None:
    """What is wrong with an indexed file, after reading all of it and of its index. Writes nothing."""
    file = open_file(path, index_dir)
    indexer = Indexer(file, {}, thorough=True, workers=workers, progress=progress)
    found = indexer.inspect()
    if found.growth:
        return f"it {GROWN}"
    if not (stored := found.index or found.outdated):
        return f"the index is {found.status}; `gridtool index` builds it"
    # With other times, the file was hashed just now.
    is_other = isinstance(file, FramedFile) and not file.is_of_these_bytes(workers)
    if is_other or (stored.header.stamp == file.stamp and not indexer.has_hash_of(stored.header)):
        return (
            f"its bytes are not those that were indexed; restore it, or delete {_frames(file) or stored.path}"
        )
    return None


def text_paths(files: Paths, notes: list[str] | None = None) -> list[Location]:
    """The files meant, without the indexes that a glob such as `data/*` also matches.

    A folder stands for the text files below it, and what it leaves out is added to `notes`.
    """
    found = with_folders_opened(files, [] if notes is None else notes)
    if paths := [path for path in found if path.suffix != SUFFIX]:
        return paths
    raise GridtoolError(f"{found[0]}: is an index; name the text file that it belongs to")


@dataclass(frozen=True)
class Finding:
    status: str
    wanted: Header  # what an index of the file as it is now would begin with
    index: TextIndex | None = None  # one that holds the right offsets
    outdated: TextIndex | None = None  # one of the same table, split by the rules of an earlier release
    growth: Growth | None = None  # one of the file before it grew


@dataclass(frozen=True)
class Indexer:
    file: TextFile
    options: Options
    remembers: bool = False  # keep the options for later calls; a read's hold for that read alone
    thorough: bool = False  # check every page of the index now, instead of at its first use
    workers: int | None = None
    progress: Progress | None = None
    private: bool = False  # write only to the cache folder, to an index that remembers no options
    is_one_of_many: bool = False

    def inspect(self) -> Finding:
        """Judge the file's index, changing nothing."""
        if isinstance(file := self.file, FramedFile) and not file.frames:
            status = file.prepare(False, self.thorough, self.workers, private=self.private)
            if not file.frames:  # only decoding would tell the dialect
                unknown = Dialect(find_format(file, self.options), "utf-8", "\n", 0, 0)
                return Finding(status, Header(self.options, unknown, file.stamp, "", BLOCK_BYTES))
        status, stored, outdated = "missing", [], None
        for place in (places := self.places):
            try:
                stored.append(TextIndex(place))
            except DamageError:
                status = "damaged"
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                pass
        private = places[0] if self.private else None
        remembered = next((it.header.remembered for it in stored if it.path != private), {})
        format, options = merged(self.file, remembered, self.options)
        sample = self.file.sample()
        has_short_lines = self.file.size > _SHORT_LINE_BLOCK_BYTES and (
            max(map(sample.count, b"\n\r")) * _SHORT_LINE_BYTES > len(sample)
        )
        block_bytes = min(BLOCK_BYTES, _SHORT_LINE_BLOCK_BYTES) if has_short_lines else BLOCK_BYTES
        sample_hash, inferred = xxh3_128_hexdigest(sample), cache(lambda: infer_dialect(self.file, options))
        kept = options if self.remembers else remembered

        def describe(dialect: Dialect) -> Header:
            return Header(options, dialect, self.file.stamp, sample_hash, block_bytes, kept)

        for candidate in stored:
            header = candidate.header
            if not (candidate.is_sound() if self.thorough else candidate.whole):
                status = "damaged"
                continue
            status = "stale"
            is_alike = (header.stamp.size, header.sample_hash) == (self.file.size, sample_hash)
            if not (is_alike and (header.stamp == self.file.stamp or self.has_hash_of(header))):
                continue
            # The same bytes and options need no second inference.
            is_same = (header.options | {"format": header.dialect.format}) == (options | {"format": format})
            if candidate.is_outdated:
                outdated = candidate if is_same else outdated
            elif is_same or header.dialect == inferred():
                return Finding("current", describe(header.dialect), candidate)
        growths = (find_growth(self.file, it, self.workers, self.progress) for it in stored)
        if growth := next(filter(None, growths), None):
            return Finding(status, describe(infer_dialect(self.file, options, growth.resume)), growth=growth)
        return Finding(status, describe(inferred()), outdated=outdated)

    def ensure(self) -> Finding:
        """The file's index, built if need be. Of many processes, one builds it and the others wait."""
        if isinstance(file := self.file, FramedFile) and not file.frames:
            status = file.prepare(True, self.thorough, self.workers, self.progress, self.private)
            if status != "current":
                found = replace(self, progress=None).ensure()
                file.fresh_text = bytearray()
                return replace(found, status="built" if status == "missing" else "rebuilt")
        home = self.places[0]
        before = visible_stamp(home)
        found = self.inspect()
        if self._needs_no_writing(found):
            clear_lock_beside(home)
            return found
        if not found.index and self._would_displace_another():
            with suppress(OSError):  # with no cache folder to write to, it must
                return replace(self, private=True).ensure()
        try:
            return self._write_in_turn(home, found, before)
        except OSError as error:
            # In a folder such as /tmp, what another user's killed run left cannot be removed.
            if isinstance(error, PermissionError) and not (self.private or self.remembers):
                return replace(self, private=True).ensure()
            if self.remembers or not found.outdated:
                raise
            return replace(found, index=found.outdated)  # with nowhere to write, it serves as it did

    def open(self) -> TextIndex:
        index = self.ensure().index
        assert index
        return index

    def _write_in_turn(self, home: Path, found: Finding, before: object) -> Finding:
        home.parent.mkdir(parents=True, exist_ok=True)
        # A small file is scanned twice sooner than it is locked, and such an index holds nothing to lose.
        is_slight = self.is_one_of_many and found.status == "missing" and self.file.source.size <= BLOCK_BYTES
        is_slight = is_slight and not found.wanted.remembered
        with nullcontext() if is_slight else locked(lock_beside(home), home) as lock:
            # Another process may have indexed more of a growing file than this one has seen.
            if visible_stamp(home) != before or (found.status == "stale" and not found.growth):
                is_news = self.file.catch_up() or visible_stamp(home) != before
                if is_news and self._needs_no_writing(found := self.inspect()):
                    return found
            options = found.wanted.options
            while True:  # each of these turns off the check that raised it
                try:
                    return self._write(home, found, lock)
                except EscapedQuotesError:
                    dialect = infer_dialect(self.file, options | {"escape": "\\"})
                except LooseQuotesError:
                    dialect = infer_dialect(self.file, options | {"quotes": False})
                found = replace(found, wanted=replace(found.wanted, dialect=dialect))

    def _would_displace_another(self) -> bool:
        """Whether this is a read with options of its own, of a file whose index suits reads without."""
        if self.options and not (self.remembers or self.private):
            with suppress(GridtoolError):
                return replace(self, options={}).inspect().index is not None
        return False

    @cached_property
    def places(self) -> list[Path]:
        path = self.file.absolute_path
        places = list(places_for(path, self.file.index_dir))
        if not self.private:
            return places
        folder = self.file.index_dir
        return [next(places_for(path, folder, ".private")) if folder else in_cache(path, ".private"), *places]

    def _needs_no_writing(self, found: Finding) -> bool:
        if not found.index:
            return False
        stored, wanted = found.index.header, found.wanted
        is_borrowed = self.private and stored.options | {"format": "csv"} == wanted.options
        is_same = (stored.options, stored.remembered) == (wanted.options, wanted.remembered)
        return stored.stamp == wanted.stamp and (is_borrowed or is_same)

    def has_hash_of(self, stored: Header) -> bool:
        return stored.full_hash == full_hash(self.file, stored.block_bytes, self.workers, self.progress)

    def _write(self, home: Path, found: Finding, lock: Lock | None) -> Finding:
        old = found.index if found.index and found.index.is_sound() else None
        status = "current" if old else "built" if found.status == "missing" else "rebuilt"
        with replacing(home, index_access(self.file.absolute_path, home), lock, durable=bool(lock)) as out:
            if old:  # only the file's times or the options' spelling differ, and the next open needs no hash
                writer = IndexWriter(out, replace(found.wanted, block_bytes=old.header.block_bytes))
                for offsets in old.batches():
                    writer.add(offsets)
                writer.finish(old.header.full_hash, old.header.skipped)
            elif found.growth and found.growth.resume(found.wanted.dialect) is not None:
                status, writer = "extended", IndexWriter(out, found.wanted)
                keep_scratch_memory()
                found.growth.extend(self.file, found.wanted, writer, self.workers)
            else:
                self._scan(found.wanted, writer := IndexWriter(out, found.wanted))
            try:
                self.file.require_unwritten()
            except GridtoolError:  # only the bytes tell growth from an edit
                if self.file.is_framed or not self.has_hash_of(writer.header):
                    raise
        return Finding(status, found.wanted, TextIndex(home))

    def _scan(self, header: Header, writer: IndexWriter) -> None:
        blocks = BlockPass(self.file, header.block_bytes, self.workers, self.progress)
        keep_scratch_memory()
        skipped = 0
        for starts in scan(self.file, header.dialect, blocks):
            writer.add(starts.offsets)
            skipped += starts.skipped
        writer.finish(blocks.full_hash(), skipped)


def _frames(file: TextFile) -> Path | None:
    return file.frames.path if isinstance(file, FramedFile) and file.frames else None


def _describe(file: TextFile, found: Finding) -> Json:
    dialect, current = found.wanted.dialect, found.index
    table = dialect.table
    frames = file.frames if isinstance(file, FramedFile) else None
    grown = [f"{file.path}: {GROWN}"] if found.growth else []
    return {
        "path": str(file.path),
        "status": found.status,
        "records": current and current.header.records,
        "skipped": current and current.header.skipped,
        "bytes": file.source.size,
        "format": dialect.format,
        "encoding": dialect.encoding,
        "newline": dialect.newline,
        "delimiter": table and ("space" if table.delimiter == ALIGNED else table.delimiter),
        "trailing_delimiter": table and table.trailing,
        "quotes": table and table.quoted,
        "escape": table and table.escape,
        "comment": table and table.comment,
        "comment_rows": table and table.comment_rows,
        "units": table and table.units_start is not None,
        "header": table and table.header_start is not None,
        "columns": table and table.columns,
        "title_rows": table and table.title_rows,
        "footer_rows": table and table.footer_rows,
        "index": current and str(current.path),
        "index_bytes": current and current.nbytes + (frames.nbytes if frames else 0),
        **({"frames": str(frames.path), "text_bytes": file.size} if frames else {}),
        "notes": notes_on(file.path, current.header) if current else grown,
    }
