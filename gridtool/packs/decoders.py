"""From a file's bytes to pixels, text or whatever `decode` asks for."""

import io
import json
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gridtool.errors import GridtoolError
from gridtool.extras import require
from gridtool.packs.layout import Size

_LIBRARIES = {"image": ("PIL.Image", "decoding images"), "dicom": ("pydicom", "decoding DICOM")}
# Pillow knows more, but would hand PostScript, for one, to another program.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
_ORIENTATION = 0x0112
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_SIDEWAYS = (5, 6, 7, 8)
PillowImage: TypeAlias = Any  # Pillow is an extra, and loaded late
Decoding = Literal["image", "pixels", "dicom", "text", "json"] | Callable[[bytes], Any] | None
Decoder = Callable[[bytes, str], Any]  # takes a file's bytes, and its name for errors
RESIZABLE = ("image", "pixels")


class Scan(NamedTuple):
    pixels: NDArray[Any]
    metadata: dict[str, object]


def decoder(decode: Decoding, size: Size | None = None) -> Decoder:
    """What turns a file into a sample's `data`, or for DICOM into a `Scan`. Only pictures heed `size`."""
    if decode in RESIZABLE:
        library("image")
        return partial(_own_image if decode == "image" else decode_pixels, size=size)
    if decode == "dicom":
        library("dicom")
        return decode_dicom
    if decode == "text":
        return partial(_parse, lambda data: data.decode("utf-8-sig"), "UTF-8 text")
    if decode == "json":
        return partial(_parse, json.loads, "JSON")
    if decode is None:
        return lambda data, name: data
    if callable(decode):
        return partial(_call, decode)
    raise GridtoolError(
        f"decode={decode!r} is unknown; choose from 'image', 'pixels', 'dicom', 'text', 'json' and a function"
    )


def library(kind: str) -> Any:
    return require(*_LIBRARIES[kind])


def _parse(parse: Callable[[bytes], Any], kind: str, data: bytes, name: str) -> Any:
    try:
        return parse(data)
    except (ValueError, RecursionError) as error:
        raise GridtoolError(f"{name} is not {kind}: {_one_line(error)}") from None


def _call(function: Callable[[bytes], Any], data: bytes, name: str) -> Any:
    try:
        return function(data)
    except Exception as error:  # the caller's own, so it keeps its type
        error.add_note(f"while decoding {name}")
        raise


def decode_image(data: bytes, name: str, size: Size | None = None) -> NDArray[np.uint8]:
    """Upright 8-bit RGB, of height x width x 3, stretched to `size` if given. May be read-only."""
    with _opened(data, name) as image:
        if size and image.format in ("JPEG", "MPO"):
            # The decoder can halve a large photo up to three times, for much less work.
            image.draft(None, size[::-1] if _orientation(image) in _SIDEWAYS else size)
        image = _upright(image)
        if image.mode != "RGB":
            image = _to_rgb(image)
        if size:  # averaging whole blocks of pixels first leaves the filter less to do
            image = image.resize(size, library("image").Resampling.BILINEAR, reducing_gap=1)
        return np.asarray(image)


def _own_image(data: bytes, name: str, size: Size | None) -> NDArray[np.uint8]:
    return np.require(decode_image(data, name, size), requirements="CW")


def decode_pixels(data: bytes, name: str, size: Size | None = None) -> NDArray[Any]:
    """The stored values, upright. Resizing picks the nearest, since a blend of two labels is neither."""
    with _opened(data, name) as image:
        image = _upright(image)
        values = np.asarray(image.convert("L")) // 255 if image.mode == "1" else np.asarray(image)
    for axis, length in enumerate(size[::-1] if size else ()):
        values = values.take((2 * np.arange(length) + 1) * values.shape[axis] // (2 * length), axis)
    return np.require(values, values.dtype.newbyteorder("="), "CW")


@contextmanager
def _opened(data: bytes, name: str) -> Iterator[PillowImage]:
    pillow = library("image")
    try:
        image = pillow.open(io.BytesIO(data), formats=_FORMATS)
        image.decodermaxblock = len(data)  # one call of the decoder, so fewer waits for the GIL
        yield image
    except pillow.UnidentifiedImageError:
        raise GridtoolError(f"{name} is not an image in a known format") from None
    except Exception as error:  # Pillow's readers raise all sorts on a damaged file
        raise GridtoolError(f"{name} is not a readable image: {_one_line(error)}") from None


def _upright(image: PillowImage) -> PillowImage:
    image.load()  # which turns a TIFF upright by itself
    turn = _TURNS.get(_orientation(image))
    return image.transpose(library("image").Transpose[turn]) if turn else image


def _orientation(image: PillowImage) -> Any:
    """Only this tag is read, since cameras and editors garble others, or all of them."""
    try:
        return image.getexif().get(_ORIENTATION)
    except (SyntaxError, ValueError, struct.error):
        return None


def _to_rgb(image: PillowImage) -> PillowImage:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these, and turn most of the picture white
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 0xFFFF:
            raise ValueError("its signed, 32-bit or float values have no 8-bit form")
        image = library("image").fromarray((values >> 8).astype(np.uint8))
    return (image.convert("RGBA") if "transparency" in image.info else image).convert("RGB")


def decode_dicom(data: bytes, name: str) -> Scan:
    """The stored pixel values, and the standard elements by keyword as plain Python values."""
    pydicom = library("dicom")
    try:
        dataset = pydicom.dcmread(io.BytesIO(data))
        return Scan(dataset.pixel_array, _plain(dataset))
    except pydicom.errors.InvalidDicomError:
        raise GridtoolError(f"{name} is not a DICOM file") from None
    except Exception as error:  # and so does pydicom
        raise GridtoolError(f"{name} is not a readable DICOM image: {_one_line(error)}") from None


def _plain(value: Any) -> Any:
    from pydicom import Dataset
    from pydicom.multival import ConstrainedList

    if isinstance(value, Dataset):
        elements = (it for it in value if it.keyword and not isinstance(it.value, bytes))
        return {it.keyword: _plain(it.value) for it in elements}
    if isinstance(value, ConstrainedList | list):
        return list(map(_plain, value))
    kind = next((kind for kind in (int, float) if isinstance(value, kind)), str)
    return None if value is None else kind(value)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__
