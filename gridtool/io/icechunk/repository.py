"""Open an Icechunk repository, with the endpoint and credentials of any other request to its bucket."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from gridtool.errors import DamageError, GridtoolError
from gridtool.extras import require
from gridtool.io.icechunk.markers import is_repository
from gridtool.io.remote.client import Url
from gridtool.io.remote.identities import Access, Identity, access_to
from gridtool.io.source import Location
from gridtool.runtime.forks import is_icechunk_inherited

MAIN = "main"
# The key in a commit's metadata that names gridtool's records, and the folder that has them.
RECORDS = "gridtool"
# Lists the places outside a repository from which its virtual chunks may be read.
TRUSTED = "GRIDTOOL_VIRTUAL_CHUNKS"


@cache
def library() -> Any:
    icechunk = require("icechunk", "an Icechunk repository")
    if "ICECHUNK_LOG" not in os.environ:  # it warns of every local repository, on standard output
        icechunk.set_logs_filter("off")
    return icechunk


@contextmanager
def in_our_words(name: object) -> Iterator[None]:
    """Around calls to Icechunk, whose errors go on for pages and can quote requests."""
    try:
        yield
    except library().IcechunkError as error:
        text = re.sub(r"\x1b\[[\d;]*m", "", str(error)).partition("context:")[0]
        cause = " ".join(re.sub(r"(?m)^\s*(x|\||[|`]->) |\?\S+", "", text).split())
        is_lost = re.search("(?i)no such file|NoSuchKey|object.* not found", cause)
        raise (DamageError if is_lost else GridtoolError)(f"{name}: {cause:.200}") from None


def storage_at(where: Location, to_write: bool = False) -> Any:
    if is_icechunk_inherited():
        raise GridtoolError(f"{where}: a forked process cannot write to Icechunk; start it with spawn")
    icechunk = library()
    if isinstance(where, Path):
        return icechunk.local_filesystem_storage(os.path.abspath(where))
    if not isinstance(where, Url):
        raise GridtoolError(f"{where}: an Icechunk repository must be in a local folder or a bucket")
    access = access_to(where.scheme, where.bucket)
    if not (access.worked or to_write):
        is_repository(where)  # which finds the region, and who may read
    identity = access.signer if to_write else access.worked or access.signer
    if where.scheme == "s3":
        options = _s3_options(access) | _s3_identity(access, identity)
        return icechunk.s3_storage(bucket=where.bucket, prefix=where.key or None, **options)
    if where.scheme == "gs":
        who = {"anonymous" if identity == "unsigned" else "from_env": True}
        return icechunk.gcs_storage(bucket=where.bucket, prefix=where.key or None, **who)
    account = os.environ.get("AZURE_STORAGE_ACCOUNT_NAME", "")
    return icechunk.azure_storage(account=account, container=where.bucket, prefix=where.key, from_env=True)


def _s3_options(access: Access) -> dict[str, Any]:
    by_host = os.environ.get("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "").lower() in ("1", "true")
    return {
        "region": access.region,
        "endpoint_url": access.endpoint,
        "allow_http": (access.endpoint or "").startswith("http:"),  # `Access` has checked that it may
        "force_path_style": bool(access.endpoint) and not by_host,
    }


def _s3_identity(access: Access, identity: Identity) -> dict[str, Any]:
    if identity == "profile":
        return {"get_credentials": partial(_profile_keys, access.bucket)}
    return {"anonymous" if identity == "unsigned" else "from_env": True}


def _profile_keys(bucket: str) -> Any:
    keys = access_to("s3", bucket).provider()
    return library().S3StaticCredentials(
        keys["access_key_id"], keys["secret_access_key"], keys["token"], keys["expires_at"]
    )


def open_repository(where: Location, to_write: bool = False, trusted: tuple[str, ...] = ()) -> Any:
    """Virtual chunks can be read only from below the `trusted` URLs."""
    icechunk = library()
    with in_our_words(where):
        storage = storage_at(where, to_write)
        repository = icechunk.Repository.open(storage)
        config = repository.config
        prefixes = [it for it in config.virtual_chunk_containers or () if it.startswith(trusted)]
        if not prefixes:
            return repository
        credentials = icechunk.containers_credentials({it: _admit(config, it) for it in prefixes})
        return icechunk.Repository.open(storage, config, credentials)


def _admit(config: Any, prefix: str) -> Any:
    """The credentials for a container. They go to our endpoint, and not to one that the repository names."""
    icechunk, (scheme, _, bucket, *_) = library(), prefix.split("/")
    if scheme == "s3:":
        access = access_to("s3", bucket)
        Url("s3", bucket, prefix.split("/", 3)[3] + "gridtool.probe").is_file()  # to find who may read
        identity = access.worked or next(access.readers())
        store = icechunk.s3_store(**_s3_options(access), anonymous=identity == "unsigned")
        config.set_virtual_chunk_container(icechunk.VirtualChunkContainer(prefix, store))
        return icechunk.s3_credentials(**_s3_identity(access, identity))
    if scheme in ("gs:", "gcs:"):
        config.set_virtual_chunk_container(icechunk.VirtualChunkContainer(prefix, icechunk.gcs_store({})))
        is_signed = access_to("gs", bucket).signer == "own"
        return icechunk.gcs_credentials(**{"from_env" if is_signed else "anonymous": True})
    # Version 1 takes None for any place that needs no credentials.
    kind = {"file:": "LocalFileSystemAccess", "http:": "HttpAccess", "https:": "HttpAccess"}.get(scheme, "")
    return getattr(icechunk.Credentials, kind, lambda: None)()


def snapshot_id(repository: Any, ref: str) -> str | None:
    """Of a branch, or else a tag, or else a snapshot."""
    if ref in repository.list_branches():
        return str(repository.lookup_branch(ref))
    if ref in repository.list_tags():
        return str(repository.lookup_tag(ref))
    with suppress(library().IcechunkError, ValueError, KeyError):
        return str(repository.lookup_snapshot(ref).id)
    return None
