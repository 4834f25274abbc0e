"""How an open pack goes on when it is regrouped."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, Protocol, TypeVar, cast

from gridtool.errors import GridtoolError
from gridtool.packs.layout import pack_manifest, version_of
from gridtool.store.manifest import Manifest

Method = TypeVar("Method", bound=Callable[..., Any])


class Reader(Protocol):
    manifest: Manifest

    def _adopt(self, manifest: Manifest) -> None: ...


def follow(pack: Reader, seen: Manifest) -> bool:
    """After a failed read: if the records of `seen` now lie in other files, move there and say so."""
    try:
        now = pack_manifest(seen.folder.path)
        if not now or now.folder.version == seen.folder.version or version_of(now) != version_of(seen):
            return False
    except (GridtoolError, OSError):
        return False
    pack._adopt(now)
    return True


def following(read: Method) -> Method:
    """Try a read again if it failed because the same records now lie in other files."""

    @wraps(read)
    def steady(pack: Reader, *args: object, **options: object) -> object:
        while True:
            seen = pack.manifest
            try:
                return read(pack, *args, **options)
            except GridtoolError:
                if not follow(pack, seen):
                    raise

    return cast(Method, steady)


def following_batch(read: Method) -> Method:
    """The same for a read of `indices`, which a first try must not use up."""
    steady = following(read)

    @wraps(read)
    def batch(pack: Reader, indices: object) -> object:
        return steady(pack, list(indices) if isinstance(indices, Iterator) else indices)

    return cast(Method, batch)
