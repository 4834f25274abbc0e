"""The files in tars and zips that go into a pack."""

import os
import re
from itertools import takewhile
from pathlib import Path

from gridtool.cache.folder import scratch_place
from gridtool.errors import GridtoolError
from gridtool.io.containers.archive import Archive
from gridtool.io.containers.listing import container_kind
from gridtool.io.containers.members import top_of
from gridtool.io.paths import natural_order
from gridtool.io.places import SourceFile
from gridtool.io.source import Location
from gridtool.packs.layout import LARGEST_RECORD_BYTES, Contents, Size, decode_key, encode_key, folder_at
from gridtool.packs.listing import HIDDEN_NAMES, Listing, too_large
from gridtool.runtime.machine import usable_cores
from gridtool.runtime.memory_cap import forks_that_fit
from gridtool.runtime.threads import thread_map

_HAS_HIDDEN_PART = re.compile(
    rb"/(?:\.(?!\.(?:/|\Z))|(?:%s)(?:/|\Z))" % b"|".join(map(re.escape, HIDDEN_NAMES))
).search


class ArchiveListing(Listing[tuple[int, str]]):
    """Archives in the order of their names, and the files of each in the order of their keys' bytes."""

    def __init__(self, paths: list[Path], resize: Size | None, scratch: Path, workers: int | None) -> None:
        paths = list({it.resolve(): it for it in paths}.values())
        paths.sort(key=lambda it: natural_order(os.path.abspath(it)))
        super().__init__(f"{paths[0]}" + f" and {len(paths) - 1:,} more" * (len(paths) > 1), resize)
        folder, threads = scratch_place(scratch), max(1, forks_that_fit(workers or usable_cores()))
        self._archives = list(thread_map(lambda path: _opened(path, folder), paths, threads))
        self._identity = [(it.outermost.file.path, it.outermost.file.stamp) for it in self._archives]
        keys, sizes = [], []
        for number, archive in enumerate(self._archives):
            for key in sorted(self._wanted(archive)):
                name = decode_key(key)
                self._origins.append((number, name))
                keys.append(key)
                sizes.append(archive.entries[name].size or 0)
        if not keys:
            raise self._empty()
        self.class_depth = _shared_folders(keys)
        if len(set(keys)) < len(keys):
            shelves = _short_names(paths)
            keys = [
                shelves[number] + b"/" + key for (number, _), key in zip(self._origins, keys, strict=True)
            ]
            self.has_shelves, self.class_depth = True, self.class_depth + 1
            self.notes.append("names repeat across the archives, so each key starts with its archive's name")
        class_of = [folder_at(key, self.class_depth) for key in keys]
        self.contents = Contents(keys, self._lengths(sizes), sorted(set(filter(None, class_of))), class_of)

    def read(self, number: int) -> bytes:
        archive, key = self._origins[number]
        return self._archives[archive].read(key)

    def name_of(self, number: int) -> str:
        archive, key = self._origins[number]
        return self._archives[archive].name_of(key)

    def _wanted(self, archive: Archive) -> list[bytes]:
        keys = []
        for name, entry in archive.entries.items():
            key = encode_key(name)
            if _HAS_HIDDEN_PART(b"/" + key):
                entry.span(archive.file.open(), archive.name_of(name))  # damage may have hidden it
                self.skipped["hidden"] += 1
            elif entry.link is not None:
                self.skipped["links to no file of the archive"] += 1
            elif entry.refusal:
                raise GridtoolError(f"{archive.name_of(name)} {entry.refusal}")
            elif entry.is_repeat:
                raise GridtoolError(
                    f"{archive.name} holds two files named {name}; unpack it to keep the later"
                )
            elif entry.size and entry.size > LARGEST_RECORD_BYTES:
                raise too_large(archive.name_of(name), entry.size)
            else:
                keys.append(key)
        archive.check_expansion(archive.needed_bytes(archive.entries), archive.name)
        return keys


def _opened(path: Path, scratch: Path) -> Archive:
    """A compressed tar is unpacked here, in one pass."""
    if not path.is_file():
        raise GridtoolError(f"{path} is not a tar or a zip; give one folder, or any number of archives")
    where: Location = path
    for _ in range(2):
        file = SourceFile(where).open()
        if not (kind := container_kind(bytes(file.read(0, min(file.size, 512))))):
            break
        where = top = top_of(where, kind, scratch)
        if kind in ("tar", "zip"):
            top.archive.entries  # noqa: B018 (listed on this thread)
            return top.archive
    raise GridtoolError(f"{path} is not a folder, a tar or a zip; give the folder that holds the files")


def _shared_folders(keys: list[bytes]) -> int:
    """How many folders wrap those that tell the files apart, as `photos` does after `tar -c photos`."""
    ends = zip(min(keys).split(b"/")[:-1], max(keys).split(b"/")[:-1], strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], ends)))
    return max(0, min(shared, max(key.count(b"/") for key in keys) - 1))


def _short_names(paths: list[Path]) -> list[bytes]:
    """Each is one step of a path, and no two are equal."""
    names = [os.fsencode(it.name) for it in paths]
    return names if len(set(names)) == len(names) else [b"%d-%s" % it for it in enumerate(names)]
