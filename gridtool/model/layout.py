"""How a variable is laid out when gridtool stores it."""

from dataclasses import dataclass
from typing import Self

from gridtool.errors import GridtoolError
from gridtool.model.arrays import DType
from gridtool.model.boxes import Order, Shape

# On real fields pcodec's level 9 is 5% smaller than 8, and as fast to read. From 10 on, reads are slower.
_DEFAULT_LEVELS = {"lz4": 5, "zstd": 3, "zlib": 1, "pcodec": 9, "small": 0, "none": 0}
# pcodec fits a model to each run of this many numbers. Its default, four times that, makes fields 4% larger.
PCODEC_PAGE_CELLS = 65536


def fits_pcodec(dtype: DType) -> bool:
    return dtype.kind in "iuf" and dtype.itemsize in (2, 4, 8) and dtype.isnative


@dataclass(frozen=True)
class Compression:
    """A codec and its level. `small` stands for a choice that a conversion makes before it writes."""

    name: str
    level: int

    @classmethod
    def parse(cls, text: str) -> Self:
        name, colon, level = text.lower().partition(":")
        if name not in _DEFAULT_LEVELS:
            raise GridtoolError(
                f"--codec {text}: choose lz4, zstd, zlib, pcodec, small or none, with a level as in zstd:5"
            )
        highest = 12 if name == "pcodec" else 9 if _DEFAULT_LEVELS[name] else 0
        if colon and level not in map(str, range(1, highest + 1)):
            raise GridtoolError(
                f"--codec {text}: lz4, zstd and zlib take a level from 1 to 9, and pcodec from 1 to 12"
            )
        return cls(name, int(level) if colon else _DEFAULT_LEVELS[name])

    def __str__(self) -> str:
        return f"{self.name}:{self.level}" if self.level else self.name

    @property
    def varies(self) -> bool:
        """Whether it gives different variables different codecs."""
        return self.name in ("pcodec", "small")

    def for_type(self, dtype: DType) -> "Compression":
        return SMALL_CHOICES[0] if self.varies and not fits_pcodec(dtype) else self


# The first wins a tie, and takes the types that pcodec cannot hold.
SMALL_CHOICES = Compression("zstd", 5), Compression("pcodec", 9)


@dataclass(frozen=True)
class Layout:
    chunks: Shape  # what is compressed, and so read, as one
    part: Shape  # what one task writes: whole chunks, and in Zarr 3 a shard
    compression: Compression
    order: Order = "C"
