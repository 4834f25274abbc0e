"""Text files as one dataset of records."""

import operator
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate, chain, count
from pathlib import Path
from typing import Any, Generic, Literal, SupportsIndex, TypeVar, Unpack, cast, overload

import numpy as np
from numpy.typing import NDArray

from gridtool.errors import GridtoolError
from gridtool.io.paths import PathLike, Paths
from gridtool.io.pool import Handles, indexed_files
from gridtool.io.source import Location
from gridtool.io.stamp import Sighting, changed_error, note, stamp_of
from gridtool.runtime.closing import Closing
from gridtool.runtime.machine import keep_scratch_memory
from gridtool.runtime.threads import Progress
from gridtool.sizes import KiB
from gridtool.text.catalogue import Catalogue, Shard, catalogued, matching, open_catalogue
from gridtool.text.dialect import DialectOptions, Options, given
from gridtool.text.doubts import HEADERLESS, headerless_shards, notes_of
from gridtool.text.file import default_workers
from gridtool.text.framed import Origin
from gridtool.text.gidx import Header
from gridtool.text.indexing import text_paths
from gridtool.text.many import map_locations
from gridtool.text.parsing import PARSERS, FloatRows, Parser
from gridtool.text.records import CopiedIndex, Numbers, RecordFile, as_lines
from gridtool.text.shard_maps import Gatherer

Record = TypeVar("Record")
Batch = TypeVar("Batch")

_FEWEST_CATALOGUED = 8  # fewer open in a few milliseconds, and stay open
_MOST_COPIED_RECORDS = 1 << 17  # more offsets take longer to copy than their index takes to open
_GROUP_BYTES = 64 * KiB  # of small files that are read in order as one batch


class ReadOptions(DialectOptions, total=False):
    progress: Progress | None
    index_dir: PathLike | None


@overload
def open_text(
    files: Paths, *, parse: None = None, **options: Unpack[ReadOptions]
) -> "Text[str, list[str]]": ...
@overload
def open_text(
    files: Paths, *, parse: Literal["numbers"], decimal: str | None = None, **options: Unpack[ReadOptions]
) -> "Text[NDArray[np.float32], NDArray[np.float32]]": ...
@overload
def open_text(files: Paths, *, parse: str, **options: Unpack[ReadOptions]) -> "Text[Any, Any]": ...
def open_text(
    files: Paths,
    *,
    parse: str | None = None,
    decimal: str | None = None,
    progress: Progress | None = None,
    index_dir: PathLike | None = None,
    **dialect: Unpack[DialectOptions],
) -> "Text[Any, Any]":
    """Files, globs or folders as one sequence of records. Files are indexed when they need it.

    A record is a `str` without its line ending, or what `parse` makes of it: "fields", "json" or "numbers".
    """
    if parse not in PARSERS:
        raise GridtoolError(f'parse takes "fields", "json" or "numbers", not {parse!r}')
    if decimal is not None and (decimal not in (".", ",") or parse != "numbers"):
        raise GridtoolError('decimal takes "." or ",", and needs parse="numbers"')
    left_out: list[str] = []
    paths = text_paths(files, left_out)
    return Text(paths, given(**dialect), parse, progress, decimal, index_dir, left_out)


