"""Where the index of one file lies: beside it or, where that cannot be written, in the cache folder."""

import os
from collections.abc import Iterator
from functools import reduce
from pathlib import Path

from gridtool.cache.folder import INDEXES
from gridtool.io.access import Access

SUFFIX = ".gidx"
# File systems allow 255 bytes, and the index's temporary name adds 14.
_LONGEST_NAME = 241


def places_for(path: Path, index_dir: Path | None = None, tag: str = "") -> Iterator[Path]:
    """Where the index of the file at this absolute path may be. The first place is the one to write to."""
    if index_dir:
        # The hash of the whole path keeps files of one name apart.
        yield index_dir / f"{path.name[:40]}.{in_cache(path, tag).name}"
        return
    beside = Path(f"{path}{tag}{SUFFIX}")
    name_fits = len(os.fsencode(path.name + tag)) <= _LONGEST_NAME
    writable = os.access(path.parent, os.W_OK) and (os.access(beside, os.W_OK) or not os.path.exists(beside))
    if not (name_fits and writable):
        yield in_cache(path, tag)
    if name_fits:
        yield beside


def index_access(file: Path, home: Path) -> Access:
    """The file's, less whoever is kept from it by a folder that the index does not lie in."""
    gates = set(file.resolve().parents) - set(home.resolve().parents)
    return reduce(Access.behind, sorted(gates), Access.of(file)).for_derived_file()


def in_cache(path: Path, tag: str = "") -> Path:
    return INDEXES.entry_for(path.parent.resolve() / path.name).with_suffix(tag + SUFFIX)
