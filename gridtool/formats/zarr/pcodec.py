"""pcodec, which compresses numbers rather than bytes, and so must know their type."""

from dataclasses import dataclass

import numpy as np

from gridtool.errors import DamageError
from gridtool.formats.codecs import Chain, Codec, bytes_of
from gridtool.io.source import Buffer
from gridtool.model.arrays import DType, Values
from gridtool.model.layout import PCODEC_PAGE_CELLS, fits_pcodec

NAME_V3 = "numcodecs.pcodec"


@dataclass
class Pcodec(Codec):
    """Both ways it lets go of the interpreter's lock."""

    dtype: DType

    @classmethod
    def at_level(cls, level: int, dtype: DType) -> "Pcodec":
        return cls({"id": "pcodec", "level": level, "equal_pages_up_to": PCODEC_PAGE_CELLS}, dtype)

    def encode(self, data: Buffer) -> list[Buffer]:
        from pcodec import ChunkConfig, PagingSpec, standalone

        paging = PagingSpec.equal_pages_up_to(PCODEC_PAGE_CELLS)
        config = ChunkConfig(compression_level=self.config["level"], paging_spec=paging)
        return [standalone.simple_compress(np.frombuffer(data, self.dtype), config)]

    def decode(self, data: Buffer, most_bytes: int, into: Values | None) -> Buffer:
        from pcodec import standalone

        if into is None:  # behind another tool's filter, the numbers may have any type
            return bytes_of(standalone.simple_decompress(bytes(data)))
        cells = into.view(self.dtype)
        progress = standalone.simple_decompress_into(bytes(data), cells)
        if not progress.finished or progress.n_processed != cells.size:
            raise DamageError(f"it does not hold {cells.size:,} numbers")
        return into


def with_own_pcodec(chain: Chain, dtype: DType) -> Chain:
    """Another tool's chain, with a pcodec that decodes in place."""
    return Chain(
        Pcodec(it.config, dtype) if it.config["id"] == "pcodec" and fits_pcodec(dtype) else it for it in chain
    )
