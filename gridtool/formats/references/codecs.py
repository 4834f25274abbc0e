"""What kerchunk stores with codecs that zarr-python lacks."""

import json

import numpy as np

from gridtool.errors import DamageError
from gridtool.formats.codecs import Codec, bytes_of, plain_bytes
from gridtool.io.source import Buffer
from gridtool.model.arrays import TEXT, Values


class GribCodec(Codec):
    """A chunk is one message. It gives the message's values, or else its latitudes or longitudes."""

    def decode(self, data: Buffer, most_bytes: int, into: Values | None) -> Buffer:
        from gridtool.formats.grib.checks import check_data
        from gridtool.formats.grib.library import Handle, calling
        from gridtool.formats.grib.sections import CorruptError

        assert into is not None
        message, name, dtype = bytes(data), self.config.get("var"), np.dtype(self.config["dtype"])
        points = into.size // dtype.itemsize
        try:
            if not (message.startswith(b"GRIB") and message.endswith(b"7777")):
                raise CorruptError("it is not a GRIB message")
            check_data(message)
            with calling():
                values = (handle := Handle(message)).values(points)
                values = handle.get(f"{name}s") if name in ("latitude", "longitude") else values
        except CorruptError as error:
            raise DamageError(str(error)) from None
        return bytes_of(np.asarray(values).astype(dtype))


def json_as_text(chunk: bytes) -> bytes:
    """A chunk of strings from numcodecs' `json2`, which ends with the type and the shape, as `vlen-utf8`."""
    cells = np.array(json.loads(chunk)[:-2], TEXT).reshape(-1)
    return plain_bytes(np.array(["" if it is None else it for it in cells], TEXT)).tobytes()
