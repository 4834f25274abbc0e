"""Locations in a bucket and requests about them, with errors that name the cause and never a secret."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, Self

from gridtool.errors import GridtoolError, UnreachableError
from gridtool.extras import require
from gridtool.io.source import Address

# Requests mostly wait, so it takes this many at once to fill a connection.
CONCURRENT_REQUESTS = 48
# Timeouts and 5xx replies are tried again, with growing pauses: about 6 s of them in all.
_RETRIES = {"max_retries": 7, "retry_timeout": timedelta(minutes=3)}

_requesting_processes: set[int] = set()


@dataclass(frozen=True)
class Url(Address):
    scheme: str
    bucket: str
    key: str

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


def bucket_store(scheme: str, bucket: str, prefix: str = "") -> Any:
    settings = tuple(it for it in os.environ.items() if it[0].startswith(("AWS_", "GOOGLE_", "AZURE_")))
    return _store(f"{scheme}://{bucket}/{prefix}", settings)


@lru_cache(maxsize=32)
def _store(url: str, settings: tuple[tuple[str, str], ...]) -> Any:
    """obstore reads the `settings` itself. They are here so that changing one takes effect."""
    library = require("obstore.store", "an object store")
    if url.startswith("s3:"):
        _check_aws(dict(settings))
    return library.from_url(url, retry_config=_RETRIES)


def _check_aws(settings: dict[str, str]) -> None:
    """obstore panics on these slips, or says only that a request failed. Values may be secret."""
    for name, value in settings.items():
        is_endpoint = name in ("AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")
        if value != value.strip() and (is_endpoint or re.match("AWS_.*(KEY|TOKEN|REGION)", name)):
            raise GridtoolError(f"{name} begins or ends with a space or a line ending; remove it")
        if is_endpoint and value and not value.startswith(("http://", "https://")):
            raise GridtoolError(f"{name} must begin with https:// or http://")
        if is_endpoint and value.startswith("http:") and "AWS_ALLOW_HTTP" not in settings:
            raise GridtoolError(f"{name} is not encrypted; set AWS_ALLOW_HTTP=true to use it")
        if name == "AWS_TIMEOUT" and value.isdigit():
            raise GridtoolError(f"{name} needs a unit, as in {value}s")


@contextmanager
def requesting(name: object) -> Iterator[None]:
    """Around every request about `name`. A missing object raises FileNotFoundError."""
    if _requesting_processes - {os.getpid()}:
        raise GridtoolError(
            f"{name}: a forked process cannot use an object store that its parent has used; "
            "start workers with spawn, as in DataLoader(multiprocessing_context='spawn')"
        )
    _requesting_processes.add(os.getpid())
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(2, "no such object or bucket", str(name)) from None
    except Exception as error:
        if not type(error).__module__.startswith(("obstore", "pyo3_object_store")):
            raise
        raise UnreachableError(f"{name}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    """obstore's own text can quote signed URLs and request headers, so only known fragments are passed on."""
    kind, text = type(error).__name__, str(error)
    status = re.search(r"status(?: code)?: (\d{3})\b", text)
    code = re.search(r"<Code>([A-Za-z]+)</Code>", text)
    reply = " ".join(filter(None, [status and f"HTTP {status[1]}", code and code[1]]))
    if kind == "PreconditionError":
        return "it changed while it was being read; open it again"
    if kind in ("PermissionDeniedError", "UnauthenticatedError"):
        return f"access was refused ({reply or kind}); check the credentials in the environment"
    if code and code[1] == "NoSuchBucket":
        return "there is no such bucket; create it first"
    if reply:
        return f"the object store kept answering {reply}"
    if re.search(r"timed? ?out", text.replace("retry_timeout", ""), re.IGNORECASE):
        return "the object store did not answer in time"
    return "the object store cannot be reached; check the endpoint, region and credentials in the environment"
