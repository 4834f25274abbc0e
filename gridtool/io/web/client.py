"""GET requests with redirects and retries, whose errors name the cause and never a secret."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from urllib.parse import unquote, urljoin, urlsplit

from gridtool.errors import AbsentError, GridtoolError, UnreachableError
from gridtool.io.web.address import WebUrl
from gridtool.runtime.threads import check_interrupt
from gridtool.sizes import MiB
from gridtool.version import __version__

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse, PoolManager

R = TypeVar("R")

# Enough to fill a link, and few enough for a public server to put up with.
CONCURRENT_REQUESTS = 16
# Before each new try: about 6 s in all, unless the server asks for more.
PAUSES_S = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
_LONGEST_PAUSE_S = 60
# Of silence, so a slow, steady link never runs into it.
_TIMEOUT_S = 30
_MOST_REDIRECTS = 10
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


class WithheldError(GridtoolError):
    """The server refuses, or sends a web page. Some say so of a file that is only absent."""


class PassingError(Exception):
    """Worth another try, after `pause_s` at least."""

    def __init__(self, cause: str, pause_s: float = 0) -> None:
        super().__init__(cause)
        self.pause_s = pause_s


class Version(NamedTuple):
    """All that a server says to tell one state of a file from another."""

    size: int | None
    etag: str
    modified: str


class Reply:
    """A file, or the `span` of it."""

    def __init__(self, url: WebUrl, response: BaseHTTPResponse, came_from: WebUrl) -> None:
        self._url, self._response, self._came_from = url, response, came_from
        headers, self.span = response.headers, None
        self.is_encoded = headers.get("Content-Encoding", "identity").lower() not in ("identity", "")
        size = None if self.is_encoded else response.length_remaining
        if response.status != 200:
            found = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", headers.get("Content-Range", "").strip())
            self.span = range(int(found[1]), int(found[2]) + 1) if found else range(0)
            size = int(found[3]) if found else None
        self.version = Version(size, headers.get("ETag", ""), headers.get("Last-Modified", ""))

    def is_of(self, version: Version) -> bool:
        return self.version[1:] == version[1:] and self.version.size in (version.size, None)

    def partial_error(self) -> GridtoolError:
        return GridtoolError(f"{self._url}: the server sends only a part when asked for all")

    def blocks(self) -> Iterator[bytes]:
        """The body, decoded."""
        response = self._response
        encoding = response.headers.get("Content-Encoding", "").lower()
        if self.is_encoded and encoding not in getattr(response, "CONTENT_DECODERS", ()):
            raise GridtoolError(f"{self._url} is sent in the encoding {encoding:.20}; download it first")
        may_be_page = self.span is None or self.span.start == 0
        for block in response.stream(MiB):
            check_interrupt()
            if may_be_page:
                self._refuse_page(block)
            may_be_page = False
            yield block
        # urllib3 takes a compressed stream that stops early for a whole one.
        inflater = getattr(getattr(response, "_decoder", None), "_obj", None)
        is_delimited = "Content-Length" in response.headers or "Transfer-Encoding" in response.headers
        if not is_delimited and not getattr(inflater, "eof", True):
            raise PassingError("the reply kept breaking off")

    def _refuse_page(self, head: bytes) -> None:
        is_html = "html" in self._response.headers.get("Content-Type", "")
        if is_html and re.match(rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|\?xml|html|head|body|meta)", head):
            elsewhere = f" from {self._came_from.host}" * (self._came_from.host != self._url.host)
            raise WithheldError(
                f"{self._url} gives a web page{elsewhere}, such as a login page or a folder's index; "
                "give a direct or signed link to the file"
            )


def get(url: WebUrl, span: range | None, take: Callable[[Reply], R]) -> R:
    """`take` the reply to a request for `span`, or for all. Both are repeated after a passing failure."""
    from urllib3 import exceptions

    for pause_s in (*PAUSES_S, None):
        check_interrupt()
        try:
            with _requested(url, span) as reply:
                return take(reply)
        except PassingError as error:
            failure = error
        except exceptions.HTTPError as error:  # its text quotes the query
            failure = _explained(url, error)
        if pause_s is not None:
            time.sleep(min(max(pause_s, failure.pause_s), _LONGEST_PAUSE_S))
    raise UnreachableError(f"{url}: {failure}")


@contextmanager
def _requested(url: WebUrl, span: range | None) -> Iterator[Reply]:
    at = url
    for _ in range(_MOST_REDIRECTS):
        response = _send(at, span)
        try:
            if not (onward := response.get_redirect_location()):
                _check_status(url, response)
                yield Reply(url, response, at)
                return
        finally:
            if (response.length_remaining or MiB) < MiB // 16:
                response.drain_conn()  # which saves the connection
            elif not response.isclosed():  # type: ignore[attr-defined]
                response.close()
            response.release_conn()
        at = _redirected(url, at, onward)
    raise WithheldError(f"{url} redirects in a circle, as to a login; give a direct or signed link")


def _send(url: WebUrl, span: range | None) -> BaseHTTPResponse:
    import urllib3

    headers = urllib3.make_headers(user_agent=f"gridtool/{__version__}", basic_auth=url.login or None)
    headers["Accept-Encoding"] = "identity"  # ranges would count the encoded bytes
    if span is not None:
        headers["Range"] = f"bytes={span.start}-{span.stop - 1}"
    settings = tuple(map(os.environ.get, _SETTINGS))
    pool = _connections(url.scheme, url.host, settings, os.getpid())
    return pool.request(
        "GET", url.target, headers=headers, redirect=False, retries=False, preload_content=False
    )


_PROXY_SETTINGS = ("http_proxy", "https_proxy", "no_proxy")
_SETTINGS = ("SSL_CERT_FILE", "SSL_CERT_DIR", *_PROXY_SETTINGS, *map(str.upper, _PROXY_SETTINGS))


@lru_cache(maxsize=32)
def _connections(scheme: str, host: str, settings: object, process: int) -> PoolManager:
    """Changed `settings` take effect, and a forked `process` leaves its parent's connections alone."""
    import ssl
    from urllib.request import getproxies, proxy_bypass

    import urllib3

    context = ssl.create_default_context() if scheme == "https" else None
    options: dict[str, object] = {"maxsize": 4 * CONCURRENT_REQUESTS, "timeout": _TIMEOUT_S}
    if not (proxy := getproxies().get(scheme)) or proxy_bypass(host):
        return urllib3.PoolManager(ssl_context=context, **options)  # type: ignore[arg-type]
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    login = unquote(urlsplit(proxy).netloc.rpartition("@")[0])
    options["proxy_headers"] = urllib3.make_headers(proxy_basic_auth=login or None)
    return urllib3.ProxyManager(proxy, ssl_context=context, **options)  # type: ignore[arg-type]


