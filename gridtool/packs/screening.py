"""Find the files that do not decode, for `--skip-bad`."""

import json
import os

from gridtool.errors import GridtoolError
from gridtool.packs.decoders import decode_dicom, decode_image, decode_pixels, library
from gridtool.packs.layout import decode_key

_IMAGES = "jpg jpeg jpe jfif png gif bmp pbm pgm ppm pnm tif tiff webp jp2 j2k avif"
_KINDS = dict.fromkeys(_IMAGES.split(), "image") | {"dcm": "dicom", "dicom": "dicom", "json": "json"}


def kind_of(name: str) -> str | None:
    return _KINDS.get(os.path.splitext(name)[1][1:].lower())


def fault_of(key: bytes, data: bytes, is_mask: bool = False) -> str | None:
    """Why a file does not decode as its suffix promises."""
    name = decode_key(key)
    kind = kind_of(name)
    if kind in ("image", "dicom"):
        library(kind)  # its absence is no fault of the file
    try:
        if kind == "image":
            (decode_pixels if is_mask else decode_image)(data, name)
        elif kind == "dicom":
            decode_dicom(data, name)
        elif kind == "json":
            json.loads(data)
    except GridtoolError as error:
        return str(error)
    except (ValueError, RecursionError) as error:
        return f"{name} is not JSON: {error}"
    return None
