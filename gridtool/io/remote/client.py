"""Locations in a bucket, and what can be asked about them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, Self, TypeVar

from gridtool.errors import RefusedError
from gridtool.io.remote import requests
from gridtool.io.remote.identities import access_to
from gridtool.io.remote.odd_keys import Head, is_odd
from gridtool.io.source import PLACES, Address, Buffer

R = TypeVar("R")

# Requests mostly wait, so it takes this many at once to fill a connection.
CONCURRENT_REQUESTS = 48
_PAGE = 1000
_WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True)
class Url(Address):
    scheme: str
    bucket: str
    key: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}"

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=f"{self.key}/{name}" if self.key else name)

    def _read(self, request: requests.Request[R], direct: requests.Direct[R] = None) -> R:
        return requests.read(self, access_to(self.scheme, self.bucket), request, is_odd(self.key), direct)

    def write(self, request: requests.Request[object]) -> None:
        requests.write(self, access_to(self.scheme, self.bucket), request, is_odd(self.key))

    def head(self) -> Head | None:
        """The `size`, `e_tag` and `last_modified` of the object here, if there is one."""
        try:
            return dict(self._read(lambda store: store.head_async(self.key))) if self.key else None
        except FileNotFoundError:
            return None

    def get(self, **options: object) -> tuple[Buffer, Head]:
        async def request(store: Any) -> tuple[Buffer, Head]:
            head = (reply := await store.get_async(self.key, options=options)).meta
            return await reply.bytes_async(), head

        def direct(store: Any) -> tuple[Buffer, Head]:
            head = (reply := store.get(self.key, options=options)).meta
            return reply.bytes(), head

        # h5py asks for ranges under its lock, which any other thread may need in order to collect garbage.
        return self._read(request, direct if "range" in options else None)

    def listing(self, first_page: bool = False) -> tuple[list[Head], bool]:
        """The head, with the `path`, of the objects below here, and whether those are all."""

        async def request(store: Any) -> tuple[list[Head], bool]:
            heads: list[Head] = []
            async for page in store.list(self.key or None, chunk_size=_PAGE):
                heads += page
                if first_page and len(heads) >= _PAGE:
                    return heads, False
            return heads, True

        heads, is_all = self._read(request)
        # A console's "create folder" leaves an empty object with the folder's own name.
        return [it for it in heads if it["path"] != self.key], is_all

    def level(self) -> tuple[list[str], list[str]]:
        """The names of the objects, and of the folders, directly below here."""
        found = self._read(lambda store: store.list_with_delimiter_async(self.key or None))
        start = len((self / "").key)
        objects = [it["path"][start:] for it in found["objects"] if it["path"] != self.key]
        return objects, [it[start:] for it in found["common_prefixes"]]

    def is_file(self) -> bool:
        """Without the right to list, S3 refuses to say that a key is absent."""
        with suppress(RefusedError):
            return self.head() is not None
        return False

    def is_dir(self) -> bool:
        return bool(self.listing(first_page=True)[0])

    def matches(self) -> list[Self]:
        """The objects that this means, by the rules of a local glob. A name that exists means itself."""
        parts = self.key.split("/")
        fixed = next((n for n, part in enumerate(parts) if _WILDCARD.search(part)), None)
        if fixed is None:
            return [self]
        try:
            if self.exists():
                return [self]
            start = replace(self, key="/".join(parts[:fixed]))
            return list(dict.fromkeys(_matches(start, parts[fixed:])))
        except RefusedError as error:
            if "*" not in self.key:
                return [self]
            raise RefusedError(f"{error}, or name the files: a glob needs the right to list") from None


def _matches(start: Url, pattern: list[str]) -> Iterator[Any]:
    """Level by level. `**` spans folders, and wildcards skip hidden names."""
    states, each = [(start, 0)], PLACES[start.scheme].map
    while states:
        # A `**` may also span no folder.
        for folder, at in states:
            if pattern[at] == "**" and at + 1 < len(pattern):
                states.append((folder, at + 1))
        states = list(dict.fromkeys(states))
        listed = list(dict.fromkeys(folder for folder, at in states if _WILDCARD.search(pattern[at])))
        levels = dict(zip(listed, each(Url.level, listed), strict=True))
        below, named = [], []
        for folder, at in states:
            part, is_last = pattern[at], at + 1 == len(pattern)
            if not _WILDCARD.search(part):
                if is_last:
                    named.append(folder / part)
                else:
                    below.append((folder / part, at + 1))
                continue
            objects, inner = ([folder / it for it in names if _fits(it, part)] for names in levels[folder])
            if is_last:
                yield from objects + inner
            if part == "**" or not is_last:
                below += [(it, at if part == "**" else at + 1) for it in inner]
        yield from (it for it, exists in zip(named, each(Url.exists, named), strict=True) if exists)
        states = below


def _fits(name: str, part: str) -> bool:
    return fnmatchcase(name, part) and (part.startswith(".") or not name.startswith("."))
