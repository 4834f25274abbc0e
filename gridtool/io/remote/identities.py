"""The ways to ask one bucket: signed with whatever credentials there are, or unsigned."""

import os
import re
import threading
import time
from collections.abc import Iterator
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from gridtool.errors import GridtoolError, RefusedError
from gridtool.extras import require
from gridtool.io.remote.waiting import PORTS, StalledError, patience_s, patiently
from gridtool.lazy import cached_property

# "own" is what obstore finds in the environment, and "machine" what a metadata service gives it.
Identity = Literal["own", "profile", "machine", "unsigned"]

# Lost connections and 5xx replies are tried again, with growing pauses: about 6 s of them in all.
_RETRIES = {"max_retries": 7, "retry_timeout": timedelta(minutes=3)}
_NO_LIMIT = {"timeout": "7d"}  # see `waiting`
_ROLELESS_FOR_S = 300
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_METADATA = "AWS_EC2_METADATA_SERVICE_ENDPOINT"
_AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_AWS_ROLES = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_AWS_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
_GOOGLE_FILE = "~/.config/gcloud/application_default_credentials.json"
_PREFIXES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}
_CLIENT_OPTIONS = (
    "ALLOW_(HTTP|INVALID_CERTIFICATES)|(CONNECT|READ|POOL_IDLE)_TIMEOUT|DEFAULT_CONTENT_TYPE|HTTP[12]_ONLY"
    "|HTTP2_(KEEP_ALIVE_(INTERVAL|TIMEOUT|WHILE_IDLE)|MAX_FRAME_SIZE)|POOL_MAX_IDLE_PER_HOST"
    "|PROXY_(URL|CA_CERTIFICATE|EXCLUDES)|RANDOMIZE_ADDRESSES|USER_AGENT"
)


def access_to(scheme: str, bucket: str) -> "Access":
    return _access(
        scheme, bucket, tuple((it, os.environ[it]) for it in os.environ if it.startswith(_PREFIXES[scheme]))
    )


@lru_cache(maxsize=32)
def _access(scheme: str, bucket: str, settings: tuple[tuple[str, str], ...]) -> "Access":
    """obstore reads the `settings` itself. They are here so that changing one takes effect."""
    return Access(scheme, bucket, dict(settings))


