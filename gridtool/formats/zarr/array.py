"""Find a Zarr array's chunks, in objects of their own or inside shards, and check them."""

import json
import math
import struct
from collections.abc import Iterable, Mapping
from typing import Self

import numpy as np
from msgspec import Struct

from gridtool.errors import DamageError
from gridtool.formats.chunked import ChunkedArray, Stored
from gridtool.formats.codecs import CRC32C, Chain, Codec, codec_of
from gridtool.formats.zarr.pcodec import Pcodec
from gridtool.io.source import Buffer, ByteSource, Tree
from gridtool.model.arrays import TEXT, DType, Index, Values
from gridtool.model.boxes import Box, Shape, ceil_div
from gridtool.model.dataset import path_in
from gridtool.model.layout import Compression, Layout
from gridtool.store.manifest import Manifest
from gridtool.store.typed import Json

# A shard's index has one of these a chunk: its offset and its length.
_INDEX_ENTRY = struct.Struct("<QQ")
ABSENT = 2**64 - 1
INDEX_CODECS: list[Json] = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]


class Encoding(Struct, frozen=True):
    """How an array's chunks are stored and named."""

    chunks: Shape
    chain: Chain
    separator: str  # in a key
    prefix: tuple[str, ...] = ()  # of a key, before the numbers
    shard: Shape | None = None

    @classmethod
    def of_ours(cls, zarr_format: int, dtype: DType, layout: Layout) -> "Encoding":
        chain = Chain([] if layout.compression.name == "none" else [compressor_of(layout.compression, dtype)])
        if zarr_format == 2:
            return cls(layout.chunks, chain, ".")
        shard = layout.part if layout.chunks and dtype != TEXT else None
        return cls(layout.chunks, Chain([*chain, CRC32C]), "/", ("c",), shard)

    @property
    def chunks_per_shard(self) -> Shape:
        return tuple(map(ceil_div, self.shard or self.chunks, self.chunks))

    def key(self, array: str, index: Iterable[int]) -> str:
        return path_in(array, self.separator.join(map(str, (*self.prefix, *index))) or "0")


def compressor_of(compression: Compression, dtype: DType) -> Codec:
    is_pcodec = compression.name == "pcodec"
    return Pcodec.at_level(compression.level, dtype) if is_pcodec else blosc_of(compression, dtype)


def blosc_of(compression: Compression, dtype: DType, shuffle: int = 1) -> Codec:
    settings = {"cname": compression.name, "clevel": compression.level, "blocksize": 0, "shuffle": shuffle}
    return codec_of("blosc", **settings, typesize=1 if dtype == TEXT else dtype.itemsize)


def _label(config: Json) -> str:
    """As `--codec` spells it."""
    name, level = config.get("cname", config["id"]), config.get("clevel", config.get("level"))
    return f"{name}:{level}" if level else str(name)


def _shard_index(file: ByteSource, chunks: int) -> Buffer:
    """The entries at the end of a shard of so many chunks."""
    nbytes = chunks * _INDEX_ENTRY.size + 4
    return CRC32C.decode(file.read(file.size - nbytes, nbytes))


def metadata_keys(array: str) -> list[str]:
    """Where an array's description may be, in either format."""
    return [path_in(array, name) for name in ("zarr.json", ".zarray", ".zattrs")]


class ZarrArray(ChunkedArray):
    """With a `manifest`, the store is ours: every chunk was written, so an absent one is lost, not empty."""

    def __init__(
        self,
        folder: Tree,
        path: str,
        shape: Shape,
        dtype: DType,
        encoding: Encoding,
        fill: object = None,
        manifest: Manifest | None = None,
    ) -> None:
        super().__init__(f"{folder.name}: {path}", shape, encoding.chunks, dtype, encoding.chain, fill)
        self.folder, self.path, self.encoding, self.manifest = folder, path, encoding, manifest
        self._per_shard, self.place = encoding.chunks_per_shard, folder.place
        self.codec_name = "+".join(_label(it.config) for it in self.chain if it != CRC32C) or "none"
        folder.watch(path, metadata_keys(path))

    @classmethod
    def of_ours(cls, manifest: Manifest, name: str, shape: Shape, dtype: DType, layout: Layout) -> Self:
        encoding = Encoding.of_ours(manifest.grid.zarr_format or 3, dtype, layout)
        return cls(manifest.folder, name, shape, dtype, encoding, manifest=manifest)

    def read_into(self, box: Box, out: Values) -> None:
        super().read_into(box, out)
        self.folder.note(self.path)

    def read_cells(self, box: Box, index: Index) -> Values:
        values = super().read_cells(box, index)
        self.folder.note(self.path)
        return values

    def read_planes(self, box: Box) -> Values | None:
        planes = super().read_planes(box)
        self.folder.note(self.path)
        return planes

    def fetch(self, index: Shape) -> Stored:
        outer, position = [], 0
        for number, count in zip(index, self._per_shard, strict=True):
            outer.append(number // count)
            position = position * count + number % count
        key = self.encoding.key(self.path, outer)
        try:
            data = self._from_shard(key, position) if self.encoding.shard else self._from_object(key)
        except DamageError as error:
            raise self.damage(index, str(error)) from None
        if data is None and self.manifest:
            raise self.damage(index, f"{key} is missing")
        return None if data is None else (data, self.chain)

    def largest_stored(self) -> int:
        indices = np.ndindex(*map(ceil_div, self.shape, self.encoding.shard or self.chunks))
        sizes = (self.folder.size_of(self.encoding.key(self.path, index)) or 0 for index in indices)
        return min(max(sizes, default=0), super().largest_stored())  # a shard's size bounds its chunks'

    def _from_object(self, key: str) -> Buffer:
        data = self.folder.read(key)
        is_unchecked = data is not None and CRC32C not in self.chain  # as in format 2
        if is_unchecked and self.manifest and not self.manifest.vouches_for(key, data):
            raise DamageError(f"{key} fails its checksum")
        return data

    def _from_shard(self, key: str, position: int) -> Buffer:
        if (file := self.folder.open(key)) is None:
            return None
        if file.header is None:
            try:
                file.header = _shard_index(file, math.prod(self._per_shard))
            except DamageError:
                raise DamageError(f"the index of the shard {key} is cut short or fails its CRC32C") from None
        offset, length = _INDEX_ENTRY.unpack_from(file.header, position * _INDEX_ENTRY.size)
        return None if offset == length == ABSENT else file.read(offset, length)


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
        for offset, length in _INDEX_ENTRY.iter_unpack(_shard_index(file, count)):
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
