"""How a variable is laid out when gridtool stores it."""

from dataclasses import dataclass
from typing import Self

from gridtool.errors import GridtoolError
from gridtool.model.boxes import Order, Shape

_DEFAULT_LEVELS = {"lz4": 5, "zstd": 3, "zlib": 1, "none": 0}


@dataclass(frozen=True)
class Compression:
    name: str
    level: int

    @classmethod
    def parse(cls, text: str) -> Self:
        name, colon, level = text.lower().partition(":")
        if name not in _DEFAULT_LEVELS:
            raise GridtoolError(f"--codec {text}: choose lz4, zstd, zlib or none, with a level as in zstd:5")
        if colon and (name == "none" or level not in list("123456789")):
            raise GridtoolError(f"--codec {text}: lz4, zstd and zlib take a level from 1 to 9")
        return cls(name, int(level) if colon else _DEFAULT_LEVELS[name])

    def __str__(self) -> str:
        return self.name if self.name == "none" else f"{self.name}:{self.level}"


@dataclass(frozen=True)
class Layout:
    chunks: Shape  # what is compressed, and so read, as one
    part: Shape  # what one task writes: whole chunks, and in Zarr 3 a shard
    compression: Compression
    order: Order = "C"
