"""Seeded permutations of any length.

A Loader's saved state names a position in one, so a change to them needs a new state version.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

Indices = NDArray[np.int64]
Order = Callable[[Indices], Indices]

# A Feistel network on few bits is visibly uneven, and a table of this length is made in a millisecond.
_LONGEST_TABLE = 1 << 14
_ROUND_PAIRS = 3


def seed_key(*words: object) -> int:
    return xxh3_64_intdigest(" ".join(map(str, words)).encode())


def scramble(values: Indices, key: int) -> Indices:
    """SplitMix64's output at each of the values, without its sign."""
    bits = values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return np.asarray((bits ^ bits >> 31) >> 1).astype(np.int64)


def _scramble_half(values: NDArray[np.uint32], key: int) -> NDArray[np.uint32]:
    """On 32 bits, which NumPy multiplies several at a time. The high bits are the well mixed ones."""
    bits: NDArray[np.uint32] = values ^ np.uint32(key >> 32)
    bits *= np.uint32(0x85EBCA6B)
    bits ^= bits >> 15
    bits *= np.uint32(key & 0xFFFFFFFF | 1)
    return bits


def shuffled(length: int, *seed: object) -> Order:
    """A permutation of `range(length)` that is computed where it is asked for, in constant memory."""
    if length <= _LONGEST_TABLE:
        return scramble(np.arange(length), seed_key(*seed)).argsort(kind="stable").take
    keys = [(seed_key(*seed, pair, "low"), seed_key(*seed, pair, "high")) for pair in range(_ROUND_PAIRS)]
    low_bits = length.bit_length() // 2
    rows = np.uint32(-(-length >> low_bits))

    def permute(positions: Indices) -> Indices:
        """A Feistel network on a rectangle that exceeds the length by less than a row."""
        high = (positions >> low_bits).astype(np.uint32)
        low = (positions & (1 << low_bits) - 1).astype(np.uint32)
        for low_key, high_key in keys:
            low ^= _scramble_half(high, low_key) >> 32 - low_bits
            high += _scramble_half(low, high_key) >> 1
            high -= high // rows * rows  # several times faster than %
        indices: Indices = high.astype(np.int64) << low_bits | low
        if (outside := np.flatnonzero(indices >= length)).size:
            indices[outside] = permute(indices[outside])
        return indices

    return permute
