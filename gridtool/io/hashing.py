"""The hash by which things are named and recognised."""

import xxhash

from gridtool.io.source import Buffer


def digest(data: Buffer) -> str:
    return xxhash.xxh3_128_hexdigest(data)
