"""Judge an object of one of our Zarr 3 stores by its own checksums, whoever wrote it last."""

import json
import math
from collections.abc import Mapping

from gridtool.errors import DamageError
from gridtool.formats.codecs import CRC32C
from gridtool.formats.zarr.array import ABSENT, INDEX_ENTRY, shard_index
from gridtool.io.source import ByteSource, Tree


def is_sound_in_itself(folder: Tree, key: str, metadata: Mapping[str, bytes]) -> bool:
    """Whether the chunk `key`, or the shard's index and each of its chunks, passes its CRC32C."""
    document = metadata.get(key.rpartition("/c")[0] + "/zarr.json")
    if document is None or (file := folder.open(key)) is None:
        return False
    array = json.loads(document)
    codec = array["codecs"][0]
    try:
        if codec["name"] != "sharding_indexed":
            _check(file, 0, file.size)
            return True
        shard = array["chunk_grid"]["configuration"]["chunk_shape"]
        count = math.prod(shard) // math.prod(codec["configuration"]["chunk_shape"])
        for offset, length in INDEX_ENTRY.iter_unpack(shard_index(file, count)):
            if not offset == length == ABSENT:
                _check(file, offset, length)
    except DamageError:
        return False
    return True


def _check(file: ByteSource, offset: int, length: int) -> None:
    # Four zeros would pass, as the checksum of nothing.
    if length <= 4 or not 0 <= offset <= file.size - length:
        raise DamageError("it is cut short")
    CRC32C.decode(file.read(offset, length))
