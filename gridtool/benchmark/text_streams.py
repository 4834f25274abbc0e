"""The leading text of a file of any form, without decoding the rest or writing an index."""

import io
from collections.abc import Iterator
from typing import BinaryIO

from gridtool.io.source import Buffer, Location
from gridtool.sizes import MiB
from gridtool.text.file import TextFile
from gridtool.text.framed import FramedFile, open_file, within_limits
from gridtool.text.json_array import take
from gridtool.text.streams import decoded

_BEGINNING_BYTES = 8 * MiB  # to infer a dialect from


def beginning_of(path: Location) -> TextFile:
    file = open_file(path)
    return _Beginning(file) if isinstance(file, FramedFile) else file


def streamed(file: TextFile, start: int) -> BinaryIO:
    """All its text from `start` on."""
    if isinstance(file, _Beginning):
        return io.BufferedReader(_Reader(file.text[start:], file.rest))
    blocks = (file.read(at, at + MiB) for at in range(start, file.size, MiB))
    return io.BufferedReader(_Reader(b"", blocks))


class _Beginning(TextFile):
    def __init__(self, file: FramedFile) -> None:
        self.path, self.suffix = file.path, file.suffix
        self.rest = within_limits(decoded(file.source, form=file.form) or (), file.path, file.source.size)
        self.text = take(self.rest, _BEGINNING_BYTES)
        self.size = len(self.text)

    def read(self, start: int, stop: int) -> bytes:
        return self.text[start:stop]


class _Reader(io.RawIOBase):
    def __init__(self, first: bytes, rest: Iterator[bytes]) -> None:
        self._block, self._rest = io.BytesIO(first), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        while not (count := self._block.readinto(buffer)) and (block := next(self._rest, None)) is not None:
            self._block = io.BytesIO(block)
        return count
