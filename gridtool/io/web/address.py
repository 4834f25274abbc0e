"""A URL, kept apart from its secrets: the query string and the password."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from random import SystemRandom
from typing import Any, Self
from urllib.parse import quote, unquote, urlsplit
from weakref import WeakValueDictionary

from gridtool.errors import GridtoolError
from gridtool.io.signatures import STORE_MARKERS
from gridtool.io.source import PLACES, Address

# What may stand in a URL as it is. Escapes are left alone, since a signature covers their spelling.
_UNQUOTED = "/%:@!$&'()*+,;=?[]"


class Visit:
    """One command or opened grid, which asks the server about each file once and keeps the answer."""

    def __init__(self, number: int = 0) -> None:
        self.number = number or SystemRandom().getrandbits(62) + 1
        self.files: dict[str, Any] = {}
        _visits[self.number] = self

    def __reduce__(self) -> tuple[object, ...]:
        return _visit_numbered, (self.number,)


_visits = WeakValueDictionary[int, Visit]()


def _visit_numbered(number: int) -> Visit:
    return _visits.get(number) or Visit(number)


@dataclass(frozen=True)
class WebUrl(Address):
    scheme: str
    host: str
    path: str  # as it is sent
    query: str = field(default="", repr=False)
    login: str = field(default="", repr=False)  # user:password
    visit: Visit = field(default_factory=Visit, repr=False, compare=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            parts = urlsplit(text)
            is_sound = bool(parts.hostname) and parts.port != 0 and parts.scheme in ("http", "https")
        except ValueError:
            is_sound = False
        if not is_sound:  # it is not repeated, since there is no telling which part is secret
            raise GridtoolError("a URL has no valid host and port; write https://host/path")
        login, _, host = parts.netloc.rpartition("@")
        return cls(parts.scheme, host, _quoted(parts.path), _quoted(parts.query), unquote(login))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}{self.path}" + "?..." * bool(self.query)

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path.rstrip('/')}/{quote(name)}")

    @property
    def key(self) -> str:  # type: ignore[override]
        return unquote(self.path).strip("/")

    @property
    def target(self) -> str:
        """What is requested. It must never be shown."""
        return f"{self.scheme}://{self.host}{self.path or '/'}" + f"?{self.query}" * bool(self.query)

    @property
    def identity(self) -> str:
        return hashlib.sha256(self.target.encode()).hexdigest()

    def is_file(self) -> bool:
        return bool(PLACES[self.scheme].version_of(self))  # type: ignore[attr-defined]

    def is_dir(self) -> bool:
        """Without a listing, the only folders that show are stores."""
        markers = [self / it for it in STORE_MARKERS]
        return any(list(PLACES[self.scheme].map(WebUrl.is_file, markers)))

    def matches(self) -> list[Self]:
        if "*" in self.path:
            raise GridtoolError(
                f"{self}: a web server cannot be listed, so a glob cannot be used; "
                "give each URL, as the shell does with day{01..31}.nc"
            )
        return [self]


def _quoted(part: str) -> str:
    return quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", part), _UNQUOTED, errors="surrogateescape")