def _redirected(url: WebUrl, at: WebUrl, onward: str) -> WebUrl:
    try:
        to = WebUrl.parse(urljoin(at.target, onward))
    except (GridtoolError, ValueError):
        raise GridtoolError(f"{url} redirects to something that is not a web address") from None
    if (at.scheme, to.scheme) == ("https", "http"):
        raise GridtoolError(f"{url} redirects to http://{to.host}, which is not encrypted; download it first")
    return replace(to, login=at.login) if to.host == at.host else to


def _check_status(url: WebUrl, response: BaseHTTPResponse) -> None:
    status = response.status
    if status in (404, 410):
        raise AbsentError(f"{url}: the server has no such file (HTTP {status})")
    if status == 401:
        raise WithheldError(f"{url} needs a login (HTTP 401); give a signed link, or user:password@host")
    if status == 403:
        advice = "its signature may have expired" if url.query else "check the name, or give a signed link"
        raise WithheldError(f"{url}: access was refused (HTTP 403); {advice}")
    if status in _PASSING_STATUSES:
        asked = response.headers.get("Retry-After", "")
        raise PassingError(f"the server kept answering HTTP {status}", int(asked) if asked.isdecimal() else 0)
    if status not in (200, 206, 416):
        raise WithheldError(f"{url}: the server answered HTTP {status}")


def _explained(url: WebUrl, error: Exception) -> PassingError:
    """Raises where another try cannot help."""
    import ssl

    from urllib3 import exceptions

    if isinstance(reason := error.args and error.args[0], ssl.SSLCertVerificationError):
        raise GridtoolError(
            f"{url}: the server's certificate is not trusted ({reason.verify_message}); "
            "if it has an authority of its own, name that in SSL_CERT_FILE"
        ) from None
    causes = {
        exceptions.NameResolutionError: "the host's name is not known",
        exceptions.ProxyError: "the proxy that the environment names cannot be reached",
        exceptions.NewConnectionError: "the server cannot be reached",
        exceptions.TimeoutError: "the server did not answer in time",
        exceptions.SSLError: "no encrypted connection could be kept up",
        exceptions.DecodeError: "the reply is not in the encoding that it claims",
        exceptions.ProtocolError: "the reply kept breaking off",
    }
    known = (cause for kind, cause in causes.items() if isinstance(error, kind))
    return PassingError(next(known, "the request failed"))
