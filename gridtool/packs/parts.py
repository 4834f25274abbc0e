"""A record that holds several files: the length of each, or -1 where it is absent, and then their bytes."""

import struct
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridtool.errors import DamageError, GridtoolError
from gridtool.packs.decoders import RESIZABLE, Decoder, Decoding, decoder
from gridtool.packs.layout import Size
from gridtool.store.content import PackContent, Part

Decode = Decoding | Mapping[str, Decoding] | Callable[[dict[str, Any]], Any]


@cache
def header(parts: int) -> struct.Struct:
    return struct.Struct(f"<{parts}i")


def shape_of(part: Part, size: Size) -> tuple[int, ...]:
    return (size[1], size[0], part.channels) if part.channels else (size[1], size[0])


class PartReader:
    """The decoder of a grouped pack's records."""

    def __init__(self, pack: PackContent, decode: Decode, resize: Size | None, name: str) -> None:
        self._names, self._header = [it.name for it in pack.parts], header(len(pack.parts))
        self._finish = decoder(decode) if callable(decode) else None  # type: ignore[arg-type]
        wanted = _by_part(pack.parts, None if callable(decode) else decode)
        if unknown := [it for it in wanted if it not in self._names]:
            raise GridtoolError(f"decode names {unknown[0]!r}, and the parts of {name} are {self._names}")
        self._decoders: dict[str, Decoder] = {}
        for part in pack.parts:
            how = wanted.get(part.name)
            if part.dtype and pack.resize:
                if how not in (None, *RESIZABLE) or resize not in (None, pack.resize):
                    raise GridtoolError(
                        f"{name} holds {part.name!r} as pixels of {pack.resize[0]}x{pack.resize[1]}; "
                        "leave out resize, and its entry in decode"
                    )
                self._decoders[part.name] = partial(_stored_pixels, part.dtype, shape_of(part, pack.resize))
            elif how is not None:
                self._decoders[part.name] = decoder(how, resize)
        if resize and not pack.resize and not any(it in RESIZABLE for it in wanted.values()):
            raise GridtoolError("resize applies to images; pass decode='image' too")
        # Threads would only wait for one another over the rest.
        self.is_light = not self._finish and (all(it in (None, "text", "json") for it in wanted.values()))

    def __call__(self, record: bytes, name: str) -> Any:
        data: Any = {}
        at = self._header.size
        for part, length in zip(self._names, self._header.unpack_from(record), strict=True):
            if length >= 0:
                data[part] = record[at : (at := at + length)]
        for part, decode in self._decoders.items():
            if part in data:
                data[part] = decode(data[part], f"{part!r} of {name}")
        return self._finish(data, name) if self._finish else data


def _by_part(parts: tuple[Part, ...], decode: Decoding | Mapping[str, Decoding]) -> Mapping[str, Decoding]:
    """One name stands for the parts that it suits."""
    if isinstance(decode, Mapping):
        return decode
    decoder(decode)  # refuses an unknown one
    suited = [it for it in parts if bool(it.picture) == (decode in RESIZABLE)] or parts
    return {it.name: "pixels" if decode == "image" and it.picture == "mask" else decode for it in suited}


def _stored_pixels(dtype: str, shape: tuple[int, ...], data: bytes, name: str) -> NDArray[Any]:
    try:
        return np.frombuffer(data, dtype).reshape(shape).copy()
    except (TypeError, ValueError):
        raise DamageError(f"{name} does not fit the type and shape in the pack's manifest") from None
