"""The commonest job, a colour JPEG to a smaller size, in little over half of Pillow's time."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridtool.packs.layout import Size


def resized_jpeg(data: bytes, scaled: Size, size: Size) -> NDArray[np.uint8] | None:
    """RGB pixels decoded at `scaled` and stretched to `size`, or None to leave the file to Pillow."""
    if not (libraries := _libraries()):
        return None
    jpeg, resizer, bilinear = libraries
    try:
        pixels = jpeg.decode_jpeg(data, min_width=scaled[0], min_height=scaled[1], strict=True)
    except ValueError:  # damage, or merely an oddity that Pillow puts up with
        return None
    # With three copies alive at once, malloc would hand the pages back and fault them in for each photo.
    (height, width, _), pixels = pixels.shape, pixels.tobytes()
    source = resizer.ImageData(width, height, resizer.PixelType.U8x3, pixels)
    del pixels
    result = resizer.ImageData(*size, resizer.PixelType.U8x3)
    resizer.Resizer().resize(source, result, bilinear)
    return np.frombuffer(result.get_buffer(), np.uint8).reshape(size[1], size[0], 3)


@cache
def _libraries() -> tuple[Any, Any, Any] | None:
    """Both work outside the GIL. Pillow alone is enough, so they may be absent."""
    try:
        import cykooz_resizer as resizer
        import simplejpeg
    except ModuleNotFoundError:
        return None
    bilinear = resizer.ResizeAlg.convolution(resizer.FilterType.bilinear)
    return simplejpeg, resizer, resizer.ResizeOptions(bilinear)
