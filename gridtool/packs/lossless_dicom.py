"""A pydicom plugin for lossless JPEG and JPEG-LS. Its own are under the GPL, or end the process on damage."""

from contextlib import suppress
from functools import cache
from typing import Any

from gridtool.extras import require

_LOSSLESS_JPEG = ("1.2.840.10008.1.2.4.57", "1.2.840.10008.1.2.4.70")
_JPEG_LS = ("1.2.840.10008.1.2.4.80", "1.2.840.10008.1.2.4.81")
_END_OF_IMAGE = b"\xff\xd9"


@cache
def register() -> None:
    pixels = require("pydicom.pixels", "decoding DICOM")
    for syntax in _LOSSLESS_JPEG + _JPEG_LS:
        with suppress(ValueError):  # another thread came first
            pixels.get_decoder(syntax).add_plugin("gridtool", (__name__, "decode_frame"))


def is_available(syntax: str) -> bool:
    """Always, so that a missing library is reported with the way to install it."""
    return True


def decode_frame(data: bytes, runner: Any) -> bytearray:
    codecs = require("imagecodecs", "decoding lossless JPEG and JPEG-LS")
    if _END_OF_IMAGE not in data[-16:]:  # libjpeg would make up the rest; some writers pad
        raise ValueError("a frame is cut short")
    if runner.transfer_syntax in _JPEG_LS:
        values = codecs.jpegls_decode(data)
    else:  # the same space on both sides leaves the colours to pydicom
        space = "RGB" if runner.samples_per_pixel == 3 else None
        values = codecs.jpeg8_decode(data, colorspace=space, outcolorspace=space)
    if values.ndim == 3:
        runner.set_option("planar_configuration", int(values.shape[:2] != (runner.rows, runner.columns)))
    runner.set_option("bits_allocated", 8 * values.itemsize)
    return bytearray(values.tobytes())
