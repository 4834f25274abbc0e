"""Masks of one bit a place, in 64-bit words, the first place lowest."""

import numpy as np
from numpy.typing import NDArray

Bits = NDArray[np.uint64]

_MOST_BITS_A_WORD = 6  # with more than that, NumPy's own search is faster


def pack(mask: NDArray[np.bool_]) -> Bits:
    packed = np.packbits(mask, bitorder="little")
    if spare := -packed.size % 8:
        packed = np.concatenate([packed, np.zeros(spare, np.uint8)])
    return packed.view("<u8")


def shifted(bits: Bits, first: bool) -> Bits:
    """Each place gets the bit of the place before it."""
    result = bits << np.uint64(1)
    result[1:] |= bits[:-1] >> np.uint64(63)
    result[0] |= np.uint64(first)
    return result


def running_xor(bits: Bits, first: bool) -> Bits:
    """Each place gets the XOR of `first` and all bits up to its own."""
    result, scratch = bits.copy(), np.empty_like(bits)
    for step in (1, 2, 4, 8, 16, 32):
        result ^= np.left_shift(result, np.uint64(step), out=scratch)
    odd_words = (result.view("<i8") >> 63).view("<u8")
    result[1:] ^= np.bitwise_xor.accumulate(odd_words[:-1])
    return ~result if first else result


def positions(bits: Bits) -> NDArray[np.int64]:
    """The places whose bit is set, in order."""
    bases = np.flatnonzero(bits != 0)
    words = bits[bases]
    counts = np.bitwise_count(words)
    most = counts.max(initial=0)
    if most > _MOST_BITS_A_WORD:
        return np.flatnonzero(np.unpackbits(bits.view(np.uint8), bitorder="little").view(np.bool_))
    bases *= 64
    found = [bases + np.bitwise_count(~words & (words - np.uint64(1)))]
    for _ in range(1, most):  # each round takes the lowest bit that is left in every word
        words &= words - np.uint64(1)
        left = np.flatnonzero(words != 0)
        words, bases = words[left], bases[left]
        found.append(bases + np.bitwise_count(~words & (words - np.uint64(1))))
    return np.sort(np.concatenate(found), kind="stable") if most > 1 else found[0]