class Access:
    def __init__(self, scheme: str, bucket: str, settings: dict[str, str]) -> None:
        self._library = require("obstore.store", "an object store")
        self.scheme, self.bucket, self._settings = scheme, bucket, settings
        self.config: dict[str, str] = {}  # what the environment does not say, or says wrongly
        self.worked: Identity | None = None  # for the last read
        self._stores: dict[tuple[Identity, bool], Any] = {}
        self._lock, self._roleless_until, self._has_role = threading.RLock(), 0.0, False
        patience_s()
        if scheme == "s3":
            _check_aws(settings)
        self.signer = self._signer()
        routes = [value for name, value in os.environ.items() if re.search("(?i)endpoint|proxy", name)]
        PORTS.update(map(int, re.findall(r":(\d+)", " ".join([*routes, self.config.get("endpoint", "")]))))

    def _is_set(self, *names: str) -> bool:
        return any(map(self._settings.get, names))

    def _is_on(self, name: str) -> bool:
        return self._settings.get(name, "").lower() in ("1", "true", "on", "yes", "y")

    def _signer(self) -> Identity:
        if self._is_on(f"{_PREFIXES[self.scheme]}SKIP_SIGNATURE"):
            return "unsigned"
        if self.scheme == "az":
            return "own"
        if self.scheme == "gs":
            has_key = any(re.match("GOOGLE_(SERVICE|APPLICATION|BEARER)", it) for it in self._settings)
            return "own" if has_key or Path(_GOOGLE_FILE).expanduser().exists() else "machine"
        is_named = self._is_set("AWS_PROFILE")
        if self._is_set(*_AWS_KEYS) or (self._is_set(*_AWS_ROLES) and not is_named):
            return "own"
        files = (os.path.expanduser(self._settings.get(*it)) for it in _AWS_FILES.items())
        if (is_named or any(map(os.path.exists, files))) and self._read_profile(is_named):
            return "profile"
        return "own" if self._is_set(*_AWS_ROLES) else "machine"

    def _read_profile(self, is_named: bool) -> bool:
        """Take its region and endpoint, and tell whether it has credentials."""
        try:
            boto3 = require("boto3", "AWS_PROFILE")
        except GridtoolError:
            if is_named:
                raise
            return False
        from botocore.configprovider import ConfiguredEndpointProvider
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session

        try:
            profile = (core := Session()).get_scoped_config()
            self.session = boto3.Session(botocore_session=core)
            endpoint = ConfiguredEndpointProvider(core.full_config, profile, "s3").provide()
        except BotoCoreError as error:
            raise GridtoolError(f"the AWS profile cannot be read: {error}") from None
        if "region" in profile and not self._is_set("AWS_REGION", "AWS_DEFAULT_REGION"):
            self.config["region"] = profile["region"]
        if endpoint and not self._is_set(*_ENDPOINTS):
            _check_endpoint("the AWS profile's endpoint_url", endpoint, self._settings)
            self.config["endpoint"] = endpoint
        return any(
            re.match("aws_access_key_id|role_arn|sso_|credential_process|login_", it) for it in profile
        )

    @cached_property
    def provider(self) -> Any:
        from obstore.auth.boto3 import Boto3CredentialProvider

        try:
            self.session._session.get_component("credential_provider").remove("iam-role")
            # boto3 renews credentials 10 minutes before they expire, so obstore must ask again by then.
            provider = Boto3CredentialProvider(self.session, ttl=timedelta(minutes=9))
            provider()
        except Exception as error:  # boto3's text can quote what a credential_process printed
            raise RefusedError(
                f"the AWS profile gave no credentials ({type(error).__name__}); check it, or aws sso login"
            ) from None
        provider.config = {}  # the region is the bucket's
        return provider

    def readers(self) -> Iterator[Identity]:
        """In the order to try. A public bucket is read without asking for a role, which few machines have."""
        order: list[Identity] = [self.signer, "unsigned"]
        if self.scheme == "az":  # it tells strangers that what they may not read is absent
            order.pop()
        if (self.worked or self.signer) == "unsigned" or (self.signer, self.worked) == ("machine", None):
            order.reverse()
        return (it for it in dict.fromkeys(order) if it != "machine" or self.machine_has_role())

    def machine_has_role(self) -> bool:
        """Finding out takes seconds where there is none, and so is seldom done."""
        with self._lock:
            if self._has_role or time.monotonic() < self._roleless_until:
                return self._has_role
            if self._is_on("AWS_EC2_METADATA_DISABLED"):
                return False
            store, key = self._new_store("machine", max_retries=2), "gridtool.role"
            try:
                patiently(lambda: store.head_async(key))
                self._has_role = True
            except StalledError:
                pass
            except Exception as error:  # it names the key only if the request was signed and sent
                self._has_role = key in str(error)
            self._roleless_until = time.monotonic() + _ROLELESS_FOR_S
            return self._has_role

    def store(self, identity: Identity, is_direct: bool = False) -> Any:
        """One that `is_direct` is not used `patiently`, so it must itself notice a stall."""
        with self._lock:
            if (identity, is_direct) not in self._stores:
                self._stores[identity, is_direct] = self._new_store(identity, is_direct)
            return self._stores[identity, is_direct]

    def _new_store(self, identity: Identity, is_direct: bool = False, **retries: int) -> Any:
        limits = _NO_LIMIT | ({"read_timeout": f"{patience_s() * 1000:.0f}ms"} if is_direct else {})
        # Giving obstore one client option makes it forget those in the environment.
        own = re.compile(f"{_PREFIXES[self.scheme]}({_CLIENT_OPTIONS})")
        client = {
            it[1].lower(): value for name, value in self._settings.items() if (it := own.fullmatch(name))
        }
        options: dict[str, Any] = {
            "retry_config": _RETRIES | retries,
            "client_options": limits | client,
            **self.config,
        }
        if identity == "unsigned":
            options["skip_signature"] = True
        if identity == "machine" and self.scheme == "s3" and (service := self._settings.get(_METADATA)):
            options["metadata_endpoint"] = service.rstrip("/")
        if identity == "profile":
            options["credential_provider"] = self.provider
        return self._library.from_url(f"{self.scheme}://{self.bucket}", **options)

    @property
    def region(self) -> str:
        named = self._settings.get("AWS_REGION") or self._settings.get("AWS_DEFAULT_REGION")
        return self.config.get("region") or named or "us-east-1"

    @property
    def endpoint(self) -> str | None:
        return self.config.get("endpoint") or next(filter(None, map(self._settings.get, _ENDPOINTS)), None)

    def follow_region(self, tried: str) -> bool:
        """Move to the region that S3 names for the bucket. Whether that differs from the one `tried`."""
        with self._lock:
            if self.region == tried and (region := self._named_region()) not in (None, tried):
                if self.endpoint and f"{tried}.amazonaws.com" in self.endpoint:
                    self.config["endpoint"] = self.endpoint.replace(f"{tried}.amazon", f"{region}.amazon")
                self.config["region"] = str(region)
                self._stores.clear()
            return self.region != tried

    def _named_region(self) -> str | None:
        """Any reply has it, even a refusal, but obstore passes on no headers."""
        from http.client import HTTPException
        from urllib import request

        url = (self.endpoint or f"https://s3.{self.region}.amazonaws.com").rstrip("/")
        if not (self.endpoint and self._is_on("AWS_VIRTUAL_HOSTED_STYLE_REQUEST")):
            url += f"/{self.bucket}"
        opener = request.OpenerDirector()  # which neither follows a redirect nor raises
        for handler in (request.ProxyHandler, request.HTTPHandler, request.HTTPSHandler):
            opener.add_handler(handler())
        try:
            with opener.open(request.Request(url, method="HEAD"), timeout=patience_s()) as reply:
                region = reply.headers.get("x-amz-bucket-region", "")
        except (OSError, HTTPException):
            return None
        return region if re.fullmatch(r"[a-z0-9-]+", region) else None


def _check_aws(settings: dict[str, str]) -> None:
    """obstore panics on these slips, or says only that a request failed. Values may be secret."""
    for name, value in settings.items():
        if value != value.strip() and (name in _ENDPOINTS or re.match("AWS_.*(KEY|TOKEN|REGION)", name)):
            raise GridtoolError(f"{name} begins or ends with a space or a line ending; remove it")
        if name in _ENDPOINTS and value:
            _check_endpoint(name, value, settings)


def _check_endpoint(name: str, value: str, settings: dict[str, str]) -> None:
    if not value.startswith(("http://", "https://")):
        raise GridtoolError(f"{name} must begin with https:// or http://")
    if value.startswith("http:") and "AWS_ALLOW_HTTP" not in settings:
        raise GridtoolError(f"{name} is not encrypted; set AWS_ALLOW_HTTP=true to use it")
