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
from gridtool.packs import lossless_dicom
from gridtool.packs.layout import Size
from gridtool.packs.quick_jpeg import resized_jpeg

_LIBRARIES = {"image": ("PIL.Image", "decoding images"), "dicom": ("pydicom", "decoding DICOM")}
# Pillow knows more, but would hand PostScript, for one, to another program.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
_BITS_PER_SAMPLE, _ORIENTATION, _PLANAR = 0x0102, 0x0112, 0x011C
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


def decode_image(data: bytes, name: str, size: Size | None = None, quick: bool = True) -> NDArray[np.uint8]:
    """Upright 8-bit RGB, of height x width x 3, stretched to `size` if given. May be read-only.

    Without `quick` Pillow does all the work, and rounds a little differently.
    """
    with _opened(data, name) as image:
        if size and image.format in ("JPEG", "MPO"):
            orientation = _orientation(image)
            # The decoder can halve a large photo up to three times, for much less work.
            image.draft(None, size[::-1] if orientation in _SIDEWAYS else size)
            is_plain = quick and image.mode == "RGB" and orientation not in _TURNS
            if is_plain and (pixels := resized_jpeg(data, image.size, size)) is not None:
                return pixels
        image = _upright(image)
        if image.mode != "RGB":
            image = _to_rgb(image)
        if size:  # averaging whole blocks of pixels first leaves the filter less to do
            image = image.resize(size, library("image").Resampling.BILINEAR, reducing_gap=1)
        return np.asarray(image)


def _own_image(data: bytes, name: str, size: Size | None) -> NDArray[np.uint8]:
    return np.require(decode_image(data, name, size), requirements=["C", "W"])


def decode_pixels(data: bytes, name: str, size: Size | None = None) -> NDArray[Any]:
    """The stored values, upright. Resizing picks the nearest, since a blend of two labels is neither."""
    with _opened(data, name) as image:
        values = _stored_values(image, data)
    for axis, length in enumerate(size[::-1] if size else ()):
        values = values.take((2 * np.arange(length) + 1) * values.shape[axis] // (2 * length), axis)
    return np.require(values, values.dtype.newbyteorder("="), ["C", "W"])


def _stored_values(image: PillowImage, data: bytes) -> NDArray[Any]:
    """Pillow cuts 16-bit colour to 8 bits, and stretches or inverts some greys to look right."""
    tile = image.tile[0] if image.tile else None
    layout = (
        "" if not tile or not tile.args else str(tile.args if isinstance(tile.args, str) else tile.args[0])
    )
    is_deep = len(image.getbands()) > 1 and (
        max(image.tag_v2.get(_BITS_PER_SAMPLE, [1])) > 8 if image.format == "TIFF" else ";16" in layout
    )
    if image.format == "JPEG2000" or (is_deep and image.format in ("PNG", "TIFF")):
        return _deep_values(image, data)
    image, kind = _upright(image), image.format
    values = np.asarray(image.convert("L") if image.mode == "1" else image)
    if image.mode in ("1", "L") and kind in ("PNG", "TIFF", "BMP", "PPM"):
        form = layout.partition(";")[2]
        values = 255 - values if "I" in form else values
        values = values // (255 if image.mode == "1" else {"2": 85, "4": 17}.get(form[:1], 1))
    if kind == "PPM" and image.mode not in ("1", "F"):
        top = 0xFFFF if image.mode == "I" else 0xFF
        stored_top = tile.args[-1] if tile and tile.codec_name != "raw" else top
        if stored_top > top:
            raise ValueError("its 16-bit colours would be lost; save it as PNG")
        values = np.rint(values * (stored_top / top)).astype(np.min_scalar_type(top))
    return values


def _deep_values(image: PillowImage, data: bytes) -> NDArray[Any]:
    codecs = require("imagecodecs", "decoding 16-bit colour and JPEG 2000")
    codec = {"PNG": "png", "TIFF": "tiff", "JPEG2000": "jpeg2k"}[image.format]
    values: NDArray[Any] = getattr(codecs, f"{codec}_decode")(data)
    if codec == "tiff" and image.tag_v2.get(_PLANAR) == 2:
        values = np.moveaxis(values, 0, -1)
    orientation = _orientation(image)
    values = values.swapaxes(0, 1) if orientation in _SIDEWAYS else values
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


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
    lossless_dicom.register()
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
