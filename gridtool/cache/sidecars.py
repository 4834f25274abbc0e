"""Where the index of one file lies: beside it or, where that cannot be written, in the cache folder."""

import os
from collections.abc import Iterator
from functools import reduce
from pathlib import Path, PurePath

from gridtool.cache.folder import INDEXES
from gridtool.io.access import Access
from gridtool.io.source import Location

SUFFIX = ".gidx"
# File systems allow 255 bytes, and the index's temporary name adds 14.
_LONGEST_NAME = 241


def places_for(path: Location, index_dir: Path | None = None, tag: str = "") -> Iterator[Path]:
    """Where the index of the file at this absolute path may be. The first place is the one to write to."""
    if index_dir:
        # The hash of the whole path keeps files of one name apart.
        yield index_dir / f"{PurePath(str(path).removesuffix('?...')).name[:40]}.{in_cache(path, tag).name}"
        return
    if not isinstance(path, Path):
        yield in_cache(path, tag)
        return
    beside = Path(f"{path}{tag}{SUFFIX}")
    name_fits = len(os.fsencode(path.name + tag)) <= _LONGEST_NAME
    writable = os.access(path.parent, os.W_OK) and (os.access(beside, os.W_OK) or not os.path.exists(beside))
    if not (name_fits and writable):
        yield in_cache(path, tag)
    if name_fits:
        yield beside


def index_access(file: Location, home: Path) -> Access:
    """The file's, less whoever is kept from it by a folder that the index does not lie in."""
    if not isinstance(file, Path):  # there is no telling who else may read it
        return Access(os.geteuid(), os.getegid(), 0o600)
    if os.path.dirname(file) == os.path.dirname(home) and not (file.is_symlink() or home.is_symlink()):
        return Access.of(file).for_derived_file()
    gates = set(file.resolve().parents) - set(home.resolve().parents)
    return reduce(Access.behind, sorted(gates), Access.of(file)).for_derived_file()


def in_cache(path: Location, tag: str = "") -> Path:
    whole = path.parent.resolve() / path.name if isinstance(path, Path) else path.identity
    return INDEXES.entry_for(whole).with_suffix(tag + SUFFIX)
