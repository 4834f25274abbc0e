"""A place in a bucket, with the little of `Path`'s interface that gridtool needs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, Self

from gridtool.errors import GridtoolError
from gridtool.storage.remote.client import bucket_store, requesting

SCHEMES = ("s3", "gs", "az")


@dataclass(frozen=True)
class Url:
    scheme: str
    bucket: str
    key: str

    @classmethod
    def parse(cls, text: str) -> Self:
        scheme, _, rest = text.partition("://")
        if scheme not in SCHEMES:
            raise GridtoolError(f"{scheme}:// is not supported; use a local path, s3://, gs:// or az://")
        bucket, _, key = rest.partition("/")
        # The URL is not repeated, since this is where people put secrets.
        if not re.fullmatch(r"[\w.-]+", bucket) or re.search(r"\?\w[\w-]*=", key):
            raise GridtoolError(f"write {scheme}://bucket/key, and put credentials in the environment")
        if {".", "..", ""} & set(key.strip("/").split("/")) and key.strip("/"):
            raise GridtoolError(f"{text}: a key cannot have an empty part, . or ..")
        return cls(scheme, bucket, key.strip("/"))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}"

    def __truediv__(self, name: str) -> "Url":
        return replace(self, key=f"{self.key}/{name}".lstrip("/"))

    @property
    def store(self) -> Any:
        return bucket_store(self.scheme, self.bucket)

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    def absolute(self) -> Self:
        return self

    resolve = absolute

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
                yield from page

    def objects(self) -> list[dict[str, Any]]:
        """The object here, or else those below."""
        return [found] if (found := self.head()) else sorted(self.listing(), key=lambda it: it["path"])

    def is_file(self) -> bool:
        return self.head() is not None

    def is_dir(self) -> bool:
        return next(self.listing(), None) is not None

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def matches(self) -> list["Url"]:
        """The objects that this means, as a glob in which `*` stops at a slash."""
        parts = self.key.split("/")
        fixed = next((n for n, part in enumerate(parts) if re.search(r"[*?[]", part)), None)
        if fixed is None:
            return [self]
        keys = (it["path"].split("/") for it in replace(self, key="/".join(parts[:fixed])).listing())
        found = (
            key[: len(parts)] for key in keys if len(key) >= len(parts) and all(map(fnmatchcase, key, parts))
        )
        return [replace(self, key=key) for key in dict.fromkeys(map("/".join, found))]


Location = Path | Url


def location(given: Any) -> Location:
    if isinstance(given, Url):
        return given
    return (
        Url.parse(given)
        if isinstance(given, str) and re.match(r"\w+://", given)
        else Path(given).expanduser()
    )
