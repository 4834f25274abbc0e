"""Keys that S3 allows and obstore cannot spell, such as `a//b`, go through boto3."""

import re
from collections.abc import AsyncIterator
from functools import lru_cache
from typing import Any

from gridtool.errors import GridtoolError
from gridtool.extras import require
from gridtool.io.remote.identities import Access, Identity

Head = dict[str, Any]


class BotoError(Exception):
    """Worded like obstore's."""


def is_odd(key: str) -> bool:
    return bool((key and {"", ".", ".."} & set(key.split("/"))) or re.search(r"[\x00-\x1f\x7f]", key))


def boto_store(access: Access, identity: Identity) -> "_Store":
    if access.scheme != "s3":
        raise GridtoolError(
            f"{access.scheme}:// keys cannot have an empty part, . or .., or control characters"
        )
    access.store(identity)  # it reports a profile that does not work
    return _store(access, identity, access.region)


@lru_cache(maxsize=32)
def _store(access: Access, identity: Identity, region: str) -> "_Store":
    boto3 = require("boto3", "a key with an empty part, . or ..")
    from botocore import UNSIGNED
    from botocore.config import Config

    config = Config(
        signature_version=UNSIGNED if identity == "unsigned" else None,
        max_pool_connections=48,
        request_checksum_calculation="when_required",
    )
    return _Store(
        boto3.Session().client("s3", region, endpoint_url=access.endpoint, config=config), access.bucket
    )


class _Reply(bytes):
    meta: Head

    async def bytes_async(self) -> bytes:
        return self


class _Store:
    """As much of an obstore store as gridtool uses."""

    def __init__(self, client: Any, bucket: str) -> None:
        self._client, self._bucket = client, bucket

    async def _call(self, operation: str, **arguments: object) -> Any:
        import asyncio

        from botocore.exceptions import BotoCoreError, ClientError

        def call() -> Any:
            reply = getattr(self._client, operation)(Bucket=self._bucket, **arguments)
            if "Body" not in reply:
                return reply
            data = _Reply(reply["Body"].read())
            data.meta = _head(reply | {"Key": arguments["Key"], "Size": len(data)})
            return data

        try:
            return await asyncio.to_thread(call)
        except ClientError as error:
            status, code = (
                error.response["ResponseMetadata"]["HTTPStatusCode"],
                error.response["Error"]["Code"],
            )
            if status == 404:
                raise FileNotFoundError from None
            raise BotoError(f"status: {status} <Code>{code}</Code> {error}") from None
        except BotoCoreError as error:
            raise BotoError(str(error)) from None

    async def head_async(self, key: str) -> Head:
        reply = await self._call("head_object", Key=key)
        return _head(reply | {"Key": key, "Size": reply["ContentLength"]})

    async def get_async(self, key: str, options: dict[str, Any]) -> Any:
        arguments = {"IfMatch": options["if_match"]} if "if_match" in options else {}
        if span := options.get("range"):
            arguments["Range"] = f"bytes={span[0]}-{span[1] - 1}"
        return await self._call("get_object", Key=key, **arguments)

    async def put_async(self, key: str, data: bytes, use_multipart: bool) -> None:
        await self._call("put_object", Key=key, Body=data)

    async def delete_async(self, keys: str | list[str]) -> None:
        for key in [keys] if isinstance(keys, str) else keys:
            await self._call("delete_object", Key=key)

    async def _pages(self, prefix: str | None, **arguments: str) -> AsyncIterator[Any]:
        while True:
            yield (
                page := await self._call(
                    "list_objects_v2", Prefix=f"{prefix}/" if prefix else "", **arguments
                )
            )
            if not (token := page.get("NextContinuationToken")):
                return
            arguments["ContinuationToken"] = token

    async def list_with_delimiter_async(self, prefix: str | None) -> dict[str, Any]:
        pages = [page async for page in self._pages(prefix, Delimiter="/")]
        return {
            "objects": [_head(it) for page in pages for it in page.get("Contents", ())],
            "common_prefixes": [it["Prefix"][:-1] for page in pages for it in page.get("CommonPrefixes", ())],
        }

    async def list(self, prefix: str | None, chunk_size: int) -> AsyncIterator[Any]:
        async for page in self._pages(prefix):
            yield [_head(it) for it in page.get("Contents", ())]


def _head(it: dict[str, Any]) -> Head:
    path = it["Key"].removesuffix("/")  # as obstore names a folder's marker
    return {"path": path, "size": it["Size"], "e_tag": it.get("ETag"), "last_modified": it["LastModified"]}
