"""A prefix in a bucket, as a store for zarr-python."""

import asyncio
import json
import posixpath
from collections.abc import AsyncIterator
from typing import Any

from gridtool.errors import HiddenError
from gridtool.formats.zarr.unlisted import UnlistedStore
from gridtool.io.remote.objects import Prefix
from gridtool.io.source import Buffer

_MARKERS = ("zarr.json", ".zarray", ".zgroup", ".zmetadata")


class BucketStore(UnlistedStore):
    """It lists a level at a time where it may, and else goes by the consolidated metadata."""

    folder: Prefix

    def _read(self, key: str, span: Any) -> Buffer:
        try:
            return super()._read(key, span)
        except HiddenError:
            folder, name = posixpath.split(key)
            if key in self._copies:
                return json.dumps(self._copies[key]).encode()
            if name in _MARKERS:
                return None
            # To take a refused chunk, or an array's refused attributes, for absent would change values.
            if name != ".zattrs" or (
                not self._copies and self._read(posixpath.join(folder, ".zarray"), None)
            ):
                raise
            return None

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        if self.folder.can_list:
            url = self.folder.url / prefix.strip("/") if prefix else self.folder.url
            names = (await asyncio.to_thread(url.level))[1]
        else:
            names = [name async for name in super().list_dir(prefix)]
        for name in names:
            yield name
