"""From messages to values, which are ecCodes' doubles rounded to float32.

Simple and CCSDS packing are worked out here, to the same bits, for many messages at once. The rest, and
anything unusual, is left to ecCodes.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from gridtool.formats.grib import aec
from gridtool.formats.grib.checks import check_data
from gridtool.formats.grib.library import Handle, calling
from gridtool.formats.grib.sections import (
    NO_BITMAP,
    CorruptError,
    Read,
    Sections,
    bit_fields,
    integers,
    parse,
)
from gridtool.model.arrays import Values

_SIMPLE, _CCSDS = 0, 42
# Integers of up to this many bits are exact in a float32.
_EXACT_BITS = 24
# So many doubles stay in the processor's cache.
_BLOCK_CELLS = 32_768


class Packing(NamedTuple):
    """How a field is laid out, for the packings that are worked out here."""

    edition: int
    sections: Sections
    bits: int
    stored: int | None  # how many values, if the message tells
    bitmap: slice | None
    data: slice
    ccsds: tuple[int, int, int] | None = None  # flags, block size and reference interval


def packing_of(read: Read) -> Packing | None:
    """For a message of one field. None leaves it to ecCodes."""
    edition, _, (sections, *_) = parse(read)
    bitmap = slice(sections.bitmap.start + 6, sections.bitmap.stop)
    if edition == 1:
        flags, bits = read(sections.data.start + 3, 1)[0], read(sections.data.start + 10, 1)[0]
        has_bitmap = bool(sections.bitmap.stop)
        if flags & 0xD0 or (has_bitmap and any(read(sections.bitmap.start + 4, 2))):
            return None
        data = slice(sections.data.start + 11, sections.data.stop)
        count = (8 * (data.stop - data.start) - (flags & 15)) // bits if bits else None
        found = Packing(1, sections, bits, count, bitmap if has_bitmap else None, data)
    else:
        at, size = sections.packing.start, sections.packing.stop - sections.packing.start
        template, indicator = int.from_bytes(read(at + 9, 2)), read(sections.bitmap.start + 5, 1)[0]
        if (template, size) not in ((_SIMPLE, 21), (_CCSDS, 25)) or indicator not in (0, NO_BITMAP):
            return None
        bits, count = read(at + 19, 1)[0], int.from_bytes(read(at + 5, 4))
        data = slice(sections.data.start + 5, sections.data.stop)
        found = Packing(2, sections, bits, count, None if indicator else bitmap, data)
        if template == _CCSDS and bits:
            flags, block, interval = *read(at + 21, 2), int.from_bytes(read(at + 23, 2))
            if block not in (8, 16, 32, 64) or not 0 < interval <= 4096:
                raise CorruptError("its CCSDS options are not valid")
            is_usual = not flags & ~14 and bits <= 32 and aec.buffer_decode()
            return found._replace(ccsds=(flags, block, interval)) if is_usual else None
        if count * bits > 8 * (data.stop - data.start):
            raise CorruptError("it holds fewer values than it says")
    return found if bits <= 25 or bits == 32 else None


def unpack(messages: Values, packing: Packing, out: Values) -> bool:
    """Fill a row of `out` from each row of `messages`. False if ecCodes must judge them."""
    count, is_present = out.shape[1], None
    if packing.bitmap:
        if 8 * (packing.bitmap.stop - packing.bitmap.start) < count:
            raise CorruptError("its bitmap is shorter than its grid")
        is_present = np.unpackbits(messages[:, packing.bitmap], axis=1, count=count).view(bool)
        count, *others = {np.count_nonzero(it) for it in is_present}
        if others:
            return False
    reference, binary, decimal = _scales(messages, packing)
    is_usual = np.isfinite(reference).all() and max(abs(binary).max(), abs(decimal).max()) <= 100
    if packing.stored not in (None, count) or not is_usual or (not packing.bits and decimal.any()):
        return False
    stored = out if is_present is None else np.empty((len(out), count), out.dtype)
    if not packing.bits or not count:
        with np.errstate(over="ignore"):
            stored[...] = reference
    elif packing.ccsds is None:
        numbers = bit_fields(messages, packing.data.start, packing.bits, count)
        _scale(numbers, packing.bits, reference, binary, decimal, stored)
    elif (found := aec.decompress(messages[:, packing.data], count, packing.bits, *packing.ccsds)) is None:
        raise CorruptError("its CCSDS data cannot be decompressed")
    else:
        _scale(found, packing.bits, reference, binary, decimal, stored)
    if is_present is not None:
        out[...] = np.nan
        out[is_present] = stored.reshape(-1)
    return True


def decode(message: bytes, out: Values) -> None:
    check_data(message)
    with calling():
        values = Handle(message).values(len(out))
    with np.errstate(over="ignore"):
        out[...] = values


def _scales(messages: Values, packing: Packing) -> tuple[Values, Values, Values]:
    """Columns of the reference value, and the binary and decimal scale factors."""

    def signed(at: int) -> Values:
        number = integers(messages, at, 2)[:, None]
        return np.where(number & 0x8000, 0x8000 - number, number)

    if packing.edition == 2:
        at = packing.sections.packing.start
        with np.errstate(invalid="ignore"):
            reference = np.ascontiguousarray(messages[:, at + 11 : at + 15]).view(">f4").astype(np.float64)
        return reference, signed(at + 15), signed(at + 17)
    at = packing.sections.data.start
    ibm = integers(messages, at + 6, 4)[:, None]
    size = np.ldexp((ibm & 0xFFFFFF).astype(np.float64), 4 * (ibm >> 24 & 127) - 280)
    reference = np.where((ibm >> 31 == 1) & (size > 0), -size, size)
    return reference, signed(at + 4), signed(packing.sections.product.start + 26)


def _scale(
    numbers: Values, bits: int, reference: Values, binary: Values, decimal: Values, out: Values
) -> None:
    with np.errstate(over="ignore"):
        step, short = np.ldexp(1.0, binary), reference.astype(np.float32)
        if bits <= _EXACT_BITS and not decimal.any() and (short == reference).all():
            # Both terms are exact, and a sum of float32s rounds the same by way of a double as directly.
            np.multiply(numbers, step.astype(np.float32), out, dtype=np.float32)
            out += short
            return
        factor = _tenths()[decimal]
        width = max(256, _BLOCK_CELLS // len(out))
        for start in range(0, out.shape[1], width):
            block = numbers[:, start : start + width] * step
            block += reference
            np.multiply(block, factor, out[:, start : start + width])


@cache
def _tenths() -> Values:
    """Ten to the minus each index, negative ones too, rounded at every step as ecCodes does."""
    tens = np.array([1.0, *[10.0] * 100])
    return np.concatenate([np.divide.accumulate(tens), np.multiply.accumulate(tens)[:0:-1]])
