"""A pack as a dataset."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from gridtool.errors import GridtoolError
from gridtool.io.paths import PathLike, local_path
from gridtool.lazy import cached_property
from gridtool.options import check_least
from gridtool.packs.decoders import RESIZABLE, Decoder, decode_image, decoder
from gridtool.packs.following import follow, following, following_batch
from gridtool.packs.heat import Tracker
from gridtool.packs.index import PackIndex, Row
from gridtool.packs.layout import Size, decode_key, encode_key, pack_manifest, parse_resize, version_of
from gridtool.packs.parts import Decode, PartReader
from gridtool.packs.shards import Shards
from gridtool.runtime.closing import Closing
from gridtool.runtime.threads import for_each
from gridtool.store.manifest import Manifest

Sample = dict[str, Any]

_RAISE = object()
_ITERATION_RECORDS = 64


def open_pack(
    path: PathLike,
    *,
    decode: Decode = None,
    resize: str | Size | None = None,
    workers: int | None = None,
    track: bool = False,
) -> "Pack":
    """Open what `pack` wrote. `decode` gives arrays for bytes, and `resize` gives images one size.

    `track` counts the reads of each record, for `pack(path, regroup=True)`.
    """
    check_least(1, workers=workers)
    return Pack(local_path(path), decode, parse_resize(resize), workers, track=track)


class Pack(Closing):
    """Samples `{"key", "label", "data"}` by number or by key. Safe across threads, forks and pickling."""

    def __init__(
        self,
        path: Path,
        decode: Decode,
        resize: Size | None,
        workers: int | None,
        version: str | None = None,
        track: bool = False,
    ) -> None:
        if not (manifest := pack_manifest(path)):
            cause = "is not a pack; make one with gridtool pack" if path.exists() else "does not exist"
            raise GridtoolError(f"{path} {cause}")
        self.name, self.path = str(path), Path(os.path.abspath(path))
        self.version = version_of(manifest)
        if version not in (None, self.version):
            raise GridtoolError(f"{path} was replaced while it was being read; open it again")
        self.stored_size = manifest.pack.resize
        self.parts = [it.name for it in manifest.pack.parts]  # the keys of `data`, if the pack is grouped
        self._decode, self._resize, self._workers = decode, resize, workers
        self._size = None if self.parts else resize or self.stored_size
        self._decoder: Decoder
        if self.parts:
            self._decoder = reader = PartReader(manifest.pack, decode, resize, self.name)
            self._is_light = reader.is_light
        else:
            self._decoder = self._file_decoder()
            self._is_light = not self._size and decode in (None, "text", "json")
        self._gives_bytes = decode is None and not (self.parts or self._size)
        self.manifest, self._records = manifest, manifest.pack.records
        self._shards = Shards(manifest)
        self._index  # noqa: B018 (a missing or cut index is reported now)
        self._is_tracked = track
        if track:
            self._tracker  # noqa: B018 (the run starts now, and lasts through its workers)

    def _file_decoder(self) -> Decoder:
        decode: Any = self._decode
        if isinstance(decode, Mapping):
            raise GridtoolError(f"{self.name} was packed without --group, so decode cannot be a dict")
        if self.stored_size:
            if decode not in (None, "image") or self._resize not in (None, self.stored_size):
                size = "x".join(map(str, self.stored_size))
                raise GridtoolError(f"{self.name} holds pixels of {size}; open it without decode and resize")
        elif self._resize and decode not in RESIZABLE:
            raise GridtoolError("resize applies to images; pass decode='image' too")
        return decoder(None if self.stored_size else decode, self._resize)

    def fingerprint(self) -> object:
        """What a Loader's state knows this by."""
        return self.version

    def __len__(self) -> int:
        return self._records

    def __getitem__(self, index: SupportsIndex) -> Sample:
        number = index if type(index) is int and 0 <= index < self._records else self._number(index)
        seen = self.manifest
        try:  # as `following` does, whose call would add a tenth
            row = self._index.row(number)
            self._shards.announce([row])
            return self._lone_sample(row)
        except GridtoolError:
            if not follow(self, seen):
                raise
        return self[number]

    @following
    def get(self, key: str, default: object = _RAISE) -> Any:
        """The sample of a key such as `cats/1.jpg`. An absent key gives `default`, or else a KeyError."""
        if row := self._find(key):
            return self._lone_sample(row)
        if default is _RAISE:
            raise KeyError(key)
        return default

    @following
    def __contains__(self, key: object) -> bool:
        return self._find(key) is not None

    @following_batch
    def take(self, indices: Iterable[SupportsIndex]) -> list[Sample] | Sample:
        """A list of the samples at `indices`; or, where images have one size, a collated batch."""
        if not self._size or self._decode == "pixels":  # whose types and channels may differ
            return self.__getitems__(indices)
        rows = self._rows(indices)
        pixels = np.empty((len(rows), *self._size[::-1], 3), np.uint8)
        self._for_each(lambda place: self._fill(rows[place], pixels[place]), len(rows))
        labels = np.array([row.label for row in rows], np.int64)
        return {"key": [decode_key(row.key) for row in rows], "label": labels, "data": pixels}

    @following_batch
    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Sample]:
        """The batched read that PyTorch's DataLoader looks for, which is always a list."""
        rows = self._rows(indices)
        if self._is_light:
            split, keys, where = self._decoder, [decode_key(row.key) for row in rows], f" in {self.name}"
            with self._shards.turn():
                return [
                    {"key": key, "label": row.label, "data": split(record, key + where)}
                    for key, row, record in zip(keys, rows, self._shards.read_all(rows), strict=True)
                ]
        samples: list[Any] = [None] * len(rows)

        def fill(place: int) -> None:
            samples[place] = self._sample(rows[place])

        self._for_each(fill, len(rows))
        return samples

    def __iter__(self) -> Iterator[Sample]:
        numbers = range(len(self))
        for first in numbers[::_ITERATION_RECORDS]:
            yield from self.__getitems__(numbers[first : first + _ITERATION_RECORDS])

    def keys(self) -> Iterator[str]:
        """Every key, in order, without touching a shard."""
        return (decode_key(row.key) for row in self.rows())

    def rows(self) -> Iterator[Row]:
        """What the index says of each record."""
        numbers = range(len(self))
        for first in numbers[::_ITERATION_RECORDS]:
            yield from self._listed(numbers[first : first + _ITERATION_RECORDS])

    @property
    @following
    def labels(self) -> NDArray[np.int64]:
        """Every record's label, in the caller's own array."""
        return self._index.labels()

    @cached_property
    @following
    def classes(self) -> list[str]:
        """The subfolders' names; a label is a position in this list."""
        return self._index.classes()

    def close(self) -> None:
        """Let go of the files. A later read opens them again."""
        vars(self).pop("_index", None)
        vars(self).pop("_tracker", None)
        self.manifest.folder.close()

    def __reduce__(self) -> tuple[object, ...]:
        return Pack, (self.path, self._decode, self._resize, self._workers, self.version, self._is_tracked)

    def __repr__(self) -> str:
        return f"<gridtool pack: {len(self):,} records in {self.name}>"

    @cached_property
    @following
    def _index(self) -> PackIndex:
        return PackIndex(self.manifest)

    @cached_property
    def _tracker(self) -> Tracker:
        return Tracker(self.path, self.version, self._records)

    def _adopt(self, manifest: Manifest) -> None:
        """The manifest comes last, so a thread that meets half of this change knows to try again."""
        vars(self).update(_index=PackIndex(manifest), _shards=Shards(manifest), manifest=manifest)

    @following
    def _listed(self, numbers: range) -> list[Row]:
        return self._index.rows(numbers)

    def _find(self, key: object) -> Row | None:
        try:
            return self._index.find(encode_key(key)) if isinstance(key, str) else None
        except UnicodeEncodeError:  # no file has such a name
            return None

    def _number(self, index: SupportsIndex) -> int:
        if type(index) is bool or not hasattr(index, "__index__"):  # a mask would read records 0 and 1
            raise TypeError(
                f"{self.name}: a record's number cannot be a {type(index).__name__}; "
                "use get for a key, take for several, and np.flatnonzero for a mask"
            )
        number = operator.index(index)
        if not -self._records <= number < self._records:
            raise IndexError(f"{self.name}: no record {number}; there are {len(self):,}, numbered from 0")
        return number % self._records

    def _rows(self, indices: Iterable[SupportsIndex]) -> list[Row]:
        numbers = indices.tolist() if hasattr(indices, "tolist") else indices
        count = self._records
        rows = self._index.rows(
            [n if type(n) is int and 0 <= n < count else self._number(n) for n in numbers]
        )
        for shard in {row.shard for row in rows}:
            self._shards.refresh(shard)
            self._shards.note(shard)
        self._shards.announce(rows)
        if self._is_tracked:
            self._tracker.count(rows)
        return rows

    def _for_each(self, read: Callable[[int], None], count: int) -> None:
        """Stored pixels are only copied, and small ones too quickly for threads to help."""
        is_alone = self.stored_size and self._shards.are_small
        with self._shards.turn() if is_alone else nullcontext():
            for_each(read, range(count), 1 if is_alone else self._workers)

    def _lone_sample(self, row: Row) -> Sample:
        self._shards.refresh(row.shard)
        if self._is_tracked:
            self._tracker.count([row])
        if self._gives_bytes:
            return {"key": decode_key(row.key), "label": row.label, "data": self._shards.read(row)}
        return self._sample(row)

    def _sample(self, row: Row) -> Sample:
        sample: Sample = {"key": decode_key(row.key), "label": row.label}
        if self.parts:
            sample["data"] = self._decoder(self._shards.read(row), self._name_of(row))
        elif self.stored_size:
            sample["data"] = np.empty((*self.stored_size[::-1], 3), np.uint8)
            self._fill(row, sample["data"])
        elif self._decode == "dicom":
            sample["data"], sample["metadata"] = self._decoder(self._shards.read(row), self._name_of(row))
        else:
            sample["data"] = self._decoder(self._shards.read(row), self._name_of(row))
        return sample

    def _fill(self, row: Row, pixels: NDArray[np.uint8]) -> None:
        if self.stored_size:
            self._shards.read_into(row, pixels.reshape(-1))
        else:
            pixels[...] = decode_image(self._shards.read(row), self._name_of(row), self._size)

    def _name_of(self, row: Row) -> str:
        return f"{decode_key(row.key)} in {self.name}"
