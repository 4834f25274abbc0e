"""Samples of several files each, for `--group`."""

import re
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import chain
from math import prod
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from gridtool.errors import GridtoolError
from gridtool.packs.decoders import decode_image, decode_pixels
from gridtool.packs.layout import LARGEST_RECORD_BYTES, Contents, Size, decode_key, encode_key, folder_at
from gridtool.packs.listing import Listing, loaded, too_large
from gridtool.packs.parts import header, shape_of
from gridtool.packs.screening import fault_of, kind_of
from gridtool.packs.stems import GroupBy, assign
from gridtool.store.content import Part

_MOST_PARTS = 64
_NAMED = 10
_MOST_NUMBERED_CLASSES = 1_000_000
_PHOTO = re.compile(
    r"(?<![a-z])(image|img|photo|picture|rgb|colou?r|frame|input|left|right)s?(?![a-z])", re.I
)
_MASK = re.compile(r"mask|label|seg|annot|depth|disp|trimap|instance|class|(?<![a-z])gt", re.I)


class GroupListing(Listing[dict[str, int]]):
    """Samples in the order of their first files. Each has the numbers of its files, by part."""

    def __init__(
        self, files: Listing[Any], by: GroupBy | None, resize: Size | None, workers: int | None
    ) -> None:
        super().__init__(files.name, resize)
        self._files, self._identity = files, (files.job, by)
        self.skipped, self.linked, self.notes = files.skipped, files.linked, files.notes
        names = list(map(decode_key, files.contents.keys))
        places, depth = assign(names, by, least_depth=int(files.has_shelves))
        if by == "folder" and depth is None:
            raise GridtoolError(f"{self.name}: no two folders hold files of one stem; leave out --group-by")
        samples: dict[str, dict[str, int]] = {}
        for number, (key, part) in enumerate(places):
            if (other := samples.setdefault(key, {}).setdefault(part, number)) != number:
                raise GridtoolError(
                    f"{files.name_of(other)} and {files.name_of(number)} are both the {part!r} "
                    "of one sample; rename one"
                )
        self._origins = list(samples.values())
        counts = Counter(part for _, part in places)
        if len(counts) > _MOST_PARTS:
            raise GridtoolError(
                f"{self.name}: --group finds {len(counts):,} kinds of file, such as {max(counts)!r}, "
                f"and takes {_MOST_PARTS}; a stem ends at the name's first dot, and --group-by suffix "
                "keeps folders apart"
            )
        self._usual = {part for part, count in counts.items() if 2 * count >= len(samples)} or set(counts)
        self._parts = self._describe(sorted(counts), names)
        lengths = list(map(self._length, self._origins))
        keys = list(map(encode_key, samples))
        if (most := max(lengths)) > LARGEST_RECORD_BYTES:
            raise too_large(f"the sample {list(samples)[lengths.index(most)]}", most)
        self.contents = Contents(keys, lengths, *self._classes(keys, depth, workers), self._parts)

    def remarks(self) -> list[str]:
        if len(self._origins) == len(self._files.contents.keys):
            return [*self.notes, "no two files share a stem, so each is a sample of its own"]
        faults = list(filter(None, map(self._lack, range(len(self._origins)))))
        named = ", ".join(faults[:_NAMED]) + ", ..." * (len(faults) > _NAMED)
        count = f"{len(faults):,} of {len(self._origins):,} samples are incomplete"
        return self.notes + [f"{count}: {named}; --skip-bad leaves them out"] * bool(faults)

    def name_of(self, number: int) -> str:
        return decode_key(self.contents.keys[number])

    def load(self, number: int, quick: bool = True) -> bytes:
        files = self._origins[number]
        pieces = [self._piece(it, files[it.name], quick) if it.name in files else None for it in self._parts]
        lengths = [-1 if it is None else len(it) for it in pieces]
        return b"".join([header(len(pieces)).pack(*lengths), *filter(None, pieces)])

    read = load

    def _fault(self, number: int) -> str | None:
        keys = self._files.contents.keys
        masks = {it.name for it in self._parts if it.picture == "mask"}
        files = self._origins[number].items()
        faults = (fault_of(keys[it], self._files.read(it), part in masks) for part, it in files)
        return self._lack(number) or next(filter(None, faults), None)

    def _lack(self, number: int) -> str | None:
        lacking = self._usual - self._origins[number].keys()
        return f"{self.name_of(number)} lacks {' and '.join(sorted(lacking))}" if lacking else None

    def _length(self, files: dict[str, int]) -> int:
        return header(len(self._parts)).size + sum(
            prod(shape_of(it, self._resize)) * np.dtype(it.dtype).itemsize
            if it.dtype and self._resize
            else self._files.contents.lengths[files[it.name]]
            for it in self._parts
            if it.name in files
        )

    def _piece(self, part: Part, number: int, quick: bool) -> bytes:
        data = self._files.read(number)
        if not (part.dtype and self._resize):
            return data
        values = self._pixels(part, number, data, quick)
        if values.shape != shape_of(part, self._resize) or not np.can_cast(values.dtype, part.dtype):
            raise GridtoolError(
                f"{self._files.name_of(number)} differs in channels or depth from the first {part.name!r}; "
                "pack without --resize, and pass resize to open_pack"
            )
        return values.astype(part.dtype, copy=False).tobytes()

    def _pixels(self, part: Part, number: int, data: bytes, quick: bool = True) -> NDArray[Any]:
        decode = partial(decode_image, quick=quick) if part.picture == "photo" else decode_pixels
        try:
            return decode(data, self._files.name_of(number), self._resize)
        except GridtoolError as error:
            raise GridtoolError(f"{error}; --skip-bad leaves out such files") from None

    def _describe(self, parts: list[str], names: list[str]) -> tuple[Part, ...]:
        """A picture counts as a mask, whose values are never blended, unless it is plainly a photo."""
        files = {part: [it[part] for it in self._origins if part in it] for part in parts}
        pictures = [
            it for it in parts if 2 * sum(kind_of(names[n]) == "image" for n in files[it]) > len(files[it])
        ]
        plain = [it for it in pictures if not _MASK.search(it)]
        jpegs = [it for it in plain if any(names[n].lower().endswith((".jpg", ".jpeg")) for n in files[it])]
        photos = jpegs + list(filter(_PHOTO.search, plain)) or (plain if len(plain) == 1 else [])
        if self._resize and not pictures:
            raise GridtoolError(f"{self.name} holds no images; leave out --resize")
        found = [Part(it, "photo" if it in photos else "mask" if it in pictures else None) for it in parts]
        return tuple(
            self._as_pixels(it, files[it.name]) if it.picture and self._resize else it for it in found
        )

    def _as_pixels(self, part: Part, numbers: list[int]) -> Part:
        """With the type and channels of its first file that decodes."""
        for number in numbers[:-1]:
            with suppress(GridtoolError):
                return self._as_pixels(part, [number])
        values = self._pixels(part, numbers[-1], self._files.read(numbers[-1]))
        return replace(part, dtype=values.dtype.newbyteorder("<").str, channels=sum(values.shape[2:]))

    def _classes(
        self, keys: list[bytes], depth: int | None, workers: int | None
    ) -> tuple[list[str], list[str | None]]:
        """The classes, and each sample's: what its `.cls` file says, or else its folder."""
        files = self._files
        if "cls" in self._usual:
            reads = Contents(keys, [0] * len(keys), [])
            texts = list(chain.from_iterable(loaded(reads, range(len(keys)), self._class_text, workers)))
            if not all(re.fullmatch(r"-?[0-9]{1,18}", it) for it in texts if it):
                return sorted(set(filter(None, texts))), texts
            numbers = [int(it or -1) for it in texts]
            most = max(numbers)
            used = range(most + 1) if most < _MOST_NUMBERED_CLASSES else sorted(set(numbers) - {-1})
            return list(map(str, used)), [str(it) if it >= 0 else None for it in numbers]
        at = files.class_depth - (depth is not None and depth < files.class_depth)
        class_of = [folder_at(key, at) for key in keys]
        is_same = depth is None or depth > at
        return files.contents.classes if is_same else sorted(set(filter(None, class_of))), class_of

    def _class_text(self, number: int) -> str | None:
        file = self._origins[number].get("cls")
        return None if file is None else decode_key(self._files.read(file).strip())
