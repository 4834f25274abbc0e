"""Judge an object of one of our Zarr 3 stores by its own checksums, whoever wrote it last."""

import json
import math
from collections.abc import Mapping

from gridtool.errors import DamageError
from gridtool.formats.codecs import Crc32c
from gridtool.formats.zarr.array import ABSENT, INDEX_ENTRY
from gridtool.io.files import Buffer, Folder, OpenFile

_CRC_BYTES = 4


def is_sound_in_itself(folder: Folder, key: str, metadata: Mapping[str, bytes]) -> bool:
    """Whether the chunk `key`, or the shard's index and each of its chunks, passes its CRC32C."""
    document = metadata.get(key.rpartition("/c")[0] + "/zarr.json")
    if document is None or (file := folder.open(key)) is None:
        return False
    array = json.loads(document)
    codec = array["codecs"][0]
    try:
        if codec["name"] != "sharding_indexed":
            _checked(file, 0, file.size)
            return True
        shard = array["chunk_grid"]["configuration"]["chunk_shape"]
        count = math.prod(shard) // math.prod(codec["configuration"]["chunk_shape"])
        nbytes = count * INDEX_ENTRY.size + _CRC_BYTES
        for offset, length in INDEX_ENTRY.iter_unpack(_checked(file, file.size - nbytes, nbytes)):
            if not offset == length == ABSENT:
                _checked(file, offset, length)
    except DamageError:
        return False
    return True


def _checked(file: OpenFile, offset: int, length: int) -> Buffer:
    # Four zeros would pass, as the checksum of nothing.
    if length <= _CRC_BYTES or not 0 <= offset <= file.size - length:
        raise DamageError("it is cut short")
    return Crc32c().decode(file.read(offset, length), length, None)
