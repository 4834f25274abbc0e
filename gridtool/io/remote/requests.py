"""Send a request to a bucket, with errors that name the cause and never a secret."""

import os
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from gridtool.errors import GridtoolError, RefusedError, UnreachableError
from gridtool.io.remote.identities import Access, Identity
from gridtool.io.remote.odd_keys import BotoError, boto_store
from gridtool.io.remote.waiting import StalledError, patiently

R = TypeVar("R")
Request = Callable[[Any], Awaitable[R]]
# The same request, made on the calling thread.
Direct = Callable[[Any], R] | None

_WRONG_REGION = "redirect without LOCATION|status(?: code)?: (?:301|400)"
_ODD_KEY_LISTED = "EmptySegment|BadSegment|empty path segment|illegal character sequence"
_NO_CREDENTIALS = "no credentials were found; set AWS_PROFILE, or keys in the environment"
_BAD_CREDENTIALS = "ExpiredToken|InvalidToken|TokenRefreshRequired"

_requesting_processes: set[int] = set()


def read(name: object, access: Access, request: Request[R], is_odd: bool, direct: Direct[R] = None) -> R:
    """As the first identity that is not refused."""
    refusals: dict[Identity, RefusedError] = {}
    _check_process(name)
    for identity in access.readers():
        try:
            result = _send(name, access, identity, request, is_odd, direct)
        except RefusedError as error:
            refusals[identity] = error
        else:
            access.worked = identity
            return result
    if access.signer in refusals:
        raise refusals[access.signer]
    raise RefusedError(f"{name}: access was refused, and {_NO_CREDENTIALS}")


def write(name: object, access: Access, request: Request[object], is_odd: bool) -> None:
    _check_process(name)
    if access.signer == "machine" and not access.machine_has_role():
        raise RefusedError(f"{name} cannot be written, since {_NO_CREDENTIALS}")
    _send(name, access, access.signer, request, is_odd)


def _send(
    name: object,
    access: Access,
    identity: Identity,
    request: Request[R],
    is_odd: bool,
    direct: Direct[R] = None,
) -> R:
    may_move = access.scheme == "s3"
    with requesting(name):
        while True:
            region = access.region
            try:
                if direct and not is_odd:
                    return direct(access.store(identity, is_direct=True))
                store = boto_store(access, identity) if is_odd else access.store(identity)
                return patiently(partial(request, store))
            except Exception as error:
                if not is_odd and re.search(_ODD_KEY_LISTED, str(error)):
                    is_odd = True
                elif may_move and re.search(_WRONG_REGION, str(error)) and access.follow_region(region):
                    may_move = False
                else:
                    raise


@contextmanager
def requesting(name: object) -> Iterator[None]:
    """Around every request about `name`. A missing object raises FileNotFoundError."""
    _check_process(name)
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(2, "no such object or bucket", str(name)) from None
    except StalledError:
        raise UnreachableError(f"{name}: the object store did not answer in time") from None
    except Exception as error:
        is_obstores = type(error).__module__.startswith(("obstore", "pyo3_object_store"))
        if not (is_obstores or isinstance(error, BotoError)):
            raise
        raise _in_our_words(name, error) from None


def _in_our_words(name: object, error: Exception) -> Exception:
    """obstore's own text can quote signed URLs and request headers, so only known fragments are passed on."""
    kind, text = type(error).__name__, str(error)
    status = found[1] if (found := re.search(r"status(?: code)?: (\d{3})\b", text)) else ""
    code = found[1] if (found := re.search(r"<Code>([A-Za-z]+)</Code>", text)) else ""
    reply = f"HTTP {status} {code}".strip() if status else code
    # A reply to HEAD has no code, and 400 is how S3 turns down an expired token.
    is_turned_down = status in ("401", "403") or (status == "400" and re.match(f"$|{_BAD_CREDENTIALS}", code))
    if is_turned_down or kind in ("PermissionDeniedError", "UnauthenticatedError"):
        refusal = RefusedError(f"{name}: access was refused ({reply or kind}); check the credentials")
        refusal.is_for_listing = "perform: s3:ListBucket" in text
        return refusal
    if kind == "PreconditionError" or status == "412":
        cause = "it changed while it was being read; open it again"
    elif code == "NoSuchBucket":
        cause = "there is no such bucket; create it first"
    elif "redirect without LOCATION" in text or status == "301":
        cause = "the bucket is in another region, which this endpoint does not serve; check AWS_ENDPOINT_URL"
    elif reply:
        cause = f"the object store kept answering {reply}"
    elif re.search(r"timed? ?out", text.replace("retry_timeout", ""), re.IGNORECASE):
        cause = "the object store did not answer in time"
    else:
        cause = "the object store cannot be reached; check the endpoint, region and credentials"
    return UnreachableError(f"{name}: {cause}")


def _check_process(name: object) -> None:
    if _requesting_processes - {os.getpid()}:
        raise GridtoolError(
            f"{name}: a forked process cannot use an object store that its parent has used; "
            "start workers with spawn, as in DataLoader(multiprocessing_context='spawn')"
        )
    _requesting_processes.add(os.getpid())
