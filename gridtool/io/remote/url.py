"""A location in a bucket."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, Self

from gridtool.errors import GridtoolError
from gridtool.io.remote.client import bucket_store, requesting
from gridtool.io.source import Address


@dataclass(frozen=True)
class Url(Address):
    scheme: str
    bucket: str
    key: str

    @classmethod
    def parse(cls, text: str) -> Self:
        scheme, _, rest = text.partition("://")
        bucket, _, key = rest.partition("/")
        # The URL is not repeated, since this is where people put secrets.
        if not re.fullmatch(r"[\w.-]+", bucket) or re.search(r"\?\w[\w-]*=", key):
            raise GridtoolError(f"write {scheme}://bucket/key, and put credentials in the environment")
        if {".", "..", ""} & set(key.strip("/").split("/")) and key.strip("/"):
            raise GridtoolError(f"{text}: a key cannot have an empty part, . or ..")
        if re.search(r"[\x00-\x1f\x7f]", key):
            raise GridtoolError(f"{text}: a key cannot have control characters")
        return cls(scheme, bucket, key.strip("/"))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}"

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=f"{self.key}/{name}".lstrip("/"))

    @property
    def store(self) -> Any:
        return bucket_store(self.scheme, self.bucket)

    def head(self) -> dict[str, Any] | None:
        """The `size`, `e_tag` and `last_modified` of the object here, if there is one."""
        try:
            with requesting(self):
                return dict(self.store.head(self.key)) if self.key else None
        except FileNotFoundError:
            return None

    def listing(self) -> Iterator[dict[str, Any]]:
        """The same, with the `path`, of every object below here, page by page."""
        with requesting(self):
            for page in self.store.list(self.key or None, chunk_size=1000):
                # A console's "create folder" leaves an empty object with the folder's own name.
                yield from (it for it in page if it["path"] != self.key)

    def is_file(self) -> bool:
        return self.head() is not None

    def is_dir(self) -> bool:
        return next(self.listing(), None) is not None

    def matches(self) -> list[Self]:
        """The objects that this means, by the rules of a local glob. A name that exists means itself."""
        parts = self.key.split("/")
        fixed = next((n for n, part in enumerate(parts) if re.search(r"[*?[]", part)), None)
        if fixed is None or self.exists():
            return [self]
        keys = (it["path"].split("/") for it in replace(self, key="/".join(parts[:fixed])).listing())
        found = (key[:length] for key in keys for length in _matching_lengths(parts, key))
        return [replace(self, key=key) for key in dict.fromkeys(map("/".join, found))]


def _matching_lengths(pattern: list[str], key: list[str], start: int = 0) -> Iterator[int]:
    """How many leading parts of `key` can match. `**` spans folders, and wildcards skip hidden names."""
    if not pattern:
        yield start
        return
    first, *rest = pattern
    if first == "**" and rest:
        yield from _matching_lengths(rest, key, start)
    if start < len(key) and fnmatchcase(key[start], first) and (first[0] == "." or key[start][0] != "."):
        if first == "**":
            yield from _matching_lengths(pattern, key, start + 1)
        if first != "**" or not rest:
            yield from _matching_lengths(rest, key, start + 1)
