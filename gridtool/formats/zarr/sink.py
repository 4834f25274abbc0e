"""Write Zarr: a part is one shard, or a run of chunks where there are no shards."""

from pathlib import Path

import numpy as np
from msgspec.structs import replace

from gridtool.formats.codecs import CRC32C, Chain
from gridtool.formats.sink import Chunks, StoreSink
from gridtool.formats.zarr.array import ABSENT, Encoding
from gridtool.formats.zarr.compressing import Encoded, PartEncoder
from gridtool.formats.zarr.metadata import documents_v2, documents_v3
from gridtool.io.hashing import digest
from gridtool.lazy import cached_property
from gridtool.model.boxes import Box, Shape, Tiling, cells_in, shape_of, tile_index
from gridtool.model.dataset import Dataset
from gridtool.model.joined import blank_under
from gridtool.model.layout import Layout
from gridtool.store.checksums import Extent, ExtentWriter, write_extent
from gridtool.store.content import GridContent
from gridtool.store.typed import Json, to_json


class ZarrSink(StoreSink):
    kind = "zarr"

    def __init__(self, dataset: Dataset, layouts: dict[str, Layout], recipe: Json, zarr_format: int) -> None:
        super().__init__(dataset, layouts, recipe)
        self.zarr_format = zarr_format
        self._blanks: dict[tuple[str, str, Shape], list[bytes]] = {}

    def write(self, root: Path, name: str, part: Box, chunks: Chunks) -> list[Extent]:
        layout = self.layouts[name]
        encoding = Encoding.of_ours(self.zarr_format, self.dataset.variables[name].dtype, layout)
        encoded = self._encode_part(name, part, encoding.chain, chunks)
        if not encoding.shard:
            return [
                write_extent(root, encoding.key(name, tile_index(box, layout.chunks)), b"".join(runs))
                for box, runs in encoded
            ]
        index = np.full((*encoding.chunks_per_shard, 2), ABSENT, "<u8")
        with ExtentWriter(root, encoding.key(name, tile_index(part, layout.part))) as writer:
            for box, runs in encoded:
                start = writer.length
                for run in runs:
                    writer.write(run)
                spans = zip(box, part, layout.chunks, strict=True)
                index[tuple([(a.start - b.start) // n for a, b, n in spans])] = start, writer.length - start
            writer.write(index.tobytes() + CRC32C.of(index.tobytes()))
        return [writer.extent]

    def _encode_part(self, name: str, part: Box, chain: Chain, chunks: Chunks) -> Encoded:
        """Blank parts of one shape are encoded once: a variable that an update adds may be little else."""
        variable, layout = self.dataset.variables[name], self.layouts[name]
        encoded = PartEncoder(variable, layout, chain).encode(part, chunks)
        blank = blank_under(variable.data, part) if cells_in(part) else None
        if not blank or layout.compression.name == "none":  # which would hold whole parts in memory
            return encoded
        if (key := (name, repr(blank.fill), shape_of(part))) not in self._blanks:
            self._blanks[key] = [b"".join(runs) for _, runs in encoded]
        boxes = Tiling.regular(part, layout.chunks).tiles(layout.order)
        return ((box, [it]) for box, it in zip(boxes, self._blanks[key], strict=True))

    def documents(self) -> dict[str, Json]:
        return (documents_v3 if self.zarr_format == 3 else documents_v2)(self.dataset, self.layouts)

    @cached_property
    def metadata(self) -> dict[str, bytes]:
        return {key: to_json(document) for key, document in self.documents().items()}

    def write_metadata(self, root: Path) -> list[Extent]:
        return [write_extent(root, key, text) for key, text in self.metadata.items()]

    def content(self) -> GridContent:
        digests = {key: digest(text) for key, text in self.metadata.items()}
        return replace(super().content(), zarr_format=self.zarr_format, metadata=digests)
