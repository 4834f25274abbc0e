"""Refuse packed data that contradicts itself. ecCodes trusts these sizes, and would end the process."""

import struct
import zlib

import numpy as np

from gridtool.formats.grib.sections import CorruptError, Read, bit_fields, parse, reader

_COMPLEX, _DIFFERENCED, _JPEG, _PNG = 2, 3, 40, 41
# GRIB 1's flags for simple packing and both spectral ones, which spend bits on every value.
_BIT_FOR_BIT = (0, 0x80, 0xC0)
_PNG_CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}


def check_points(read: Read, number: int, points: int) -> None:
    """That field `number` of a message has a value, or a bit of its bitmap, for each of so many points."""
    edition, _, fields = parse(read)
    bitmap, data = fields[number].bitmap, fields[number].data
    if bitmap.stop - bitmap.start > 6:
        most = 8 * (bitmap.stop - bitmap.start - 6)
    elif edition == 2:
        most = int.from_bytes(read(fields[number].packing.start + 5, 4))
    elif (bits := read(data.start + 10, 1)[0]) and read(data.start + 3, 1)[0] & 0xD0 in _BIT_FOR_BIT:
        most = 8 * (data.stop - data.start - 11) // min(bits, 32)
    else:
        return  # GRIB 1 counts the values of no other packing
    if points > most:
        raise CorruptError(f"it has too few values for {points:,} points")


def check_data(message: bytes) -> None:
    edition, _, (sections, *_) = parse(reader(message))
    packing, data = message[sections.packing], message[sections.data.start + 5 :]
    if edition == 1 or len(packing) < 21:
        return
    count, template, bits = struct.unpack_from(">IH8xB", packing, 5)
    try:
        if template in (_COMPLEX, _DIFFERENCED):
            is_sound = _groups_add_up(packing, data, count, bits)
        elif template == _JPEG and bits and count:
            is_sound = _jpeg_fits(data, count)
        elif template == _PNG and bits and count:
            is_sound = _png_fits(data, count, bits)
        else:
            return
    except struct.error:
        is_sound = False
    if not is_sound:
        raise CorruptError("its packed values are not as it describes them")


def _groups_add_up(packing: bytes, data: bytes, count: int, bits: int) -> bool:
    """`data` runs on to the message's end, which is four bytes further."""
    groups, least_width, width_bits, least, step, last, length_bits = struct.unpack_from(
        ">IBBIBIB", packing, 31
    )
    if not groups or (not bits and len(data) == 4):  # one value throughout
        return True
    order, octets = packing[47:49] if len(packing) >= 49 else (0, 0)
    widths_at = (order + 1) * octets * bool(order) + -(-groups * bits // 8)
    lengths_at = widths_at + -(-groups * width_bits // 8)
    values_at = lengths_at + -(-groups * length_bits // 8)
    if values_at > len(data) - 4 or groups > count + 1 or max(bits, 8 * octets, width_bits, length_bits) > 64:
        return False
    if max(width_bits, length_bits) > 32:
        return True
    row = np.frombuffer(data[:values_at] + bytes(8), np.uint8)[None]
    widths = least_width + bit_fields(row, widths_at, width_bits, groups)[0].astype(np.int64)
    lengths = least + step * bit_fields(row, lengths_at, length_bits, groups)[0].astype(np.int64)
    lengths[-1] = last
    room = 8 * (len(data) - 4 - values_at)
    return bool(lengths.sum() == count and widths.max() <= 64 and (widths * lengths).sum() <= room)


def _jpeg_fits(data: bytes, count: int) -> bool:
    if (at := data.find(b"\xff\x4f\xff\x51")) < 0:
        return False
    right, bottom, left, top, channels, depth, *steps = struct.unpack_from(">4I16xH3B", data, at + 8)
    return bool((right - left) * (bottom - top) == count and channels == 1 and depth < 32 and steps == [1, 1])


def _png_fits(data: bytes, count: int, bits: int) -> bool:
    at, kind = 8, b""
    while kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, at)
        if struct.unpack_from(">I", data, at + 8 + length) != (zlib.crc32(data[at + 4 : at + 8 + length]),):
            return False
        at += 12 + length
    width, height, depth, colour = struct.unpack_from(">IIBB", data, 16)
    stored_bits = depth * _PNG_CHANNELS.get(colour, 0)
    return bool(width * height == count and -(-stored_bits // 8) == -(-bits // 8))