class Text(Closing, Generic[Record, Batch]):
    """Records by number. Safe across threads, forks and pickling."""

    def __init__(
        self,
        paths: list[Location],
        options: Options,
        parse: str | None,
        progress: Progress | None,
        decimal: str | None,
        index_dir: PathLike | None = None,
        left_out: Iterable[str] = (),
    ) -> None:
        self.index_dir = index_dir = Path(index_dir).expanduser().absolute() if index_dir else None
        self.paths = [path.absolute() for path in paths]
        self.name = str(self.paths[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
        self._parse, self._decimal, self._left_out = parse, decimal, list(left_out)
        self._open: Handles[RecordFile] = Handles(indexed_files)
        self._headers: dict[int, Header] = {}
        self._parsers: dict[int, Parser] = {}
        self._catalogue: Catalogue | None = None
        self._gatherer: Gatherer | None = None
        self._cutters: dict[int, int] = {}  # for each style, the file that cuts and parses its records
        opener = partial(RecordFile, index_dir=index_dir)
        self._origins: dict[int, Origin | None] = {}
        self._local = [it for it in self.paths if isinstance(it, Path)]
        if len(self._local) < len(paths):
            files = map_locations(lambda path, _, bar: opener(path, options, bar), paths, None, progress)
            self._shards = [self._hold(part, file) for part, file in enumerate(files)]
        elif len(paths) >= _FEWEST_CATALOGUED:
            many = partial(opener, is_one_of_many=True)
            self._shards, self._catalogue = catalogued(self._local, options, many, progress, index_dir)
        else:
            self._shards = [self._hold(n, opener(path, options, progress)) for n, path in enumerate(paths)]
        self._headerless = headerless_shards([(it.names, it) for it in self._shards])
        if self._headerless:
            self._open, self._shards = Handles(indexed_files), list(self._shards)
        for part in self._headerless:
            self._shards[part] = self._hold(part, opener(paths[part], options | {"header": False}, progress))
        self._firsts = [0, *accumulate(shard.records for shard in self._shards)]
        self.first_numbers = np.array(self._firsts)  # of each file, and then the length
        self._styles = np.array([shard.style for shard in self._shards])
        self._filled = [part for part, shard in enumerate(self._shards) if shard.records] or [0]
        for part in self._filled if parse == "numbers" else ():
            self._parsers[part] = parser = FloatRows(self._part_in_passing(part), decimal)
            self._styles[part] += parser.decimal_comma
        self._plain_records = 0 if parse else self._firsts[1]
        if parse in ("fields", "numbers") and len(self._filled) > 1:
            self._require_same_columns()

    @property
    def notes(self) -> list[str]:
        """Of each table, what was skipped, and which records may not be data."""
        notes, first = self._left_out + [f"{self.paths[n]}: {HEADERLESS}" for n in self._headerless], None
        for part, shard in enumerate(self._shards):
            if shard.is_table:
                notes += notes_of(self.record_file(part)) if shard.notes is None else shard.notes
                first = part if first is None else first
                if (names := self._names(part)) and names != self._names(first):
                    unlike = f"unlike {self.paths[first]}'s"
                    notes.append(f"{self.paths[part]}: its first row is taken as a header, {unlike}")
        return notes

    @property
    def names(self) -> list[str] | None:
        """The columns' names, if there is a header."""
        self._require_same_columns()
        return self.record_file(self._filled[0]).names()

    @property
    def header(self) -> str | None:
        """The header as it is written, if there is one."""
        self._require_same_columns()
        return self.record_file(self._filled[0]).header_row()

    def fingerprint(self) -> object:
        """What a Loader's state knows this by. A full hash would depend on how the index was built."""
        return [it.fingerprint for it in self._shards if it.records]

    def __len__(self) -> int:
        return self._firsts[-1]

    @overload
    def __getitem__(self, key: SupportsIndex) -> Record: ...
    @overload
    def __getitem__(self, key: slice) -> Batch: ...
    def __getitem__(self, key: SupportsIndex | slice) -> Any:
        if type(key) is int and 0 <= key < self._plain_records and (file := self._open.get("0")):
            return file.record(key)  # the usual case, spared the work below
        firsts = self._firsts
        if isinstance(key, slice):
            start, stop, step = key.indices(firsts[-1])
            if step == 1 and not self._parse:
                return list(self.between(start, stop))
            return self.take(np.arange(start, stop, step))
        number = operator.index(key)
        if not 0 <= number < firsts[-1]:
            if not -firsts[-1] <= number < 0:
                raise self._out_of_range(number)
            number += firsts[-1]
        part = bisect_right(firsts, number) - 1
        number -= firsts[part]
        return self._parser(part).parse([self.record_file(part).record(number)], [number])[0]

    def take(self, indices: Iterable[SupportsIndex]) -> Batch:
        """The records at `indices`, in that order. Much faster than asking for each."""
        numbers = self._numbers(indices)
        if len(self.paths) == 1 or not numbers.size:
            return self._take(0 if numbers.size else self._filled[0], numbers)
        parts = self.first_numbers.searchsorted(numbers, "right") - 1
        numbers = numbers - self.first_numbers[parts]
        # A group is a file or, where files can be read together, a style.
        groups = ~parts
        if gatherer := self._open_gatherer():
            groups = np.where(gatherer.serves(parts), self._styles[parts], groups)
        return self._by_group(groups, parts, numbers)

    __getitems__ = take  # the name under which PyTorch's DataLoader looks for a batched read

    def between(self, start: int | None = None, stop: int | None = None) -> Iterator[Record]:
        """The records of `text[start:stop]`, streamed in flat memory."""
        start, stop, _ = slice(start, stop).indices(len(self))
        return chain.from_iterable(self._batches(start, stop))

    def __iter__(self) -> Iterator[Record]:
        return self.between()

    def close(self) -> None:
        """Let go of the files. A later read opens them again."""
        self._open.clear()
        self._gatherer = None

    def __getstate__(self) -> dict[str, object]:
        place = self._catalogue and self._catalogue.file.name
        return vars(self) | {"_gatherer": None, "_headers": {}, "_catalogue": place}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if place := state["_catalogue"]:
            self._catalogue = matching(open_catalogue(Path(place)), self._shards)

    def __repr__(self) -> str:
        return f"<gridtool text: {len(self):,} records in {self.name}>"

    def _by_group(self, groups: Numbers, parts: Numbers, numbers: Numbers) -> Batch:
        if (groups == groups[0]).all():
            return self._take_group(int(groups[0]), parts, numbers)
        order = groups.argsort()
        batches: list[Any] = [
            self._take_group(int(groups[places[0]]), parts[places], numbers[places])
            for places in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
        ]
        if self._parse == "numbers":
            return cast(Batch, np.concatenate(batches)[order.argsort()])
        records = list(chain.from_iterable(batches))
        return cast(Batch, [records[place] for place in order.argsort().tolist()])

    def _open_gatherer(self) -> Gatherer | None:
        if self._catalogue and not self._gatherer:
            self._gatherer = Gatherer(self._catalogue, self._local, self._shards)
        return self._gatherer

    def _take_group(self, group: int, parts: Numbers, numbers: Numbers) -> Batch:
        if group < 0:
            return self._take(~group, numbers)
        gathered = (gatherer := self._gatherer) and gatherer.gather(parts, numbers)
        if gathered and (batch := self._cut_together(int(parts[0]), gathered)) is not None:
            return batch
        return self._by_group(~parts, parts, numbers)

    def _cut_together(self, part: int, gathered: tuple[bytes, Numbers, Numbers]) -> Batch | None:
        """Records from files of this one's style. None after an error, which must name the right file."""
        style, numbers = int(self._styles[part]), np.arange(gathered[1].size)
        try:
            cutter = self._cutters.setdefault(style, part)
            records = self.record_file(cutter).cut(*gathered, numbers)
            return cast(Batch, self._parser(cutter).parse(records, numbers))
        except (GridtoolError, OSError):
            self._cutters.pop(style, None)
            return None

    def _take(self, part: int, numbers: Numbers) -> Batch:
        note(map(self._sighting, [part]))  # lazy, since usually nobody listens
        records = self.record_file(part).take(numbers) if numbers.size else []
        batch: Batch = self._parser(part).parse(records, numbers)
        return batch

    def _sighting(self, part: int) -> Sighting:
        """A remote file is known by its index, which is written anew when its text changes."""
        path = it if isinstance(it := self.paths[part], Path) else self.record_file(part).index_path
        return str(path), stamp_of(path)

    def _names(self, part: int) -> list[str] | None:
        shard = self._shards[part]
        return shard.names if shard.has_names else self.record_file(part).names()

    def _require_same_columns(self) -> None:
        def columns(part: int) -> object:
            parser = self._parsers.get(part)
            return self._names(part), isinstance(parser, FloatRows) and parser.width

        first, *others = self._filled
        expected = others and columns(first)
        for part in others:
            if columns(part) != expected:
                raise GridtoolError(
                    f"{self.paths[part]}: its columns differ from those of {self.paths[first]}; "
                    "`gridtool convert` joins tables by name"
                )

    def _batches(self, start: int, stop: int) -> Iterator[Iterable[Record]]:
        for part, first, last, batch in self._walk(start, stop):
            if batch is not None:
                yield batch
                continue
            for records in self.record_file(part).run(first, last):
                yield self._parser(part).stream(records, count(first))
                first += len(records)

    def _lines(self, start: int, stop: int) -> Iterator[bytes]:
        """Records that are not parsed, in blocks of UTF-8, each ended by LF."""
        keep_scratch_memory()
        for part, first, last, batch in self._walk(start, stop):
            if batch is None:
                yield from self.record_file(part).lines(first, last, default_workers())
            else:
                yield as_lines(batch)

    def _walk(self, start: int, stop: int) -> Iterator[tuple[int, int, int, Any]]:
        """Each file and its range of records, or else the batch of all the small files that begin there."""
        firsts, alone_until = self._firsts, 0
        while start < stop:
            part = bisect_right(firsts, start) - 1
            batch, end = None, min(stop, firsts[part + 1])
            if part >= alone_until and start == firsts[part] and (parts := self._small_files(part, stop)):
                gathered = (gatherer := self._open_gatherer()) and gatherer.whole(parts)
                if gathered and (batch := self._cut_together(part, gathered)) is not None:
                    end = firsts[parts.stop]
                alone_until = parts.stop
            yield part, start - firsts[part], end - firsts[part], batch
            start = end

    def _small_files(self, first: int, stop: int) -> range:
        """From this file on, those of its style that fit a batch and end by record `stop`."""
        part, room, style = first, _GROUP_BYTES, self._styles[first]
        while self._catalogue and part < len(self._shards) and self._firsts[part + 1] <= stop:
            shard = self._shards[part]
            if (room := room - shard.stamp.size) < 0 or shard.frames or self._styles[part] != style:
                break
            part += 1
        return range(first, part)

    def _numbers(self, indices: Iterable[SupportsIndex]) -> Numbers:
        numbers = np.asarray(indices if hasattr(indices, "__array__") else list(indices))
        if not numbers.size:
            return np.empty(0, np.int64)
        if numbers.ndim != 1 or numbers.dtype.kind not in "iu":
            raise TypeError(f"take needs a flat list of record numbers, not {numbers.ndim}-D {numbers.dtype}")
        lowest, highest = int(numbers.min()), int(numbers.max())
        if lowest < -len(self) or highest >= len(self):
            raise self._out_of_range(highest if highest >= len(self) else lowest)
        numbers = numbers.astype(np.int64, copy=False)
        return numbers % len(self) if lowest < 0 else numbers

    def _hold(self, part: int, file: RecordFile) -> Shard:
        self._headers[part] = self._open.keep(str(part), file).header
        self._origins[part] = file.origin
        return Shard.of(file)

    def _header(self, part: int) -> Header:
        if part not in self._headers:
            self._headers[part] = Header.from_json(self._shards[part].header)
        return self._headers[part]

    def _parser(self, part: int) -> Parser:
        if part not in self._parsers:
            self._parsers[part] = PARSERS[self._parse](self.record_file(part), self._decimal)
        return self._parsers[part]

    def record_file(self, part: int) -> RecordFile:
        """The file at this place in `paths`, opened again if it was let go."""
        return self._open.get(str(part)) or self._open.keep(str(part), self._reopened(part))

    def _part_in_passing(self, part: int) -> RecordFile:
        """For a walk through all the files. A small one is not kept open, and its index is not opened."""
        shard, catalogue = self._shards[part], self._catalogue
        is_copied = not shard.frames and shard.records <= _MOST_COPIED_RECORDS
        if catalogue and is_copied and (data := catalogue.offsets_of(shard)):
            place, offsets = Path(catalogue.file.name), np.frombuffer(data, "<u4")
            return self._reopened(part, CopiedIndex(place, self._header(part), shard.stamp, offsets))
        return self.record_file(part)

    def _reopened(self, part: int, copied: CopiedIndex | None = None) -> RecordFile:
        path, was, origin = self.paths[part], self._header(part), self._origins.get(part)
        try:
            return RecordFile(
                path, was.options, index_dir=self.index_dir, was=was, origin=origin, copied=copied
            )
        except (FileNotFoundError, NotADirectoryError):
            raise changed_error(str(path)) from None

    def _out_of_range(self, number: int) -> IndexError:
        return IndexError(f"{self.name}: no record {number}; there are {len(self):,}, numbered from 0")
